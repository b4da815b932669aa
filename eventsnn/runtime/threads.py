"""The thread pool, and how it shares samples. Which thread takes which never changes a result."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from types import TracebackType
from typing import Self, TypeVar

from eventsnn.checks import whole_number
from eventsnn.errors import SettingError
from eventsnn.ops.buffers import REACHED
from eventsnn.runtime.program import Program

_Result = TypeVar("_Result")

_SLICE_SECONDS = 0.02
_NANOSECONDS_WORTH_A_THREAD = 500_000


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(threads: int | None, jobs: int, nanoseconds: float) -> int:
    """How many threads to use for so many independent jobs, which together take roughly so long."""
    if threads is not None:
        return max(min(whole_number("threads", threads, 1, 1024, SettingError), jobs), 1)
    worthwhile = int(min(nanoseconds / _NANOSECONDS_WORTH_A_THREAD + 1, jobs))
    return min(cores(), worthwhile) if worthwhile > 1 else 1


def next_share(left: int, threads: int) -> int:
    """The most that a thread should take of what is `left`. This is guided self-scheduling."""
    return left // (2 * threads) if threads > 1 else left


class ThreadPool:
    """Threads that live for one call, so that forked and threaded callers are safe. The caller is one of them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.stopping = False
        self._executor = ThreadPoolExecutor(size - 1, "eventsnn") if size > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self.stopping = True
        if self._executor:
            self._executor.shutdown()

    def each(self, job: Callable[[int], _Result]) -> list[_Result]:
        """Run ``job(k)`` on every thread k, and wait for all. Once one has failed, the pool is `stopping`."""
        if self._executor is None:
            return [job(0)]
        others = [self._executor.submit(self._run_or_stop, job, k) for k in range(1, self.size)]
        first = job(0)
        wait(others)
        return [first, *(other.result() for other in others)]

    def _run_or_stop(self, job: Callable[[int], _Result], thread: int) -> _Result:
        try:
            return job(thread)
        except BaseException:
            self.stopping = True
            raise

    def run(
        self,
        program: Program,
        position: int,
        stop: int,
        after_slice: Callable[[int, int], None] | None = None,
        run_slice: Callable[[int, int], None] | None = None,
    ) -> None:
        """Run a loaded program's positions, in slices short enough for Ctrl-C and a progress bar."""
        while position < stop and not self.stopping:
            began = time.perf_counter()
            (run_slice or program.run)(position, min(position + program.slice_steps, stop))
            start, position = position, int(program.cursor[REACHED])
            speed = (position - start) / (time.perf_counter() - began + 1e-9)
            program.slice_steps = max(int(min(4 * program.slice_steps, speed * _SLICE_SECONDS)), 1)
            program.divergence()
            if after_slice:
                after_slice(start, position)

    def run_samples(
        self,
        programs: Sequence[Program],
        samples: int,
        steps: int,
        after_slice: Callable[[int, int, int], None],
    ) -> None:
        """Share all samples among loaded programs. `after_slice` takes the thread and the positions that it ran."""
        steps, claimed, lock = max(steps, 1), 0, threading.Lock()

        def job(thread: int) -> None:
            nonlocal claimed
            program = programs[thread]
            while claimed < samples and not self.stopping:
                with lock:
                    share = next_share(samples - claimed, self.size)
                    first = claimed
                    last = claimed = min(first + max(min(program.slice_steps // steps, share), 1), samples)
                self.run(program, first * steps, last * steps, partial(after_slice, thread))

        self.each(job)
