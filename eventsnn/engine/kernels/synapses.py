"""Kernels that deliver events. Every target adds its input in ascending order of source, whatever the kernel."""

from typing import Any

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.kernels.buffers import bucket, load, row, store


@traced
def weighted(queue: Arguments, event: Any, weights: Any, offset: Any, count: int) -> Any:
    """An event's value times one weight (`count` 0) or a vector of them, in the dtype of the sums."""
    loaded = weights.load(offset, count or None).astype(queue.values.dtype)
    return loaded * queue.values[event] if queue.graded else loaded


def deliver_dense(a: Arguments, start: int, stop: int) -> None:
    """Add the rows of the neurons that fired, from weights laid out ``[tile, source, width]``.

    A tile's sum stays in registers through a step, and its rows stay in the first cache across steps.
    """
    queue, sums = a.queue, a.sums
    for tile in range(a.tiles):
        origin = tile * a.sources * a.width
        for t in range(start, stop):
            place = row(sums, t) + tile * a.width
            total = load(sums.data, place, a.width)
            first, last = bucket(queue, t - a.delay)
            for event in range(first, last):
                total += weighted(queue, event, a.weights, origin + queue.neurons[event] * a.width, a.width)
            store(sums.data, place, total)


def deliver_sparse(a: Arguments, start: int, stop: int) -> None:
    """Walk compressed rows, of which each source has one for each distinct delay."""
    queue, sums = a.queue, a.sums
    for t in range(start, stop):
        origin = row(sums, t)
        for group in range(a.groups):
            first, last = bucket(queue, t - a.delays[group])
            for event in range(first, last):
                line = queue.neurons[event] * a.groups + group
                for synapse in range(a.starts[line], a.starts[line + 1]):
                    sums.data[origin + a.targets[synapse]] += weighted(queue, event, a.weights, synapse, 0)
