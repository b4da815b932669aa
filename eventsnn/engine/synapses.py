"""A projection's weights, laid out for the kernel that delivers them."""

from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed, aligned, lanes_of
from eventsnn.engine.kernels import synapses as kernels
from eventsnn.engine.kernels.buffers import Queue, Rows
from eventsnn.model import Conv, Projection

TILE_LINES = 4


def tiling(neurons: int, dtype: Any) -> tuple[int, int]:
    """Return the number and the width of equal tiles that cover a population with the least padding."""
    lines = -(-neurons // lanes_of(dtype))
    tiles = -(-lines // TILE_LINES)
    return tiles, -(-lines // tiles) * lanes_of(dtype)


def padded(neurons: int, dtype: Any) -> int:
    tiles, width = tiling(neurons, dtype)
    return tiles * width


def pack_tiles(packed: Array, matrix: Array) -> None:
    """Copy ``[rows, columns]`` into ``[tile, rows, width]``."""
    rows, width = packed.shape[1:]
    whole, rest = divmod(matrix.shape[1], width)
    packed[:whole] = matrix[:, : whole * width].reshape(rows, whole, width).transpose(1, 0, 2)
    packed[whole : whole + 1, :, :rest] = matrix[:, whole * width :]


def coordinates(projection: Projection) -> tuple[Array, Array, Array | None]:
    """Every synapse's source, target and place in the flattened values; ``None`` if it is its own number."""
    weights = projection.weights
    if isinstance(weights, Conv):
        return weights.synapses()
    sources = np.arange(weights.shape[0], dtype=np.int32)
    if sparse.issparse(weights):
        return np.repeat(sources, np.diff(weights.indptr)), weights.indices, None
    targets = np.arange(weights.shape[1], dtype=np.int32)
    return np.repeat(sources, targets.size), np.tile(targets, sources.size), None


class Dense:
    """A whole matrix with one delay. For sparse weights, `places` says where each value lies in it."""

    def __init__(
        self, projection: Projection, delay: int, dtype: np.dtype[Any], stored: np.dtype[Any]
    ) -> None:
        self.shape: tuple[int, int] = projection.weights.shape
        self.longest_delay = delay
        tiles, width = tiling(self.shape[1], dtype)
        self.packed = aligned(tiles * self.shape[0] * width, stored).reshape(tiles, -1, width)
        self.places = coordinates(projection)[:2] if sparse.issparse(projection.weights) else None

    def matrix(self, values: Array) -> Array:
        if self.places is None:
            return values
        matrix = np.zeros(self.shape, values.dtype)
        matrix[self.places] = values
        return matrix

    def load(self, values: Array) -> None:
        pack_tiles(self.packed, self.matrix(values))

    def delivery(self, queue: Queue, sums: Rows) -> Call:
        tiles, sources, width = self.packed.shape
        return Call(
            kernels.deliver_dense,
            queue=queue,
            sums=sums,
            weights=self.packed,
            tiles=tiles,
            sources=sources,
            width=Fixed(width),
            delay=self.longest_delay,
        )


class Sparse:
    """Compressed rows, one for each source and distinct delay. Synapse k has the value at ``order[k]``."""

    def __init__(self, projection: Projection, delays: Array, stored: np.dtype[Any]) -> None:
        weights = projection.weights
        self.shape: tuple[int, int] = weights.shape
        self.order: Array | None = None
        self.delays = np.flatnonzero(np.bincount(delays.ravel(), minlength=1))
        self.longest_delay = int(self.delays.max(initial=0))
        if sparse.issparse(weights) and self.delays.size <= 1:
            self.starts, self.targets = weights.indptr.astype(np.int64), weights.indices
        else:
            sources, targets, taps = coordinates(projection)
            lines = sources.astype(np.int64) * self.delays.size + np.searchsorted(self.delays, delays.ravel())
            order = np.argsort(lines, kind="stable")
            sizes = np.bincount(lines, minlength=self.shape[0] * self.delays.size)
            self.starts, self.targets = np.concatenate([[0], np.cumsum(sizes)]), targets[order]
            self.order = order if taps is None else taps[order]
        self.targets = self.targets.astype(np.int32, copy=False)
        self.weights: Array = np.zeros(0, stored)

    def load(self, values: Array) -> None:
        ordered = values.ravel() if self.order is None else values.ravel()[self.order]
        if self.weights.size:
            self.weights[:] = ordered
        else:
            self.weights = ordered.astype(self.weights.dtype, copy=False)

    def arguments(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("starts", "targets", "weights", "delays")}
        return arrays | {"groups": self.delays.size}

    def delivery(self, queue: Queue, sums: Rows) -> Call:
        return Call(kernels.deliver_sparse, queue=queue, sums=sums, **self.arguments())
