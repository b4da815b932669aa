"""Delivering events through a `SynapseTable`."""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, Kernel, invoke, lanes_of, traced
from eventsnn.compiler.jit.intrinsics import fori_loop, prefetch
from eventsnn.compiler.trace import minimum
from eventsnn.ops.buffers import Index
from eventsnn.ops.scatter import Sums, add_input, in_records, prefetch_input
from eventsnn.ops.sparse.arrivals import Arrivals, ListRows

LARGE_TABLE = 2**16  # From so many synapses on, they are out of the caches, and their bytes count.
_AHEAD = 6  # segments
_PREFETCHED = 1024  # synapses of a segment, after which the hardware prefetcher has caught on


def delivery(listing: ListRows, sums: Sums, origin: int) -> Call:
    """The table's target k is element ``origin + k`` of the sums."""
    table = listing.table
    return DeliverSparse(
        listing=CallTable([listing]),
        arrivals=listing.arrivals,
        targets=table.targets,
        weights=None if table.one_weight else table.weights,
        sums=sums,
        origin=origin,
        dtype=listing.queue.values.dtype,
        prefetches=table.targets.size >= LARGE_TABLE,
    )


class DeliverSparse(Kernel):
    """List the segments that arrive in a step, and scatter-add each while a later one is on its way from memory."""

    listing: CallTable
    arrivals: Arrivals
    targets: Array
    weights: Array | None
    sums: Sums
    origin: int
    dtype: np.dtype[Any]  # in which they are summed
    prefetches: bool

    def run(a, start: int, stop: int) -> None:
        arrivals = a.arrivals
        for t in range(start, stop):
            invoke(a.listing, t, t + 1)
            count = arrivals.size[0]
            for k in range(-_AHEAD if a.prefetches else 0, count):
                if a.prefetches and k + _AHEAD < count:
                    _prefetch_segment(a, k + _AHEAD)
                if a.prefetches and in_records(a.sums) and 0 <= k + 2 < count:
                    for synapse in range(arrivals.firsts[k + 2], arrivals.lasts[k + 2]):
                        prefetch_input(a.sums, a.origin + a.targets[synapse])
                if k >= 0:
                    factor = _factor(a, k)
                    for synapse in range(arrivals.firsts[k], arrivals.lasts[k]):
                        _deliver(a, t, synapse, factor)


@traced
def _prefetch_segment(a: DeliverSparse, k: Index) -> None:
    first = a.arrivals.firsts[k].astype(np.int64)
    size = minimum(a.arrivals.lasts[k].astype(np.int64) - first, _PREFETCHED)
    for column in (a.targets, *[a.weights] * (a.weights is not None)):
        _prefetch_lines(column, first, size)


def _prefetch_lines(column: Any, first: Any, size: Any) -> None:
    line = lanes_of(column.dtype)
    fori_loop(0, (size + 2 * line - 2) / line, lambda k, _: prefetch(column, first + k * line))


@traced
def _factor(a: DeliverSparse, k: Index) -> Any:
    return 0 if a.arrivals.factors is None else a.arrivals.factors[k]


@traced
def _deliver(a: DeliverSparse, t: Index, synapse: Index, factor: Any) -> None:
    value = factor
    if a.weights is not None:
        value = a.weights[synapse].astype(a.dtype)
        value = value if a.arrivals.factors is None else value * factor
    add_input(a.sums, t, a.origin + a.targets[synapse].astype(np.int64), value)
