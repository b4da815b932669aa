"""Kernels that deliver events. Every target adds its input in ascending order of source, whatever the kernel."""

from typing import Any

import numpy as np

from eventsnn.engine.jit import Arguments, lanes_of, traced
from eventsnn.engine.jit.machine import prefetch
from eventsnn.engine.kernels.buffers import bucket, load, row, store
from eventsnn.engine.kernels.inputs import add_input, expect, scattered

BATCH = 16
_BUSY = 4  # sources are, if more than one in so many sends in a step
_AHEAD = 1024  # synapses of a line, after which the processor's own prefetcher has caught on


@traced
def weighted(queue: Arguments, event: Any, weights: Any, offset: Any, count: int) -> Any:
    """An event's value times one weight (`count` 0) or a vector of them, in the dtype of the sums."""
    loaded = weights.load(offset, count or None).astype(queue.values.dtype)
    return loaded * queue.values[event] if queue.graded else loaded


def deliver_dense(a: Arguments, start: int, stop: int) -> None:
    """Add the rows of the neurons that fired, from weights laid out ``[tile, source, width]``.

    A tile's sum stays in registers through a step, and its rows stay in the first cache across steps. Where so many
    sources are busy that they would not, a `band` of them takes all steps before the next. With `pairs`, two steps
    in which every source sends, as real values do, share each load of weights.
    """
    queue, sums, steps, events = a.queue, a.sums, stop - start, 0
    for k in range(steps):
        first, last = bucket(queue, start + k - a.delay)
        a.lasts[k] = first
        events += last - first
    band = a.band if steps > 2 and _BUSY * events > steps * a.sources else a.sources
    high = 0
    while high < a.sources:
        low, high = high, min(high + band, a.sources)
        for k in range(steps):
            first, last = a.lasts[k], bucket(queue, start + k - a.delay)[1]
            a.firsts[k] = first
            while high < a.sources and first < last:
                middle = (first + last) >> 1
                first, last = (middle + 1, last) if queue.neurons[middle] < high else (first, middle)
            a.lasts[k] = last
        for tile in range(a.first_tile, a.tiles):
            origin, k = tile * a.sources * a.width, 0
            while k < steps:
                place, first = row(sums, start + k) + tile * a.width, a.firsts[k]
                total = load(sums.data, place, a.width)
                if (
                    a.pairs
                    and k + 1 < steps
                    and a.lasts[k] - first == a.lasts[k + 1] - a.firsts[k + 1] == high - low
                ):
                    k += 1
                    beside, second = row(sums, start + k) + tile * a.width, a.firsts[k]
                    other = load(sums.data, beside, a.width)
                    for event in range(high - low):
                        offset = origin + (low + event) * a.width
                        total += weighted(queue, first + event, a.weights, offset, a.width)
                        other += weighted(queue, second + event, a.weights, offset, a.width)
                    store(sums.data, beside, other)
                else:
                    for event in range(first, a.lasts[k]):
                        total += weighted(
                            queue, event, a.weights, origin + queue.neurons[event] * a.width, a.width
                        )
                store(sums.data, place, total)
                k += 1


@traced
def _short(weights: Any, offset: Any, count: int) -> Any:
    return weights.load(offset, count).astype(np.int16)


@traced
def _widened(partial: Any) -> Any:
    return partial.astype(np.int32)


def deliver_short(a: Arguments, start: int, stop: int) -> None:
    """`deliver_dense` for single spikes and small integers, in 16-bit sums: twice as many fit a register.

    Each covers `safe` events, so few that it cannot overflow.
    """
    queue, sums, safe = a.queue, a.sums, a.safe[0]
    for tile in range(a.first_tile, a.tiles):
        origin = tile * a.sources * a.width
        for t in range(start, stop):
            place = row(sums, t) + tile * a.width
            first, last = bucket(queue, t - a.delay)
            while first < last:
                end = min(first + safe, last)
                partial = _short(a.weights, origin + queue.neurons[first] * a.width, a.width)
                for event in range(first + 1, end):
                    partial += _short(a.weights, origin + queue.neurons[event] * a.width, a.width)
                store(sums.data, place, load(sums.data, place, a.width) + _widened(partial))
                first = end


@traced
def _in_line(span: Any) -> int:
    return lanes_of(span.dtype)


@traced
def _line_weight(a: Arguments, event: Any, line: Any) -> Any:
    return weighted(a.queue, event, a.weights, line, 0) if a.one_weight else 0


@traced
def _deliver(a: Arguments, t: Any, event: Any, synapse: Any, shared: Any) -> None:
    value = shared if a.one_weight else weighted(a.queue, event, a.weights, synapse, 0)
    add_input(a.sums, t, a.targets[synapse], value)


def deliver_sparse(a: Arguments, start: int, stop: int) -> None:
    """Walk lines of synapses, of which a source has one for each distinct delay, or only those that are `listed`.

    Events go in batches: the lines of a whole batch are asked for first, so that their cache misses overlap.
    """
    queue, sums = a.queue, a.sums
    for t in range(start, stop):
        for group in range(a.groups):
            begin, end = bucket(queue, t - a.delays[group])
            for first in range(begin, end, BATCH):
                count = min(BATCH, end - first)
                for k in range(count):
                    source = queue.neurons[first + k]
                    line = source * a.groups + group
                    if a.listed:
                        line, high = a.source_lines[source], a.source_lines[source + 1]
                        last = high
                        while line < high:
                            middle = (line + high) >> 1
                            earlier = a.line_groups[middle] < group
                            line, high = (middle + 1, high) if earlier else (line, middle)
                        if line == last or a.line_groups[line] != group:
                            line = a.empty_line
                    a.lines[k] = line
                    if a.far:
                        prefetch(a.firsts, line)
                        prefetch(a.lasts, line)
                        if a.one_weight:
                            prefetch(a.weights, line)
                if a.far:
                    for k in range(count):
                        line = a.lines[k]
                        low = a.firsts[line]
                        high = min(a.lasts[line], low + _AHEAD)
                        for synapse in range(low, high + _in_line(a.targets) - 1, _in_line(a.targets)):
                            prefetch(a.targets, synapse)
                        if not a.one_weight:
                            for synapse in range(low, high + _in_line(a.weights) - 1, _in_line(a.weights)):
                                prefetch(a.weights, synapse)
                if scattered(sums):
                    for k in range(count):
                        for synapse in range(a.firsts[a.lines[k]], a.lasts[a.lines[k]]):
                            expect(sums, a.targets[synapse])
                for k in range(count):
                    line = a.lines[k]
                    weight = _line_weight(a, first + k, line)
                    for synapse in range(a.firsts[line], a.lasts[line]):
                        _deliver(a, t, first + k, synapse, weight)


def cut_lines(a: Arguments, start: int, stop: int) -> None:
    """Find in each line the first synapse whose target is at least `neuron`."""
    for line in range(start, stop):
        low, high = a.starts[line], a.starts[line + 1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if a.targets[middle] < a.neuron else (low, middle)
        a.cuts[line] = low
