"""Networks to and from files and other libraries."""

from pathlib import Path

from eventsnn.errors import SettingError
from eventsnn.files import PathLike, as_path
from eventsnn.model import Network, file

_HDF5 = b"\x89HDF"


def load(
    path: PathLike, *, dt: float | None = None, method: str | None = None, reset: str | None = None
) -> Network:
    """Read a network from an ``.esnn`` file or a NIR graph.

    The settings are for NIR, which has no field for them. Each replaces what eventsnn wrote to the metadata.

    Parameters
    ----------
    dt
        The length of a step, in ms. It is needed unless eventsnn wrote the file.
    method
        ``"exact"`` solves NIR's equations, and is the default. Most training libraries use ``"euler"``.
    reset
        ``"value"`` is NIR's rule, and the default. The others are ``"subtract"`` and ``"none"``.
    """
    if is_nir(path := as_path(path)):
        from eventsnn.interop.nir_import import read_nir

        return read_nir(path, dt, method, reset)
    network = file.read(path, Network)
    for name, value in (("dt", dt), ("method", method), ("reset", reset)):
        if value is not None:
            raise SettingError(
                f"{name} is {value!r}, but {path} is no NIR graph and has its own. Leave it out."
            )
    return network


def is_nir(path: Path) -> bool:
    try:
        with path.open("rb") as stored:
            return path.suffix.lower() == ".nir" or stored.read(len(_HDF5)) == _HDF5
    except (OSError, ValueError):
        return False
