"""Kernels that find the gradient of a projection's weights."""

from typing import Any

import numpy as np

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.jit.llvm import I64
from eventsnn.engine.kernels.buffers import bucket, load, row, store, value_of, zeros
from eventsnn.engine.trace import Value

WINDOW = 64  # steps, one for each bit of a word


@traced
def fused(vector: Any, factor: Any, total: Any) -> Any:
    return vector.tracer.apply("fmuladd", (vector, factor, total), vector.dtype)


@traced
def _ones(word: Any) -> Any:
    return Value(word.tracer, word.tracer.intrinsic("ctpop", I64, word.ref), np.int64)


@traced
def _lowest(word: Any) -> Any:
    return Value(
        word.tracer, word.tracer.builder.cttz(word.ref, word.tracer.constant(1, np.dtype(bool))), np.int64
    )


def dense_gradient(a: Arguments, start: int, stop: int) -> None:
    """Add to each source's row of the gradient the target's gradient at the steps when its spikes arrived.

    A source's steps within a window are the bits of a word. One that fired in most of them takes the window's
    total less the steps that it missed.
    """
    queue, by, origin = a.queue, a.by_input, a.shard[0] + a.offset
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
                        fused(arrived, a.values[source * WINDOW + k], total)
                        if queue.graded
                        else total + arrived
                    )
                    word &= word - 1
                store(a.shards, place, total)
        for listed in range(active):
            a.words[a.active[listed]] = 0


def sparse_gradient(a: Arguments, start: int, stop: int) -> None:
    queue, by, offset = a.queue, a.by_input, a.shard[0] + a.offset
    for t in range(start, stop):
        origin = row(by, t)
        for group in range(a.groups):
            first, last = bucket(queue, t - a.delays[group])
            for event in range(first, last):
                line, value = queue.neurons[event] * a.groups + group, value_of(queue, event)
                for synapse in range(a.starts[line], a.starts[line + 1]):
                    a.shards[offset + synapse] += value * by.data[origin + a.targets[synapse]]
