"""A run's result for readers: as text, as JSON and as a page."""

from eventsnn.report.options import FIGURES, Options
from eventsnn.report.page import write_report

__all__ = ["FIGURES", "Options", "write_report"]
