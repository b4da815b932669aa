"""Laying out the sparse projections that leave one population as one table, for the neurons of one partition."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Projection
from eventsnn.model.csr import row_blocks, row_starts
from eventsnn.model.part import cached_with_part
from eventsnn.model.timing import delay_steps
from eventsnn.model.weights import coordinates, drawn_blocks
from eventsnn.ops.layout_cache import find_layout, keep_layout
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.sparse.table import (
    CsrBlock,
    SynapseTable,
    Values,
    count_by_source,
    first_onto,
    sort_by_delay,
    sort_by_source,
)

_LARGE = 2**16  # From so many synapses on, they are out of the caches, and their bytes count.
_BLOCK = 2**18  # synapses at a time, so that their converted values take little memory
_LONG_ROW = 128  # synapses
_KEPT_FOR_ALL_PARTITIONS = 2**22  # synapses


class TargetColumns(NamedTuple):
    """A projection's targets in a table: these `neurons`, numbered from `first` on."""

    neurons: range
    first: int


class _PartitionTables(dict[tuple[TargetColumns, ...], SynapseTable]):
    """Each partition's table. Unlike a plain dictionary, it can have weak references."""


class Sparse:
    """Projections from one population, whose table is built when a partition first asks for it.

    Where two reach the same column, it takes their input by delay, by source, and only then in their order.
    """

    def __init__(self, projections: Sequence[Projection], dt: float, stored: np.dtype[Any]) -> None:
        self.projections, self.dt, self.sources = projections, dt, projections[0].weights.shape[0]
        single = all(one.weights.dtype == np.float32 for one in projections)
        self.stored = np.dtype(np.float32) if single and stored.kind == "f" else stored
        ranges = delay_steps([one.delay_range for one in projections if one.synapse_count] or [0], dt)
        self.shortest_delay, self.longest_delay = int(ranges.min()), int(ranges.max())
        self.size = sum(one.synapse_count for one in projections)
        self._tables = find_layout(projections, (Sparse, dt, self.stored), _PartitionTables)

    @property
    def has_long_rows(self) -> bool:
        """Whether its segments are so long that merging it with others would gain nothing."""
        return self.shortest_delay == self.longest_delay and self.size >= _LONG_ROW * self.sources

    @property
    def drawn_bytes(self) -> int:
        """The least that the tables of all partitions take for the synapses that no array holds yet."""
        drawn = sum(one.synapse_count for one in self.projections if one.is_rule)
        return drawn and drawn * (2 + self.stored.itemsize * (self._source_weights is None))

    def table(self, columns: tuple[TargetColumns, ...]) -> SynapseTable:
        keep_layout(self.projections, self._tables)
        if (found := self._tables.get(columns)) is None:
            for other in list(self._tables) if self.size > _KEPT_FOR_ALL_PARTITIONS else ():
                if any(_overlap(a.neurons, b.neurons) for a, b in zip(columns, other, strict=True)):
                    self._tables.pop(other, None)
            found = self._tables[columns] = self._built(columns)
        return found

    def _built(self, columns: Sequence[TargetColumns]) -> SynapseTable:
        """A large table has 16-bit targets and one weight a source, where it can."""
        if self.size < _LARGE:
            return self._sorted(columns, np.int32, None)
        narrow = max(one.first + len(one.neurons) for one in columns) <= 2**16
        return self._sorted(columns, np.uint16 if narrow else np.int32, self._source_weights)

    def _sorted(
        self, columns: Sequence[TargetColumns], target_type: Any, shared: Array | None
    ) -> SynapseTable:
        """The weights are those `shared` by each source's synapses, if it is given."""
        first, own, is_large = self.projections[0], columns[0].neurons, self.size >= _LARGE
        one_delay, segments, delays, origin = self.shortest_delay == self.longest_delay, None, None, 0
        # One matrix with one delay is sorted already. A large one is copied only to make it smaller.
        copies = len(own) < first.weights.shape[1] and not (is_large and target_type is np.int32)
        if one_delay and len(columns) == 1 and _is_stored_sparse(first) and not copies:
            rows, targets = first.weights.indptr, first.weights.indices.astype(target_type, copy=False)
            weights = self._weights(first, first.values) if shared is None else shared
            starts, ends, origin = _cut(first.weights, own.start), _cut(first.weights, own.stop), own.start
        else:
            rows, targets, values = self._by_source(columns, np.dtype(target_type), shared is None)
            starts, weights = rows, cast(Array, values.weights) if shared is None else shared
            if not one_delay:
                segments, delays, starts = sort_by_delay(rows, targets, values, self.longest_delay)
            ends = starts[1:]
        return SynapseTable(
            rows=rows,
            segments=segments,
            delays=delays,
            starts=starts,
            ends=ends,
            targets=targets,
            origin=origin,
            weights=weights,
            one_weight=shared is not None,
            is_large=is_large,
            shortest=self.shortest_delay,
            longest=self.longest_delay,
        )

    def _by_source(
        self, columns: Sequence[TargetColumns], target_type: np.dtype[Any], has_weights: bool
    ) -> tuple[Array, Array, Values]:
        rows = row_starts(count_by_source(self.sources, (one for one, _ in self._blocks(columns, None))))
        targets, weights, delays = np.empty(rows[-1], target_type), None, None
        if has_weights:
            weights = np.empty(targets.size, self.stored)
        if self.shortest_delay < self.longest_delay:
            delays = np.empty(targets.size, np.uint16 if self.longest_delay < 2**16 else np.int32)
        values = Values(weights, delays)
        sort_by_source(rows, self._blocks(columns, values), targets, values)
        return rows, targets, values

    def _with(self, columns: Sequence[TargetColumns]) -> Iterator[tuple[Projection, TargetColumns]]:
        return zip(self.projections, columns, strict=True)

    def _blocks(
        self, columns: Sequence[TargetColumns], wanted: Values | None
    ) -> Iterator[tuple[CsrBlock, Values]]:
        """The synapses, with those of their values that `wanted` has room for."""
        for projection, (neurons, first) in self._with(columns):
            drawn = drawn_blocks(projection, neurons, wanted is not None)
            for row, indptr, indices, weights, delays in drawn or self._rows(projection):
                limits = neurons.start, neurons.stop, first - neurons.start
                values = Values(None, None)
                if wanted and wanted.weights is not None:
                    values = values._replace(weights=_each(self._weights(projection, weights), indices))
                if wanted and wanted.delays is not None:
                    values = values._replace(delays=_each(delay_steps(delays, self.dt), indices))
                yield CsrBlock(drawn is not None, int(row), indptr, indices, *limits), values

    def _weights(self, projection: Projection, values: Array) -> Array:
        return checked_cast(f"{projection.label}: weights", values, self.stored)

    def _rows(self, projection: Projection) -> Iterator[tuple[Any, ...]]:
        """A matrix, in the form of `drawn_blocks` but with sources for rows."""
        matrix, weights, delays = projection.weights, projection.values.ravel(), projection.delays
        if sparse.issparse(matrix):
            indptr, indices = matrix.indptr, matrix.indices
        else:
            indptr, indices = np.arange(self.sources + 1) * matrix.shape[1], coordinates(projection)[1]
        for first, last in row_blocks(indptr, _BLOCK):
            span = slice(indptr[first], indptr[last])
            yield (
                first,
                indptr[first : last + 1].astype(np.int64) - span.start,
                indices[span].astype(np.int32, copy=False),
                weights[span],
                delays.ravel()[span] if delays.ndim else delays,
            )

    @cached_property
    def _source_weights(self) -> Array | None:
        """Each source's weight, if all its synapses have the same."""
        found, seen = np.zeros(self.sources, self.stored), np.zeros(self.sources, bool)
        for one in self.projections:
            if one.is_rule:
                sends, (least, greatest) = np.ones(self.sources, bool), one.weights.values.range
                if least != greatest:
                    return None
            elif sparse.issparse(one.weights):
                sends = np.diff(one.weights.indptr) > 0
                firsts = one.weights.indptr[:-1][sends]
                least = np.minimum.reduceat(one.values, firsts)
                if not np.array_equal(least, np.maximum.reduceat(one.values, firsts)):
                    return None
            else:
                return None
            least = self._weights(one, least)
            if (seen[sends] & (found[sends] != least)).any():
                return None
            found[sends], seen[sends] = least, True
        return found


class TrainableSparse(Sparse):
    """One whole projection whose weights can be loaded anew. Synapse k of its table has the value ``order[k]``."""

    def __init__(self, projection: Projection, dt: float, stored: np.dtype[Any]) -> None:
        super().__init__([projection], dt, stored)
        numbers = np.arange(self.size).reshape(projection.values.shape)
        numbered = Sparse([projection.replace(weights=projection.shaped(numbers))], dt, numbers.dtype)
        table = numbered._sorted([TargetColumns(range(projection.weights.shape[1]), 0)], np.int32, None)
        self.order = None if table.segments is None else table.weights
        self.whole = table._replace(weights=np.zeros(self.size, stored))

    def table(self, columns: tuple[TargetColumns, ...]) -> SynapseTable:
        return self.whole

    def load(self, values: Array) -> None:
        self.whole.weights[:] = values.ravel() if self.order is None else values.ravel()[self.order]


def _cut(matrix: Any, neuron: int) -> Array:
    """Where each row of a CSR matrix reaches the targets from `neuron` on."""
    indptr: Array = matrix.indptr
    if not 0 < neuron < matrix.shape[1]:
        return indptr[1:] if neuron else indptr
    return first_onto(neuron, indptr, matrix.indices)


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


@cached_with_part
def target_range(projection: Projection) -> range:
    """One that holds every neuron that the projection reaches."""
    matrix = projection.weights
    if not _is_stored_sparse(projection):
        return range(matrix.shape[1])
    return range(matrix.indices.min(initial=matrix.shape[1]), matrix.indices.max(initial=-1) + 1)


def _is_stored_sparse(projection: Projection) -> bool:
    return sparse.issparse(projection.weights) and not projection.is_rule


def _each(values: Array, synapses: Array) -> Array:
    return values if values.ndim else np.full(synapses.size, values)
