"""What drives a Brian2 network from outside, as the input of `Input` populations."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array, exact
from eventsnn.errors import DataError
from eventsnn.memory import require_memory
from eventsnn.model import Network, Neurons, Spikes
from eventsnn.runtime.simulation import simulate
from eventsnn.validation.equations import MS
from eventsnn.validation.importing.expressions import Namespace
from eventsnn.validation.importing.obstacles import refuse
from eventsnn.validation.importing.variables import Port
from eventsnn.validation.runtime import state

_BLOCK_VALUES, _SPARSE_BLOCK_VALUES = 2**16, 2**18
Seed = tuple[int, ...]


class ImportedSource(NamedTuple):
    """`make` takes the steps, counted from the start of the first run, and a seed."""

    size: int
    make: Callable[[range, Seed], Spikes | Array]


class Stimulus(NamedTuple):
    """The call of a ``TimedArray``, and the neurons that read it."""

    source: ImportedSource
    port: Port
    readers: Array


def generated(group: Any) -> ImportedSource:
    dt, size, neurons = float(group.clock.dt), len(group), state(group, "neuron_index").copy()
    first = ((state(group, "spike_time") + 1e-3 * dt) / dt).astype(np.int64)
    period = float(np.ravel(state(group, "period"))[0]) / dt
    if np.isfinite(period) and abs(period - round(period)) > 1e-9 * period:
        refuse(group, "its period is no whole number of steps.")

    def make(steps: range, _: Seed) -> Spikes:
        every = round(period) if 0 < period < steps.stop else max(steps.stop, 1)
        step = (np.arange(-(steps.start % every), len(steps), every)[:, None] + first).ravel()
        inside = (step >= 0) & (step < len(steps))
        neuron = np.resize(neurons, step.size)[inside]
        spikes = Spikes(step=step[inside], neuron=neuron, shape=(len(steps), size))
        if (spikes.count > 1).any():
            raise DataError(
                f"A neuron of {group.name!r} fires twice in a step, which Brian2 refuses. Lower dt."
            )
        return spikes

    return ImportedSource(size, make)


def poisson_group(scope: Namespace) -> ImportedSource:
    size, dt = len(scope.group), float(scope.group.clock.dt)
    rates = scope.function(scope.parse("rates"), "its rates")
    length = max(_SPARSE_BLOCK_VALUES // size, 1)

    def block(start: int, random: np.random.Generator) -> Array:
        """Draw at the highest rate, and thin out. Returns ``step * size + neuron``."""
        chances = np.nan_to_num(rates(np.arange(start, start + length)[:, None] * dt) * dt).clip(0, 1)
        most, places = chances.max(), length * size
        drawn = random.choice(places, random.binomial(places, most), replace=False, shuffle=False)
        kept = (
            random.random(drawn.size) * most
            < np.broadcast_to(chances, (length, size))[np.divmod(drawn, size)]
        )
        return np.asarray(start * size + drawn[kept])

    def make(steps: range, seed: Seed) -> Spikes:
        found, count = [np.arange(0)], 0
        for start, random in _blocks(steps, length, seed):
            found.append(block(start, random))
            count += found[-1].size
            expected = count * len(steps) / (length * (len(found) - 1))
            require_memory("The input", 32 * expected, "Give a shorter duration.")
        step, neuron = np.divmod(np.concatenate(found) - steps.start * size, size)
        inside = (step >= 0) & (step < len(steps))
        return Spikes(step=step[inside], neuron=neuron[inside], shape=(len(steps), size))

    return ImportedSource(size, make)


def poisson_input(noise: Any, size: int, weight: Callable[[Array], Array] | None) -> ImportedSource:
    """Each of the N sources fires once a step at most, so the counts are binomial, unlike `Background`'s.

    A `weight` that varies, as a function of the time, multiplies them.
    """
    sources, dt = int(noise.N), float(noise.clock.dt)
    chance = float(noise.rate * noise.clock.dt)
    if not 0 <= chance <= 1:
        refuse(noise, f"rate * dt is {exact(chance)}, which is no probability.")

    def block(steps: Array, random: np.random.Generator) -> Array:
        counts = random.binomial(sources, chance, (len(steps), size))
        return counts if weight is None else counts * weight(steps * dt)

    return _dense(size, np.min_scalar_type(sources) if weight is None else float, block)


def shared_draws(function: str) -> ImportedSource:
    """One ``rand()`` or ``randn()`` in each step."""
    draw = np.random.Generator.random if function == "rand" else np.random.Generator.standard_normal
    return _dense(1, float, lambda steps, random: draw(random, steps.shape))


def timed_array(scope: Namespace, call: Any, stage: float = 0) -> ImportedSource:
    """One channel if all neurons get the same value, or else one for each. `stage` is a fraction of a step."""
    dt = float(scope.group.clock.dt)
    values = scope.function(call, f"the call of {call.name}")
    size = np.size(values(np.zeros((1, 1))))
    return _dense(size, float, lambda steps, _: values(steps * dt + stage * dt))


def steered_timed_array(
    scope: Namespace, call: Any, steering: Callable[[], Neurons], step: int
) -> ImportedSource:
    """For a call that reads variables which nothing else acts on. `steering` gives them alone, as at `step`."""
    dt, size = float(scope.group.clock.dt), len(scope.group)
    names = [name.name for name in call.free_symbols if name.name in scope.group.equations.diff_eq_names]
    values = scope.function(call, f"the call of {call.name}", names)

    def make(steps: range, _: Seed) -> Array:
        network, keys = Network({"own": steering()}, dt=dt / MS), [f"own.{name}" for name in names]
        state = simulate(network, steps=0, record=[], progress=False).state.replace(step=step)
        state = simulate(network, steps=steps.start - step, state=state, record=[], progress=False).state
        traces = simulate(network, steps=len(steps), state=state, record=keys, progress=False).traces
        at_start = (np.concatenate([state.variables[key], traces[key]])[:-1] for key in keys)
        return np.array(np.broadcast_to(values(np.array(steps)[:, None] * dt, *at_start), (len(steps), size)))

    return ImportedSource(size, make)


def _blocks(steps: range, length: int, seed: Seed) -> Iterator[tuple[int, np.random.Generator]]:
    """Each block of steps has a generator of its own, so that the draws do not depend on where a run is cut."""
    for start in range(steps.start - steps.start % length, steps.stop, length):
        yield start, np.random.default_rng([*seed, start // length])


def _dense(size: int, dtype: Any, block: Callable[[Array, np.random.Generator], Any]) -> ImportedSource:
    length = max(_BLOCK_VALUES // size, 1)

    def make(steps: range, seed: Seed) -> Array:
        require_memory("The input", len(steps) * size * np.dtype(dtype).itemsize, "Give a shorter duration.")
        first = steps.start - steps.start % length
        values = np.empty((steps.stop - first, size), dtype)
        for start, random in _blocks(steps, length, seed):
            stop = min(start + length, steps.stop)
            values[start - first : stop - first] = block(np.arange(start, stop)[:, None], random)
        return values[steps.start - first :]

    return ImportedSource(size, make)
