"""Files for other runtimes, each read back, run and compared with the engine."""

from eventsnn.export.comparison import Check
from eventsnn.export.formats import FORMATS, Format
from eventsnn.export.writing import Export, verify, write

__all__ = ["FORMATS", "Check", "Export", "Format", "verify", "write"]
