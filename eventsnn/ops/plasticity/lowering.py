"""A plastic projection as kernels take it: its table, and its rule's graphs with their numbers."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import count_instructions, eliminate_dead_code, trace
from eventsnn.model import Network
from eventsnn.model.projections import projection_names
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.plasticity.coupling import coupling_of
from eventsnn.ops.plasticity.epochs import Epochs
from eventsnn.ops.plasticity.graphs import EPOCH, LAST_UPDATE, StoredForm, hoisted
from eventsnn.ops.plasticity.table import OWNERS, SHARED, SYNAPSE, for_each_synapse, table_of


class LoweredGraph(NamedTuple):
    """`constants` has each with its owner, in the order of the table. One for all synapses has shape ``()``."""

    graph: Graph
    constants: dict[str, tuple[str, Array]]


class Plastic:
    """`owners` has the variables that can change, and `LAST_UPDATE` if there is one. The others are constants.

    The event-driven variables are stored `by_epoch` or `by_synapse`.
    """

    def __init__(self, network: Network, number: int, dtype: np.dtype[Any]) -> None:
        self.projection, self.dt, self.dtype = network.projections[number], network.dt, dtype
        self.name, self.model = projection_names(network.projections)[number], network.synapse_models[number]
        model, self.number, self.table = self.model, number, table_of(self.projection, network.dt)
        self.coupling = coupling_of(model)
        graphs = model.on_pre, model.on_post, model.advance, model.step
        changed = {name for graph in graphs if graph for name in graph.outputs}
        self.owners = {name: str(model.owner[name]) for name in model.variables if name in changed}
        self.constants = {name: x for name, x in model.variables.items() if name not in changed}
        self.constants |= {**model.constants, "dt": np.asarray(self.dt)}
        self.event_driven = tuple(model.advance.outputs) if model.advance else ()
        if not self._can_share():
            shared = [
                name for name in self.owners if model.owner[name] == SHARED and name not in self.event_driven
            ]
            self.owners = {name: SHARED if name in shared else SYNAPSE for name in self.owners}
        self.by_epoch = [name for name in self.event_driven if self.owners[name] != SYNAPSE]
        self.by_synapse = [name for name in self.event_driven if self.owners[name] == SYNAPSE]
        if self.by_synapse:
            self.owners[LAST_UPDATE] = SYNAPSE
        event_driven = tuple((name, self.owners[name]) for name in self.event_driven)
        self._form = form = StoredForm(model.advance, event_driven, tuple(model.draws.items()))
        self.epochs = self._epochs() if self.by_epoch else None
        self.epoch = self.epochs.length if self.epochs else 1
        self.constants[EPOCH] = np.asarray(float(self.epoch))

        decaying = frozenset(self.by_synapse)
        self.on_pre, self.on_post = (
            self._lowered(form.event(graph), decaying) if graph else None
            for graph in (model.on_pre, model.on_post)
        )
        self.steps = self._by_owner(form.reading(model.step)) if model.step else {}
        self.new_epoch = self._by_owner(form.new_epoch()) if self.by_epoch else {}

    def _can_share(self) -> bool:
        """Whether the event-driven variables of neurons have constant coefficients, as epochs need."""
        names = [name for name in self.event_driven if self.owners[name] != SYNAPSE]
        return not names or self.propagator(names).inputs.keys() & self.owners.keys() <= {*names}

    def propagator(self, names: Collection[str]) -> Graph:
        assert self.model.advance is not None
        return eliminate_dead_code(self.model.advance, names)

    def _epochs(self) -> Epochs:
        graph = self.propagator(self.by_epoch)
        constants = {name: self._arranged(name) for name in graph.inputs if name in self.constants}
        return Epochs(graph, constants, self.dt, self.dtype)

    def _owner_of(self, constant: str) -> str:
        return str(self.model.owner[constant]) if self.constants[constant].ndim else SHARED

    def _arranged(self, constant: str) -> Array:
        values = self.constants[constant]
        return self.table.in_table_order(self._owner_of(constant), values.ravel()) if values.ndim else values

    def _lowered(self, graph: Graph, decaying: frozenset[str] = frozenset()) -> LoweredGraph:
        parts, rest = hoisted(graph, frozenset(self.constants), decaying, self.dtype)
        constants = {}
        for name, part in parts.items():
            owners = {self._owner_of(constant) for constant in part.inputs} - {SHARED}
            if len(owners) > 1:
                spread = {one: self.spread(one, {}) for one in part.inputs}
                owner, values = SYNAPSE, self.table.in_table_order(SYNAPSE, evaluate(part, spread)[name])
            else:
                arranged = {one: self._arranged(one) for one in part.inputs}
                owner, values = next(iter(owners), SHARED), evaluate(part, arranged)[name]
            with np.errstate(over="ignore"):  # A bound may be as good as infinite.
                constants[name] = owner, values.astype(rest.inputs[name], copy=False)
        return LoweredGraph(rest, constants)

    def _by_owner(self, graph: Graph) -> dict[str, LoweredGraph]:
        """The narrowest first, since it reads the old values of the others."""
        owned = {
            owner: [name for name in graph.outputs if self.owners[name] == owner] for owner in OWNERS[::-1]
        }
        return {
            owner: self._lowered(eliminate_dead_code(graph, names), frozenset(names))
            for owner, names in owned.items()
            if names
        }

    def reading(self, name: str) -> LoweredGraph:
        """The graph whose output ``"value"`` is a variable's present value."""
        return self._lowered(self._form.reading(trace(lambda values: {"value": values[name]}, {name: float})))

    def spread(self, name: str, variables: Mapping[str, Array]) -> Array:
        """A constant, or one of these ``[batch, values]`` variables, for each synapse of the projection."""
        if name in self.constants:
            return for_each_synapse(self.projection, self._owner_of(name), self.constants[name])
        return variables[name] if self.owners[name] == SYNAPSE else variables[name][:, self.places(name)]

    def advanced(self, names: Collection[str], variables: Mapping[str, Array], step: int) -> dict[str, Array]:
        """Some of the variables that are stored `by_synapse`, as of this step."""
        graph, elapsed = self.propagator(names), (step - variables[LAST_UPDATE]) * self.dt
        inputs = {
            name: elapsed if name == "elapsed" else self.spread(name, variables) for name in graph.inputs
        }
        with np.errstate(over="ignore"):
            return {name: x.astype(self.dtype) for name, x in evaluate(graph, inputs).items()}

    def places(self, name: str) -> Array:
        """For each synapse in the projection's order, where its value of a variable lies."""
        return self.table.places(self.owners[name])

    def dtype_of(self, name: str) -> np.dtype[Any]:
        return np.dtype(np.int64) if name == LAST_UPDATE else self.dtype

    def initial(self, name: str) -> Array:
        """A variable's first values: one for all, or one for each synapse of the projection."""
        what = f"{self.projection.label}: {name}"
        return checked_cast(what, self.model.variables.get(name, 0), self.dtype_of(name)).ravel()

    def order_of(self, name: str) -> Array | None:
        return self.table.order if self.owners[name] == SYNAPSE else None

    @cached_property
    def step_nanoseconds(self) -> float:
        """A rough estimate, of what it takes besides the delivery of static synapses."""
        swept = (self.table.count(owner) * count_instructions(one.graph) for owner, one in self.steps.items())
        return self.table.size / 250 + sum(swept) / 20
