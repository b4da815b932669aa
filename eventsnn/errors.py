"""What a user can get wrong. Each message names the object, the value, what is allowed and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every error that eventsnn raises on purpose."""


class ModelError(Error, ValueError):
    """A network, or a part of one, is impossible."""


class DataError(Error, ValueError):
    """Input, samples or labels do not fit the network or hold impossible values."""


class SettingError(Error, ValueError):
    """An argument, a command-line option or a scenario key is wrong."""


class FileError(Error):
    """A file is missing, damaged, of another kind, or cannot be written."""


class UnsupportedError(Error):
    """The network is sound, but this operation has no meaning for it or cannot be exact."""


class TrainingError(Error):
    """Training cannot go on. `fit` holds the history so far and the last good network."""

    def __init__(self, message: str, fit: object = None) -> None:
        super().__init__(message)
        self.fit = fit


class TrainingWarning(UserWarning):
    """A layer went silent or saturated. Training goes on, since it may recover."""


class AccuracyError(Error):
    """Quantising lost more than its tolerance. `network` is the integer network, and `verdict` has the figures."""

    def __init__(self, message: str, network: object = None, verdict: object = None) -> None:
        super().__init__(message)
        self.network, self.verdict = network, verdict


class RangeWarning(UserWarning):
    """Some samples lie far outside the range on which the network was trained."""


class DeviceError(Error):
    """The GPU, its driver or its libraries are missing, or it has too little memory."""


class ClusterError(Error):
    """Dask or MPI is missing or cannot be reached, or another process fails or has another version of eventsnn."""


@contextmanager
def prefixed(context: object, kind: type[Error] = Error) -> Iterator[None]:
    """Begin the message of an error of this `kind` with the file or the object that it is about."""
    try:
        yield
    except kind as error:
        raise type(error)(f"{context}: {error}") from error


def install_command(extra: str) -> str:
    """The command that adds an extra's packages to this environment, however eventsnn itself was installed.

    It names them one by one, because the name eventsnn would fetch from PyPI whatever a stranger has put there.
    """
    from importlib.metadata import requires

    marked = (line.partition("; extra == ") for line in requires("eventsnn") or ())
    return "pip install " + " ".join(
        f'"{package}"' for package, _, name in marked if name.strip("'\"") == extra
    )
