"""What holds for dense, sparse and convolutional weights alike: reductions by target neuron, and lists of synapses."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model.conv import Conv
from eventsnn.model.projections import Projection
from eventsnn.model.timing import delay_steps


def per_weight(projection: Projection, per_target: Array) -> Array:
    """Spread one number a target over `projection.values`. A kernel takes those of the first position."""
    weights = projection.weights
    per_target = np.broadcast_to(per_target, weights.shape[1])
    if isinstance(weights, Conv):
        return per_target[: weights.kernel.shape[3]]
    return per_target if isinstance(weights, np.ndarray) else per_target[weights.indices]


def per_target(projection: Projection, values: Array, reduce: np.ufunc = np.add) -> Array:
    """Reduce numbers shaped like `projection.values`, from 0, to one a target. Padding counts as a source."""
    weights, targets = projection.weights, projection.weights.shape[1]
    if isinstance(weights, Conv | np.ndarray):
        found = reduce.reduce(values.reshape(-1, values.shape[-1]), axis=0, initial=0)
        return np.tile(found, targets // found.size)
    found = np.zeros(targets, values.dtype)
    reduce.at(found, weights.indices, values)
    return found


def l1_norms(projection: Projection) -> Array:
    """The sum of each target's absolute weights."""
    return per_target(projection, abs(projection.values.astype(float)))


def sum_range(projection: Projection, values: Array, low: float, high: float) -> Array:
    """``[2, targets]``: the least and the most that weights of these `values` sum to, for input in `low`..`high`."""
    values = values.astype(np.result_type(values, np.int64), copy=False)
    up, down = (per_target(projection, np.maximum(sign * values, 0)) for sign in (1, -1))
    return np.array([up * low - down * high, up * high - down * low])


def bias_of(projection: Projection) -> Array:
    return np.asarray(0 if projection.bias is None else projection.bias, float)


def shortest_delay(projection: Projection, dt: float) -> int:
    """In steps."""
    return int(delay_steps(projection.delay_range[0], dt))


def longest_delay(projection: Projection, dt: float) -> int:
    """In steps."""
    return int(delay_steps(projection.delay_range[1], dt))


def to_dense(weights: Any) -> Array:
    """The ``[source, target]`` matrix, in which the synapses of one pair add up."""
    weights = weights.to_sparse() if isinstance(weights, Conv) else weights
    return np.asarray(weights.toarray() if sparse.issparse(weights) else weights)


def coordinates(projection: Projection) -> tuple[Array, Array]:
    """The source and the target of each of a matrix's flattened values."""
    weights = projection.weights
    sources = np.arange(weights.shape[0], dtype=np.int32)
    if sparse.issparse(weights):
        return np.repeat(sources, np.diff(weights.indptr)), weights.indices
    targets = np.arange(weights.shape[1], dtype=np.int32)
    return np.repeat(sources, targets.size), np.tile(targets, sources.size)


def synapse_list(projection: Projection) -> list[Array]:
    """The source, target, weight and delay (ms) of each synapse that is plastic or not 0, in order of source."""
    weights = projection.weights.to_sparse() if isinstance(projection.weights, Conv) else projection.weights
    is_plastic = projection.plasticity is not None
    if sparse.issparse(weights):
        edges = weights.tocoo()
        columns = np.broadcast_arrays(edges.row, edges.col, edges.data, projection.delays)
        return [column[(edges.data != 0) | is_plastic] for column in columns]
    places = np.nonzero((weights != 0) | is_plastic)
    return [*places, weights[places], np.broadcast_to(projection.delays, weights.shape)[places]]


class Block(NamedTuple):
    """The synapses onto consecutive targets from `first`, as CSC arrays. One value for all has shape ``()``."""

    first: int
    indptr: Array
    sources: Array
    weights: Array
    delays: Array


def drawn_blocks(projection: Projection, targets: range, values: bool) -> Iterator[Block] | None:
    """Draw a rule's synapses onto all these targets, or return None if the projection holds arrays.

    Without `values`, the weights and delays that would have to be drawn are empty.
    """
    if not projection.is_rule:
        return None
    weights, delay = projection.weights.values, projection.delay

    def block(first: int, indptr: Array, sources: Array) -> Block:
        rows = indptr if values else indptr[:1]
        delays = delay.values.draw(first, rows) if delay.ndim else delay
        return Block(first, indptr, sources, weights.draw(first, rows), np.asarray(delays, float))

    return starmap(block, weights.rule.blocks(targets))


def merged(projection: Projection, dt: float) -> Projection:
    """Add up the synapses of a pair whose delays round to the same step."""
    if not projection.has_repeats:
        return projection
    (sources, targets), delays = projection.weights.tocoo().coords, projection.delays
    keys = np.array(np.broadcast_arrays(delay_steps(delays, dt), targets, sources))
    order = np.lexsort(keys)
    firsts = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
    sums, kept = np.add.reduceat(projection.values[order], firsts), order[firsts]
    weights = sparse.coo_array((sums, (sources[kept], targets[kept])), shape=projection.weights.shape)
    return projection.replace(weights=weights, delay=delays[kept] if delays.ndim else delays)
