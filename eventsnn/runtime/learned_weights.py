"""Putting what plastic synapses have learned into a network."""

from collections.abc import Mapping

import numpy as np

from eventsnn.checks import Array
from eventsnn.errors import DataError
from eventsnn.model import Network
from eventsnn.model.projections import projection_names
from eventsnn.runtime.plan import plan_for
from eventsnn.runtime.plastic_state import given_values, present_values
from eventsnn.runtime.projection_matching import CHECKSUMS, goes_on
from eventsnn.runtime.state import State


def learned_network(network: Network, state: State, sample: int) -> Network:
    """With the weights of one sample, at the end of the run of this network that left the state."""
    learning = [number for number, model in network.synapse_models.items() if model.learns]
    rules = plan_for(network, state.dtype).plastic if learning else {}
    return _with_weights(
        network, {number: present_values(rules[number], state, "w")[sample] for number in learning}
    )


def _with_weights(network: Network, weights: Mapping[int, Array]) -> Network:
    """Give some projections these `values`, in at least the precision that they had."""
    projections = list(network.projections)
    for number, values in weights.items():
        old = projections[number]
        dtype = np.result_type(values, old.values) if old.values.dtype.kind == "f" else values.dtype
        projections[number] = old.replace(weights=old.shaped(values.astype(dtype, copy=False)))
    return network.replace(projections=projections) if weights else network


def with_paused_learning(network: Network, state: State) -> tuple[Network, State | None]:
    """Give the projections that no longer learn the weights that they have learned.

    Also return the part of the state that must be passed on for them, if any.
    """
    weights, synapses, deferred = dict[int, Array](), dict[str, Array](), dict[str, Array]()
    for number, name in enumerate(projection_names(network.projections)):
        projection, model = network.projections[number], network.synapse_models.get(number)
        if (model and model.learns) or not goes_on(state, name, projection, "w"):
            continue
        learned = synapses[f"{name}.w"] = given_values(state, f"{name}.w", projection.values.shape)
        if (learned != learned[:1]).any():
            raise DataError(
                f"{projection.label} no longer learns, and the state's {state.samples} samples have each learned other "
                "weights. Go on with one sample at a time, or keep the rule and set its learning rates to 0."
            )
        deferred |= {key: state.deferred[key] for key in [name + CHECKSUMS] if key in state.deferred}
        weights |= {number: learned[0]} if state.samples else {}
    kept = (
        State(state.step, state.batch, state.dtype, {}, {}, deferred, synapses=synapses) if synapses else None
    )
    return _with_weights(network, weights), kept
