"""Delivery to a current that saturates after every source."""

from typing import Any

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.kernels.buffers import bucket, load, row, store
from eventsnn.engine.kernels.synapses import weighted
from eventsnn.engine.trace import maximum, minimum


@traced
def _moved(a: Arguments, end: Any, weights: Any) -> Any:
    # A longer move saturates just the same, and this one cannot overflow.
    move = minimum(maximum(weights, -a.reach), a.reach) * a.gain
    return minimum(maximum(end + move, -a.limit), a.limit - 1)


def deliver_saturating(a: Arguments, start: int, stop: int) -> None:
    """Beside the plain sum, follow where the lowest and the highest current would end."""
    queue = a.queue
    for tile in range(a.first_tile, a.tiles):
        origin = tile * a.sources * a.width
        for t in range(start, stop):
            place = row(a.sums, t) + tile * a.width
            total = load(a.sums.data, place, a.width)
            low, high = load(a.lows.data, place, a.width), load(a.highs.data, place, a.width)
            first, last = bucket(queue, t - a.delay)
            for event in range(first, last):
                weights = weighted(queue, event, a.weights, origin + queue.neurons[event] * a.width, a.width)
                total += weights
                low, high = _moved(a, low, weights), _moved(a, high, weights)
            store(a.sums.data, place, total)
            store(a.lows.data, place, low)
            store(a.highs.data, place, high)
