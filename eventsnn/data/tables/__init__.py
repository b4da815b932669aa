"""Tables: from a file to cells, from cells to named columns, and from columns to features."""

from eventsnn.data.tables.options import TableOptions

__all__ = ["TableOptions"]
