"""The synapses of one plastic projection, by source for `on_pre` and by target for `on_post`.

All partitions share one table, so that a synapse has the same place however a run is divided. Within a segment the
targets ascend, and so a partition's share of it is one range.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.compiler.backends.llvm import address
from eventsnn.memory import require_memory
from eventsnn.model import Projection
from eventsnn.model.weights import coordinates
from eventsnn.ops.layout_cache import find_layout, keep_layout
from eventsnn.ops.sparse.layout import TrainableSparse
from eventsnn.ops.sparse.table import first_onto

# What a value may belong to. One of the source is kept for each segment, since its spikes arrive at each delay anew.
OWNERS = SHARED, SOURCE, TARGET, SYNAPSE = "shared", "source", "target", "synapse"
BY_TARGET = TARGET, SYNAPSE  # whose values are divided among partitions
_LARGE = 2**16  # synapses
_BYTES_A_SYNAPSE = 48  # while the table is built


class ByTarget(NamedTuple):
    """Target j has the entries from ``starts[j]`` to ``starts[j + 1]``: each a synapse's place and its segment."""

    starts: Array
    places: Array
    segments: Array


class PlasticTable:
    """The synapse at place k is number ``order[k]`` of the projection. With one delay, `order` is None: it is k."""

    def __init__(self, projection: Projection, dt: float) -> None:
        self.size, self.shape = projection.synapse_count, projection.weights.shape
        require_memory(f"{projection.label}: its table", _BYTES_A_SYNAPSE * self.size, "Connect fewer.")
        bare = Projection(projection.source, projection.target, projection.weights, delay=projection.delay)
        layout = TrainableSparse(bare, dt, np.dtype(np.int8))
        self.order = None if layout.order is None else layout.order.astype(np.int32)
        self.starts, self.targets = layout.whole.starts.astype(np.int32), self._narrowed(layout.whole.targets)
        self.is_dense = self.order is None and not sparse.issparse(projection.weights)
        # Given this in place of the synapses, the listing of arrivals yields the numbers of the segments.
        numbers, nothing = np.arange(self.starts.size, dtype=np.int32), np.zeros(0, np.int8)
        self.segments = layout.whole._replace(
            starts=numbers, ends=numbers[1:], targets=nothing, weights=nothing
        )
        counts = None if self.order is None else np.diff(self.segments.segments)
        self.sources = None if counts is None else np.arange(counts.size, dtype=np.int32).repeat(counts)
        self._pattern = [array[...] for array in _pattern(projection)]  # No others may take their addresses.
        self._ends: dict[int, Array] = {0: self.starts[:-1], self.shape[1]: self.starts[1:]}

    def _narrowed(self, numbers: Array) -> Array:
        """Small tables keep one type, so that they share their kernels."""
        narrow = self.size >= _LARGE and numbers.max() < 2**16
        return numbers.astype(np.uint16 if narrow else np.int32, copy=False)

    def count(self, owner: str) -> int:
        """How many values a variable has."""
        return int(
            {SHARED: 1, SOURCE: self.starts.size - 1, TARGET: self.shape[1], SYNAPSE: self.size}[owner]
        )

    def first_onto(self, target: int) -> Array:
        """For each segment, the place of its first synapse onto this target or a later one."""
        if target not in self._ends:
            self._ends[target] = first_onto(target, self.starts, self.targets)
        return self._ends[target]

    def places(self, owner: str) -> Array:
        """For each synapse in the projection's order, where its value of such a variable lies."""
        if owner == SHARED:
            return np.zeros(self.size, np.int32)
        if owner == TARGET:
            return self.in_own_order(self.targets)
        numbers = np.arange(self.count(owner), dtype=np.int32)
        return self.in_own_order(numbers.repeat(np.diff(self.starts)) if owner == SOURCE else numbers)

    def in_table_order(self, owner: str, values: Array) -> Array:
        """From a value for each source, target or synapse of the projection."""
        numbers = {SOURCE: self.sources, SYNAPSE: self.order}.get(owner)
        return values if numbers is None else values[numbers]

    def in_own_order(self, values: Array) -> Array:
        """From a value for each place to one for each synapse of the projection."""
        if self.order is None:
            return values
        moved = np.empty_like(values)
        moved[self.order] = values
        return moved

    @cached_property
    def by_target(self) -> ByTarget:
        rows = self.segments.rows
        columns = sparse.csr_array(
            (self.places(SYNAPSE), self.places(TARGET).astype(np.int32), rows), self.shape
        ).tocsc()
        segments = columns.indices
        if self.order is not None:
            segments = self.in_table_order(SYNAPSE, self.places(SOURCE))[columns.data]
        return ByTarget(columns.indptr.astype(np.int32), columns.data, self._narrowed(segments))


def _pattern(projection: Projection) -> list[Array]:
    """The arrays that decide a table."""
    weights, delays = projection.weights, projection.delays
    return [
        *((weights.indptr, weights.indices) if sparse.issparse(weights) else ()),
        *[delays] * bool(delays.ndim),
    ]


def table_of(projection: Projection, dt: float) -> PlasticTable:
    """Projections that differ only in the values of their weights, as before and after learning, share one."""
    pattern = ((address(array), array.size) for array in _pattern(projection))
    key = PlasticTable, projection.weights.shape, projection.delay_range, dt, *pattern
    keep_layout([projection], table := find_layout([], key, lambda: PlasticTable(projection, dt)))
    return table


def for_each_synapse(projection: Projection, owner: str, values: Array) -> Array:
    """Spread a value for each source or target over the projection's synapses."""
    if owner in (SOURCE, TARGET) and values.ndim:
        return np.asarray(values[coordinates(projection)[owner == TARGET]])
    return values.ravel() if values.ndim else values
