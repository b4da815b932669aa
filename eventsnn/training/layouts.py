"""The backward pass that goes with each of the engine's layouts."""

from typing import Any

import numpy as np

from eventsnn.engine import layouts, synapses
from eventsnn.training.projections import Dense, Sparse

Backward = Dense | Sparse


def backward_of(forward: layouts.Synapses, dtype: np.dtype[Any]) -> Backward:
    return Dense(forward, dtype) if isinstance(forward, synapses.Dense) else Sparse(forward, dtype)
