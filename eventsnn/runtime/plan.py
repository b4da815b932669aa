"""A network made ready to run on the CPU: all that does not depend on the input, and that threads share."""

from collections.abc import Collection
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import aligned
from eventsnn.errors import ModelError, SettingError
from eventsnn.model import Network
from eventsnn.model.weights import shortest_delay
from eventsnn.ops.background import PoissonBackground
from eventsnn.ops.dense.saturating import Saturating
from eventsnn.ops.layouts import (
    Synapses,
    is_dense_enough,
    lay_out,
    lay_out_trainable,
    stored_dtype,
    weights_in,
)
from eventsnn.ops.neurons.lazy.propagator import Propagator, propagator_of
from eventsnn.ops.neurons.model import SMALLEST_OFFSET, NeuronModel, exposing, without_flushes
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.ops.sparse.layout import Sparse
from eventsnn.ops.summed.terms import SummedTerms
from eventsnn.ops.tiles import padded
from eventsnn.ops.varying_background import VaryingBackground
from eventsnn.runtime.lowered_network import Carryover, LoweredNetwork
from eventsnn.runtime.merging import merged_deliveries
from eventsnn.runtime.schedule import Stage, Update, stages, summation_order

# From so many neurons on, a population is worth kernels of its own.
LARGE = 1024
_MAX_BLOCK_STEPS = 128
_CHUNK_BYTES, _BLOCK_BYTES = 2**18, 2**27  # of one variable of the widest population
_MAX_DENSIFIED = 8
_LARGE_TABLES = 2**20  # synapses
_INPUT_SHARE = 64
_MAX_CONSTANT_GROUP = 32
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class Plan(LoweredNetwork):
    """`block` is the number of steps that a stage runs before the next. It sweeps a population for at most a `chunk`
    of them at a time, so that its weights and sums stay in cache.

    `synapses` has each projection's layout, which merged ones share, and `deliveries` the groups of projections to
    deliver before each update. A `trainable` plan merges none, and its layouts can load other weights.
    `coefficients` and `biases` are scalars, or padded to whole tiles.
    """

    def __init__(
        self,
        network: Network,
        dtype: np.dtype[Any],
        carryover: Carryover | None = None,
        *,
        trainable: bool = False,
    ) -> None:
        super().__init__(network, dtype, carryover)
        self.stages, self._order = stages(network), summation_order(network)
        self.plastic = {number: Plastic(network, number, dtype) for number in network.synapse_models}
        self.summed = [
            (number, terms)
            for number, model in network.synapse_models.items()
            for terms in SummedTerms.of(model, dtype, self.pad)
        ]
        self.synapses: list[Any] = (
            self._layouts(network)
            if not trainable
            else [
                self.plastic.get(number) or lay_out_trainable(network, one, dtype, weights_in(one, dtype))
                for number, one in enumerate(self.projections)
            ]
        )
        self.backgrounds = [
            (VaryingBackground if part.varies else PoissonBackground)(network, stream, dtype)
            for stream, part in enumerate(network.background)
        ]
        self.coefficients = {
            name: self._per_lane(name, cell.coefficients) for name, cell in self.cells.items()
        }
        self.biases = {name: self._per_lane(name, cell.biases) for name, cell in self.cells.items()}
        self.propagators = self._propagators()
        self._choose_steps(network.inputs, trainable)
        self.deliveries: dict[Update, list[tuple[int, ...]]] = {
            update: [(n,) for n in update.incoming] for one in self.stages for update in one.updates
        }
        if not trainable and not any(isinstance(synapses, Saturating) for synapses in self.synapses):
            self._merge({name for name in network.inputs if self.folds_into_bias(name)})

    def _layouts(self, network: Network) -> list[Synapses | Plastic]:
        found: dict[int, Synapses | Plastic] = dict(self.plastic)
        for stage in self.stages:
            numbers = [number for update in stage.updates for number in update.incoming]
            # A dense delivery costs its call in every step, whatever the events.
            few = sum(is_dense_enough(self.projections[number]) for number in numbers) <= _MAX_DENSIFIED
            for number in numbers:
                found[number] = lay_out(network, self.projections[number], self.dtype, densifies=few)
        return [found[number] for number in range(len(found))]

    def _choose_steps(self, inputs: Collection[str], trainable: bool) -> None:
        # Only the start of an Input's bucket is ever touched.
        sizes = (
            one.size // (_INPUT_SHARE if name in inputs else 1) for name, one in self.populations.items()
        )
        row = (max(sizes) or 1) * self.dtype.itemsize
        self.chunk = 1 if self.propagators else min(max(_CHUNK_BYTES // row, 1), _MAX_BLOCK_STEPS)
        # Partitions exchange spikes in every block, so it lasts as long as the shortest delay lets them wait.
        delays = [stage.stride for stage in self.stages if stage.cyclic] or [
            shortest_delay(edge, self.dt) for edge in self.projections if edge.source in self.cells
        ]
        longest = 1 if trainable else min(_BLOCK_BYTES // row, _MAX_BLOCK_STEPS)
        wait = max(min(*delays, longest), 1) if delays else 1
        self.block = max(self.chunk - self.chunk % wait, wait)
        self.constant_group = min(
            self.chunk, _MAX_CONSTANT_GROUP
        )  # samples whose constant input is summed at once

    def rule_named(self, name: str) -> Plastic:
        return next(rule for rule in self.plastic.values() if rule.name == name)

    def chunk_of(self, stage: Stage) -> int:
        """Plastic synapses and their targets take turns in every step."""
        return 1 if stage.plastic else self.chunk

    def _merge(self, maybe_constant: Collection[str]) -> None:
        mergeable = {
            number
            for number, (edge, synapses) in enumerate(zip(self.projections, self.synapses, strict=True))
            if isinstance(synapses, Sparse)
            and not synapses.has_long_rows
            and number not in self.added
            and edge.source not in maybe_constant
            and edge.target not in self.propagators
        }
        for stage in self.stages:
            self.deliveries |= merged_deliveries(stage, self.projections, self.dt, mergeable)
        for group in (group for groups in self.deliveries.values() for group in groups if len(group) > 1):
            merged = Sparse(
                [self.projections[n] for n in group], self.dt, stored_dtype(self.arithmetic, self.dtype)
            )
            for number in group:
                self.synapses[number] = merged

    def folds_into_bias(self, name: str) -> bool:
        """Whether all that a constant Input sends arrives at once, and before anything else on its receptor."""
        if name == self.output:  # The readout needs its queue step by step.
            return False
        if any(name in (one.projection.source, *one.model.linked.values()) for one in self.plastic.values()):
            return False
        taken, found = {(background.target, background.key) for background in self.backgrounds}, False
        taken |= {(terms.own, key) for _, terms in self.summed for key in terms.inputs.values()}
        for projection, synapses in ((self.projections[n], self.synapses[n]) for n in self._order):
            receptor = projection.target, f"x{projection.receptor}"
            if projection.source == name:
                if receptor in taken or synapses.longest_delay or isinstance(synapses, Saturating):
                    return False
                found = True
            taken.add(receptor)
        return found

    def _propagators(self) -> dict[str, Propagator]:
        """Those of the populations that can be event-driven."""
        swept = {name for stage in self.stages for name in stage.split_updates}
        swept |= {background.target for background in self.backgrounds if background.group == 1}
        swept |= {
            projection.target
            for projection, synapses in zip(self.projections, self.synapses, strict=True)
            if not isinstance(synapses, Sparse)
        }
        swept |= {name for rule in self.plastic.values() for name, _ in rule.coupling.stepwise}
        names = [name for name in self.cells if name not in swept]
        return {
            name: found
            for name in names
            if (found := propagator_of(self.cells[name], self.coefficients[name]))
        }

    def swept_model(self, name: str) -> NeuronModel:
        """The population's model, less any work that its shared coefficients make needless."""
        cell, coefficients = self.cells[name], self.coefficients[name]
        model = exposing(cell.model, self.exposed[name]) if self.exposed[name] else cell.model
        if cell.size < LARGE:
            return model
        large = (
            key for key, value in coefficients.items() if not np.ndim(value) and abs(value) > SMALLEST_OFFSET
        )
        return without_flushes(model, frozenset(large))

    def width(self, name: str) -> int:
        return padded(self.populations[name].size, self.dtype)

    def pad(self, name: str, values: Array) -> Array:
        """One value a lane. The lanes past the last neuron repeat it, so that they compute no NaN or denormal."""
        lanes = aligned(self.width(name), values.dtype)
        lanes[:] = values.flat[-1]
        lanes[: self.populations[name].size] = values
        return lanes

    @cached_property
    def initial(self) -> dict[str, dict[str, Array]]:
        """Each state variable before the first step, with one value a lane."""
        return {
            name: {key: self.pad(name, x) for key, x in cell.initial.items()}
            for name, cell in self.cells.items()
        }

    def _per_lane(self, name: str, parameters: dict[str, Array]) -> dict[str, Any]:
        return {
            key: values.flat[0] if values.min() == values.max() else self.pad(name, values)
            for key, values in parameters.items()
        }

    @cached_property
    def drawn_bytes(self) -> int:
        return sum(one.drawn_bytes for one in set(self.synapses) if isinstance(one, Sparse))

    @cached_property
    def has_large_tables(self) -> bool:
        """Whether laying out its sparse synapses takes far longer than starting threads does."""
        return sum(one.size for one in set(self.synapses) if isinstance(one, Sparse)) >= _LARGE_TABLES

    @cached_property
    def step_nanoseconds(self) -> float:
        """A rough estimate, to tell whether threads are worth starting."""
        neurons = sum(
            one.size * (self.cells[name].model.cost if name in self.cells else 1)
            for name, one in self.populations.items()
        )
        synapses = sum(projection.synapse_count for projection in self.projections)
        rules = sum(one.step_nanoseconds for one in self.plastic.values())
        summed = sum(terms.step_nanoseconds for _, terms in self.summed)
        return 50 + neurons / 4 + synapses / 500 + rules + summed


_plans: WeakKeyDictionary[Network, dict[tuple[np.dtype[Any], bool], Plan]] = WeakKeyDictionary()


def resolve_dtype(network: Any, dtype: Any) -> np.dtype[Any]:
    if not isinstance(network, Network):
        raise ModelError(f"Expected an es.Network, not a {type(network).__name__}.")
    allowed = _FLOATS if network.arithmetic is None else (np.dtype(np.int32),)
    try:
        chosen = network.dtype if dtype is None else np.dtype(dtype).newbyteorder("=")
    except TypeError:
        chosen = np.dtype(object)
    if chosen not in allowed:
        raise SettingError(f"dtype is {dtype!r}. This network runs in {' or '.join(map(str, allowed))}.")
    return allowed[allowed.index(chosen)]


def plan_for(network: Network, dtype: Any, carryover: Carryover | None = None) -> Plan:
    """Return the network's plan, which lives as long as the network does. Of those with a carryover, the last does."""
    dtype, plans = resolve_dtype(network, dtype), _plans.setdefault(network, {})
    plan = plans.get(key := (dtype, carryover is not None))
    if plan is None or (carryover and plan.carryover != carryover):
        plan = plans[key] = Plan(network, dtype, carryover)
    return plan
