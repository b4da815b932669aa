"""Choosing how a projection's weights are laid out. The choice never changes a sum."""

from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Conv, Network, Projection
from eventsnn.model.timing import delay_steps
from eventsnn.ops.convolution.forward import Convolution
from eventsnn.ops.dense.forward import Dense
from eventsnn.ops.dense.saturating import Saturating, saturating_terms
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.sparse.forward import Sparse

# A small sparse matrix above this density is faster with its zeros.
_DENSE_FROM = 0.04
_DENSE_UP_TO = 2**20

Synapses = Dense | Sparse | Convolution


def lay_out(network: Network, projection: Projection, dtype: np.dtype[Any]) -> Synapses:
    """Choose a layout for the projection. It holds no weights until they are loaded."""
    stored = dtype
    if network.arithmetic is not None:
        stored = np.dtype(np.int8 if network.arithmetic.weight_bits <= 8 else np.int16)
        if terms := saturating_terms(network, projection):
            return Saturating(projection, *terms, network.arithmetic.state_bits, stored)
    delays = delay_steps(projection.delays, network.dt)
    if delays.size and delays.min() == delays.max():
        delays = np.asarray(delays.flat[0])
    weights = projection.weights
    if isinstance(weights, Conv):
        return Convolution(weights, int(delays), dtype, stored)
    size = weights.shape[0] * weights.shape[1]
    crowded = sparse.issparse(weights) and size <= _DENSE_UP_TO and weights.nnz >= _DENSE_FROM * size
    if not delays.ndim and not projection.has_repeats and (crowded or isinstance(weights, np.ndarray)):
        return Dense(projection, int(delays), dtype, stored)
    return Sparse(projection, delays, stored)


def weights_in(projection: Projection, dtype: np.dtype[Any]) -> Array:
    values = projection.values
    return values if dtype.kind == "i" else checked_cast(f"{projection.label}: weights", values, dtype)
