"""Dense weights, laid out in tiles, and the kernels that deliver events through them."""

from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, Fixed, aligned, register_lines, traced
from eventsnn.compiler.jit.intrinsics import lower_bound
from eventsnn.model import Projection
from eventsnn.model.weights import coordinates
from eventsnn.ops.buffers import Queue, Rows, bucket, load, row, store, weighted
from eventsnn.ops.dense import time_blocked
from eventsnn.ops.tiles import TILE_LINES, TiledDelivery, Tiles, pack_tiles, tiling

_TIME_BLOCKED_FROM = 128  # sources
_L1_BYTES = 2**15
_INT16_FROM = 32  # A 16-bit sum pays if it can take so many events.
_BUSY = 4  # Sources are busy if more than one in so many sends in a step.


class Dense:
    """A whole matrix with one delay, `packed` in tiles. If the weights are sparse, `places` has their coordinates."""

    def __init__(
        self, projection: Projection, delay: int, dtype: np.dtype[Any], stored: np.dtype[Any]
    ) -> None:
        self.shape: tuple[int, int] = projection.weights.shape
        self.longest_delay = delay
        tiles, width = tiling(self.shape[1], dtype)
        self.packed = aligned(tiles * self.shape[0] * width, stored).reshape(tiles, -1, width)
        self.places = coordinates(projection) if sparse.issparse(projection.weights) else None
        self.int16_events = np.zeros(1, np.int64)  # how many integer weights a 16-bit sum is sure to hold

    def matrix(self, values: Array) -> Array:
        if self.places is None:
            return values
        matrix = np.zeros(self.shape, values.dtype)
        matrix[self.places] = values
        return matrix

    def load(self, values: Array) -> None:
        pack_tiles(self.packed, self.matrix(values))
        if self.packed.dtype.kind == "i":
            self.int16_events[0] = min(
                (2**15 - 1) // int(self.packed.max(initial=1)), -(2**15) // int(self.packed.min(initial=-1))
            )

    def tiles(self, neurons: range) -> Tiles:
        _, sources, width = self.packed.shape
        return Tiles(self.packed, sources, Fixed(width), neurons.start // width, -(-neurons.stop // width))

    def delivery(self, queue: Queue, sums: Rows, neurons: range) -> Call:
        tiles, delay = self.tiles(neurons), self.longest_delay
        if self.int16_events[0] >= _INT16_FROM and not queue.graded:
            return DeliverInt16(queue=queue, sums=sums, tiles=tiles, delay=delay, events=self.int16_events)
        many_registers = register_lines() >= 4 * TILE_LINES  # enough for the sums of several steps
        by_events = DeliverDense(
            queue=queue,
            sums=sums,
            tiles=tiles,
            delay=delay,
            band=-(-tiles.sources // -(-self.packed[0].nbytes // _L1_BYTES)),
            pairs=queue.graded and many_registers,
            firsts=aligned(sums.mask + 1, np.int64),
            lasts=aligned(sums.mask + 1, np.int64),
        )
        plain = self.packed.dtype.kind == "f" and not queue.graded and sums.mask >= time_blocked.STEPS
        large = (
            tiles.stop - tiles.first > 1 and _TIME_BLOCKED_FROM <= tiles.sources <= time_blocked.MAX_SOURCES
        )
        return time_blocked.delivery(by_events) if plain and large and many_registers else by_events


class DeliverDense(TiledDelivery):
    """The general case. A tile's sum stays in registers through a step, and its weights stay in L1 across steps.

    Where too many sources are busy for that, the loop is cache-blocked: a `band` of sources takes all steps before
    the next. With `pairs`, two steps in which every source sends, as real values do, share each load of weights.
    """

    band: int
    pairs: bool
    firsts: Array  # scratch: the range of each step's events that lie in the band
    lasts: Array

    def run(a, start: int, stop: int) -> None:
        queue, sums, steps, events = a.queue, a.sums, stop - start, 0
        weights, sources, width = a.tiles.weights, a.tiles.sources, a.tiles.width
        for k in range(steps):
            first, last = bucket(queue, start + k - a.delay)
            a.lasts[k] = first
            events += last - first
        band = a.band if steps > 2 and _BUSY * events > steps * sources else sources
        high = 0
        while high < sources:
            low, high = high, min(high + band, sources)
            for k in range(steps):
                first, last = a.lasts[k], bucket(queue, start + k - a.delay)[1]
                a.firsts[k] = first
                a.lasts[k] = lower_bound(queue.neurons, first, last, high) if high < sources else last
            for tile in range(a.tiles.first, a.tiles.stop):
                origin, k = tile * sources * width, 0
                while k < steps:
                    place, first = row(sums, start + k) + tile * width, a.firsts[k]
                    total = load(sums.data, place, width)
                    if (
                        a.pairs
                        and k + 1 < steps
                        and a.lasts[k] - first == a.lasts[k + 1] - a.firsts[k + 1] == high - low
                    ):
                        k += 1
                        beside, second = row(sums, start + k) + tile * width, a.firsts[k]
                        other = load(sums.data, beside, width)
                        for event in range(high - low):
                            offset = origin + (low + event) * width
                            total += weighted(queue, first + event, weights, offset, width)
                            other += weighted(queue, second + event, weights, offset, width)
                        store(sums.data, beside, other)
                    else:
                        for event in range(first, a.lasts[k]):
                            total += weighted(
                                queue, event, weights, origin + queue.neurons[event] * width, width
                            )
                    store(sums.data, place, total)
                    k += 1


@traced
def _load_int16(weights: Any, offset: Any, count: int) -> Any:
    return weights.load(offset, count).astype(np.int16)


@traced
def _to_int32(partial: Any) -> Any:
    return partial.astype(np.int32)


class DeliverInt16(TiledDelivery):
    """For binary spikes and small integer weights. Partial sums are int16, of which twice as many fit a register.

    Each covers so few `events` that it cannot overflow.
    """

    events: Array  # one number, which changes when other weights are loaded

    def run(a, start: int, stop: int) -> None:
        queue, sums, events = a.queue, a.sums, a.events[0]
        weights, sources, width = a.tiles.weights, a.tiles.sources, a.tiles.width
        for tile in range(a.tiles.first, a.tiles.stop):
            origin = tile * sources * width
            for t in range(start, stop):
                place = row(sums, t) + tile * width
                first, last = bucket(queue, t - a.delay)
                while first < last:
                    end = min(first + events, last)
                    partial = _load_int16(weights, origin + queue.neurons[first] * width, width)
                    for event in range(first + 1, end):
                        partial += _load_int16(weights, origin + queue.neurons[event] * width, width)
                    store(sums.data, place, load(sums.data, place, width) + _to_int32(partial))
                    first = end
