"""What keeps threads and forks safe, although we put off imports and compiling until a first call.

A child has none of its parent's other threads, so it would wait for ever for a lock that one held. A fork therefore
waits for our locks and our imports.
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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# An import may itself be waiting for the thread that waits for it.
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.01

_importing = threading.RLock()
_locks: list["threading.RLock"] = []
_forks: list[tuple[ExitStack, bool]] = []  # what a fork holds, and whether there are other threads


@contextmanager
def one_import_at_a_time() -> Iterator[None]:
    """Python raises an error if one thread imports a package while another begins with one of its modules."""
    with ExitStack() as held:
        _take(_importing, _PATIENCE_SECONDS, held)
        yield


def fork_safe_lock(existing: "threading.RLock | None" = None) -> "threading.RLock":
    """A lock for the life of the process, which a fork waits for."""
    _locks.append(lock := existing or threading.RLock())
    return lock


@contextmanager
def collector_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _take(lock: "threading.RLock", seconds: float, held: ExitStack) -> bool:
    if taken := lock.acquire(timeout=seconds):
        held.callback(lock.release)
    return taken


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether the thread that stands at `frame` is importing a part of eventsnn, or a library for it."""
    importing = False
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        importing |= package in ("importlib", "_frozen_importlib") or frame.f_code.co_name == "<module>"
        if importing and package == "eventsnn":
            return True
        frame = frame.f_back
    return False


def _before_fork() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        # All or none, because the thread that holds one lock may be waiting for another.
        with ExitStack() as held:
            taken = sum(_take(lock, _POLL_SECONDS, held) for lock in _locks)
            _imp.acquire_lock()  # No import can start now.
            held.callback(_imp.release_lock)
            if taken == len(_locks):
                with collector_paused():  # Python 3.11 can hang if it collects during this call.
                    tops = sys._current_frames()
                del tops[threading.get_ident()]
                if not any(map(_imports_for_us, tops.values())) or time.monotonic() > deadline:
                    _forks.append((held.pop_all(), bool(tops)))
                    return
        time.sleep(_POLL_SECONDS)


def _after_fork_in_parent() -> None:
    _forks.pop()[0].close()


def _after_fork_in_child() -> None:
    global _importing
    _importing = threading.RLock()
    held, crowded = _forks.pop()
    held.close()
    if crowded:
        _renew_locks_of_libraries()


def _renew_locks_of_libraries() -> None:
    """Every new network passes through these, in NetworkX."""
    if decorators := sys.modules.get("networkx.utils.decorators"):
        decorators.argmap._compile_lock = threading.Lock()
    if sys.version_info < (3, 12):  # Until then, a cached property has one lock for all instances.
        for found in gc.get_referrers(functools.cached_property):
            if type(found) is functools.cached_property:
                vars(found)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
