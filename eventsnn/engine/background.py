"""`Background` input, made ready to draw."""

import math
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed
from eventsnn.engine.kernels import background as kernels
from eventsnn.engine.lowering import fitted
from eventsnn.engine.synapses import tiling
from eventsnn.model import Network

# Below this mean, a draw for each event is cheaper than one for each neuron.
_GROUPED_BELOW = 1 / 64
_GROUP_MEAN, _LARGEST_GROUP = 4, 2**16
_MOST_LANES = 32
_NEVER = 2**32 - 1


def _limits(mean: float) -> tuple[int, Array]:
    """Return the least count, and the Poisson distribution function from there on, in 32 bits."""
    from scipy.special import pdtr

    reach = 7 * math.sqrt(mean) + 12
    least = max(int(mean - reach), 0)
    shares = pdtr(np.arange(least, mean + reach), mean)
    limits = np.clip(np.round(shares * 2**32) - 1, 0, _NEVER)
    return least, np.append(limits, [_NEVER] * 2 * kernels.LIMITS_AT_ONCE).astype(np.uint32)


class Noise:
    """The network's background number `stream`. One draw serves a `group` of neurons."""

    def __init__(self, network: Network, stream: int, dtype: np.dtype[Any]) -> None:
        part = network.background[stream]
        self.target, self.key, self.stream = part.target, f"x{part.receptor}", stream
        self.weight = fitted(f"{part.label}: weight", part.weight, dtype)[()]
        self.mean, self.group = part.mean(network.dt), 1
        if self.mean < _GROUPED_BELOW:
            self.group = _LARGEST_GROUP
            while self.group * self.mean > _GROUP_MEAN:
                self.group //= 2
        self.lanes = math.gcd(tiling(network.populations[part.target].size, dtype)[1], _MOST_LANES)
        self.least, self.limits = _limits(self.mean * self.group)

    def delivery(self, sums: Any, neurons: range, **keying: Any) -> Call:
        shared = {"limits": self.limits, "weight": self.weight, "stream": np.uint32(self.stream), **keying}
        shared |= {"sums": sums, "low": neurons.start, "high": neurons.stop}
        if self.group > 1:
            return Call(kernels.draw_grouped, **shared, group=self.group)
        return Call(kernels.draw_each, **shared, least=np.int32(self.least), lanes=Fixed(self.lanes))
