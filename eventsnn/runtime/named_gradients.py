"""From the names that `vjp` is asked for to what the kernels must sum, and from those sums to named gradients."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, one_of
from eventsnn.compiler.passes import dependents
from eventsnn.errors import SettingError
from eventsnn.model import Network
from eventsnn.model.projections import projection_names
from eventsnn.ops.neurons.coefficients import CoefficientFunction
from eventsnn.runtime.backward_plan import BackwardPlan, Wanted
from eventsnn.runtime.lowered_network import LoweredNetwork


class NamedGradients:
    """Those in `wrt`, or all. It serves every network with the structure of this one."""

    def __init__(self, network: Network, lowered: LoweredNetwork, wrt: Collection[str] | None) -> None:
        edges = network.projections
        weights = {name: number for number, name in enumerate(projection_names(edges))}
        biases = {f"{name}.bias": edges[n] for name, n in weights.items() if edges[n].bias is not None}
        cells_of = {name: cell for name, cell in lowered.cells.items() if name in network.populations}
        reach = {name: _reach(network, name, cell.coefficients) for name, cell in cells_of.items()}
        known = [
            *weights,
            *biases,
            *(f"{name}.{field}" for name in reach for field in reach[name]),
            *network.inputs,
        ]
        chosen = (
            known if wrt is None else [one_of("A name in wrt", name, known, SettingError) for name in wrt]
        )

        self._weights = {name: number for name, number in weights.items() if name in chosen}
        self._biases = {
            name: (edge.target, f"x{edge.receptor}") for name, edge in biases.items() if name in chosen
        }
        self._parameters: dict[str, tuple[list[str], CoefficientFunction]] = {}
        coefficients = {}
        for name in reach:
            cells, fields = (
                network.populations[name],
                [field for field in reach[name] if f"{name}.{field}" in chosen],
            )
            keys = {key for field in fields for key in reach[name][field]}
            if fields:
                # All parameters vary, since the next network may have other values for those that are not wanted.
                self._parameters[name] = (
                    fields,
                    CoefficientFunction(network, name, cells.parameters, keys),
                )
            coefficients[name] = sorted(
                keys | {key for target, key in self._biases.values() if target == name}
            )
        inputs = [name for name in network.inputs if name in chosen]
        self.wanted = Wanted(list(self._weights.values()), coefficients, inputs=inputs)

    def of(self, network: Network, backward: BackwardPlan, weights: Mapping[int, Array]) -> dict[str, Any]:
        """Copies of all but the Inputs'. `weights` has the gradient with respect to each wanted projection's values."""
        found = {
            name: _like(network.projections[n].weights, weights[n].copy())
            for name, n in self._weights.items()
        }
        total = backward.coefficient_gradient
        found |= {name: total(*place).copy() for name, place in self._biases.items()}
        for name, (fields, function) in self._parameters.items():
            cells = network.populations[name]
            through_step = function.vjp(cells.parameters, {key: total(name, key) for key in function.names})
            for field in fields:
                variable = cells.initial_parameters.get(field)
                gradient = through_step.get(field, 0) + (total(name, variable) if variable else 0)
                found[f"{name}.{field}"] = np.full(cells.size, gradient, backward.dtype)
        return found


def _reach(network: Network, name: str, used: Collection[str]) -> dict[str, set[str]]:
    """The `used` coefficients and the initial states that depend on each parameter, for those that reach any."""
    population = network.populations[name]
    graph = population.coefficient_graph(population.parameters, network.receiving(name))
    nodes = {field: dependents(graph, [field]) for field in population.parameters}
    reach = {field: {key for key in used if graph.outputs.get(key) in nodes[field]} for field in nodes}
    for field, variable in population.initial_parameters.items():
        reach.setdefault(field, set()).add(variable)
    return {field: keys for field, keys in reach.items() if keys}


def _like(weights: Any, values: Array) -> Any:
    if not sparse.issparse(weights):
        return values
    return sparse.csr_array((values, weights.indices.copy(), weights.indptr.copy()), weights.shape)
