"""The variables of plastic synapses, between a `State` and the kernels.

`State.synapses` has them in the projection's own order, as of the last step. Where the kernels store one otherwise,
`State.deferred` has that form too, which gives the bits of an uncut run and yields to any change. The exception is a
synapse's own event-driven variables but ``w``: advancing them all would take longer than a short run does.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eventsnn.checks import Array, adopted, finite, require
from eventsnn.errors import DataError
from eventsnn.model import Network
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.plasticity.epochs import Epochs
from eventsnn.ops.plasticity.graphs import LAST_UPDATE
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.ops.plasticity.table import SOURCE, SYNAPSE
from eventsnn.runtime.plan import Plan, plan_for
from eventsnn.runtime.projection_matching import CHECKSUMS, checksums_of, goes_on, has_same_segments
from eventsnn.runtime.state import State, require_finite

_AT_LAST_UPDATE = (
    "@last_update"  # after its name in `State.deferred`, marks a variable that is such an exception
)


def given_values(state: State, key: str, shape: tuple[int, ...]) -> Array:
    values = state.synapses[key]
    if values.shape[1:] != shape:
        raise DataError(
            f"The state's synapses[{key!r}] has shape {values.shape}, and this network needs "
            f"{(state.samples, *shape)}. Give a state from a run of this rule, or leave the entry out to begin anew."
        )
    return finite(f"The state's synapses[{key!r}]", values, DataError)


def _shape(rule: Plastic, variable: str) -> tuple[int, ...]:
    owner = rule.owners[variable]
    return rule.projection.values.shape if owner == SYNAPSE else (rule.table.count(owner),)


def _last_step(steps: Any) -> Any:
    return np.maximum(steps - 1, 0)


def resumed_synapses(plan: Plan, state: State) -> dict[str, Array]:
    """Return each variable as the kernels store it, ``[batch, values]``. What the state lacks begins anew."""
    found: dict[str, Array] = {}
    for rule in plan.plastic.values():
        stored = {variable: _resumed(rule, state, variable) for variable in rule.owners}
        stored |= _at_start_of_epoch(rule, rule.epochs, state, stored) if rule.epochs else {}
        stored |= _at_last_update(rule, state, stored) if rule.by_synapse else {}
        found |= {f"{rule.name}.{variable}": values for variable, values in stored.items()}
    return found


def _resumed(rule: Plastic, state: State, variable: str) -> Array:
    key, owner, last = f"{rule.name}.{variable}", rule.owners[variable], _last_step(state.step)
    if not goes_on(state, rule.name, rule.projection, variable):
        first = last if variable == LAST_UPDATE else rule.initial(variable)
        return np.full((state.samples, rule.table.count(owner)), first, rule.dtype_of(variable))
    if f"{key}{_AT_LAST_UPDATE}" in state.deferred and variable not in rule.by_synapse:
        raise DataError(
            f"{rule.projection.label}: the state has {variable} as of each synapse's last spike, and this rule does "
            f"not advance it from there. Give run.synapses[{key!r}] as its initial value, and leave that entry out of "
            "state.synapses."
        )
    if owner == SOURCE and not has_same_segments(state, rule):
        raise DataError(
            f"{rule.projection.label} has other delays than the state was run with, and its {variable} is kept for "
            f"each source and delay. Keep the delays, or leave {key!r} out of state.synapses to begin it anew."
        )
    what, values = f"The state's synapses[{key!r}]", given_values(state, key, _shape(rule, variable))
    if variable == LAST_UPDATE:
        require(
            what, values, (values >= 0) & (values <= last), "That is no step of the run so far.", DataError
        )
    values = checked_cast(what, values, rule.dtype_of(variable), DataError)
    return values.reshape(state.samples, rule.table.count(owner))


def _left(state: State, rule: Plastic, name: str, present: Array) -> Array:
    """A variable as the kernels left it, if the state still has that."""
    values = state.deferred.get(f"{rule.name}.{name}", present)
    return values if (values.shape, values.dtype) == (present.shape, present.dtype) else present


def _at_last_update(rule: Plastic, state: State, given: Mapping[str, Array]) -> dict[str, Array]:
    """A synapse's variables share their last update, so if one has a new value, all are advanced."""
    last, left = _last_step(state.step), dict(given)
    new = [name for name in rule.by_synapse if name != "w" and f"{rule.name}.{name}" not in state.synapses]
    if "w" in rule.by_synapse:
        left["w"] = _left(state, rule, "w", given["w"])
        new += [] if np.array_equal(rule.advanced(["w"], left, last)["w"], given["w"]) else ["w"]
    if not new:
        return left
    advanced = rule.advanced([name for name in rule.by_synapse if name not in new], left, last)
    return advanced | {LAST_UPDATE: np.full_like(given[LAST_UPDATE], last)}


def _at_start_of_epoch(
    rule: Plastic, epochs: Epochs, state: State, present: Mapping[str, Array]
) -> dict[str, Array]:
    phase = _last_step(state.step) % rule.epoch
    left = {name: _left(state, rule, name, present[name]) for name in rule.by_epoch}
    holds: dict[str, Any] = {}
    for name, values in epochs.advanced(left, phase).items():
        holds[rule.owners[name]] = holds.get(rule.owners[name], True) & (values == present[name])
    if all(same.all() for same in holds.values()):
        return left
    anew = epochs.advanced(present, -phase)
    return {name: np.where(holds[rule.owners[name]], left[name], anew[name]) for name in left}


def empty_synapses(plan: Plan, samples: int) -> dict[str, Array]:
    """Room for what the kernels store."""
    return {
        f"{rule.name}.{name}": np.empty((samples, rule.table.count(owner)), rule.dtype_of(name))
        for rule in plan.plastic.values()
        for name, owner in rule.owners.items()
    }


def ended_synapses(
    plan: Plan, stored: Mapping[str, Array], ends: Array, step: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return a state's `synapses` and `deferred` from what is `stored`, which they take over.

    Each sample has run to its number of steps in `ends`, and the state is at `step`.
    """
    synapses, deferred, last = dict[str, Array](), dict[str, Array](), _last_step(ends)[:, None]
    for rule in (rule for rule in plan.plastic.values() if rule.owners):
        values = {name: stored[f"{rule.name}.{name}"] for name in rule.owners}
        deferred |= {f"{rule.name}.{name}": adopted(values[name]) for name in rule.by_epoch}
        lagging = (name for name in rule.by_synapse if name != "w")
        deferred |= {f"{rule.name}.{name}{_AT_LAST_UPDATE}": np.ones(len(ends), np.int8) for name in lagging}
        deferred[rule.name + CHECKSUMS] = adopted(np.array([checksums_of(rule)]).repeat(len(ends), axis=0))
        values |= rule.epochs.advanced(values, last % rule.epoch) if rule.epochs else {}
        if LAST_UPDATE in values:
            values[LAST_UPDATE] += _last_step(step) - last
        if "w" in rule.by_synapse:
            deferred[f"{rule.name}.w"] = adopted(values["w"])
            values |= rule.advanced(["w"], values, _last_step(step))
        for name, ended in values.items():
            synapses[f"{rule.name}.{name}"] = adopted(ended.reshape(len(ends), *_shape(rule, name)))
    require_finite(synapses)
    return synapses, deferred


def synapse_values(network: Network, state: State) -> dict[str, Array]:
    """Each variable of each synapse, at the end of the run of this network that left the state."""
    rules = plan_for(network, state.dtype).plastic.values() if network.synapse_models else ()
    return {
        f"{rule.name}.{name}": present_values(rule, state, name)
        for rule in rules
        for name in rule.model.variables
    }


def present_values(rule: Plastic, state: State, variable: str) -> Array:
    """``[batch, *values.shape]``"""
    stored = {
        name: state.synapses[f"{rule.name}.{name}"].reshape(state.samples, rule.table.count(owner))
        for name, owner in rule.owners.items()
    }
    if variable in rule.by_synapse and variable != "w":
        stored |= {"w": _left(state, rule, "w", stored["w"])} if "w" in rule.by_synapse else {}
        values = rule.advanced([variable], stored, _last_step(state.step))[variable]
    else:
        values = rule.spread(variable, stored).astype(rule.dtype, copy=False)
    values = np.broadcast_to(values, (state.samples, rule.table.size))
    return values.reshape(state.samples, *rule.projection.values.shape)
