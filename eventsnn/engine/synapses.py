"""A projection's weights, laid out for the kernel that delivers them."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed, Table, aligned, lanes_of, register_lines
from eventsnn.engine.kernels import steady
from eventsnn.engine.kernels import synapses as kernels
from eventsnn.engine.kernels.buffers import Queue, Rows
from eventsnn.model import Projection

TILE_LINES = 4
_STEADY_FROM = 128  # sources
_BAND_BYTES = 2**15  # of weights that the first cache holds
# From so many synapses on, lines are far from the processor, and their bytes count.
MANY_SYNAPSES = 2**16
# A 16-bit sum pays if it can take so many events.
_SHORT_SUMS_FROM = 32


def tiling(neurons: int, dtype: Any) -> tuple[int, int]:
    """Return the number and the width of equal tiles that cover a population at the least cost.

    Widths are powers of two, because LLVM takes a running sum of any other width apart into scalars.
    """
    lines = -(-neurons // lanes_of(dtype))
    # A tile costs about as much as one more line would.
    width = min((TILE_LINES, 2, 1), key=lambda width: -(-lines // width) * (width + 1))
    return -(-lines // width), width * lanes_of(dtype)


def padded(neurons: int, dtype: Any) -> int:
    tiles, width = tiling(neurons, dtype)
    return tiles * width


def tiles_of(packed: Array, matrix: Array) -> list[tuple[Array, Array]]:
    """Pairs of views that go together, of ``[tile, rows, width]`` and of ``[rows, columns]``."""
    rows, width = packed.shape[1:]
    whole, rest = divmod(matrix.shape[1], width)
    return [
        (packed[:whole], matrix[:, : whole * width].reshape(rows, whole, width).transpose(1, 0, 2)),
        (packed[whole : whole + 1, :, :rest], matrix[None, :, whole * width :]),
    ]


def pack_tiles(packed: Array, matrix: Array) -> None:
    for tiles, columns in tiles_of(packed, matrix):
        tiles[...] = columns


def coordinates(projection: Projection) -> tuple[Array, Array]:
    """The source and the target of each of a matrix's flattened values."""
    weights = projection.weights
    sources = np.arange(weights.shape[0], dtype=np.int32)
    if sparse.issparse(weights):
        return np.repeat(sources, np.diff(weights.indptr)), weights.indices
    targets = np.arange(weights.shape[1], dtype=np.int32)
    return np.repeat(sources, targets.size), np.tile(targets, sources.size)


class Dense:
    """A whole matrix with one delay. For sparse weights, `places` says where each value lies in it."""

    def __init__(
        self, projection: Projection, delay: int, dtype: np.dtype[Any], stored: np.dtype[Any]
    ) -> None:
        self.shape: tuple[int, int] = projection.weights.shape
        self.longest_delay = delay
        tiles, width = tiling(self.shape[1], dtype)
        self.packed = aligned(tiles * self.shape[0] * width, stored).reshape(tiles, -1, width)
        self.places = coordinates(projection) if sparse.issparse(projection.weights) else None
        self.safe = np.zeros(1, np.int64)  # how many integer weights a 16-bit sum is sure to hold

    def matrix(self, values: Array) -> Array:
        if self.places is None:
            return values
        matrix = np.zeros(self.shape, values.dtype)
        matrix[self.places] = values
        return matrix

    def load(self, values: Array) -> None:
        pack_tiles(self.packed, self.matrix(values))
        if self.packed.dtype.kind == "i":
            self.safe[0] = min(
                (2**15 - 1) // int(self.packed.max(initial=1)), -(2**15) // int(self.packed.min(initial=-1))
            )

    def delivery(self, queue: Queue, sums: Rows, neurons: range | None = None) -> Call:
        _, sources, width = self.packed.shape
        neurons = range(self.shape[1]) if neurons is None else neurons
        tiles = range(neurons.start // width, -(-neurons.stop // width))
        common = {"queue": queue, "sums": sums, "weights": self.packed, "delay": self.longest_delay}
        common |= {"first_tile": tiles.start, "tiles": tiles.stop, "sources": sources, "width": Fixed(width)}
        if self.safe[0] >= _SHORT_SUMS_FROM and not queue.graded:
            return Call(kernels.deliver_short, **common, safe=self.safe)
        roomy = register_lines() >= 4 * TILE_LINES  # for the sums of several steps
        by_events = Call(
            kernels.deliver_dense,
            **common,
            band=-(-sources // -(-self.packed[0].nbytes // _BAND_BYTES)),
            pairs=queue.graded and roomy,
            **{name: aligned(sums.mask + 1, np.int64) for name in ("firsts", "lasts")},
        )
        plain = self.packed.dtype.kind == "f" and not queue.graded and sums.mask >= steady.STEPS
        if plain and roomy and len(tiles) > 1 and _STEADY_FROM <= sources <= steady.MOST_SOURCES:
            return Call(
                steady.deliver_steady,
                **common,
                **steady.tables(sources, self.packed.dtype),
                rest=Table([by_events]),
            )
        return by_events


class Sparse:
    """Lines of synapses in ascending order of target. Synapse k has the value at ``order[k]``.

    Line ``source * groups + group`` holds a source's synapses with one of the distinct delays. Where most of
    those would be empty, only the others are kept, and `listed` has their numbers.
    """

    def __init__(self, projection: Projection, delays: Array, stored: np.dtype[Any]) -> None:
        weights = projection.weights
        self.shape: tuple[int, int] = weights.shape
        self.order: Array | None = None
        self.listed: Array | None = None
        self.delays = np.flatnonzero(np.bincount(delays.ravel(), minlength=1))
        self.longest_delay = int(self.delays.max(initial=0))
        self.bounds: Array
        if sparse.issparse(weights) and self.delays.size <= 1:
            self.bounds, self.targets = weights.indptr.astype(np.int64), weights.indices
        else:
            sources, targets = coordinates(projection)
            lines = sources.astype(np.int64) * self.delays.size + np.searchsorted(self.delays, delays.ravel())
            order = np.argsort(lines, kind="stable")
            if self.shape[0] * self.delays.size > 4 * lines.size:
                self.listed, sizes = np.unique(lines, return_counts=True)
                sizes = np.append(sizes, 0)  # An empty line stands for all that are left out.
            else:
                sizes = np.bincount(lines, minlength=self.shape[0] * self.delays.size)
            self.bounds, self.targets = np.concatenate([[0], np.cumsum(sizes)]), targets[order]
            self.order = order
        self.targets = self.targets.astype(np.int32, copy=False)
        self.weights: Array = np.zeros(0, stored)
        self.one_weight = False
        self._cuts = {0: self.bounds[:-1], self.shape[1]: self.bounds[1:]}

    def load(self, values: Array) -> None:
        ordered = values.ravel() if self.order is None else values.ravel()[self.order]
        if self.weights.size:
            self.weights[:] = ordered
        else:
            self.weights = ordered.astype(self.weights.dtype, copy=False)

    def compact(self) -> None:
        """Give up loading other weights, for fewer bytes a synapse: short targets, and one weight a line."""
        self.order = None
        if self.targets.size < MANY_SYNAPSES:
            return
        if self.shape[1] <= 2**16:
            self.targets = self.targets.astype(np.uint16)
        filled = np.diff(self.bounds) > 0
        least, most = (
            end.reduceat(self.weights, self.bounds[:-1][filled]) for end in (np.minimum, np.maximum)
        )
        if np.array_equal(least, most):
            self.one_weight, self.weights = True, np.zeros(filled.size, least.dtype)
            self.weights[filled] = least

    @cached_property
    def starts(self) -> Array:
        """Where every line starts, listed or not."""
        if self.listed is None:
            return self.bounds
        return self.bounds[np.searchsorted(self.listed, np.arange(self.shape[0] * self.delays.size + 1))]

    def arguments(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("starts", "targets", "weights", "delays")}
        return arrays | {"groups": self.delays.size}

    @cached_property
    def _directory(self) -> dict[str, Any]:
        listed = np.zeros(0, np.int64) if self.listed is None else self.listed
        sources = np.arange(0 if self.listed is None else self.shape[0] + 1)
        return {
            "listed": self.listed is not None,
            "source_lines": np.searchsorted(listed, sources * self.delays.size),
            "line_groups": (listed % max(self.delays.size, 1)).astype(np.int32),
            "empty_line": listed.size,
        }

    def _cut(self, neuron: int) -> Array:
        if neuron not in self._cuts:
            cuts = np.zeros(self.bounds.size - 1, np.int64)
            Call(kernels.cut_lines, starts=self.bounds, targets=self.targets, cuts=cuts, neuron=neuron)(
                0, cuts.size
            )
            self._cuts[neuron] = cuts
        return self._cuts[neuron]

    def delivery(self, queue: Queue, sums: Any, neurons: range | None = None) -> Call:
        neurons = range(self.shape[1]) if neurons is None else neurons
        return Call(
            kernels.deliver_sparse,
            queue=queue,
            sums=sums,
            **{name: getattr(self, name) for name in ("targets", "weights", "delays", "one_weight")},
            **self._directory,
            groups=self.delays.size,
            firsts=self._cut(neurons.start),
            lasts=self._cut(neurons.stop),
            lines=aligned(kernels.BATCH, np.int64),
            far=self.targets.size >= MANY_SYNAPSES,
        )
