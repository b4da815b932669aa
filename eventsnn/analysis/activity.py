"""Statistics of a run's spikes. Each has a leading batch axis if the run has one.

Times are in ms from the start of the first run, also in one that went on from its state.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array, exact, indices, not_counts, one_of, real_number
from eventsnn.errors import DataError, SettingError
from eventsnn.memory import require_memory
from eventsnn.model import Spikes
from eventsnn.model.spikes import lengths_of
from eventsnn.model.timing import delay_steps
from eventsnn.runtime.simulation import Run

_MS_PER_SECOND = 1000


class Activity(NamedTuple):
    """The `time` at which each bin starts, in ms, and the mean `rate` of a neuron in it, in Hz."""

    time: Array
    rate: Array


def firing_rates(
    run: Run, population: str | None = None, *, start: float | None = None, neurons: Any = None
) -> Array:
    """Return each neuron's mean rate in Hz from `start` (ms) on. For the whole run, it needs no recorded spikes."""
    name, first = population_of(run, population), _first_step(run, start)
    if name in run.counts and not first:
        counts = run.counts[name]
        steps = np.asarray(run.lengths)[..., None]
        return _ratio(counts[..., neuron_indices(neurons, counts.shape[-1])] * _MS_PER_SECOND, steps * run.dt)
    spikes, chosen = recorded_spikes(run, name, neurons)
    train, _, count = _events_from(spikes, first)
    counts = _per_neuron(spikes, train, count)[:, chosen]
    return _unbatched(spikes, _ratio(counts * _MS_PER_SECOND, (lengths_of(spikes)[:, None] - first) * run.dt))


def interval_cv(
    run: Run, population: str | None = None, *, start: float | None = None, neurons: Any = None
) -> Array:
    """Return each neuron's standard deviation over mean of its intervals; NaN with fewer than three spikes.

    A clock has 0 and a Poisson process 1. Several spikes in one step have intervals of 0 between them.
    """
    spikes, chosen = recorded_spikes(run, population_of(run, population), neurons)
    train, step, count = _events_from(spikes, _first_step(run, start))
    intervals = _per_neuron(spikes, train, count) - 1
    # A train's steps lie side by side in the lower bits, so one sort puts all in order.
    bits = spikes.steps.bit_length()
    width: Any = np.int32 if (spikes.batch * spikes.neurons) << bits < 2**31 else np.int64
    keys = train.astype(width) << bits | step
    keys.sort()
    owner = (keys >> bits).astype(np.intp)
    gaps = (np.diff(keys) * (owner[1:] == owner[:-1])).astype(float)
    total, squares = (_per_neuron(spikes, owner[1:], values) for values in (gaps, gaps**2))
    cv = _ratio(np.sqrt(np.maximum(intervals * squares - total**2, 0)), total * (intervals >= 2))
    return _unbatched(spikes, cv[:, chosen])


def population_activity(
    run: Run, population: str | None = None, *, width: float | None = None, neurons: Any = None
) -> Activity:
    """Return the mean rate of the neurons over time, in bins of `width` ms: by default the steps nearest 1 ms.

    A last bin that is cut short counts by its own length, and one past a sample's end is NaN.
    """
    spikes, chosen = recorded_spikes(run, population_of(run, population), neurons)
    steps = max(round(1 / run.dt), 1)
    if width is not None:
        ratio = real_number("The bins' width", width, 0, 2**31 * run.dt, SettingError, above=True) / run.dt
        if not np.isclose(ratio, steps := round(ratio), rtol=1e-6, atol=0):
            raise SettingError(
                f"The bins' width is {width} ms. It must be a whole number of steps of {run.dt:g} ms, "
                f"such as {max(steps, 1) * run.dt:g}."
            )
    edges = np.arange(0, spikes.steps, steps)
    require_memory("The population's activity", 32 * spikes.batch * edges.size, "Give a larger width.")
    weights = spikes.count
    if neurons is not None:
        weights = weights * np.bincount(chosen, minlength=spikes.neurons)[spikes.neuron]
    counts = binned(spikes, weights, steps)
    exposure = np.clip(lengths_of(spikes)[:, None] - edges, 0, steps) * run.dt * chosen.size
    return Activity(
        (run.first_step + edges) * run.dt, _unbatched(spikes, _ratio(counts * _MS_PER_SECOND, exposure))
    )


def binned(spikes: Spikes, values: Array, steps: int) -> Array:
    """Sum a value for each event into ``[batch, bins]`` of so many steps. Each bin is one stretch of events."""
    edges = np.arange(0, spikes.steps, steps).astype(spikes.step.dtype)
    firsts = np.searchsorted(spikes.sample, np.arange(spikes.batch + 1, dtype=spikes.sample.dtype))
    starts = np.ravel(
        [first + np.searchsorted(spikes.step[first:last], edges) for first, last in pairwise(firsts)]
    )
    sums, filled = np.zeros(starts.size), np.diff(starts, append=values.size) > 0
    sums[filled] = np.add.reduceat(
        values, starts[filled].astype(np.intp), dtype=np.result_type(values, np.int64)
    )
    return sums.reshape(spikes.batch, edges.size)


def population_of(run: Run, population: str | None) -> str:
    """Check a name. The default is the first population that fires, and of those a recorded one."""
    if not isinstance(run, Run):
        raise DataError(f"The run is a {type(run).__name__}. Give what simulate returns.")
    if population is None:
        return next(
            iter([*(name for name in run.spikes if name in run.counts), *run.counts, run.network.output])
        )
    return one_of("The population", population, run.network.populations, SettingError)


def neuron_indices(neurons: Any, size: int) -> Array:
    return indices("neurons", neurons, size, SettingError)


def recorded_spikes(run: Run, name: str, neurons: Any = None) -> tuple[Spikes, Array]:
    """Return a population's spikes and the chosen neurons, having made sure that those were recorded."""
    spikes: Spikes = run.spikes[name]
    chosen = neuron_indices(neurons, spikes.neurons)
    if name not in run.counts:
        if name not in run.network.inputs or not_counts(spikes.count).size:
            raise DataError(f"{name!r} sends real values, not spikes. Choose a population that fires.")
        return spikes, chosen
    if run.probes[name].neurons is None:
        return spikes, chosen
    seen = np.bincount(spikes.neuron, spikes.count, spikes.neurons)
    missed = chosen[(seen != run.counts[name].reshape(-1, spikes.neurons).sum(0))[chosen]]
    if missed.size:
        raise SettingError(
            f"Neuron {missed[0]} of {name!r} fired but was not recorded. "
            "Give neurons= as in the Probe, or record them all."
        )
    return spikes, chosen


def _first_step(run: Run, start: float | None) -> int:
    if not run.steps:
        raise DataError("The run has no steps, so it has no statistics. Simulate at least one.")
    if start is None:
        return 0
    first, last = (float(f"{step * run.dt:.14g}") for step in (run.first_step, run.state.step - 1))
    start = real_number("The start, in ms,", start, error=SettingError)
    if not first - run.dt / 2 < start < last + run.dt / 2:
        raise SettingError(
            f"The start is {exact(start)} ms. This run's steps begin from {exact(first)} to {exact(last)} ms."
        )
    return int(delay_steps(start - first, run.dt))


def _events_from(spikes: Spikes, first: int) -> tuple[Array, Array, Array]:
    """The events from a step on: their neurons, numbered across the batch, their steps and their counts."""
    if spikes.batch == 1:
        rest = slice(np.searchsorted(spikes.step, np.int32(first)), None)
        return spikes.neuron[rest], spikes.step[rest], spikes.count[rest]
    late = spikes.step >= first
    train = spikes.sample.astype(np.int64) * spikes.neurons + spikes.neuron
    return train[late], spikes.step[late], spikes.count[late]


def _per_neuron(spikes: Spikes, train: Array, values: Array) -> Array:
    return np.bincount(train, values, spikes.batch * spikes.neurons).reshape(spikes.batch, spikes.neurons)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))


def _unbatched(spikes: Spikes, values: Array) -> Array:
    return values if len(spikes.shape) == 3 else values[0]
