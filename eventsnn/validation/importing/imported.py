"""An imported model: its runs, and its variables in the user's own names and units."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventsnn.checks import Array, indices, one_of, real_number, whole_number
from eventsnn.errors import DataError, SettingError, UnsupportedError
from eventsnn.model import Network, Spikes
from eventsnn.model.populations import per_neuron
from eventsnn.runtime.recording import Probe
from eventsnn.runtime.simulation import Recorded, Run, simulate
from eventsnn.runtime.state import State
from eventsnn.validation.equations import MS
from eventsnn.validation.importing.sources import ImportedSource
from eventsnn.validation.importing.variables import Variable
from eventsnn.validation.runtime import b2


@dataclass(frozen=True, eq=False, repr=False)
class Imported:
    """A Brian2 network in our terms. Populations keep their groups' names, and variables their names and SI values.

    Each method takes the `state` of an earlier run, and by default the one below.

    Parameters
    ----------
    state
        Where Brian2 would start, for `simulate`. It starts at the Brian2 network's time.
    variables
        Those that change during a run, by names such as ``"cells.Isyn"``.
    units
        The Brian2 unit of all that can be recorded under the model's own names: the `variables` and subexpressions.
    """

    network: Network
    state: State
    sources: Mapping[str, ImportedSource]
    variables: Mapping[str, Variable]
    units: Mapping[str, Any]

    def inputs(
        self, duration: Any, seed: int | None = None, *, state: State | None = None
    ) -> dict[str, Spikes | Array]:
        """Return each Input's input for the `duration` that follows `state`, in ms or with Brian2's units.

        `seed` is for Poisson input, and by default that of the `state`.
        """
        state = self._or_first(state)
        seed = whole_number("seed", state.seed if seed is None else seed, 0, 2**32 - 1, SettingError)
        steps = range(state.step, state.step + self.steps(duration))
        return {name: source.make(steps, (seed, k)) for k, (name, source) in enumerate(self.sources.items())}

    def steps(self, duration: Any) -> int:
        if isinstance(duration, b2.Quantity) and b2.have_same_dimensions(duration, b2.second):
            duration = float(duration) / MS
        steps = real_number("The duration, in ms,", duration, 0, error=SettingError) / self.network.dt
        return math.ceil(steps - 1e-4)  # as Brian2's clock counts

    def run(
        self,
        duration: Any,
        *,
        state: State | None = None,
        seed: int | None = None,
        record: Any = None,
        **options: Any,
    ) -> Run:
        """Simulate from `state`, with the stimuli going on from there. `options` go to `simulate`.

        `record` also takes the names in `units`, whose traces are SI values at the end of each step.
        """
        state = self._or_first(state)
        listed = record if isinstance(record, Iterable) and not isinstance(record, str) else [record]
        probes = [one if isinstance(one, Probe) else Probe(one) for one in listed if record is not None]
        run = simulate(
            self.network,
            self.inputs(duration, seed, state=state) or None,
            steps=self.steps(duration),
            state=state,
            seed=seed,
            record=None if record is None else [self._engine_probe(probe) for probe in probes],
            **options,
        )
        traces, resolved = Recorded(), {name: run.probes[name] for name in run.spikes}
        for probe in probes:
            if probe.name in self.variables:
                traces[probe.name], resolved[probe.name] = self._trace(run, probe)
            elif probe.variable:
                traces[probe.key], resolved[probe.key] = run.traces[probe.key], run.probes[probe.key]
        return replace(run, traces=traces, probes=resolved)

    def value(self, name: str, state: State | None = None) -> Any:
        """Return a variable such as ``"cells.Isyn"`` with its unit, as Brian2 has it between two runs."""
        variable, state = self._variable(name), self._or_first(state)
        values = variable.from_engine(self._held(variable, state))
        values = values if variable.places is None else values[:, variable.places]
        return b2.Quantity(values[0] if state.batch is None else values, dim=variable.dimensions, copy=True)

    def state_with(self, values: Mapping[str, Any], state: State | None = None) -> State:
        """Return `state` with other values, as in ``{"cells.Isyn": 50 * pA}``: one, or one a neuron or synapse."""
        if not isinstance(values, Mapping):
            raise DataError(f"values is a {type(values).__name__}. Give a dictionary by name.")
        state = self._or_first(state)
        for name, given in values.items():
            variable = self._variable(name)
            places = variable.places
            size = self.state.variables[variable.key].shape[1] if places is None else places.size
            numbers = _si_values(name, given, variable.dimensions, size)
            if variable.unsettable:
                if (numbers == np.asarray(self.value(name, state))).all():
                    continue
                raise UnsupportedError(f"{variable.unsettable}. Set it in Brian2, and import again.")
            if places is not None:
                state, held = self._standing(state).state, np.empty((state.samples, size))
                held[:, places] = numbers
                state = state.replace(synapses={**state.synapses, variable.key: held})
                continue
            # Spikes in flight are part of Brian2's value of a current already, and must not add to it again.
            cleared = _replaced(state, variable.key, np.zeros((state.samples, size)))
            held = variable.to_engine(numbers, self._held(variable, cleared))
            state = _replaced(state, variable.key, np.broadcast_to(held, (state.samples, size)))
        return state

    def _standing(self, state: State) -> Run:
        return simulate(self.network, steps=0, state=state, record=[], progress=False)

    def _or_first(self, state: State | None) -> State:
        if not isinstance(state, State | None):
            raise DataError(f"state is a {type(state).__name__}. Give the .state of an earlier run.")
        return self.state if state is None else state

    def _variable(self, name: str) -> Variable:
        variable = self.variables[
            one_of("The name of a variable that changes", name, self.variables, SettingError)
        ]
        if variable.places is not None:
            return variable
        if variable.decay is not None and not variable.decay.all():
            reason = "it decays to nothing within a step. Lower dt"
        elif variable.key not in self.state.variables or not variable.scale.all():
            reason = "it has no effect on some or all of the neurons"
        else:
            return variable
        raise UnsupportedError(
            f"{name} is not kept, and cannot be recorded, read or set: {reason}. Import it with lif=False."
        )

    def _held(self, variable: Variable, state: State) -> Array:
        """What the engine holds for Brian2's value at `state`. No later input reaches a current in one step."""
        if variable.places is not None:
            return np.reshape(self._standing(state).synapses[variable.key], (state.samples, -1))
        if variable.decay is None:
            return state.variables[variable.key]
        later = simulate(self.network, steps=1, state=state, record=[], progress=False).state
        return later.variables[variable.key]

    def _engine_probe(self, probe: Probe) -> Probe:
        """A user's name comes first: their ``w`` need not be ours."""
        ours = [*self.network.populations, *self.state.variables]
        names = dict.fromkeys([*self.units, *ours])
        if one_of("A name in record", probe.name, names, SettingError) not in self.variables:
            return probe
        if probe.weights is not None:
            raise UnsupportedError(
                f"The probe of {probe.name!r} has weights. Give it to es.simulate instead."
            )
        variable = self._variable(probe.name)
        every = whole_number(f"The probe of {probe.name!r}: every", probe.every, 1, error=SettingError)
        if variable.places is not None:
            return Probe(variable.key, variable.places[_chosen(probe, variable.places.size)], every)
        return Probe(variable.key, probe.neurons, every if variable.decay is None else 1)

    def _trace(self, run: Run, probe: Probe) -> tuple[Array, Probe]:
        variable = self.variables[probe.name]
        held, neurons = run.traces[variable.key], run.probes[variable.key].neurons
        if variable.places is not None:
            return held, replace(probe, neurons=_chosen(probe, variable.places.size))
        if variable.decay is not None:
            last = self._held(variable, run.state)[:, slice(None) if neurons is None else neurons]
            held = np.concatenate([held, last.reshape(*held.shape[:-2], 1, -1)], axis=-2)
            held = held[..., 1 + (run.steps - run.state.step) % probe.every :: probe.every, :]
        return variable.from_engine(held, neurons), replace(probe, neurons=neurons)

    def __repr__(self) -> str:
        return f"Imported({self.network!r})"


def _chosen(probe: Probe, size: int) -> Array:
    chosen = slice(None) if probe.neurons is None else probe.neurons
    return indices(f"The probe of {probe.name!r}: neurons", chosen, size, SettingError)


def _replaced(state: State, key: str, values: Array) -> State:
    return state.replace(variables={**state.variables, key: values})


def _si_values(name: str, given: Any, dimensions: Any, size: int) -> Array:
    try:
        quantity = b2.Quantity(given)
        b2.units.fundamentalunits.fail_for_dimension_mismatch(quantity, dimensions)
    except (TypeError, b2.DimensionMismatchError):
        unit = "plain numbers" if dimensions.is_dimensionless else f"values in {b2.get_unit(dimensions)!r}"
        raise DataError(f"{name} cannot be set to {given!r}. Give {unit}.") from None
    return per_neuron(name, np.asarray(quantity), size)
