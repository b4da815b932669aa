"""Each thread's share of one large network: a range of every population's neurons, and the synapses onto them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, aligned
from eventsnn.engine.jit.machine import yield_address
from eventsnn.engine.kernels import team as kernels
from eventsnn.engine.kernels.buffers import Queue
from eventsnn.engine.plan import Plan
from eventsnn.engine.synapses import tiling


class Board:
    """What the members of a team share."""

    def __init__(self, plan: Plan, members: int) -> None:
        self.plan, self.members = plan, members
        self.words, self.abandoned = aligned(members * kernels.SEAT_WORDS, np.int64), aligned(1, np.int64)
        self.buffers: dict[Any, Any] = {}
        self.seats = [Seat(self, member) for member in range(members)]

    def outboxes(self, name: str, graded: bool) -> list[Queue]:
        """Where each member leaves a block's events for all to merge."""
        if name not in self.buffers:
            sizes = (len(seat.neurons(name)) for seat in self.seats)
            self.buffers[name] = [Queue.of(self.plan.block, size, self.plan.dtype, graded) for size in sizes]
        return list(self.buffers[name])


@dataclass(frozen=True)
class Seat:
    board: Board
    member: int

    def neurons(self, name: str) -> range:
        """Whole tiles of neurons, so that no two members write to one cache line of floats."""
        size, members = self.board.plan.populations[name].size, self.board.members
        tiles, width = tiling(size, self.board.plan.dtype)
        low, high = (k * tiles // members * width for k in (self.member, self.member + 1))
        return range(low, max(min(high, size), low))

    def meeting(self, cursor: Array) -> Call:
        board = self.board
        return Call(
            kernels.meet,
            board=board.words,
            abandoned=board.abandoned,
            members=board.members,
            member=self.member,
            cursor=cursor,
            yields=yield_address(),
        )

    def exchange(self, name: str, queue: Queue, cursor: Array) -> list[Call]:
        """Wait for the others, and then gather what all of a population sent into this member's own queue."""
        size = self.board.plan.populations[name].size
        merges = (
            Call(kernels.merge, queue=queue, outbox=outbox, member=member, size=size)
            for member, outbox in enumerate(self.board.outboxes(name, queue.graded))
        )
        return [self.meeting(cursor), *merges]
