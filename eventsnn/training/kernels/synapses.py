"""Kernels that take a gradient back through projections."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.jit.llvm import I64
from eventsnn.engine.kernels.buffers import SHARD, bucket, load, row, store, value_of, zeros
from eventsnn.engine.trace import Value

WINDOW = 64  # steps, one for each bit of a word


@traced
def _fused(vector: Any, factor: Any, total: Any) -> Any:
    return vector.tracer.apply("fmuladd", (vector, factor, total), vector.dtype)


@traced
def _ones(word: Any) -> Any:
    return Value(word.tracer, word.tracer.intrinsic("ctpop", I64, word.ref), np.int64)


@traced
def _lowest(word: Any) -> Any:
    return Value(
        word.tracer, word.tracer.builder.cttz(word.ref, word.tracer.constant(1, np.dtype(bool))), np.int64
    )


@traced
def _add_to(a: Arguments, t: Any, offset: Any, total: Any) -> None:
    place = row(a.by_sent, t - a.delay) + offset
    a.by_sent.data.store(place, a.by_sent.data.load(place, a.width) + total)


def dense_back(a: Arguments, start: int, stop: int) -> None:
    """Add ``by_input @ weights.T`` to the source's gradient, from weights laid out ``[tile, target, width]``."""
    by, start = a.by_input, max(start, a.delay)
    grouped = stop - (stop - start) % 4 if stop > start else start
    for turn in range(a.tiles):
        # Step by step the tiles go to and fro, so that the last of one step is still cached for the next.
        tile = a.tiles - 1 - turn if start & 1 else turn
        origin, offset = tile * a.targets * a.width, tile * a.width
        for t in range(start, grouped, 4):
            r0, r1, r2, r3 = row(by, t), row(by, t + 1), row(by, t + 2), row(by, t + 3)
            s0 = s1 = s2 = s3 = zeros(a.weights, a.width)
            for j in range(a.targets):
                weights = load(a.weights, origin + j * a.width, a.width)
                s0 = _fused(weights, by.data[r0 + j], s0)
                s1 = _fused(weights, by.data[r1 + j], s1)
                s2 = _fused(weights, by.data[r2 + j], s2)
                s3 = _fused(weights, by.data[r3 + j], s3)
            _add_to(a, t, offset, s0)
            _add_to(a, t + 1, offset, s1)
            _add_to(a, t + 2, offset, s2)
            _add_to(a, t + 3, offset, s3)
        for t in range(grouped, stop):
            r0, half = row(by, t), a.targets // 2
            s0 = s1 = zeros(a.weights, a.width)
            for pair in range(half):
                j = 2 * (half - 1 - pair if start & 1 else pair)
                s0 = _fused(load(a.weights, origin + j * a.width, a.width), by.data[r0 + j], s0)
                s1 = _fused(load(a.weights, origin + (j + 1) * a.width, a.width), by.data[r0 + j + 1], s1)
            for j in range(2 * half, a.targets):
                s0 = _fused(load(a.weights, origin + j * a.width, a.width), by.data[r0 + j], s0)
            _add_to(a, t, offset, s0 + s1)


def dense_gradient(a: Arguments, start: int, stop: int) -> None:
    """Add to each source's row of the gradient the target's gradient at the steps when its spikes arrived.

    A source's steps within a window are the bits of a word. One that fired in most of them takes the window's
    total less the steps that it missed.
    """
    queue, by, origin = a.queue, a.by_input, a.cursor[SHARD] * a.shard_size + a.offset
    for first_step in range(max(start, a.delay), stop, WINDOW):
        steps = min(WINDOW, stop - first_step)
        for k in range(steps):
            first, last = bucket(queue, first_step + k - a.delay)
            bit = 1 << k
            for event in range(first, last):
                a.words[queue.neurons[event]] |= bit
                if queue.graded:
                    a.values[queue.neurons[event] * WINDOW + k] = queue.values[event]
        active = 0
        for source in range(a.sources):
            a.active[active] = source
            active += a.words[source] != 0

        every = -1 if steps == WINDOW else (1 << steps) - 1
        for column in range(0, by.stride, a.width):
            corner = row(by, first_step) + column
            whole = zeros(by.data, a.width)
            if not queue.graded:
                for k in range(steps):
                    whole += load(by.data, corner + k * by.stride, a.width)
                store(a.whole, 0, whole)
            for listed in range(active):
                source = a.active[listed]
                word, place = a.words[source], origin + source * by.stride + column
                total = load(a.shards, place, a.width)
                if not queue.graded and 2 * _ones(word) > steps + 1:
                    total += load(a.whole, 0, a.width)
                    word ^= every
                    while word:
                        total -= load(by.data, corner + _lowest(word) * by.stride, a.width)
                        word &= word - 1
                while word:
                    k = _lowest(word)
                    arrived = load(by.data, corner + k * by.stride, a.width)
                    total = (
                        _fused(arrived, a.values[source * WINDOW + k], total)
                        if queue.graded
                        else total + arrived
                    )
                    word &= word - 1
                store(a.shards, place, total)
        for listed in range(active):
            a.words[a.active[listed]] = 0


def sparse_back(a: Arguments, start: int, stop: int) -> None:
    by = a.by_input
    for t in range(start, stop):
        origin = row(by, t)
        for group in range(a.groups):
            if t >= a.delays[group]:
                place = row(a.by_sent, t - a.delays[group])
                for source in range(a.sources):
                    line, total = source * a.groups + group, a.by_sent.data[place + source]
                    for synapse in range(a.starts[line], a.starts[line + 1]):
                        total += a.weights[synapse] * by.data[origin + a.targets[synapse]]
                    a.by_sent.data[place + source] = total


def sparse_gradient(a: Arguments, start: int, stop: int) -> None:
    queue, by, offset = a.queue, a.by_input, a.cursor[SHARD] * a.shard_size + a.offset
    for t in range(start, stop):
        origin = row(by, t)
        for group in range(a.groups):
            first, last = bucket(queue, t - a.delays[group])
            for event in range(first, last):
                line, value = queue.neurons[event] * a.groups + group, value_of(queue, event)
                for synapse in range(a.starts[line], a.starts[line + 1]):
                    a.shards[offset + synapse] += value * by.data[origin + a.targets[synapse]]


@traced
def _picked(low: Any, high: Any, picks: Any, offset: Any) -> Any:
    """Lanes of two vectors, chosen at run time: one instruction of AVX-512."""
    tracer, kind = low.tracer, low.ref.type
    chosen = picks.load(offset, kind.count).astype(f"i{low.dtype.itemsize}").ref
    name = f"llvm.x86.avx512.vpermi2var.p{'s' if low.dtype == np.float32 else 'd'}.512"
    function = cgutils.get_or_insert_function(
        tracer.builder.module, ir.FunctionType(kind, [kind, chosen.type, kind]), name
    )
    return Value(tracer, tracer.builder.call(function, [low.ref, chosen, high.ref]), low.dtype)


def shuffled_back(a: Arguments, start: int, stop: int) -> None:
    """`dense_back` for sparse weights. Each lane is a source, and picks its next target from two vectors of them."""
    by, lanes = a.by_input, a.lanes
    for t in range(max(start, a.delay), stop):
        origin, place, cell, slot = row(by, t), row(a.by_sent, t - a.delay), 0, 0
        for first in range(0, by.stride, 2 * lanes):
            low = load(by.data, origin + first, a.lanes)
            high = load(by.data, origin + min(first + lanes, by.stride - lanes), a.lanes)
            for sources in range(place, place + a.by_sent.stride, lanes):
                total = load(a.by_sent.data, sources, a.lanes)
                cell += 1
                end = a.starts[cell]
                while slot != end:
                    total = _fused(_picked(low, high, a.picks, slot), load(a.weights, slot, a.lanes), total)
                    slot += lanes
                store(a.by_sent.data, sources, total)
