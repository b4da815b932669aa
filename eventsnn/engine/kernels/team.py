"""Kernels by which threads that share one network keep in step."""

from eventsnn.engine.jit import Arguments
from eventsnn.engine.jit.machine import give_way, observe, publish
from eventsnn.engine.kernels.buffers import FULL, bucket, close, row

# Each member has two cache lines of the board: its count of meetings with its wish to stop, and its stalls.
SEAT_WORDS, _WISH, STALLS = 16, 1, 8
_SPINS = 50_000
_STALLS_ALLOWED = 16


def meet(a: Arguments, start: int, stop: int) -> None:
    """Wait for every member, unless the run is `abandoned`. If one wants to stop after this block, all do.

    A member that often waits long wants to stop, because the others have probably lost their cores.
    """
    own = a.member * SEAT_WORDS
    count = a.board[own] + 1
    # A member can be one meeting ahead of another, so wishes take turns between two words.
    wish = _WISH + (count & 1)
    a.board[own + wish] = a.cursor[FULL] | (a.board[own + STALLS] > _STALLS_ALLOWED)
    publish(a.board, own, count)
    spins = 0
    for other in range(0, a.members * SEAT_WORDS, SEAT_WORDS):
        while observe(a.board, other) < count:
            spins += 1
            if spins > _SPINS:
                if observe(a.abandoned, 0):
                    a.cursor[FULL] = 1
                    return
                give_way(a.yields)
        a.cursor[FULL] |= a.board[other + wish]
    a.board[own + STALLS] += spins > _SPINS


def merge(a: Arguments, start: int, stop: int) -> None:
    """Add one member's events to a queue. The members' neurons ascend, so the buckets do too."""
    queue, outbox = a.queue, a.outbox
    for t in range(start, stop):
        end = bucket(queue, t)[1] if a.member else row(queue, t)
        first, last = bucket(outbox, t)
        for event in range(first, last):
            # In an abandoned run the outbox may be half written.
            queue.neurons[end] = min(outbox.neurons[event], a.size - 1)
            if queue.graded:
                queue.values[end] = outbox.values[event]
            end += 1
        close(queue, t, end)
