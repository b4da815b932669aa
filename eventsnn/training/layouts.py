"""The backward pass that goes with each of the engine's layouts.

Each has calls that `pass_back` a gradient, for the ``(by_input, by_sent)`` of one sample or of several abreast, and
that `accumulate` the gradient of its weights, which takes `size` numbers. Its jobs for `loading` values must be
asked for after those calls, and those for `gathering` give the model's shape.
"""

from typing import Any

import numpy as np

from eventsnn.engine import convolution, layouts, synapses
from eventsnn.training.convolution import Convolution
from eventsnn.training.projections import Dense, Sparse

Backward = Dense | Sparse | Convolution


def own_weights(forward: layouts.Synapses) -> None:
    """Let a loaded layout take other weights: sparse ones may so far be the network's own array."""
    if isinstance(forward, synapses.Sparse):
        forward.weights = forward.weights.copy()


def backward_of(forward: layouts.Synapses, dtype: np.dtype[Any]) -> Backward:
    own_weights(forward)
    if isinstance(forward, convolution.Convolution):
        return Convolution(forward, dtype)
    return Dense(forward, dtype) if isinstance(forward, synapses.Dense) else Sparse(forward)
