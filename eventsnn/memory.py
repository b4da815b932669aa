"""Refusing work that cannot fit in memory, before it starts."""

import psutil

from eventsnn.errors import SettingError

_ALWAYS_FITS = 2**28


def require_memory(what: str, size: float, remedy: str) -> None:
    """Raise unless `size` bytes fit in this machine's memory."""
    if size > _ALWAYS_FITS and size > (total := psutil.virtual_memory().total):
        raise SettingError(
            f"{what} needs {size / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f}. {remedy}"
        )
