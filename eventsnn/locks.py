"""Locks that a forked child never finds taken by a thread that it does not have."""

import os
import threading
from typing import Any


def hold_during_forks(lock: Any) -> None:
    """Make a fork wait for `lock`. Of several locks, the one given last is taken first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def fork_safe_lock() -> "threading.RLock":
    """A lock for the life of the process."""
    hold_during_forks(lock := threading.RLock())
    return lock
