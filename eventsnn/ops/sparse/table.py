"""The synapses that leave one population, sorted by source and then by delay, and how they get there.

A *segment* is the synapses that share a source and a delay: all that one spike delivers in one step.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Kernel, traced
from eventsnn.compiler.jit.intrinsics import lower_bound
from eventsnn.model.csr import row_starts
from eventsnn.ops.buffers import Index

_RADIX_BITS = 11


class SynapseTable(NamedTuple):
    """Segment k has the delay ``delays[k]``, and the synapses from ``starts[k]`` to ``ends[k]``.

    Source j has the segments from ``segments[j]`` to ``segments[j + 1]``, whose synapses begin at ``rows[j]``. Where
    all have the `shortest` delay, it has just segment j, and the table is a CSR matrix.
    """

    rows: Array
    segments: Any  # an array, or None
    delays: Any
    starts: Array
    ends: Array
    targets: Array
    origin: int  # the target that stands for the first column
    weights: Array
    one_weight: bool  # whether `weights` has one for each source, and not for each synapse
    is_large: bool  # whether it is out of the caches
    shortest: int
    longest: int


@traced
def segments_of(table: SynapseTable, source: Index) -> tuple[Any, Any]:
    if table.segments is None:
        return source.astype(np.int64), source.astype(np.int64) + 1
    return table.segments[source].astype(np.int64), table.segments[source + 1].astype(np.int64)


@traced
def delay_of(table: SynapseTable, segment: Index) -> Any:
    return table.shortest if table.delays is None else table.delays[segment].astype(np.int64)


class CsrBlock(NamedTuple):
    """Synapses in CSR form, whose rows are the neurons from `first` on: sources or, if `by_target`, targets.

    Only those onto the neurons from `low` to `high` count. The table knows neuron n as the target ``n + shift``.
    """

    by_target: bool
    first: int
    indptr: Array
    indices: Array
    low: int
    high: int
    shift: int


class Values(NamedTuple):
    """Of each synapse, where they differ. Delays are in steps."""

    weights: Array | None
    delays: Array | None


def count_by_source(sources: int, blocks: Iterable[CsrBlock]) -> Array:
    counts = np.zeros(sources, np.int64)
    for block in blocks:
        CountSynapses(block=block, counts=counts)(0, block.indptr.size - 1)
    return counts


def first_onto(target: int, indptr: Array, targets: Array) -> Array:
    """For each row of a CSR pattern, the place of its first synapse onto this target or a later one."""
    before = count_by_source(indptr.size - 1, [CsrBlock(False, 0, indptr, targets, 0, target, 0)])
    return np.asarray(indptr[:-1] + before, indptr.dtype)


def sort_by_source(
    starts: Array, synapses: Iterable[tuple[CsrBlock, Values]], targets: Array, into: Values
) -> None:
    """The second pass of a counting sort, which is stable."""
    ends = starts[:-1].astype(np.int64)
    for block, values in synapses:
        place = PlaceSynapses(block=block, values=values, ends=ends, targets=targets, into=into)
        place(0, block.indptr.size - 1)


def sort_by_delay(starts: Array, targets: Array, values: Values, longest: int) -> tuple[Array, Array, Array]:
    """Sort each source's synapses in place. Return the table's `segments`, `delays` and `starts`."""
    sources, most = starts.size - 1, int(np.diff(starts).max())
    counts = np.zeros(sources, np.int64)
    columns: list[Any] = [targets, *values]
    SortRows(
        starts=starts,
        synapses=_Fields(*columns),
        scratch=_Fields._make(
            column if column is None else np.empty_like(column[:most]) for column in columns
        ),
        places=np.zeros(2**_RADIX_BITS + 1, np.int64),
        bits=longest.bit_length(),
        counts=counts,
    )(0, sources)
    segments = row_starts(counts)
    delays, firsts = np.empty(segments[-1], np.int32), np.full(segments[-1] + 1, starts[-1])
    assert values.delays is not None
    FindSegments(starts=starts, synapse_delays=values.delays, delays=delays, firsts=firsts)(0, sources)
    return segments, delays, firsts


@traced
def _own(block: CsrBlock, row: Index) -> tuple[Any, Any]:
    first, last = (block.indptr[row + k].astype(np.int64) for k in (0, 1))
    if block.by_target:
        return first, last
    first = lower_bound(block.indices, first, last, block.low)
    return first, lower_bound(block.indices, first, last, block.high)


class CountSynapses(Kernel):
    block: CsrBlock
    counts: Array

    def run(a, start: int, stop: int) -> None:
        for row in range(start, stop):
            first, last = _own(a.block, row)
            if a.block.by_target:
                for synapse in range(first, last):
                    a.counts[a.block.indices[synapse]] += 1
            else:
                a.counts[a.block.first + row] += last - first


class PlaceSynapses(Kernel):
    block: CsrBlock
    values: Values
    ends: Array
    targets: Array
    into: Values

    def run(a, start: int, stop: int) -> None:
        for row in range(start, stop):
            first, last = _own(a.block, row)
            for synapse in range(first, last):
                _place(a, row, synapse)


@traced
def _place(a: PlaceSynapses, row: Index, synapse: Index) -> None:
    ends = a.block.first + row, a.block.indices[synapse].astype(np.int64)
    source, target = ends[::-1] if a.block.by_target else ends
    place = a.ends[source]
    a.ends[source] = place + 1
    a.targets[place] = target + a.block.shift
    for name in Values._fields:
        if (column := getattr(a.into, name)) is not None:
            column[place] = getattr(a.values, name)[synapse]


class _Fields(NamedTuple):
    targets: Array
    weights: Array | None
    delays: Any


class SortRows(Kernel):
    """A radix sort by delay, with digits no wider than a row repays. It `counts` each row's distinct delays."""

    starts: Array
    synapses: _Fields
    scratch: _Fields
    places: Array
    bits: int
    counts: Array

    def run(a, start: int, stop: int) -> None:
        for source in range(start, stop):
            first, size = a.starts[source], a.starts[source + 1] - a.starts[source]
            width = 2
            while 1 << width < size and width < min(a.bits, _RADIX_BITS):
                width += 1
            digits = 1 << width
            for shift in range(0, a.bits if size > 1 else 0, width):
                for digit in range(digits + 1):
                    a.places[digit] = 0
                for k in range(size):
                    _move(a.synapses, first + k, a.scratch, k)
                    a.places[(a.scratch.delays[k] >> shift & digits - 1) + 1] += 1
                for digit in range(digits):
                    a.places[digit + 1] += a.places[digit]
                for k in range(size):
                    digit = a.scratch.delays[k] >> shift & digits - 1
                    _move(a.scratch, k, a.synapses, first + a.places[digit])
                    a.places[digit] += 1
            distinct = min(size, 1)
            for k in range(first + 1, first + size):
                distinct += a.synapses.delays[k] != a.synapses.delays[k - 1]
            a.counts[source] = distinct


@traced
def _move(source: _Fields, origin: Index, destination: _Fields, place: Index) -> None:
    for name in _Fields._fields:
        if (column := getattr(destination, name)) is not None:
            column[place] = getattr(source, name)[origin]


class FindSegments(Kernel):
    starts: Array
    synapse_delays: Array
    delays: Array
    firsts: Array

    def run(a, start: int, stop: int) -> None:
        segment = 0
        for source in range(start, stop):
            last = -1
            for synapse in range(a.starts[source], a.starts[source + 1]):
                if a.synapse_delays[synapse] != last:
                    last = a.delays[segment] = a.synapse_delays[synapse]
                    a.firsts[segment] = synapse
                    segment += 1
