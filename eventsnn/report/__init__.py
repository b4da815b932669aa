"""A run's result for readers: as text, as JSON and as a page."""

from eventsnn.report.page import write_report

__all__ = ["write_report"]
