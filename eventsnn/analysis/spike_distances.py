"""How far apart two sets of spike trains are."""

from dataclasses import dataclass

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import Spikes
from eventsnn.model.sorting import sorted_with_order
from eventsnn.model.spikes import flat_indices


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


def aligned(a: Spikes, b: Spikes) -> tuple[Array, Array, Array]:
    """Return the flat places at which either has an event, and the values of each there."""
    left, right = flat_indices(a), flat_indices(b)
    if np.array_equal(left, right):
        return left, a.count, b.count
    # The lowest bit tells the side. A stable sort of two sorted runs is one merge.
    keys = np.concatenate([left, right]).view(np.uint64) << 1
    keys[left.size :] |= 1
    keys.sort(kind="stable")
    second, places = (keys & 1).astype(bool), (keys >> 1).view(np.int64)
    fresh = np.append(True, places[1:] != places[:-1])
    # An event of the second side that is not fresh shares the place of the one before it.
    in_a, in_b = ~second[fresh], (second | np.append(~fresh[1:], False))[fresh]
    values = np.zeros((2, in_a.size), np.result_type(a.count, b.count))
    values[0][in_a], values[1][in_b] = a.count, b.count
    return places[fresh], values[0], values[1]


def distances(a: Spikes, b: Spikes, window: int, tau: float) -> Distances:
    """`window` and `tau` are in steps. Time and memory follow the number of spikes."""
    totals = int(a.count.sum()), int(b.count.sum())
    if a == b or not any(totals):
        return Distances(totals, 0.0, 1.0, 0.0)
    # All trains are concatenated on one time axis, with gaps that no window spans.
    reach = min(window, a.steps)
    span = a.steps + reach + 1

    def position(sample: Array, step: Array, neuron: Array) -> Array:
        return np.asarray((sample.astype(np.int64) * a.neurons + neuron) * span + step)

    # Where the sides agree, they add to no distance.
    places, left, right = aligned(a, b)
    differ = np.flatnonzero(left != right)
    if not differ.size:
        return Distances(totals, 0.0, 1.0, 0.0)
    moment, neuron = np.divmod(places[differ], a.neurons)
    places, order = sorted_with_order(position(*np.divmod(moment, a.steps), neuron))
    left, right = (values[differ].take(order).astype(float) for values in (left, right))
    unmatched = 0.0
    for own, theirs, other in ((left, right, b), (right, left, a)):
        others, alone = np.sort(position(other.sample, other.step, other.neuron)), theirs == 0
        following = np.append(others, np.iinfo(np.int64).max)[np.searchsorted(others, places[alone] - reach)]
        unmatched += own[alone][following > places[alone] + reach].sum()

    excess = left - right
    starts = np.diff(places // span, prepend=-1) > 0
    count_error = abs(np.add.reduceat(excess, np.flatnonzero(starts))).sum() / max(totals)
    decays = np.where(starts, 0, np.exp(-np.diff(places, prepend=0) / tau))
    squared = excess @ (2 * _exponential_filter(excess, decays) - excess)
    coincidence = float((sum(totals) - unmatched) / sum(totals))
    return Distances(totals, float(count_error), coincidence, float(np.sqrt(max(squared, 0))))


def _exponential_filter(values: Array, decays: Array) -> Array:
    """Solve ``y[k] = values[k] + decays[k] * y[k - 1]`` as a bidiagonal system."""
    from scipy.linalg import blas

    bands = np.zeros((2, values.size), order="F")
    bands[1, :-1] = -decays[1:]
    return np.asarray(blas.dtbsv(1, bands, values, lower=True, diag=True))
