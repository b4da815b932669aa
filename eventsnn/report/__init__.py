"""A run's result for readers: as text, as JSON and as a page."""

from eventsnn.report.options import FIGURES, Options
from eventsnn.report.page import redraw, write_report

__all__ = ["FIGURES", "Options", "redraw", "write_report"]
