"""How far apart two sets of spike trains are."""

from dataclasses import dataclass

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import Spikes


@dataclass(frozen=True)
class Distances:
    """Measures for one population, over all its neurons and samples.

    Attributes
    ----------
    spikes
        How many each side has.
    count_error
        The sum of each train's difference in spike count, over the larger total.
    coincidence
        The share of all spikes that have one within the window in the same train of the other side.
    van_rossum
        The distance after an exponential filter, scaled so that one extra spike gives 1 and n give about √n.
    """

    spikes: tuple[int, int]
    count_error: float
    coincidence: float
    van_rossum: float

    def __str__(self) -> str:
        return (
            f"{self.spikes[0]:,} against {self.spikes[1]:,} spikes, count error {self.count_error:.1%}, "
            f"coincidence {self.coincidence:.1%}, van Rossum distance {self.van_rossum:.3g}"
        )


def distances(a: Spikes, b: Spikes, window: int, tau: float) -> Distances:
    """`window` and `tau` are in steps. Time and memory follow the number of spikes."""
    totals = int(a.count.sum()), int(b.count.sum())
    if a == b or not any(totals):
        return Distances(totals, 0.0, 1.0, 0.0)
    # One line holds all trains, far enough apart that no window reaches from one to the next.
    span = a.steps + min(window, a.steps) + 1
    left, right = ((s.sample.astype(np.int64) * s.neurons + s.neuron) * span + s.step for s in (a, b))
    reach = min(window, a.steps)
    near = (
        a.count[_has_neighbour(left, right, reach)].sum() + b.count[_has_neighbour(right, left, reach)].sum()
    )

    places, which = np.unique(np.concatenate([left, right]), return_inverse=True)
    excess = np.bincount(which, np.concatenate([a.count, -b.count.astype(float)]))
    starts = np.diff(places // span, prepend=-1) > 0
    count_error = abs(np.add.reduceat(excess, np.flatnonzero(starts))).sum() / max(totals)
    kept = np.where(starts, 0, np.exp(-np.diff(places, prepend=0) / tau))
    squared = excess @ (2 * _filtered(excess, kept) - excess)
    return Distances(totals, float(count_error), float(near / sum(totals)), float(np.sqrt(max(squared, 0))))


def _has_neighbour(places: Array, others: Array, reach: int) -> Array:
    others = np.sort(others)
    return np.asarray(
        np.searchsorted(others, places - reach) < np.searchsorted(others, places + reach, "right")
    )


def _filtered(values: Array, kept: Array) -> Array:
    """Solve ``y[k] = values[k] + kept[k] * y[k - 1]`` by doubling the reach."""
    values, kept, reach = values.copy(), kept.copy(), 1
    while kept.any():
        values[reach:] += kept[reach:] * values[:-reach]
        kept[reach:] *= kept[:-reach]
        reach *= 2
    return values
