"""Where a run stands: all that the next step depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, frozen, is_frozen, numbers, one_of, require, whole_number
from eventsnn.errors import DataError
from eventsnn.files import PathLike
from eventsnn.model import Spikes, file
from eventsnn.model.part import Part
from eventsnn.ops.encoders.sources import Source, from_events
from eventsnn.ops.neurons.lazy.records import STAMP_ZERO
from eventsnn.ops.neurons.lowering import LoweredPopulation, checked_cast
from eventsnn.runtime.lazy_update import LazyState
from eventsnn.runtime.lowered_network import LoweredNetwork


@dataclass(frozen=True, eq=False, repr=False)
class State(Part):
    """The end of a run, from which `simulate` can go on.

    Attributes
    ----------
    step
        The number of steps run so far.
    batch
        The number of samples, or ``None`` if the input had no batch axis.
    variables
        ``[batch, neurons]`` arrays, by names such as ``"cells.v"``.
    in_flight
        For each population, what it sent during the last steps that a delay still reaches.
    deferred
        For a large population that may be updated lazily, what makes the next run round as an uncut one would.
        It yields to any change in `variables`.
    seed
        That of the run's `Background` input, which the next run keeps unless it is given another.
    parameters
        Of the network that ran, those that give the rest its meaning: `dt`, refractory periods, the units of
        integer voltages, and a summary of each projection's delays. Without them, no change in those is noticed.
    synapses
        The variables of plastic synapses that can change, by names such as ``"input->cells.w"``, each with a batch
        axis. The weights are shaped like the projection's `values`. `Run.synapses` has the others in that form too.
    """

    step: int
    batch: int | None
    dtype: str
    variables: Mapping[str, Array]
    in_flight: Mapping[str, Spikes]
    deferred: Mapping[str, Array] = field(default_factory=dict)
    seed: int = 0
    parameters: Mapping[str, Array] | None = None
    synapses: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        whole_number("State step", self.step, 0, 2**62, DataError)
        whole_number("State seed", self.seed, 0, 2**32 - 1, DataError)
        one_of("State dtype", self.dtype, ("float32", "float64", "int32"), DataError)
        if self.batch is not None:
            whole_number("State batch", self.batch, 0, error=DataError)
        of_arrays = ("variables", "deferred", "synapses", *["parameters"] * (self.parameters is not None))
        for part in (*of_arrays, "in_flight"):
            if not isinstance(getattr(self, part), Mapping):
                raise DataError(
                    f"State {part} is a {type(getattr(self, part)).__name__}. Give a dictionary by name."
                )
        self._set(in_flight=dict(self.in_flight))
        for part in of_arrays:
            arrays = {
                name: values
                if is_frozen(values)
                else frozen(numbers(f"The state's {name}", values, DataError))
                for name, values in getattr(self, part).items()
            }
            self._set(**{part: arrays})
        for name, given in {**self.variables, **self.in_flight, **self.synapses}.items():
            if (shape := getattr(given, "shape", ()))[:1] != (self.samples,):
                raise DataError(
                    f"The state has a batch of {self.samples}, but its {name!r} has shape {shape}."
                )

    def save(self, path: PathLike) -> Path:
        """Write the state to an ``.esnn`` file."""
        return file.write(self, path)

    @staticmethod
    def load(path: PathLike) -> "State":
        """Read what `save` wrote."""
        return file.read(path, State)

    @property
    def samples(self) -> int:
        """The size of the batch, or 1 without one."""
        return 1 if self.batch is None else self.batch

    def fitted_to(self, lowered: LoweredNetwork) -> dict[str, Array]:
        """Return the variables in the network's dtypes, having checked that this state belongs to its network."""
        starts = {
            f"{name}.{key}": (cell, key) for name, cell in lowered.cells.items() for key in cell.initial
        }
        needed: dict[str, Any] = {name: (self.samples, cell.size) for name, (cell, _) in starts.items()}
        needed |= {
            name: (self.samples, steps, lowered.populations[name].size)
            for name, steps in lowered.history.items()
            if steps
        }
        given = {
            name: getattr(part, "shape", None) for name, part in {**self.variables, **self.in_flight}.items()
        }
        for name in sorted(needed | given):
            if needed.get(name) != given.get(name) or (name in lowered.history) != isinstance(
                self.in_flight.get(name), Spikes
            ):
                raise DataError(
                    f"The state belongs to another network: for {name!r} it holds {given.get(name, 'nothing')}, "
                    f"and this one needs {needed.get(name, 'nothing')}. Give a state from a run of this network."
                )
        for name, sent in self.in_flight.items():
            if name in lowered.cells and lowered.cells[name].model.binary:
                rule = (
                    f"In this network {name!r} sends only single spikes. Keep its v_threshold and max_spikes."
                )
                require(
                    f"The state's in_flight[{name!r}].count", sent.count, sent.count == 1, rule, DataError
                )
        if (self.dtype == "int32") != (lowered.dtype.kind == "i"):
            raise DataError(f"The state is in {self.dtype}, and this network runs in {lowered.dtype}.")
        return {name: self._cast(name, cell.initial[key].dtype) for name, (cell, key) in starts.items()}

    def _cast(self, name: str, dtype: np.dtype[Any]) -> Array:
        what = f"The state's {name}"
        values = finite(what, self.variables[name], DataError)
        if dtype.kind == "i" and values.dtype.kind == "f":
            require(what, values, values == np.floor(values), "It must be a whole number.", DataError)
        return checked_cast(what, values, dtype, DataError)

    def lazy_state_of(self, name: str, cell: LoweredPopulation) -> tuple[Array | None, Array | None]:
        """Return a population's modes and its records. Where they do not fit, it starts anew."""
        modes, records = (self.deferred.get(f"{name}.{part}") for part in ("paces", "records"))
        if modes is None or modes.shape != (self.samples, 2):
            return None, None
        if records is None or records.shape != (self.samples, *LazyState.shape_of(cell)):
            return (None if modes[:, 0].any() else modes.astype(float)), None
        what, idle = f"The state's deferred {name}", records[..., 0]
        require(what, idle, (idle >= 0) & (idle < STAMP_ZERO / 2), "That is no number of steps.", DataError)
        return modes.astype(float), records.astype(float, copy=False)

    def __repr__(self) -> str:
        past_events = sum(spikes.step.size for spikes in self.in_flight.values())
        return f"State(step={self.step}, batch={self.batch}, {past_events:,} events in flight)"


def require_finite(variables: Mapping[str, Array]) -> None:
    for name, values in variables.items():
        if not np.isfinite(values).all():
            raise DataError(f"{name} overflowed {values.dtype}. Lower the weights or the input.")


def sources_in_flight(state: State, dtype: np.dtype[Any]) -> dict[str, Source]:
    """The events in flight, as input for the steps just before the first."""
    return {name: from_events("The state", one, dtype, one.steps) for name, one in state.in_flight.items()}
