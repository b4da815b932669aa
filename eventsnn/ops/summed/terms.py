"""A projection's summed lines, split into what is computed once, once a neuron and step, and once a synapse."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.passes import count_instructions, dependents, eliminate_dead_code, hoist
from eventsnn.model.equations.step import retyped
from eventsnn.model.synapse_model import SynapseModel
from eventsnn.ops.layout_cache import find_layout
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.summed.layout import Gathered

Pad = Callable[[str, Array], Array]  # gives a population's values one for each lane
_OWNERS = {"post": "target", "pre": "source"}


class SummedTerms:
    """The lines that sum into one `end` of a projection, ``"post"`` or ``"pre"``: the population `own`.

    `partner_graph` gives what `graph` reads of the state at the other end, the population `partner`.
    `inputs` has the input of `own` that each output of `graph` adds to, and `changing` the synaptic variables that it
    reads and a run changes.
    """

    def __init__(self, model: SynapseModel, end: str, dtype: np.dtype[Any], pad: Pad) -> None:
        assert model.summed is not None
        projection = self.projection = model.projection
        self.dtype, self.at_source = dtype, end == "pre"
        self.partner, self.own = (projection.source, projection.target)[:: -1 if self.at_source else 1]
        self.inputs = {
            name: f"x{model.adds[name][1]}" for name in model.summed.outputs if name.endswith(f"_{end}")
        }
        whole = eliminate_dead_code(model.summed, self.inputs)
        written = {name for graph in model.graphs for name in graph.outputs}
        self.changing = [name for name in whole.inputs if name in written]
        state = {name: model.reads[name][1] for name in whole.inputs if name in model.reads}
        self.own_state = {name: key for name, key in state.items() if name.endswith(f"_{end}")}
        self.partner_state = {name: key for name, key in state.items() if name not in self.own_state}

        known = {**model.variables, **model.constants}
        fixed = {name: known[name] for name in whole.inputs if name in known and name not in written}
        of_own = {name: x for name, x in fixed.items() if model.owner[name] == _OWNERS[end]}
        self._of_synapses = {name: x for name, x in fixed.items() if model.owner[name] == "synapse"}
        outer, graph = hoist(whole, ["t", *self.changing, *self.own_state, *of_own, *self._of_synapses])
        moving = dependents(outer, self.partner_state)
        sent = [name for name, index in outer.outputs.items() if index in moving]
        once = evaluate(eliminate_dead_code(outer, outer.outputs.keys() - sent), fixed)
        self.graph, self.partner_graph = (
            retyped(graph, dtype),
            retyped(eliminate_dead_code(outer, sent), dtype),
        )

        def in_lanes(population: str, values: Mapping[str, Array]) -> dict[str, Any]:
            cast = {name: self._cast(name, values[name]) for name in sorted(values)}
            return {name: pad(population, x) if x.ndim else x[()] for name, x in cast.items()}

        self.own_constants = in_lanes(self.own, of_own | {name: x for name, x in once.items() if not x.ndim})
        self.by_partner = in_lanes(self.partner, {name: x for name, x in once.items() if x.ndim})
        self.partner_constants = in_lanes(
            self.partner, {name: x for name, x in fixed.items() if name in self.partner_graph.inputs}
        )
        self._tables: dict[range, tuple[Gathered, dict[str, Array]]] = {}

    @classmethod
    def of(cls, model: SynapseModel, dtype: np.dtype[Any], pad: Pad) -> list[Self]:
        """Those of each end that has any."""
        ends = {name.rpartition("_")[2] for name in model.summed.outputs} if model.summed else ()
        return [cls(model, end, dtype, pad) for end in sorted(ends)]

    @property
    def step_nanoseconds(self) -> float:
        """A rough estimate."""
        return self.projection.synapse_count * (0.1 + count_instructions(self.graph) / 50)

    def _cast(self, name: str, values: Array) -> Array:
        return checked_cast(f"{self.projection.label}: {name} in a summed line", values, self.dtype)

    def table(self, neurons: range) -> tuple[Gathered, dict[str, Array]]:
        """The synapses of these of the `own` neurons, and their constants in its slots."""
        if neurons not in self._tables:
            self._tables.setdefault(neurons, self._laid_out(neurons))
        return self._tables[neurons]

    def _laid_out(self, neurons: range) -> tuple[Gathered, dict[str, Array]]:
        projection, settings = self.projection, (neurons, self.dtype, self.at_source)
        table = find_layout([projection], (Gathered, *settings), lambda: Gathered(projection, *settings))
        each = {
            name: np.broadcast_to(self._cast(name, x), projection.values.shape)
            for name, x in self._of_synapses.items()
        }
        return table, {
            name: table.in_slots(x.ravel()[table.synapses], self.dtype) for name, x in each.items()
        }
