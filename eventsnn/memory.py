"""Refusing work that cannot fit in memory, before it starts, and sparing memory that is only reserved."""

import ctypes
import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from eventsnn.errors import SettingError

_ALWAYS_FITS = 2**28
_SMALL_PAGES_FROM = 2**25
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(what: str, size: float, remedy: str) -> None:
    """Raise unless `size` bytes fit in the memory that this process may use."""
    if size > _ALWAYS_FITS and size > (room := _room()):
        raise SettingError(
            f"{what} needs {size / 1e9:,.1f} GB, and this machine has {room / 1e9:.1f}. {remedy}"
        )


def can_spare(size: float) -> bool:
    """Whether `size` bytes may go to something that could be done without: at most a quarter of the memory."""
    return size <= _ALWAYS_FITS or size <= _room() / 4


def in_small_pages(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """For a large array that is written only here and there, where the huge pages of NumPy would waste memory."""
    if array.nbytes >= _SMALL_PAGES_FROM and hasattr(mmap, "MADV_NOHUGEPAGE"):
        start, before = divmod(array.ctypes.data, mmap.PAGESIZE)
        span = ctypes.c_void_p(start * mmap.PAGESIZE), ctypes.c_size_t(before + array.nbytes)
        ctypes.CDLL(None).madvise(*span, mmap.MADV_NOHUGEPAGE)
    return array


def _room() -> int:
    """The least of the machine's memory, a container's, and what ``ulimit -v`` leaves."""
    import psutil

    limits, process = [psutil.virtual_memory().total], psutil.Process()
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(cap - process.memory_info().vms)
    return min(limits)
