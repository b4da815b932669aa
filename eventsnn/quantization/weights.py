"""Dense, sparse and convolutional weights, seen from their target neurons."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import Conv, Projection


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


def shared_period(projections: Sequence[Projection], targets: int) -> int:
    """Targets that lie this many apart share a kernel, and so must share a weight scale."""
    kernels: list[Any] = [part.weights.kernel for part in projections if isinstance(part.weights, Conv)]
    return int(np.gcd.reduce([targets, *(kernel.shape[3] for kernel in kernels)]))
