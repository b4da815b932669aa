"""Short-term plasticity as a population, so that a tape records it and the adjoint of its step differentiates it.

Where `w` is constant and the other variables follow only the source's spikes, a synapse transmits its weight times a
factor that all of its source's share. A population of those factors then feeds a static projection.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import hoist, trace
from eventsnn.compiler.trace import Values, differs, flush, stop_gradient, where
from eventsnn.model import Arithmetic, Network, Projection
from eventsnn.model.dynamics import Dynamics
from eventsnn.model.equations.expressions import REAL
from eventsnn.model.equations.step import GraphStep
from eventsnn.model.populations import Group
from eventsnn.model.synapse_model import SynapseModel

_SPIKES = "x0"  # the population's one input
_OWN = "synapse."  # begins the rule's names, so that none is taken for another


@cache
def _traced(
    on_pre: Graph, clock: Graph | None, advance: Graph | None, early: bool, variables: tuple[str, ...]
) -> tuple[Graph, Graph]:
    """The graphs of the coefficients and of a step, which ends with the variables advanced to the next."""
    (transmitted,) = on_pre.outputs.keys() - variables
    read = {name for graph in filter(None, (on_pre, clock, advance)) for name in graph.inputs}
    names = sorted({*variables, *read, "dt"} - {"t", "w", "sent_pre", "elapsed"})

    def step(given: Values) -> Values:
        spikes, values = given[_SPIKES], {name.removeprefix(_OWN): given[name] for name in given}
        zero, one = (spikes.tracer.lift(number, REAL) for number in (0, 1))
        values |= {transmitted: zero, "w": one, "elapsed": values["dt"]}
        values |= clock(values) if clock and not early else {}
        # A spike is there or not. Its derivative is the difference that one makes, by way of a term that is 0.
        event, of_one = (on_pre(values | {"sent_pre": sent}) for sent in (stop_gradient(spikes), one))
        values |= {
            name: where(differs(spikes, 0), new, values[name])
            + (spikes - stop_gradient(spikes)) * stop_gradient(of_one[name] - values[name])
            for name, new in event.items()
        }
        values |= clock(values) if clock and early else {}
        values |= advance(values) if advance else {}
        return {"sent": values[transmitted]} | {f"state.{_OWN}{x}": flush(values[x]) for x in variables}

    graph = trace(step, dict.fromkeys([_SPIKES, "t", *(_OWN + name for name in names)], REAL))
    return hoist(graph, [_SPIKES, "t", *(_OWN + name for name in variables)])


@dataclass(frozen=True, eq=False, repr=False)
class ShortTermFactors(Group, stored=False):
    """Each neuron takes one source's spikes, and sends what a synapse of weight 1 would transmit."""

    model: SynapseModel

    @property
    def receptors(self) -> tuple[int | str, ...]:
        return (0,)

    @property
    def _graphs(self) -> tuple[Graph, Graph]:
        model = self.model
        return _traced(model.on_pre, model.step, model.advance, model.early, tuple(model.initial))

    def constants(self, dt: float) -> dict[str, Any]:
        return {_OWN + name: values for name, values in {**self.model.constants, "dt": dt}.items()}

    def coefficient_graph(self, parameters: Collection[str], receiving: Collection[int | str]) -> Graph:
        return self._graphs[0]

    def dynamics(
        self, dt: float, receiving: Collection[int | str], arithmetic: Arithmetic | None
    ) -> Dynamics:
        return Dynamics(
            step=GraphStep(self._graphs[1]),
            coefficients=self.coefficients(dt),
            initial={_OWN + name: values for name, values in self.model.initial.items()},
            inputs={_SPIKES: 0},
        )

    def is_at_rest(self, dt: float) -> bool:
        """Whether nothing changes before the first spike. Only then may the delay follow the factor."""
        step, dynamics = self._graphs[1], self.dynamics(dt, (0,), None)
        if "t" in step.inputs:
            return False
        after = evaluate(step, {**dynamics.coefficients, **dynamics.initial, **dynamics.inputs})
        return all(np.allclose(after[f"state.{name}"], x, 1e-12, 0) for name, x in dynamics.initial.items())


def with_factors(network: Network) -> Network:
    """Replace each rule that has an `on_pre` by its factors. All new populations and projections come last."""
    populations: dict[str, Any] = dict(network.populations)
    projections = list(network.projections)
    for number, model in network.synapse_models.items():
        if model.on_pre:
            edge, ((_, receptor),) = model.projection, model.adds.values()
            name, size = f"factors of projection {number}", edge.weights.shape[0]
            while name in populations:
                name += "'"
            populations[name] = ShortTermFactors(size, model)
            projections[number] = edge.replace(source=name, receptor=receptor, plasticity=None)
            projections.append(Projection(edge.source, name, sparse.eye_array(size, dtype=np.float32)))
    changed = len(populations) > len(network.populations)
    return network.replace(populations=populations, projections=projections) if changed else network
