"""What every device needs to know of a network before it runs it."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from eventsnn.checks import INT32_MAX, Array, exact, frozen
from eventsnn.errors import DataError, ModelError
from eventsnn.memory import require_memory
from eventsnn.model import IntegerLIF, Network, Projection, file
from eventsnn.model.connectivity.arrays import LazyCsr
from eventsnn.model.part import cached_with_part
from eventsnn.model.projections import projection_names
from eventsnn.model.timing import delay_steps
from eventsnn.model.weights import l1_norms, longest_delay
from eventsnn.ops.dropout import Dropout
from eventsnn.ops.neurons.lowering import lower
from eventsnn.ops.plasticity.coupling import exposed_variables

_BYTES_A_NEURON = 48  # at the least, for its state, its sums and its place in a queue and a log
_DELAYS_AT_ONCE = 2**16
_FINGERPRINTED = 256  # synapses
_l1_norms = cached_with_part(l1_norms)


class Carryover(NamedTuple):
    """What a run needs beyond its network, because the state that it goes on from is of another."""

    variables: tuple[str, ...] = ()  # such as "cells.i0", which nothing feeds now, and which still decay
    added: tuple[tuple[int, int], ...] = ()  # projections that must not carry what was sent before a step


def projection_keys(projections: Sequence[Projection]) -> Iterator[str]:
    """A name for each projection that stays the same when those with other ends are added or removed."""
    seen: Counter[str] = Counter()
    for one in projections:
        seen[ends := f"{one.source}.{one.target}.{one.receptor}"] += 1
        yield f"{ends}.{seen[ends]}"


@cached_with_part
def _summaries(projection: Projection, dt: float) -> dict[str, Array]:
    found = {"delay": _delay_summary(projection, dt), "synapses": _fingerprint(projection)}
    return {key: frozen(np.asarray(value)) for key, value in found.items()}


def _fingerprint(projection: Projection) -> int:
    """A checksum of a few of its synapses, which tells it from others between the same populations."""
    weights = projection.weights
    if projection.is_rule:
        return zlib.crc32(file.to_bytes(weights.values))
    arrays = projection.values.ravel(), *([weights.indices] if sparse.issparse(weights) else [])
    every = projection.synapse_count // _FINGERPRINTED + 1
    return zlib.crc32(
        np.concatenate([[projection.synapse_count], *(one[::every] for one in arrays)], dtype=float).data
    )


def _delay_summary(projection: Projection, dt: float) -> tuple[int, int]:
    """The longest delay in steps and, if they differ, a checksum of all, or of the rule that draws them."""
    shortest, longest = delay_steps(projection.delay_range, dt).tolist()
    if shortest == longest:
        return longest, 0
    if isinstance(projection.delay, LazyCsr):
        return longest, zlib.crc32(file.to_bytes(projection.delay.values))
    delays, checksum = projection.delays.ravel(), 0
    for first in range(0, delays.size, _DELAYS_AT_ONCE):
        checksum = zlib.crc32(delay_steps(delays[first : first + _DELAYS_AT_ONCE], dt).data, checksum)
    return longest, checksum


class LoweredNetwork:
    """`cells` are the populations that are no Input. `history` is how many past steps of each a delay reaches."""

    def __init__(self, network: Network, dtype: np.dtype[Any], carryover: Carryover | None = None) -> None:
        self.carryover = carryover = carryover or Carryover()
        self.added, kept = dict(carryover.added), [key.split(".") for key in carryover.variables]
        neurons = sum(population.size for population in network.populations.values())
        require_memory(f"A network of {neurons:,} neurons", _BYTES_A_NEURON * neurons, "Use fewer.")
        self.dt, self.dtype, self.arithmetic, self.output = (
            network.dt,
            dtype,
            network.arithmetic,
            network.output,
        )
        self.populations, self.projections = network.populations, network.projections
        self.spiking = [name for name, population in self.populations.items() if population.spiking]
        names = projection_names(self.projections) if network.synapse_models else []
        self.synapse_models = {names[number]: model for number, model in network.synapse_models.items()}
        self.exposed = exposed_variables(network)
        self.cells = {
            name: lower(
                network, name, dtype, [key for owner, key in kept if owner == name], self.exposed[name]
            )
            for name in self.populations
            if name not in network.inputs
        }
        self.history = dict.fromkeys(self.populations, 0)
        for edge in self.projections:
            self.history[edge.source] = max(self.history[edge.source], longest_delay(edge, network.dt))

    def dropouts(self, probability: float) -> dict[str, Dropout]:
        """Those of the hidden populations."""
        names = [name for name, cell in self.cells.items() if name != self.output and not cell.model.softmax]
        return {name: Dropout.of(k, probability, self.dtype) for k, name in enumerate(names) if probability}

    @cached_property
    def recordable(self) -> dict[str, None]:
        """The names that a probe may have."""
        keys = {name: (*cell.initial, *cell.model.observables) for name, cell in self.cells.items()}
        keys |= {name: ("w", *model.initial) for name, model in self.synapse_models.items()}
        return dict.fromkeys([*self.populations, *(f"{name}.{key}" for name in keys for key in keys[name])])

    def size_of(self, name: str) -> int:
        """The neurons of a population, or the synapses of a plastic projection."""
        model = self.synapse_models.get(name)
        return model.projection.synapse_count if model else self.populations[name].size

    @cached_property
    def parameters(self) -> dict[str, Array]:
        """Those that give a `State` its meaning."""
        found: dict[str, Any] = {"dt": self.dt}
        for name, cell in self.cells.items():
            if (steps := cell.coefficients.get("refractory", cell.dynamics.countdown)) is not None:
                found[f"{name}.refractory"] = np.nan_to_num(steps).astype(np.int32)
            if isinstance(population := self.populations[name], IntegerLIF):
                found[f"{name}.v_scale"] = population.v_scale
        for number, key in enumerate(projection_keys(self.projections)):
            found |= {f"{key}.{part}": x for part, x in _summaries(self.projections[number], self.dt).items()}
            if number in self.added:
                found[f"{key}.added"] = self.added[number]
        return {key: frozen(np.asarray(value)) for key, value in found.items()}

    def check_sums(self, peaks: dict[str, float]) -> None:
        """Refuse input so large, by `peaks`, that an integer network's 32-bit sum could overflow."""
        if self.arithmetic is None:
            return
        for name, largest in peaks.items():
            if largest > self.arithmetic.max_input:
                raise DataError(
                    f"Input {name!r} carries a count of {exact(largest)}, and {self.arithmetic.target} takes at most "
                    f"{self.arithmetic.max_input} in a step. Use shorter steps, or clip the counts yourself."
                )
        bounds: dict[tuple[str, str], Any] = {}
        for projection in self.projections:
            source, key = self.populations[projection.source], (projection.target, f"x{projection.receptor}")
            peak = peaks.get(projection.source, 0)
            if source.integer:
                peak = max(map(abs, self.cells[projection.source].dynamics.ranges["sent"]))
            bounds[key] = (
                bounds.get(key, abs(self.cells[key[0]].biases[key[1]].astype(float)))
                + _l1_norms(projection) * peak
            )
            if bounds[key].max() > INT32_MAX:
                raise (ModelError if source.integer else DataError)(
                    f"{projection.label}: with values up to {peak:g} from {projection.source!r}, a neuron's "
                    "input could overflow its 32-bit sum. Scale the input down, or quantise to fewer bits."
                )
