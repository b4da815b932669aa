"""Delivering events through a `SynapseTable`. A large one is bound by memory, so all of it is prefetched."""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, Kernel, invoke, lanes_of, traced
from eventsnn.compiler.jit.intrinsics import fori_loop, prefetch
from eventsnn.compiler.trace import minimum
from eventsnn.ops.buffers import Index, Queue, bucket
from eventsnn.ops.scatter import Sums, add_input, in_records, prefetch_input
from eventsnn.ops.sparse.arrivals import Arrivals, ListRows, prefetch_segments
from eventsnn.ops.sparse.table import SynapseTable

_UNROLLED = 8  # synapses between two prefetches
_SEGMENTS_AHEAD, _SYNAPSES_AHEAD = 4, 64
_FIRST_SEGMENTS, _RECORDS_AHEAD = 16, 256
_PREFETCHED = 1024  # synapses of a segment, after which the hardware prefetcher has caught on


def delivery(listing: ListRows, sums: Sums, first: int) -> Call:
    """The table's first column is element `first` of the sums."""
    table = listing.table
    return DeliverSparse(
        listing=CallTable([listing]),
        arrivals=listing.arrivals,
        synapses=_columns(table),
        sums=sums,
        origin=first - table.origin,
        dtype=listing.queue.values.dtype,
        prefetches=table.is_large,
        has_delays=table.segments is not None,
    )


def prefetches(listing: ListRows) -> list[Call]:
    """Calls to make some time before the delivery of the same steps."""
    table = listing.table
    if table.segments is None or not table.is_large:
        return []
    return [PrefetchRows(table=table, synapses=_columns(table), queue=listing.queue)]


def _columns(table: SynapseTable) -> dict[str, Array]:
    return {"targets": table.targets} | ({} if table.one_weight else {"weights": table.weights})


class DeliverSparse(Kernel):
    """List the segments that arrive in a step, and scatter-add each.

    Meanwhile it prefetches a later segment of the list, which is about as long, and the rest of its own row, which the
    next steps will deliver.
    """

    listing: CallTable
    arrivals: Arrivals
    synapses: dict[str, Array]
    sums: Sums
    origin: int
    dtype: np.dtype[Any]  # of the sums
    prefetches: bool
    has_delays: bool

    def run(a, start: int, stop: int) -> None:
        firsts, lasts = a.arrivals.firsts, a.arrivals.lasts
        for t in range(start, stop):
            invoke(a.listing, t, t + 1)
            count = a.arrivals.size[0]
            for k in range(min(count, _FIRST_SEGMENTS if in_records(a.sums) else _SEGMENTS_AHEAD)):
                if a.prefetches:
                    prefetch_range(a.synapses, firsts[k], lasts[k])
            later = ahead = 0
            for k in range(count):
                # Records lie in memory too, so their loads begin `_RECORDS_AHEAD` synapses early.
                while in_records(a.sums) and later < count and ahead < _RECORDS_AHEAD:
                    for synapse in range(firsts[later], lasts[later]):
                        prefetch_input(a.sums, _target(a, synapse))
                    ahead += lasts[later] - firsts[later]
                    later += 1
                ahead -= lasts[k] - firsts[k]
                first, last, factor = firsts[k], lasts[k], _factor(a, k)
                lead = firsts[min(k + _SEGMENTS_AHEAD, count - 1)] - first
                while first + _UNROLLED <= last:
                    _prefetch_ahead(a, first, lead)
                    _deliver(a, t, first, factor, _UNROLLED)
                    first += _UNROLLED
                _prefetch_ahead(a, first, lead)
                _prefetch_ahead(a, last + _UNROLLED, lead)
                for synapse in range(first, last):
                    _deliver(a, t, synapse, factor, 1)


class PrefetchRows(Kernel):
    """Start to load the beginning of each row whose first delay is about to end."""

    table: SynapseTable
    synapses: dict[str, Array]
    queue: Queue

    def run(a, start: int, stop: int) -> None:
        for t in range(start, stop):
            first, last = bucket(a.queue, t - a.table.shortest)
            for event in range(first, last):
                source = a.queue.neurons[event]
                prefetch_segments(a.table, a.table.segments[source])
                prefetch_range(a.synapses, a.table.rows[source], a.table.rows[source] + _SYNAPSES_AHEAD)


@traced
def prefetch_range(synapses: Any, first: Index, last: Index) -> None:
    first, size = first.astype(np.int64), minimum(last - first.astype(np.int64), _PREFETCHED)
    for _, column in synapses.items():
        _prefetch_lines(column, first, size)


def _prefetch_lines(column: Any, first: Any, size: Any) -> None:
    line = lanes_of(column.dtype)
    fori_loop(0, (size + 2 * line - 2) / line, lambda k, _: prefetch(column, first + k * line))


@traced
def _prefetch_ahead(a: DeliverSparse, synapse: Index, lead: Index) -> None:
    for _, column in a.synapses.items() if a.prefetches else ():
        for distance in (lead, *[_SYNAPSES_AHEAD] * a.has_delays):
            prefetch(column, synapse + distance)


@traced
def _factor(a: DeliverSparse, k: Index) -> Any:
    return 0 if a.arrivals.factors is None else a.arrivals.factors[k]


@traced
def _target(a: DeliverSparse, synapse: Index) -> Any:
    return a.origin + a.synapses["targets"][synapse].astype(np.int64)


@traced
def _deliver(a: DeliverSparse, t: Index, first: Index, factor: Any, count: int) -> None:
    weights = dict(a.synapses.items()).get("weights")
    for synapse in (first + k for k in range(count)):
        value = factor if weights is None else weights[synapse].astype(a.dtype)
        if weights is not None and a.arrivals.factors is not None:
            value = value * factor
        add_input(a.sums, t, _target(a, synapse), value)
