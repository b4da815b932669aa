"""Telling which projection a state's synapses belong to, and whether it was changed since, by checksums."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Network, Projection
from eventsnn.model.projections import projection_names
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.runtime.state import State

CHECKSUMS = ".projection.checksums"  # what follows a projection's name in `State.deferred`


class _Checksums(NamedTuple):
    """Of a projection as a run began."""

    synapses: int  # their number
    pattern: int
    weights: int
    segments: int


_known: WeakKeyDictionary[Projection, _Checksums] = WeakKeyDictionary()


def _crc(*arrays: Array) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _of_projection(projection: Projection) -> _Checksums:
    if projection not in _known:
        weights = projection.weights
        parts = (weights.indptr, weights.indices) if sparse.issparse(weights) else ()
        pattern = _crc(np.array(weights.shape), *(part.astype(np.int32, copy=False) for part in parts))
        values = _crc(projection.values.astype(float, copy=False))
        _known[projection] = _Checksums(projection.synapse_count, pattern, values, 0)
    return _known[projection]


def checksums_of(rule: Plastic) -> _Checksums:
    table, found = rule.table.segments, _of_projection(rule.projection)
    return found if table.segments is None else found._replace(segments=_crc(table.segments, table.delays))


def _stored(state: State, name: str) -> _Checksums | None:
    """A state without them is taken as it is."""
    found = state.deferred.get(name + CHECKSUMS)
    fits = found is not None and found.ndim == 2 and found.shape[1] == len(_Checksums._fields) and found.size
    return _Checksums(*state.deferred[name + CHECKSUMS][0].tolist()) if fits else None


def has_same_segments(state: State, rule: Plastic) -> bool:
    stored = _stored(state, rule.name)
    return stored is None or stored.segments == checksums_of(rule).segments


def goes_on(state: State, name: str, projection: Projection, variable: str) -> bool:
    """Whether the state's variable holds. Weights that were changed in the network win over the learned ones."""
    if f"{name}.{variable}" not in state.synapses:
        return False
    stored = _stored(state, name) if variable == "w" else None
    return stored is None or stored.weights == _of_projection(projection).weights


def with_present_names(state: State, network: Network) -> State:
    """Rename the state's synapses after the projections that have them now, and drop those that none has.

    A name such as ``"a->b#2"`` shifts when an earlier projection between the two is added or removed.
    """
    names = {key.partition(".")[0] for key in state.synapses}
    stored = {name: found for name in sorted(names) if (found := _stored(state, name))}
    projections = dict(zip(projection_names(network.projections), network.projections, strict=True))
    pairs = [
        (old, new)
        for old, checksums in stored.items()
        for new, one in projections.items()
        if f"{one.source}->{one.target}" in (old, old.rpartition("#")[0])
        and checksums.synapses == one.synapse_count
        and checksums.pattern == _of_projection(one).pattern
    ]

    def likeness(pair: tuple[str, str]) -> tuple[bool, ...]:
        old, now = pair[0], projections[pair[1]]
        began_so = stored[old].weights == _of_projection(now).weights
        ended_so = not began_so and np.array_equal(state.synapses.get(f"{old}.w", ()), now.values[None])
        return began_so or ended_so, now.plasticity is not None, pair[0] == pair[1]

    renamed: dict[str, str] = {}
    for old, new in sorted(pairs, key=likeness, reverse=True) if len(pairs) > 1 else pairs:
        if old not in renamed and new not in renamed.values():
            renamed[old] = new
    if all(renamed.get(name) == name for name in stored):
        return state

    def moved(entries: Mapping[str, Array]) -> dict[str, Array]:
        parts = ((*key.partition("."), values) for key, values in entries.items())
        return {
            renamed.get(name, name) + dot + rest: x
            for name, dot, rest, x in parts
            if name in renamed or name not in stored
        }

    return state.replace(synapses=moved(state.synapses), deferred=moved(state.deferred))
