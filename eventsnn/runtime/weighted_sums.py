"""A probe's weighted sums over neurons, whose bits do not depend on the partitions.

The neurons of each tile are summed in order, and the tiles pairwise, in one binary tree. A partition holds whole tiles.
It records the roots of the subtrees that lie within them, and the rest of the tree is summed after the run.
"""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, aligned
from eventsnn.ops.observers import TraceWeightedSums
from eventsnn.ops.tiles import tiling
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.recording import Trace
from eventsnn.runtime.spike_exchange import neuron_range


def _tree(leaves: int) -> Array:
    """The additions from the leaves up, ``[additions, 3]``: the sum at `right` joins that at `left`, up to `end`."""
    levels = [np.zeros((0, 3), np.int64)]
    for half in (2**level for level in range((leaves - 1).bit_length())):
        left = np.arange(0, leaves - half, 2 * half)
        levels.append(np.stack([left, left + half, np.minimum(left + 2 * half, leaves)], axis=1))
    return np.concatenate(levels)


class WeightedTrace(Trace):
    """`values` has a column for each sum of each of the `roots`, which are numbered by their first tiles."""

    def _prepare(self, lowered: LoweredNetwork) -> None:
        order = np.argsort(self.chosen, kind="stable")
        self.chosen, self.weights = self.chosen[order], np.ascontiguousarray(self.probe.weights[order])
        self.sums, (self.tiles, self.tile) = (
            self.weights.shape[1],
            tiling(lowered.size_of(self.population), lowered.dtype),
        )
        self.tree = _tree(self.tiles)
        self._share([range(lowered.size_of(self.population))])

    def divide(self, plan: Plan, partitions: int) -> None:
        self._share([neuron_range(plan, self.probe.population, k, partitions) for k in range(partitions)])

    def _share(self, ranges: list[range]) -> None:
        recorded = np.any([self._within(own) for own in ranges], axis=0)
        self.roots = np.setdiff1d(np.arange(self.tiles), self.tree[recorded, 1])
        self.rest = np.searchsorted(self.roots, self.tree[~recorded, :2])
        self._allocate(self.roots.size * self.sums, np.dtype(float))

    def _tiles_of(self, neurons: range) -> tuple[int, int]:
        return neurons.start // self.tile, -(-neurons.stop // self.tile)

    def _within(self, neurons: range) -> Array:
        first, last = self._tiles_of(neurons)
        return np.asarray((self.tree[:, 0] >= first) & (self.tree[:, 2] <= last))

    @property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | {"weights": self.weights}

    def columns(self, neurons: range) -> Array:
        return np.arange(*np.searchsorted(self.roots, self._tiles_of(neurons)) * self.sums)

    def _kernel(self, own: range, common: dict[str, Any]) -> Call:
        first, last = self._tiles_of(own)
        low, high = np.searchsorted(self.roots, (first, last)).tolist()
        pairs = self.tree[self._within(own), :2] - first
        return TraceWeightedSums(
            chosen=self.chosen,
            starts=np.searchsorted(self.chosen, np.arange(first, last + 1) * self.tile),
            tiles=last - first,
            sums=self.sums,
            partial=aligned(last - first, np.float64),
            pairs=np.ascontiguousarray(pairs),
            pair_count=len(pairs),
            roots=self.roots[low:high] - first,
            root_count=high - low,
            first_column=low * self.sums,
            **common,
        )

    def result(self) -> Array:
        roots = self.values.reshape(*self.leading, self.roots.size, self.sums)
        for left, right in self.rest:
            roots[:, :, left] += roots[:, :, right]
        return np.ascontiguousarray(roots[:, :, 0])
