"""Where two runs part."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from eventsnn.checks import Array, real_number
from eventsnn.engine.schedule import stages
from eventsnn.engine.simulation import Run
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Spikes


@dataclass(frozen=True)
class Difference:
    """One value on which two runs disagree. `variable` is ``"sent"``, or a state such as ``"v"``."""

    population: str
    variable: str
    sample: int
    step: int
    neuron: int
    a: float
    b: float

    @property
    def size(self) -> float:
        return abs(self.a - self.b)

    def __str__(self) -> str:
        what = "sends" if self.variable == "sent" else f"has {self.variable} ="
        return (
            f"at step {self.step} of sample {self.sample}, neuron {self.neuron} of {self.population!r} "
            f"{what} {self.a:.12g} against {self.b:.12g} ({self.size:.3g} apart)"
        )


@dataclass(frozen=True)
class Comparison:
    """The `first` difference, if any, and the number of `differences` in what was `compared`."""

    first: Difference | None
    differences: int
    compared: tuple[str, ...]

    @property
    def equal(self) -> bool:
        return self.first is None

    def __str__(self) -> str:
        if self.first is None:
            return f"The runs are equal in {', '.join(map(repr, self.compared))}."
        return f"The runs differ in {self.differences:,} values. First, {self.first}."


def compare(run_a: Run, run_b: Run, *, tolerance: float = 0) -> Comparison:
    """Compare all that both runs recorded. Values that lie within `tolerance` of each other are equal."""
    tolerance = real_number("compare tolerance", tolerance, 0, error=SettingError)
    for name, run in (("run_a", run_a), ("run_b", run_b)):
        if not isinstance(run, Run):
            raise DataError(f"compare {name} is a {type(run).__name__}. Give what simulate returns.")
    if run_a.dt != run_b.dt:
        raise DataError(f"The runs have dt={run_a.dt:g} and {run_b.dt:g} ms. Compare runs of one time step.")
    order = [*run_a.network.inputs, *(name for stage in stages(run_a.network) for name in stage.populations)]
    pairs = {
        name: (a[name], b[name])
        for a, b in ((run_a.spikes, run_b.spikes), (run_a.traces, run_b.traces))
        for name in sorted(a.keys() & b.keys(), key=lambda key: (order.index(key.partition(".")[0]), key))
    }
    if not pairs:
        raise DataError("The runs recorded nothing in common. Give both the same record=[...].")
    found = []
    for name, (a, b) in pairs.items():
        if a.shape != b.shape:
            raise DataError(f"{name!r} has shapes {a.shape} and {b.shape} in the runs. They must be equal.")
        found.append(differences(name, a, b, tolerance))
    return Comparison(earliest(first for first, _ in found), sum(n for _, n in found), tuple(pairs))


def differences(
    name: str, a: Spikes | Array, b: Spikes | Array, tolerance: float
) -> tuple[Difference | None, int]:
    """Return the first difference between two recordings, such as of ``"cells.v"``, and their number."""
    shape = (1, *a.shape)[-3:]
    places = None
    if isinstance(a, Spikes) and isinstance(b, Spikes):
        places, a, b = aligned(a, b)
    left, right = np.ravel(np.asarray(a)), np.ravel(np.asarray(b))
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero(~(abs(np.subtract(left, right, dtype=float)) <= tolerance))
    if not wrong.size:
        return None, 0
    sample, step, neuron = np.unravel_index(wrong if places is None else places[wrong], shape)
    k, (population, _, variable) = np.argmin(step), name.partition(".")
    values = float(left[wrong[k]]), float(right[wrong[k]])
    first = Difference(population, variable or "sent", int(sample[k]), int(step[k]), int(neuron[k]), *values)
    return first, wrong.size


def aligned(a: Spikes, b: Spikes) -> tuple[Array, Array, Array]:
    """Return the flat places at which either has an event, and the values of each there."""
    own = [
        (part.sample.astype(np.int64) * part.steps + part.step) * part.neurons + part.neuron
        for part in (a, b)
    ]
    if np.array_equal(*own):
        return own[0], a.count, b.count
    places = np.union1d(*own)
    values = np.zeros((2, places.size))
    for row, part, where in zip(values, (a, b), own, strict=True):
        row[np.searchsorted(places, where)] = part.count
    return places, values[0], values[1]


def earliest(found: Iterable[Difference | None]) -> Difference | None:
    """Return the likeliest cause of the rest, among differences that are listed in firing order.

    Within a step, what is sent comes before the state, which is recorded at its end.
    """
    return min(filter(None, found), key=lambda first: (first.step, first.variable != "sent"), default=None)
