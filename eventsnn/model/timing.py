"""From milliseconds to steps."""

from typing import Any

import numpy as np

from eventsnn.checks import Array

MAX_DELAY_STEPS = 100_000
MAX_REFRACTORY_STEPS = 2**30

# 0.3 / 0.1 is 2.9999999999999996, and must count as 3.
_GUARD = 1e-3


def delay_steps(delay: Any, dt: float) -> Array:
    """Round to the nearest step, halves up."""
    return np.asarray(np.floor(np.asarray(delay, float) / dt + (0.5 + 1e-6)), np.int32)


def refractory_steps(refractory: Any, dt: float) -> Array:
    """Round down to whole steps."""
    return np.asarray(np.floor(np.asarray(refractory, float) / dt + _GUARD), np.int32)
