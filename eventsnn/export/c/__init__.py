"""A header and a source in C99 for a microcontroller, as docs/c-export.md describes them."""

from eventsnn.export.c.checking import check_options, runners
from eventsnn.export.c.firmware import Emulation, run_firmware
from eventsnn.export.c.source import render

__all__ = ["Emulation", "check_options", "render", "run_firmware", "runners"]
