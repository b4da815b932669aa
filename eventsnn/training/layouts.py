"""The backward pass that goes with each of the engine's layouts."""

from typing import Any

import numpy as np

from eventsnn.engine import convolution, layouts, synapses
from eventsnn.training.convolution import Convolution
from eventsnn.training.projections import Dense, Sparse

Backward = Dense | Sparse | Convolution


def backward_of(forward: layouts.Synapses, dtype: np.dtype[Any]) -> Backward:
    if isinstance(forward, convolution.Convolution):
        return Convolution(forward, dtype)
    return Dense(forward, dtype) if isinstance(forward, synapses.Dense) else Sparse(forward, dtype)
