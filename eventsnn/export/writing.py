"""`write` and `verify`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from eventsnn.analysis.blas import one_blas_thread
from eventsnn.analysis.replay import batches
from eventsnn.checks import one_of
from eventsnn.errors import SettingError, UnsupportedError
from eventsnn.export.comparison import Check, Skipped, compare
from eventsnn.export.folder import ExportFolder
from eventsnn.export.formats import FORMATS
from eventsnn.export.probes import probes, stimulus
from eventsnn.files import PathLike, as_path, temporary_folder, writing
from eventsnn.inference.encoding import check_data_range
from eventsnn.model import Network
from eventsnn.model.network import refuse_plasticity, require_network
from eventsnn.quantization.calibration import obstacles_to_integers
from eventsnn.runtime.divergence import DivergenceError


@dataclass(frozen=True)
class Export:
    """What `write` or `verify` found.

    Attributes
    ----------
    checks
        The `Check` of each format, by its name.
    files
        What `write` left in the folder: nothing, after a mismatch.
    """

    checks: dict[str, Check]
    files: tuple[Path, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every check ran, and none failed."""
        return all(check.passed for check in self.checks.values())

    @property
    def failed(self) -> bool:
        """Whether a check failed. One that could not run has neither passed nor failed."""
        return any(check.failed for check in self.checks.values())

    @property
    def unchecked(self) -> list[str]:
        """A sentence for each check that could not run, in whole or in part."""
        return [
            f"The {name!r} export is {'not fully' if check.samples else 'not'} checked. {check.skipped}"
            for name, check in self.checks.items()
            if check.skipped
        ]

    def summary(self) -> dict[str, dict[str, Any]]:
        """Return the fields of each `Check`, and whether it passed or failed, as plain values for JSON."""
        return {
            name: {"passed": check.passed, "failed": check.failed, **asdict(check)}
            for name, check in self.checks.items()
        }

    def __str__(self) -> str:
        return "\n".join(f"{name}: {check}" for name, check in self.checks.items())


def write(
    network: Network,
    folder: PathLike,
    inputs: Any = None,
    *,
    formats: Sequence[str] | None = None,
    threads: int | None = None,
    force: bool = False,
    **options: Any,
) -> Export:
    """Write the network's files, read each back, run it and compare it with `simulate`.

    The files are checked in a scratch folder first. After a refusal, an interruption or a mismatch, `folder`
    holds what it held before. Files that an earlier export made from another network are removed, and named in
    the log; those with a `prefix` of their own stay.

    Parameters
    ----------
    inputs
        A `Dataset`, or what `simulate` takes. By default, seeded input that makes the network fire.
    formats
        By default ``"onnx"``; for an integer network also ``"params"``, and its chip's own format.
    threads
        How many the check may use. By default all cores, where that pays.
    force
        Whether to replace files that no export wrote, or that were edited since.
    options
        Of the format ``"c"``: `prefix`, `unit` and `run_on`.
    """
    names, contents = _chosen(network, formats), dict[str, bytes | str]()
    _check_options(names, options)
    for name in names:
        contents |= FORMATS[name].render(network, inputs, **options)
    destination = ExportFolder.of(network, as_path(folder, "The folder"), options.get("prefix"), force)
    destination.check_writable(contents)
    with temporary_folder() as scratch:
        with writing(scratch / "files"):
            for file, content in contents.items():
                (scratch / file).write_bytes(content.encode() if isinstance(content, str) else content)
        checks = verify(network, scratch, inputs, names, threads=threads, **options).checks
    if any(check.mismatches for check in checks.values()):
        return Export(checks)
    destination.write(contents)
    return Export(checks, tuple(destination.folder / name for name in contents))


def verify(
    network: Network,
    folder: PathLike,
    inputs: Any = None,
    formats: Sequence[str] | None = None,
    *,
    threads: int | None = None,
    **options: Any,
) -> Export:
    """Run the files that are already in `folder` and compare them with `simulate`. The arguments are `write`'s."""
    names, runners = _chosen(network, formats), {}
    spiking = any(population.spiking for population in network.populations.values())
    checks = {name: Check(spiking=spiking) for name in names}
    _check_options(list(checks), options)
    check_data_range(network, inputs)
    for name, check in checks.items():
        try:
            runners[name] = FORMATS[name].runners(network, as_path(folder, "The folder"), **options)
        except Skipped as reason:
            check.skipped = str(reason)
    # The products are small, and on a busy machine BLAS's threads wait on each other for far longer.
    with one_blas_thread():
        for batch in batches(network, stimulus(network) if inputs is None else inputs, threads=threads):
            compare(network, batch, runners, checks, probe=False)
        for name, group in runners.items():
            checks[name].note = " ".join(note for runner in group for note in runner.notes) or None
            checks[name].skipped = " ".join(part for runner in group for part in runner.skipped) or None
            group[0].judge(checks[name], inputs, threads)
        # Real data leaves some inputs silent, such as an image's corners, and their weights must be right too.
        try:
            for batch in batches(network, probes(network), threads=threads) if network.inputs else ():
                compare(network, batch, runners, checks, probe=True)
        except DivergenceError:
            for check in checks.values():
                check.note = (
                    f"{check.note or ''} The model diverges on the probes, so they were left out.".strip()
                )
    return Export(checks)


def default_formats(rule: str) -> list[str]:
    """The formats of an integer network whose arithmetic follows this rule."""
    return ["params", "onnx", *{"loihi": ["netx"], "xylo": ["xylo"]}.get(rule, [])]


def _check_options(names: list[str], options: dict[str, Any]) -> None:
    taken = [option for name in names for option in FORMATS[name].options]
    for option in options:
        if option not in taken:
            raise SettingError(
                f"Export has no option {option!r} for the formats {names}. They take {', '.join(taken) or 'none'}."
            )


def _chosen(network: Network, formats: Sequence[str] | None) -> list[str]:
    require_network("Export", network, SettingError)
    refuse_plasticity(network, "an export")
    usable = [name for name, kind in FORMATS.items() if kind.takes_floats or network.arithmetic is not None]
    if formats is None:
        return default_formats(network.arithmetic.rule) if network.arithmetic else ["onnx"]
    listed = [formats] if isinstance(formats, str) else formats
    names = list(dict.fromkeys(one_of("An export format", name, FORMATS, SettingError) for name in listed))
    if not names:
        raise SettingError(
            f"The list of export formats is empty. Choose from {', '.join(map(repr, usable))}."
        )
    for name in names:
        if name not in usable:
            remedy = " ".join(obstacles_to_integers(network))
            remedy = remedy or f"Quantise it first, or choose from {', '.join(map(repr, usable))}."
            raise UnsupportedError(
                f"The format {name!r} holds integer networks, and this one is float. {remedy}"
            )
    return names
