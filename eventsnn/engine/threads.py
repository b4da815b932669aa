"""Sharing samples among threads. Which thread takes which never changes a result."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from types import TracebackType
from typing import Self

from eventsnn.checks import whole_number
from eventsnn.engine.kernels.buffers import REACHED
from eventsnn.engine.program import Program
from eventsnn.errors import SettingError

_SLICE_SECONDS = 0.02
_NANOSECONDS_WORTH_A_THREAD = 500_000


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(threads: int | None, jobs: int, nanoseconds: float) -> int:
    """How many threads to use for so many independent jobs, which together take roughly so long."""
    if threads is None:
        threads = min(cores(), int(nanoseconds / _NANOSECONDS_WORTH_A_THREAD) + 1)
    return max(min(whole_number("threads", threads, 1, 1024, SettingError), jobs), 1)


def next_reach(reach: int, steps: int, began: float) -> int:
    """The steps of the next slice, after one that was allowed `reach` and ran `steps` since `began`."""
    pace = steps / (time.perf_counter() - began + 1e-9)
    return max(int(min(4 * reach, pace * _SLICE_SECONDS)), 1)


class Crew:
    """Threads that live for one call, so that forked and threaded callers are safe. The caller is one of them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.stopping = threading.Event()
        self._pool = ThreadPoolExecutor(max(size - 1, 1), "eventsnn")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.stopping.set()
        self._pool.shutdown()

    def each(self, job: Callable[[int], None]) -> None:
        """Run ``job(k)`` on every thread k, and wait for all."""
        if self.size == 1:
            job(0)
            return
        others = [self._pool.submit(job, k) for k in range(1, self.size)]
        job(0)
        for other in wait(others).done:
            other.result()

    def walk(
        self,
        programs: Sequence[Program],
        samples: int,
        steps: int,
        after_slice: Callable[[int, int, int], None] = lambda thread, start, stop: None,
    ) -> None:
        """Run loaded programs over all samples, in slices short enough for Ctrl-C and a progress bar."""
        steps, claimed, lock = max(steps, 1), 0, threading.Lock()

        def job(thread: int) -> None:
            nonlocal claimed
            program = programs[thread]
            reach = max(int(1e6 / program.plan.work), 1)
            while claimed < samples and not self.stopping.is_set():
                with lock:
                    share = (samples - claimed) // (2 * self.size) if self.size > 1 else samples
                    position = claimed * steps
                    claimed = min(claimed + max(min(reach // steps, share), 1), samples)
                    stop = claimed * steps
                while position < stop and not self.stopping.is_set():
                    began = time.perf_counter()
                    program.run(position, min(position + reach, stop))
                    start, position = position, int(program.cursor[REACHED])
                    reach = next_reach(reach, position - start, began)
                    after_slice(thread, start, position)

        self.each(job)
