"""Weights onto a current that saturates after every source, as Xylo's does.

Any run of additions and saturations takes a current i to ``clip(i + sum, low, high)``, where `low` and `high` are
what it makes of the lowest and the highest current. So the deliveries need not know the state.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from eventsnn.engine.jit import Call, Fixed
from eventsnn.engine.kernels.buffers import Queue, Rows
from eventsnn.engine.kernels.saturating import deliver_saturating
from eventsnn.engine.synapses import Dense
from eventsnn.errors import UnsupportedError
from eventsnn.model import Conv, IntegerLIF, Network, Projection
from eventsnn.model.timing import delay_steps


def saturating_terms(network: Network, projection: Projection) -> tuple[int, int] | None:
    """If the projection's sources are added one by one, return its gain and its delay in steps."""
    if network.arithmetic is None or network.arithmetic.rule != "xylo" or projection.receptor == "v":
        return None
    delays = np.unique(delay_steps(projection.delays, network.dt))
    if isinstance(projection.weights, Conv) or delays.size > 1 or np.any(projection.bias):
        raise UnsupportedError(
            f"{projection.label}: rule='xylo' adds sources one by one, and defines no order for a convolution, "
            "several delays or a bias. Give it a matrix with one delay, and give the bias to the neurons."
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
        _, sources, width = self.packed.shape
        return Call(
            deliver_saturating,
            queue=queue,
            sums=sums(f"x{self.receptor}"),
            lows=sums(f"low{self.receptor}"),
            highs=sums(f"high{self.receptor}"),
            weights=self.packed,
            first_tile=neurons.start // width,
            tiles=-(-neurons.stop // width),
            sources=sources,
            width=Fixed(width),
            delay=self.longest_delay,
            gain=np.int32(self.gain),
            reach=np.int32(2 * self.limit // self.gain + 1),
            limit=np.int32(self.limit),
        )
