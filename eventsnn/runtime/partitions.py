"""A large network, partitioned among threads and processes. `spike_exchange` has what they do at each step."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable
from eventsnn.model import Conv, Projection
from eventsnn.ops.buffers import LENGTH, REACHED
from eventsnn.ops.control import Repeat
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.program import Program
from eventsnn.runtime.spike_exchange import SharedState, Wait
from eventsnn.runtime.threads import ThreadPool, cores

# Between cores that share no cache, an exchange takes about 1 microsecond.
_NANOSECONDS_WORTH_AN_EXCHANGE = 2000
# A slice in which a thread lost this much shows that the cores are oversubscribed, where spinning is ruinous. The run
# then backs off to one thread for a multiple of the lost time, which doubles for as long as they stay so.
_LOST_SHARE, _LOST_SECONDS, _MAX_BACKOFF = 0.3, 1e-3, 32
_STEPS_OF_GRACE = 1500  # for the sweeps with which lazy updates begin


def _least_nanoseconds(plan: Plan) -> float:
    """The least work in a step that repays a thread its exchanges."""
    turns = (1 / min(stage.stride, plan.block) for stage in plan.stages if stage.updates)
    return max(sum(turns), 1 / plan.block) * _NANOSECONDS_WORTH_AN_EXCHANGE


def indivisible(plan: Plan) -> list[tuple[Projection, str, str]]:
    """The projections that keep a network from being partitioned, each with what it is and what else would do."""
    convolutions = [edge for edge in plan.projections if isinstance(edge.weights, Conv)]
    rules = [rule.projection for rule in plan.plastic.values() if not rule.coupling.is_local]
    return [(edge, "is a convolution", "give its weights as a sparse array") for edge in convolutions] + [
        (
            edge,
            "has a rule that needs more of the neurons than their spikes",
            "use one that reads only spikes",
        )
        for edge in rules
    ]


def partition_count(plan: Plan, threads: int, processes: int = 1, neighbours: int = 1) -> int:
    """How many of so many threads one sample can keep busy in each process. `neighbours` of those share cores."""
    if indivisible(plan):
        return 1
    busy = int(plan.step_nanoseconds / processes / _least_nanoseconds(plan))
    return max(min(threads, cores() // neighbours, busy), 1)


def _interleaved(lists: Sequence[Sequence[Call]]) -> list[Call]:
    """The partitions' calls for a single thread, which takes each in turn as far as it goes without waiting."""
    merged: list[Call] = []
    remaining = [iter(calls) for calls in lists]
    while True:
        reached: list[Any] = []
        for calls in remaining:
            for call in calls:
                if isinstance(call, Wait | Repeat):
                    reached.append(call)
                    break
                merged.append(call)
        if not reached:
            return merged
        if isinstance(reached[0], Repeat):
            body = CallTable(_interleaved([loop.body.calls for loop in reached]))
            reached = [Repeat(body=body, stride=reached[0].stride)]
        merged += reached


class PartitionedRun:
    """Runs a program for each partition: on one thread while cores are oversubscribed or little happens.

    The first program leads: it alone initialises the state, and records spikes.
    """

    def __init__(
        self, shared: SharedState, programs: Sequence[Program], pool: ThreadPool, lengths: Array, steps: int
    ) -> None:
        self.shared, self.programs, self.pool = shared, programs, pool
        self.steps, self.positions = max(steps, 1), len(lengths) * max(steps, 1)
        begin, body, end = map(
            _interleaved, zip(*((one.begin, one.body, one.end) for one in programs), strict=True)
        )
        self._serial = programs[0].sample_loop(begin, body, end, lengths, steps)
        for program in programs:
            program.load({}, lengths, steps)
            program.cursor[LENGTH] = lengths.max(initial=0)  # The serial loop sets only the leader's.

    def _parallel(self, start: int, stop: int) -> float:
        """Run a slice, and return the longest time for which a thread had no core."""
        began = time.perf_counter()

        def job(thread: int) -> float:
            try:
                spent = time.thread_time()
                self.programs[thread].run(start, stop)
            except BaseException:
                self.shared.abort()
                raise
            return time.perf_counter() - began - (time.thread_time() - spent)

        return max(self.pool.each(job))

    def run(self, after_slice: Callable[[int, int, int], None]) -> None:
        plan, pool = self.shared.plan, self.pool
        # Lazy updates can make a step far quicker than the plan's estimate, so a slice must first prove slow.
        backoff, losses, serial_until, quiet = 1, 0.0, 0.0, bool(plan.propagators)
        least = 1e-9 * _least_nanoseconds(plan) / 2 * quiet

        def run_slice(start: int, stop: int) -> None:
            nonlocal backoff, losses, serial_until, quiet
            # Each process cuts its own slices, and all must run the same blocks.
            step = stop % self.steps
            stop += min(-step % plan.block, self.steps - step)
            for partition in self.shared.partitions:
                partition.resume()
            began = time.perf_counter()
            if serial := began < serial_until or quiet or pool.size == 1:
                self._serial(start, stop)
            else:
                lost, now = self._parallel(start, stop), time.perf_counter()
                # Stalls cut a slice short, so the losses of successive ones add up.
                losses, backoff = (losses + lost, backoff) if lost > _LOST_SHARE * (now - began) else (0.0, 1)
                if losses > _LOST_SECONDS:
                    backoff = min(2 * backoff, _MAX_BACKOFF)
                    serial_until, losses = now + backoff * losses, 0.0
            steps = max(int(self.programs[0].cursor[REACHED]), _STEPS_OF_GRACE) - start
            quiet = (time.perf_counter() - began) * (1 if serial else pool.size) < least * steps

        try:
            pool.run(self.programs[0], 0, self.positions, partial(after_slice, 0), run_slice)
        finally:
            self.shared.abort()
