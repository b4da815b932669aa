"""Choosing how a projection's weights are laid out. The choice never changes a sum."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Arithmetic, Conv, Network, Projection
from eventsnn.model.timing import delay_steps
from eventsnn.ops.convolution.forward import Convolution
from eventsnn.ops.dense.forward import Dense
from eventsnn.ops.dense.saturating import Saturating, saturating_terms
from eventsnn.ops.layout_cache import find_layout, keep_layout
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.sparse.layout import Sparse, TrainableSparse

_DENSE_FROM = 0.04
_DENSE_UP_TO = 2**20  # elements

Synapses = Dense | Sparse | Convolution
Trainable = Dense | TrainableSparse | Convolution


def stored_dtype(arithmetic: Arithmetic | None, dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if arithmetic is None else np.dtype(np.int8 if arithmetic.weight_bits <= 8 else np.int16)


def is_dense_enough(projection: Projection) -> bool:
    """Whether it is sparse, and yet faster with its zeros."""
    size = math.prod(projection.weights.shape)
    full = size <= _DENSE_UP_TO and projection.synapse_count >= _DENSE_FROM * size
    return sparse.issparse(projection.weights) and full and not projection.has_repeats


def lay_out(network: Network, projection: Projection, dtype: np.dtype[Any], densifies: bool) -> Synapses:
    """Only if it `densifies` may a sparse matrix become dense."""
    stored = stored_dtype(network.arithmetic, dtype)
    empty = _dense_layout(network, projection, dtype, densifies)
    if empty is None:
        return Sparse([projection], network.dt, stored)

    def loaded() -> Dense | Convolution:
        layout: Dense | Convolution = empty()
        layout.load(weights_in(projection, dtype))
        return layout

    # A saturating layout depends on other projections too, and a convolution's is small.
    if empty.func is not Dense:
        return loaded()
    keep_layout([projection], layout := find_layout([projection], (Dense, network.dt, dtype, stored), loaded))
    return layout


def lay_out_trainable(
    network: Network, projection: Projection, dtype: np.dtype[Any], values: Array
) -> Trainable:
    """Return a layout with these weights, which can load others."""
    empty = _dense_layout(network, projection, dtype, True)
    loaded: Trainable = (
        empty() if empty else TrainableSparse(projection, network.dt, stored_dtype(network.arithmetic, dtype))
    )
    loaded.load(values)
    return loaded


def _dense_layout(
    network: Network, projection: Projection, dtype: np.dtype[Any], densifies: bool
) -> partial[Any] | None:
    """What makes its layout, yet without weights, unless that is sparse."""
    stored, weights = stored_dtype(network.arithmetic, dtype), projection.weights
    shortest, longest = delay_steps(projection.delay_range, network.dt).tolist()
    if network.arithmetic is not None and (terms := saturating_terms(network, projection)):
        return partial(Saturating, projection, *terms, network.arithmetic.state_bits, stored)
    if isinstance(weights, Conv):
        return partial(Convolution, weights, longest, dtype, stored)
    if shortest == longest and (
        isinstance(weights, np.ndarray) or (densifies and is_dense_enough(projection))
    ):
        return partial(Dense, projection, longest, dtype, stored)
    return None


def weights_in(projection: Projection, dtype: np.dtype[Any]) -> Array:
    values = projection.values
    return values if dtype.kind == "i" else checked_cast(f"{projection.label}: weights", values, dtype)
