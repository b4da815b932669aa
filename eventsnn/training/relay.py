"""Phases of compiled jobs, which threads take in turn with no Python between them."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Table, aligned
from eventsnn.engine.jit.machine import yield_address
from eventsnn.engine.threads import Crew
from eventsnn.training.kernels import relay as kernels

PIECE = 2**14  # elements: enough to be worth a job, and few enough to share evenly
_NANOSECONDS_WORTH_WAKING = 300_000
_NANOSECONDS_UNINTERRUPTED = 1e8


class Job(NamedTuple):
    """A call over a range. One with buffers of its own comes as a list, with a call for each thread."""

    call: Call | Sequence[Call]
    start: int
    stop: int


Phase = list[Job]


def split(call: Call, size: int, most: int = PIECE) -> Phase:
    """Jobs that cover the range up to `size`, each at `most` so long."""
    return [Job(call, *ends) for ends in pairwise([*range(0, size, most), size])]


class Relay:
    """The jobs of a phase run in any order, once all earlier phases are done.

    A thread waits only for jobs that another has begun, so one that comes late or never holds nobody up. Once
    the `clock` says halted, the remaining jobs are left out. `nanoseconds` is roughly the time of one round.
    """

    def __init__(self, crew: Crew, phases: Sequence[Phase], clock: Array, nanoseconds: float) -> None:
        self.crew, self.nanoseconds, self._measured = crew, nanoseconds, _NANOSECONDS_UNINTERRUPTED
        jobs, sizes = [job for phase in phases for job in phase], [len(phase) for phase in phases]
        self._finished, self._claims = aligned(1, np.int64), aligned(len(jobs), np.int64)
        shared = {
            "starts": np.array([job.start for job in jobs], np.int64),
            "stops": np.array([job.stop for job in jobs], np.int64),
            "firsts": np.repeat(np.cumsum(sizes) - sizes, sizes),
            "sizes": np.repeat(sizes, sizes),
            "finished": self._finished,
            "claims": self._claims,
            "threads": crew.size,
            "clock": clock,
            "yields": yield_address(),
        }
        self._takers = [
            Call(
                kernels.take_jobs,
                jobs=Table(job.call if isinstance(job.call, Call) else job.call[thread] for job in jobs),
                thread=thread,
                **shared,
            )
            for thread in range(crew.size)
        ]

    def run(self, rounds: int = 1) -> None:
        total, self._finished[0], self._claims[:] = rounds * self._claims.size, 0, 0
        # Python sees Ctrl-C only between calls. The estimate knows nothing of how busy the network is.
        a_round, began = max(self.nanoseconds, self._measured, 1000), time.perf_counter_ns()
        most = self._claims.size * int(_NANOSECONDS_UNINTERRUPTED / a_round) or 1

        def take(thread: int) -> None:
            while self._finished[0] < total and not self.crew.stopping:
                self._takers[thread](most, total)

        if rounds * self.nanoseconds < _NANOSECONDS_WORTH_WAKING:
            take(0)
        else:
            self.crew.each(take)
        self._measured = (time.perf_counter_ns() - began) * self.crew.size / rounds
