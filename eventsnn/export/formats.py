"""The export formats. A new one is a module with `render` and `runners`, and a line in `FORMATS`."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from eventsnn.export.comparison import Runner
from eventsnn.model import Network


@dataclass(frozen=True)
class Format:
    """Names the modules that write and run a format. They load on first use, with their libraries."""

    writer: str
    runner: str
    takes_floats: bool

    def render(self, network: Network) -> Mapping[str, bytes | str]:
        """Return each file's content by its name, or raise `UnsupportedError`."""
        files: Mapping[str, bytes | str] = import_module(self.writer, __package__).render(network)
        return files

    def runners(self, network: Network, folder: Path) -> list[Runner]:
        """Read the files from disk, or raise `FileError`."""
        found: list[Runner] = import_module(self.runner, __package__).runners(network, folder)
        return found


FORMATS = {
    "params": Format(".params", ".params", takes_floats=False),
    "onnx": Format(".onnx_files", ".onnx_runs", takes_floats=True),
    "fpga": Format(".fpga", ".fpga", takes_floats=False),
    # It shares the translation that `validate` runs, so it lives there.
    "brian2": Format("eventsnn.validation.script", "eventsnn.validation.script", takes_floats=True),
    "nir": Format(".nir_files", ".nir_files", takes_floats=True),
}
