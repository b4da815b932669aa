"""`write` and `verify`."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from eventsnn.checks import one_of
from eventsnn.errors import FileError, SettingError, UnsupportedError
from eventsnn.export.comparison import Check, compare
from eventsnn.export.formats import FORMATS
from eventsnn.export.probes import probes, stimulus
from eventsnn.files import PathLike, write_atomically
from eventsnn.model import Network
from eventsnn.quantization.replay import batches


@dataclass(frozen=True)
class Export:
    """The `Check` of each format, and the `files` that `write` left in the folder."""

    checks: dict[str, Check]
    files: tuple[Path, ...] = ()

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values())

    def summary(self) -> dict[str, dict[str, Any]]:
        return {name: {"passed": check.passed, **asdict(check)} for name, check in self.checks.items()}

    def __str__(self) -> str:
        return "\n".join(f"{name}: {check}" for name, check in self.checks.items())


def write(
    network: Network, folder: PathLike, inputs: Any = None, *, formats: Sequence[str] | None = None
) -> Export:
    """Write the network's files, read each back, run it and compare it with `simulate`.

    The files are checked in a scratch folder first. After a refusal, an interruption or a mismatch, `folder`
    holds what it held before.

    Parameters
    ----------
    inputs
        A `Dataset`, or what `simulate` takes. By default, seeded input that makes the network fire.
    formats
        By default ``"params"`` and ``"onnx"`` for an integer network, and ``"onnx"`` for a float one.
    """
    names = _chosen(network, formats)
    contents = {file: content for name in names for file, content in FORMATS[name].render(network).items()}
    for file in contents:
        if (Path(folder) / file).is_dir():
            raise FileError(f"Cannot write {Path(folder) / file}: it is a folder. Choose another place.")
    with tempfile.TemporaryDirectory(prefix="eventsnn-") as scratch:
        for file, content in contents.items():
            write_atomically(Path(scratch) / file, content)
        checks = verify(network, scratch, inputs, names).checks
    if any(check.mismatches for check in checks.values()):
        return Export(checks)
    return Export(
        checks, tuple(write_atomically(Path(folder) / file, text) for file, text in contents.items())
    )


def verify(
    network: Network, folder: PathLike, inputs: Any = None, formats: Sequence[str] | None = None
) -> Export:
    """Run the files that are in `folder` and compare them with `simulate`, as `write` does."""
    runners = {name: FORMATS[name].runners(network, Path(folder)) for name in _chosen(network, formats)}
    checks = {name: Check() for name in runners}
    for batch in batches(network, stimulus(network) if inputs is None else inputs):
        compare(network, batch, runners, checks, probe=False)
    # Real data leaves some inputs silent, such as an image's corners, and their weights must be right too.
    for batch in batches(network, probes(network)) if network.inputs else ():
        compare(network, batch, runners, checks, probe=True)
    return Export(checks)


def _chosen(network: Network, formats: Sequence[str] | None) -> list[str]:
    if not isinstance(network, Network):
        raise SettingError(f"Export takes an es.Network, not a {type(network).__name__}.")
    usable = [name for name, kind in FORMATS.items() if kind.takes_floats or network.arithmetic is not None]
    if formats is None:
        return [name for name in ("params", "onnx") if name in usable]
    listed = [formats] if isinstance(formats, str) else formats
    names = list(dict.fromkeys(one_of("An export format", name, FORMATS, SettingError) for name in listed))
    if not names:
        raise SettingError(
            f"The list of export formats is empty. Choose from {', '.join(map(repr, usable))}."
        )
    for name in names:
        if name not in usable:
            raise UnsupportedError(
                f"The format {name!r} holds integer networks, and this one is float. "
                f"Quantise it first, or choose from {', '.join(map(repr, usable))}."
            )
    return names
