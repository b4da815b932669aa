"""The variables of plastic synapses, between a `State` and the kernels.

`State.synapses` has them in the projection's own order, those of neurons as of the last step. Two things lie in
`State.deferred`: the latter as the kernels store them, and checksums of the projection that the run began with.
"""

import zlib
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, adopted, finite, require
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.errors import DataError
from eventsnn.model import Network, Projection
from eventsnn.model.projections import projection_names
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.plasticity.epochs import Epochs
from eventsnn.ops.plasticity.graphs import LAST_UPDATE
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.ops.plasticity.table import SOURCE, SYNAPSE
from eventsnn.runtime.plan import Plan, plan_for
from eventsnn.runtime.state import State, require_finite

CHECKSUMS = ".projection.checksums"
_PATTERN, _WEIGHTS, _SEGMENTS = range(3)
_known_checksums: WeakKeyDictionary[Projection, tuple[int, int]] = WeakKeyDictionary()


def _checksum(*arrays: Array) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _checksums(projection: Projection) -> tuple[int, int]:
    """Of which synapses it has, and of their weights."""
    if projection not in _known_checksums:
        weights = projection.weights
        pattern = (weights.indptr, weights.indices) if sparse.issparse(weights) else ()
        _known_checksums[projection] = (
            _checksum(np.array(weights.shape), *(part.astype(np.int32, copy=False) for part in pattern)),
            _checksum(projection.values.astype(float, copy=False)),
        )
    return _known_checksums[projection]


def _segments_checksum(rule: Plastic) -> int:
    segments = rule.table.segments
    return 0 if segments.segments is None else _checksum(segments.segments, segments.delays)


def _unchanged(state: State, name: str, part: int, checksum: int) -> bool:
    """A state without checksums is taken as it is."""
    known = state.deferred.get(name + CHECKSUMS)
    return known is None or known.shape != (state.samples, 3) or bool((known[:, part] == checksum).all())


def _goes_on(state: State, name: str, projection: Projection, variable: str) -> bool:
    """Whether the state's variable holds. Weights that were changed in the network win over the learned ones."""
    if f"{name}.{variable}" not in state.synapses:
        return False
    pattern, weights = _checksums(projection)
    same_weights = variable != "w" or _unchanged(state, name, _WEIGHTS, weights)
    return same_weights and _unchanged(state, name, _PATTERN, pattern)


def _given(state: State, key: str, shape: tuple[int, ...]) -> Array:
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
        found |= {f"{rule.name}.{variable}": values for variable, values in stored.items()}
    return found


def _resumed(rule: Plastic, state: State, variable: str) -> Array:
    key, owner, last = f"{rule.name}.{variable}", rule.owners[variable], _last_step(state.step)
    if not _goes_on(state, rule.name, rule.projection, variable):
        first = last if variable == LAST_UPDATE else rule.initial(variable)
        return np.full((state.samples, rule.table.count(owner)), first, rule.dtype_of(variable))
    if owner == SOURCE and not _unchanged(state, rule.name, _SEGMENTS, _segments_checksum(rule)):
        raise DataError(
            f"{rule.projection.label} has other delays than the state was run with, and its {variable} is kept for "
            f"each source and delay. Keep the delays, or leave {key!r} out of state.synapses to begin it anew."
        )
    what, values = f"The state's synapses[{key!r}]", _given(state, key, _shape(rule, variable))
    if variable == LAST_UPDATE:
        require(
            what, values, (values >= 0) & (values <= last), "That is no step of the run so far.", DataError
        )
    values = checked_cast(what, values, rule.dtype_of(variable), DataError)
    return values.reshape(state.samples, rule.table.count(owner))


def _at_start_of_epoch(
    rule: Plastic, epochs: Epochs, state: State, present: Mapping[str, Array]
) -> dict[str, Array]:
    """The values that the kernels left give the bits of an uncut run. They yield to any change."""
    phase = _last_step(state.step) % rule.epoch
    left = {}
    for name in rule.by_epoch:
        values = state.deferred.get(f"{rule.name}.{name}")
        fits = values is not None and (values.shape, values.dtype) == (present[name].shape, rule.dtype)
        left[name] = state.deferred[f"{rule.name}.{name}"] if fits else present[name]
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
        checksums = *_checksums(rule.projection), _segments_checksum(rule)
        deferred[rule.name + CHECKSUMS] = adopted(np.array([checksums], np.int64).repeat(len(ends), axis=0))
        values |= rule.epochs.advanced(values, last % rule.epoch) if rule.epochs else {}
        if LAST_UPDATE in values:
            values[LAST_UPDATE] += _last_step(step) - last
        for name, ended in values.items():
            synapses[f"{rule.name}.{name}"] = adopted(ended.reshape(len(ends), *_shape(rule, name)))
    require_finite(synapses)
    return synapses, deferred


def synapse_values(network: Network, state: State) -> dict[str, Array]:
    """Each variable of each synapse, at the end of the run of this network that left the state."""
    rules = plan_for(network, state.dtype).plastic.values() if network.synapse_models else ()
    return {
        f"{rule.name}.{name}": _present(rule, state, name) for rule in rules for name in rule.model.variables
    }


def learned_network(network: Network, state: State, sample: int) -> Network:
    learning = [number for number, model in network.synapse_models.items() if model.learns]
    rules = plan_for(network, state.dtype).plastic if learning else {}
    return _with_weights(
        network, {number: _present(rules[number], state, "w")[sample] for number in learning}
    )


def _present(rule: Plastic, state: State, variable: str) -> Array:
    """``[batch, *values.shape]``"""

    def stored(name: str) -> Array:
        if name in rule.constants:
            return rule.for_each_synapse(name)
        if name == "elapsed":
            return np.asarray((_last_step(state.step) - stored(LAST_UPDATE)) * rule.dt)
        values = state.synapses[f"{rule.name}.{name}"].reshape(
            state.samples, rule.table.count(rule.owners[name])
        )
        return values if rule.owners[name] == SYNAPSE else values[:, rule.places(name)]

    values = stored(variable)
    if variable in rule.event_driven and variable not in rule.by_epoch:
        graph = rule.propagator([variable])
        values = evaluate(graph, {name: stored(name) for name in graph.inputs})[variable]
    values = np.broadcast_to(values.astype(rule.dtype, copy=False), (state.samples, rule.table.size))
    return values.reshape(state.samples, *rule.projection.values.shape)


def _with_weights(network: Network, weights: Mapping[int, Array]) -> Network:
    """Give some projections these `values`, in at least the precision that they had."""
    projections = list(network.projections)
    for number, values in weights.items():
        old = projections[number]
        dtype = np.result_type(values, old.values) if old.values.dtype.kind == "f" else values.dtype
        projections[number] = old.replace(weights=old.shaped(values.astype(dtype, copy=False)))
    return network.replace(projections=projections) if weights else network


def with_present_names(network: Network, state: State) -> State:
    """Follow ``"a->b#2"`` to ``"a->b"`` and back, as projections between the same two are removed or put back."""
    former = [key.removesuffix(CHECKSUMS) for key in state.deferred if key.endswith(CHECKSUMS)]
    names = projection_names(network.projections)
    if not state.samples or not any("#" in name for name in (*former, *names)):
        return state

    def was(old: str, projection: Projection) -> bool:
        if old.partition("#")[0] != f"{projection.source}->{projection.target}".partition("#")[0]:
            return False
        (pattern, weights), learned = (
            _checksums(projection),
            state.synapses.get(f"{old}.w", np.zeros((1, 0)))[0],
        )
        same_weights = _unchanged(state, old, _WEIGHTS, weights) or np.array_equal(learned, projection.values)
        return same_weights and _unchanged(state, old, _PATTERN, pattern)

    pairs = [
        (old, new)
        for new, one in zip(names, network.projections, strict=True)
        for old in former
        if was(old, one)
    ]
    moved: dict[str, str] = {}
    for old, new in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
        if old not in moved and new not in moved.values():
            moved[old] = new

    def renamed(entries: Mapping[str, Array]) -> dict[str, Array]:
        parts = ((*key.partition(".")[::2], values) for key, values in entries.items())
        return {
            f"{moved.get(name, name)}.{rest}": values
            for name, rest, values in parts
            if name in moved or name not in moved.values()
        }

    return state.replace(synapses=renamed(state.synapses), deferred=renamed(state.deferred))


def with_paused_learning(network: Network, state: State) -> tuple[Network, State | None]:
    """Give the projections that no longer learn the weights that they have learned.

    Also return the part of the state that must be passed on for them, if any.
    """
    weights, synapses, deferred = dict[int, Array](), dict[str, Array](), dict[str, Array]()
    for number, name in enumerate(projection_names(network.projections)):
        projection, model = network.projections[number], network.synapse_models.get(number)
        if (model and model.learns) or not _goes_on(state, name, projection, "w"):
            continue
        learned = synapses[f"{name}.w"] = _given(state, f"{name}.w", projection.values.shape)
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
