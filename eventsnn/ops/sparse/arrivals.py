"""Listing the segments of a `SynapseTable` that events reach in one step: by ascending delay, and then by source."""

from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Kernel, aligned, lanes_of, traced
from eventsnn.compiler.jit.intrinsics import lane_bits, lowest_bit, prefetch
from eventsnn.compiler.trace import equal
from eventsnn.memory import require_memory
from eventsnn.ops.buffers import Index, Queue, bucket, load
from eventsnn.ops.sparse.table import SynapseTable

_LANES = lanes_of(np.int32)
_HEAD, _FINISHED = range(2)


class Arrivals(NamedTuple):
    """``size[0]`` ranges of synapses. A factor is the event's value, its source's one weight, or their product."""

    firsts: Array
    lasts: Array
    factors: Array | None
    size: Array


class _InFlight(NamedTuple):
    """Each event's next segment, the end of its source's segments, and the step at which the next is `due`."""

    due: Array
    segments: Array
    ends: Array
    factors: Array | None


def listing(table: SynapseTable, queue: Queue, sources: int) -> "ListRows":
    """Return the call that fills its `arrivals`. It must run every step once, in order."""
    dtype = queue.values.dtype

    def factors(size: int) -> Array | None:
        return np.empty(size, dtype) if queue.graded or table.one_weight else None

    most = table.ends.size
    arrivals = Arrivals(
        np.empty(most, np.int64), np.empty(most, np.int64), factors(most), aligned(1, np.int64)
    )
    if table.segments is None:
        return ListRows(table=table, queue=queue, arrivals=arrivals)
    # Room for every neuron to fire in every step. Pages that stay untouched cost nothing.
    room = sources * (table.longest - table.shortest + 1)
    require_memory("The spikes in flight", 4.0 * room, "Shorten the longest delays.")
    segments, ends = (np.empty(room, table.segments.dtype) for _ in range(2))
    in_flight = _InFlight(np.empty(room + _LANES, np.int32), segments, ends, factors(room))
    return ListSegments(
        table=table,
        queue=queue,
        arrivals=arrivals,
        in_flight=in_flight,
        room=room,
        state=aligned(2, np.int64),
    )


class ListRows(Kernel):
    """With one delay, they are the rows of one bucket's sources."""

    table: SynapseTable
    queue: Queue
    arrivals: Arrivals

    def run(a, t: int, stop: int) -> None:
        first, last = bucket(a.queue, t - a.table.shortest)
        count = 0
        for event in range(first, last):
            count += _arrive(a, count, a.queue.neurons[event], _factor(a, event))
        a.arrivals.size[0] = count


class ListSegments(ListRows):
    """An event stays in flight until its last segment, so the cost follows the segments that exist.

    The list of those events grows downward from `room`, which puts the latest first. It is searched a vector at a
    time, and compacted once half of it has finished.
    """

    in_flight: _InFlight
    room: int
    state: Array

    def run(a, t: int, stop: int) -> None:
        table, flying = a.table, a.in_flight
        # A sample's first step also takes up what was sent before it.
        head, finished = (a.state[_HEAD], a.state[_FINISHED]) if t else (a.room, 0)
        for age in range(table.shortest if t else table.longest, table.shortest - 1, -1):
            first, last = bucket(a.queue, t - age)
            if head < last - first or 2 * finished > a.room - head + _LANES:
                kept = a.room
                for k in range(a.room - 1, head - 1, -1):
                    if flying.segments[k] < flying.ends[k]:
                        kept -= 1
                        _enter(
                            flying, kept, flying.due[k], flying.segments[k], flying.ends[k], _kept(flying, k)
                        )
                head, finished = kept, 0
            for event in range(last - 1, first - 1, -1):
                source = a.queue.neurons[event]
                segment, end = table.segments[source], table.segments[source + 1]
                while age > table.shortest and segment < end and table.delays[segment] < age:
                    segment += 1
                if segment < end:
                    head -= 1
                    _enter(flying, head, t - age + table.delays[segment], segment, end, _factor(a, event))

        count = 0
        for origin in range(head, a.room, _LANES):
            due = _due(flying, origin, t) & (1 << min(a.room - origin, _LANES)) - 1
            while due:
                k = origin + lowest_bit(due)
                due &= due - 1
                segment = flying.segments[k]
                if segment < flying.ends[k]:  # A finished event is due again once the 32-bit clock wraps.
                    count += _arrive(a, count, segment, _kept(flying, k))
                    prefetch_segments(table, segment)
                    flying.segments[k] = segment + 1
                    if segment + 1 < flying.ends[k]:
                        flying.due[k] = t + table.delays[segment + 1] - table.delays[segment]
                    else:
                        finished += 1
        a.state[_HEAD], a.state[_FINISHED], a.arrivals.size[0] = head, finished, count


@traced
def prefetch_segments(table: SynapseTable, segment: Index) -> None:
    """This one, and the next few."""
    for column in (table.delays, table.starts):
        prefetch(column, segment)
        prefetch(column, segment + _LANES // 2)


@traced
def _factor(a: ListRows, event: Index) -> Any:
    if not a.table.one_weight:
        return a.queue.values[event] if a.queue.graded else 0
    weight = a.table.weights[a.queue.neurons[event]].astype(a.queue.values.dtype)
    return weight * a.queue.values[event] if a.queue.graded else weight


@traced
def _arrive(a: ListRows, place: Index, segment: Index, factor: Any) -> Any:
    """List a segment, and return whether it has any synapse."""
    first, last = a.table.starts[segment], a.table.ends[segment]
    a.arrivals.firsts[place], a.arrivals.lasts[place] = first, last
    if a.arrivals.factors is not None:
        a.arrivals.factors[place] = factor
    return (first < last).astype(np.int64)


@traced
def _enter(flying: _InFlight, place: Index, due: Index, segment: Index, end: Index, factor: Any) -> None:
    flying.due[place], flying.segments[place], flying.ends[place] = due, segment, end
    if flying.factors is not None:
        flying.factors[place] = factor


@traced
def _kept(flying: _InFlight, place: Index) -> Any:
    return 0 if flying.factors is None else flying.factors[place]


@traced
def _due(flying: _InFlight, origin: Index, t: Index) -> Any:
    return lane_bits(equal(load(flying.due, origin, _LANES), t.astype(np.int32)))
