"""``$readmemh`` images and golden vectors for the Verilog core, as docs/fpga.md describes them."""

from eventsnn.export.fpga.checking import runners
from eventsnn.export.fpga.core import run_core
from eventsnn.export.fpga.images import render

__all__ = ["render", "run_core", "runners"]
