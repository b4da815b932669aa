"""One sample of a large network on several threads. How they share it never changes a result."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Table
from eventsnn.engine.kernels import control
from eventsnn.engine.kernels import team as kernels
from eventsnn.engine.kernels.buffers import REACHED
from eventsnn.engine.plan import Plan
from eventsnn.engine.program import Program
from eventsnn.engine.seats import Board
from eventsnn.engine.synapses import Dense, Sparse
from eventsnn.engine.threads import SLICE_SECONDS, Crew, cores

_NANOSECONDS_WORTH_A_MEETING = 700
# The slower way of running is tried again once the faster has had this many times the time that it lost.
_PATIENCE = 30


def team_size(plan: Plan, threads: int) -> int:
    """How many of so many threads one sample can keep busy."""
    if not all(isinstance(synapses, Dense | Sparse) for synapses in plan.synapses):
        return 1
    meetings = 1 / plan.block + sum(
        len(plan.cells.keys() & stage.populations) / min(stage.stride, plan.block) for stage in plan.stages
    )
    return max(min(threads, cores(), int(plan.work / meetings / _NANOSECONDS_WORTH_A_MEETING)), 1)


def _in_turn(lists: Sequence[Sequence[Call]]) -> Iterator[Call]:
    """The members' calls for a single thread, which needs no meetings. Only the leader's list is longer."""
    for calls in zip_longest(*lists):
        if calls[0].kernel is control.repeat:
            body = Table(_in_turn([call.arguments["body"].calls for call in calls]))
            yield Call(control.repeat, body=body, stride=calls[0].arguments["stride"])
        elif calls[0].kernel is not kernels.meet:
            yield from filter(None, calls)


@dataclass
class _Way:
    """A way to run a slice, with its latest pace in steps a second."""

    run: Callable[[int, int], None]
    reach: int
    pace: float = 0
    retry: float = 0


class Team:
    """Runs the programs of a board's seats: side by side or, while the cores are taken, in turn on one thread.

    The first program leads: it alone starts the state, and observes.
    """

    def __init__(self, board: Board, programs: Sequence[Program], lengths: Array, steps: int) -> None:
        self.board, self.programs, self.steps = board, programs, steps
        parts = ("begin", "body", "end")
        leader = self.programs[0]
        tables = {part: Table(_in_turn([getattr(one, part) for one in self.programs])) for part in parts}
        self._alone = Call(
            control.walk_samples,
            **tables,
            cursor=leader.cursor,
            block=leader.plan.block,
            lengths=lengths,
            steps=self.steps,
        )
        for seat, program in zip(self.board.seats, self.programs, strict=True):
            program.body.append(seat.meeting(program.cursor))
            program.load({}, lengths, self.steps)

    def walk(self, crew: Crew, after_slice: Callable[[int, int, int], None]) -> None:
        """Run in slices short enough for Ctrl-C and a progress bar, each in the way that has been faster."""

        def member(number: int, start: int, stop: int) -> None:
            try:
                self.programs[number].run(start, stop)
            except BaseException:
                self.board.abandoned[0] = 1
                raise

        def together(start: int, stop: int) -> None:
            self.board.words[kernels.STALLS :: kernels.SEAT_WORDS] = 0
            crew.each(lambda number: member(number, start, stop))

        leader, position, steps = self.programs[0], 0, max(self.steps, 1)
        ways = [_Way(run, max(int(1e6 / leader.plan.work), 1)) for run in (together, self._alone)]
        try:
            while position < steps:
                began = time.perf_counter()
                faster, slower = sorted(ways, key=lambda way: -way.pace)
                way = slower if faster.pace and began > slower.retry else faster
                reach = way.reach if way is faster else max(way.reach // 4, 1)
                way.run(position, min(position + reach, steps))
                start, position, now = position, int(leader.cursor[REACHED]), time.perf_counter()
                way.pace = (position - start) / (now - began + 1e-9)
                way.reach = max(int(min(4 * way.reach, way.pace * SLICE_SECONDS)), 1)
                lost = now - began - (position - start) / max(other.pace for other in ways)
                way.retry = now + _PATIENCE * lost
                after_slice(0, start, position)
        finally:
            self.board.abandoned[0] = 1
