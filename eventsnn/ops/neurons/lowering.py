"""A population as kernels take it: its model's graph, and its numbers in the dtypes that the graph expects."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventsnn.checks import Array, require
from eventsnn.errors import Error, ModelError
from eventsnn.model import Network
from eventsnn.model.dynamics import Dynamics
from eventsnn.ops.neurons.model import NeuronModel, trace_model


@dataclass(frozen=True)
class LoweredPopulation:
    """Every array has shape ``()`` or ``(size,)``."""

    size: int
    dynamics: Dynamics
    model: NeuronModel
    coefficients: dict[str, Array]  # those that the step reads
    initial: dict[str, Array]
    biases: dict[str, Array]  # each input where no event arrives, with the projections' biases


def lower(
    network: Network, name: str, dtype: Any, kept: Collection[str] = (), exposed: Collection[str] = ()
) -> LoweredPopulation:
    """Lower a population that is no `Input`. It has those of its `optional_variables` that are `kept`, in any case.

    Its `exposed` variables take jumps, even if none arrive.
    """
    population, integer = network.populations[name], network.arithmetic is not None
    receptors = {k for key in kept if (k := population.optional_variables[key]) is not None} | {*exposed}
    dynamics = population.dynamics(network.dt, network.receiving(name) | receptors, network.arithmetic)
    dynamics = replace(dynamics, initial={**dynamics.initial, **dict.fromkeys(kept, 0)})
    model = trace_model(dynamics, population.most_spikes, np.int32 if integer else dtype)

    def cast(key: str, value: Any) -> Array:
        return checked_cast(
            f"Population {name!r}: {key}", value, np.int32 if key in model.counters else dtype
        )

    biases: dict[str, Any] = dict(dynamics.inputs)
    for projection in network.projections:
        if projection.target == name and projection.bias is not None:
            biases[f"x{projection.receptor}"] += projection.bias.astype(np.int64 if integer else float)
    return LoweredPopulation(
        population.size,
        dynamics,
        model,
        {key: cast(key, value) for key, value in dynamics.coefficients.items() if key in model.graph.inputs},
        {key: cast(key, value) for key, value in dynamics.initial.items()},
        {key: cast("the bias of its projections", value) for key, value in biases.items()},
    )


def checked_cast(what: str, values: Any, dtype: Any, error: type[Error] = ModelError) -> Array:
    """Cast to `dtype`, refusing values that it cannot hold."""
    values, dtype = np.asarray(values), np.dtype(dtype)
    if values.size and not np.can_cast(values.dtype, dtype):
        limits = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
        low, high = float(limits.min), float(limits.max)
        if not low <= float(values.min()) <= float(values.max()) <= high:
            inside = (low <= values) & (values <= high)
            require(what, values, inside, f"That is beyond the range of {dtype}.", error)
    return np.asarray(values, dtype)
