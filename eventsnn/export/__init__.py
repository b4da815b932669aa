"""Files for other runtimes, each read back, run and compared with the engine."""

from eventsnn.export.comparison import Check, Runner
from eventsnn.export.device_side import DEVICE_SOURCES
from eventsnn.export.formats import FORMATS, Format
from eventsnn.export.writing import Export, verify, write

__all__ = ["DEVICE_SOURCES", "FORMATS", "Check", "Export", "Format", "Runner", "verify", "write"]
