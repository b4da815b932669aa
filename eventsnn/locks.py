"""Forks. A child has none of its parent's other threads, so it would wait for ever for a lock that one held.

A fork therefore waits for our locks, and for the imports that we put off until a first call.
"""

import _imp

# Its hooks and those of logging must run after ours, or they would hold up the threads that we wait for.
import concurrent.futures.thread  # noqa: F401
import functools
import gc
import os
import sys
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any

# An import may itself be waiting for the thread that forks.
_PATIENCE_SECONDS = 20

_locks: list[AbstractContextManager[Any]] = []
_forks: list[
    tuple[ExitStack, bool]
] = []  # what the fork under way holds, and whether there are other threads


def hold_during_forks(lock: AbstractContextManager[Any]) -> None:
    """Make a fork wait for `lock`. No thread may take one such lock while it holds another."""
    _locks.append(lock)


def fork_safe_lock() -> "threading.RLock":
    """A lock for the life of the process."""
    hold_during_forks(lock := threading.RLock())
    return lock


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether the thread that stands at `frame` is importing a part of eventsnn, or a library for it."""
    importing = False
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        importing |= package in ("importlib", "_frozen_importlib") or frame.f_code.co_name == "<module>"
        if importing and package in ("eventsnn", "lazy_loader"):
            return True
        frame = frame.f_back
    return False


def _before_fork() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        with ExitStack() as held:
            taken = [held.enter_context(lock) for lock in _locks]
            _imp.acquire_lock()  # No import can start now.
            held.callback(_imp.release_lock)
            others = [top for thread, top in sys._current_frames().items() if thread != threading.get_ident()]
            quiet = len(taken) == len(_locks) and not any(map(_imports_for_us, others))
            if quiet or time.monotonic() > deadline:
                _forks.append((held.pop_all(), bool(others)))
                return
        time.sleep(0.01)


def _after_fork(in_child: bool) -> None:
    held, crowded = _forks.pop()
    held.close()
    if in_child and crowded and sys.version_info < (3, 12):
        # Until then, each cached property has one lock for all instances. NetworkX's are on every path.
        for found in gc.get_referrers(functools.cached_property):
            if type(found) is functools.cached_property:
                vars(found)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=functools.partial(_after_fork, False),
        after_in_child=functools.partial(_after_fork, True),
    )
