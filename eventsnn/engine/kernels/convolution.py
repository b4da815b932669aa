"""The kernel that delivers events through a convolution."""

from typing import Any

import numpy as np

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.kernels.buffers import bucket, load, row, store
from eventsnn.engine.kernels.synapses import weighted


@traced
def footprint(reach: Arguments, source: Any) -> tuple[Any, ...]:
    """A source's first target, the weight that leads there, and how many rows and columns it reaches."""
    return tuple(reach.footprints[source.astype(np.int64) * 4 + k].astype(np.int64) for k in range(4))


@traced
def shifted(reach: Arguments, target: Any, tap: Any, down: Any, across: Any) -> tuple[Any, Any]:
    """The target so many rows and columns further on, and its weight, which lies further back in the kernel."""
    return (
        target + down * reach.target_row + across * reach.target_column,
        tap - down * reach.tap_row - across * reach.tap_column,
    )


def deliver_convolution(a: Arguments, start: int, stop: int) -> None:
    """Neurons and weights are both channel last, so at each place an event adds one run of weights to one of sums."""
    queue, sums = a.queue, a.sums
    for t in range(start, stop):
        first, last = bucket(queue, t - a.delay)
        for event in range(first, last):
            corner, first_tap, rows, columns = footprint(a.reach, queue.neurons[event])
            for channel in range(0, a.run, a.width):
                origin = row(sums, t) + corner + channel
                for down in range(rows):
                    for across in range(columns):
                        place, tap = shifted(a.reach, origin, first_tap + channel, down, across)
                        added = weighted(queue, event, a.weights, tap, a.width)
                        store(sums.data, place, load(sums.data, place, a.width) + added)
