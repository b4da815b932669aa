"""Weights onto a current that saturates after every source, as Xylo's does.

Any run of additions and saturations takes a current i to ``clip(i + sum, low, high)``, where `low` and `high` are
what it makes of the lowest and the highest current. So the deliveries need not know the state.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from eventsnn.compiler.jit import Call, traced
from eventsnn.compiler.trace import maximum, minimum
from eventsnn.errors import UnsupportedError
from eventsnn.model import Conv, IntegerLIF, Network, Projection
from eventsnn.model.timing import delay_steps
from eventsnn.ops.buffers import Queue, Rows, bucket, load, row, store, weighted
from eventsnn.ops.dense.forward import Dense
from eventsnn.ops.tiles import TiledDelivery


def saturating_terms(network: Network, projection: Projection) -> tuple[int, int] | None:
    """If the projection's sources are added one by one, return its gain and its delay in steps."""
    if network.arithmetic is None or network.arithmetic.rule != "xylo" or projection.receptor == "v":
        return None
    delays = np.unique(delay_steps(projection.delays, network.dt))
    if (
        isinstance(projection.weights, Conv)
        or delays.size > 1
        or projection.has_repeats
        or np.any(projection.bias)
    ):
        raise UnsupportedError(
            f"{projection.label}: rule='xylo' adds sources one by one, and defines no order for a convolution, "
            "several delays, several synapses on a pair or a bias. Give it a matrix with one delay and one entry for "
            "a pair, and give the bias to the neurons."
        )
    cells = network.populations[projection.target]
    assert isinstance(cells, IntegerLIF)
    return int(cells.gain[int(projection.receptor)].flat[0]), int(delays.max(initial=0))


class Saturating(Dense):
    def __init__(
        self, projection: Projection, gain: int, delay: int, state_bits: int, stored: np.dtype[Any]
    ) -> None:
        super().__init__(projection, delay, np.dtype(np.int32), stored)
        self.receptor, self.gain, self.limit = projection.receptor, gain, 2 ** (state_bits - 1)

    def ordered_delivery(self, queue: Queue, sums: Callable[[str], Rows], neurons: range) -> Call:
        return DeliverSaturating(
            queue=queue,
            sums=sums(f"x{self.receptor}"),
            lows=sums(f"low{self.receptor}"),
            highs=sums(f"high{self.receptor}"),
            tiles=self.tiles(neurons),
            delay=self.longest_delay,
            gain=np.int32(self.gain),
            max_weight=np.int32(2 * self.limit // self.gain + 1),
            limit=np.int32(self.limit),
        )


class DeliverSaturating(TiledDelivery):
    """Beside the plain sum, follow where the lowest and the highest current would end."""

    lows: Rows
    highs: Rows
    gain: np.int32
    max_weight: np.int32  # A larger one saturates just the same, and could overflow.
    limit: np.int32

    def run(a, start: int, stop: int) -> None:
        queue, width = a.queue, a.tiles.width
        for tile in range(a.tiles.first, a.tiles.stop):
            origin = tile * a.tiles.sources * width
            for t in range(start, stop):
                place = row(a.sums, t) + tile * width
                total = load(a.sums.data, place, width)
                low, high = load(a.lows.data, place, width), load(a.highs.data, place, width)
                first, last = bucket(queue, t - a.delay)
                for event in range(first, last):
                    weights = weighted(
                        queue, event, a.tiles.weights, origin + queue.neurons[event] * width, width
                    )
                    total += weights
                    low, high = _saturating_add(a, low, weights), _saturating_add(a, high, weights)
                store(a.sums.data, place, total)
                store(a.lows.data, place, low)
                store(a.highs.data, place, high)


@traced
def _saturating_add(a: DeliverSaturating, current: Any, weights: Any) -> Any:
    change = minimum(maximum(weights, -a.max_weight), a.max_weight) * a.gain
    return minimum(maximum(current + change, -a.limit), a.limit - 1)
