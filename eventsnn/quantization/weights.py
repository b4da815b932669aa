"""Dense, sparse and convolutional weights, seen from their target neurons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Conv, Projection

_BLOCK = 2**15  # weights at a time: they stay in the cache for all candidates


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


def rounding_errors(projection: Projection, values: Array, steps: Array, top: int) -> Array:
    """For each row of `steps`, ``[candidates, targets]``, each target's squared error at up to `top` such steps."""
    weights, errors = projection.weights, np.zeros(steps.shape)
    listed = sparse.issparse(weights)
    rows = values if listed else values.reshape(-1, values.shape[-1])
    width = 1 if listed else rows.shape[1]
    reach = max(_BLOCK, 4 * steps.shape[1]) if listed else -(-_BLOCK // width)
    for first in range(0, len(rows), reach):
        block = slice(first, first + reach)
        targets: Any = weights.indices[block].astype(np.intp) if listed else slice(width)
        for error, step in zip(errors, steps, strict=True):
            wanted = rows[block] / step[targets]
            left = np.rint(wanted)
            left.clip(-top, top, out=left)
            left -= wanted
            if listed:
                error += np.bincount(targets, left * left, error.size)
            else:
                error[:width] += np.einsum("ij,ij->j", left, left)
    errors *= steps**2
    return errors if listed else np.tile(errors[:, :width], steps.shape[1] // width)


def shared_period(projections: Sequence[Projection], targets: int) -> int:
    """Targets that lie this many apart share a kernel, and so must share a weight scale."""
    kernels: list[Any] = [part.weights.kernel for part in projections if isinstance(part.weights, Conv)]
    return int(np.gcd.reduce([targets, *(kernel.shape[3] for kernel in kernels)]))
