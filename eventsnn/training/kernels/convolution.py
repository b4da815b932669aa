"""Kernels that take a gradient back through convolutions."""

from typing import Any

import numpy as np
from numba.core import cgutils

from eventsnn.engine.jit import Arguments, lanes_of, traced
from eventsnn.engine.kernels.buffers import bucket, load, row, zeros
from eventsnn.engine.kernels.convolution import footprint, shifted
from eventsnn.engine.trace import Value

PLACES = 4  # that `convolution_back` takes at a time


@traced
def _add(span: Any, place: Any, vector: Any, count: int) -> None:
    span.store(place, span.load(place, count) + vector)


@traced
def _times_sent(queue: Arguments, event: Any, span: Any, place: Any, count: int) -> Any:
    loaded = span.load(place, count)
    return loaded * queue.values[event].astype(loaded.dtype) if queue.graded else loaded


def convolution_gradient(a: Arguments, start: int, stop: int) -> None:
    """The delivery turned round: each event adds its targets' gradients to the weights that lead to them."""
    queue, by, shard = a.queue, a.by_input, a.shard[0] + a.offset
    for t in range(max(start, a.delay), stop):
        first, last = bucket(queue, t - a.delay)
        for event in range(first, last):
            corner, first_tap, rows, columns = footprint(a.reach, queue.neurons[event])
            for channel in range(0, a.run, a.width):
                origin = row(by, t) + corner + channel
                for down in range(rows):
                    for across in range(columns):
                        place, tap = shifted(a.reach, origin, shard + first_tap + channel, down, across)
                        _add(a.shards, tap, _times_sent(queue, event, by.data, place, a.width), a.width)


@traced
def _paint(a: Arguments, t: Any, first: Any, taps: Any, offset: Any) -> None:
    """Add one tile's product at a few places to the canvas.

    Each running sum is one cache line: across a loop, LLVM splits a vector of 3 or 5 lines into scalars.
    """
    build, by, lanes = a.tracer.builder, a.by_input, lanes_of(a.weights.dtype)
    lines, zero = range(0, a.width, lanes), zeros(a.weights, lanes)
    origins = [row(by, t) + a.targets[first + k] for k in range(PLACES)]
    sums = [[cgutils.alloca_once_value(build, zero.ref) for _ in lines] for _ in origins]

    def held(slot: Any) -> Value:
        return Value(a.tracer, build.load(slot), zero.dtype)

    with cgutils.for_range(build, a.maps.ref) as loop:
        channel = Value(a.tracer, loop.index, np.int64)
        weights = [a.weights.load(taps + channel * a.width + line, lanes) for line in lines]
        for origin, slots in zip(origins, sums, strict=True):
            factor = by.data[origin + channel]
            for vector, slot in zip(weights, slots, strict=True):
                build.store(a.tracer.apply("fmuladd", (vector, factor, held(slot)), zero.dtype).ref, slot)
    for k, slots in enumerate(sums):
        corner = offset + a.corners[first + k]
        for line, slot in zip(lines, slots, strict=True):
            _add(a.canvas, corner + line, held(slot), lanes)


def convolution_back(a: Arguments, start: int, stop: int) -> None:
    """The transposed convolution, from weights laid out ``[kernel row, tile, target channel, width]``.

    A row of the kernel lies over one run of sources, so each place's share of it is a matrix product. Those of
    four places stay in registers together, and are then added to a `canvas` that includes the padding.
    """
    for t in range(max(start, a.delay), stop):
        for j in range(a.canvas_size):
            a.canvas[j] = 0
        for down in range(a.tall):
            for tile in range(a.tiles):
                taps, offset = (
                    (down * a.tiles + tile) * a.maps * a.width,
                    down * a.canvas_row + tile * a.width,
                )
                for k in range(0, a.places, PLACES):
                    _paint(a, t, k, taps, offset)
        for y in range(a.height):
            line, painted = row(a.by_sent, t - a.delay) + y * a.source_row, a.margin + y * a.canvas_row
            for j in range(a.source_row):
                a.by_sent.data[line + j] += a.canvas[painted + j]


def channelwise_back(a: Arguments, start: int, stop: int) -> None:
    """Where each channel feeds only itself, as in pooling, a vector of channels gathers from its targets."""
    by = a.by_input
    for t in range(max(start, a.delay), stop):
        origin = row(a.by_sent, t - a.delay)
        for source in range(0, a.sources, a.width):
            corner, first_tap, rows, columns = footprint(a.reach, source)
            for down in range(rows):
                for across in range(columns):
                    place, tap = shifted(a.reach, row(by, t) + corner, first_tap, down, across)
                    product = load(a.weights, tap, a.width) * load(by.data, place, a.width)
                    _add(a.by_sent.data, origin + source, product, a.width)
