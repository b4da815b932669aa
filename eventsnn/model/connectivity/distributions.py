"""Named distributions of weights and delays, drawn by inverse transform sampling.

Each has `QUANTILES` equally likely values. Bounds select those that lie between them, which gives the distribution
that drawing again would give, in a fixed time.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import trace
from eventsnn.compiler.random import PROBABILITY_BITS, normal, uniform
from eventsnn.compiler.trace import Value, exp, log
from eventsnn.errors import ModelError
from eventsnn.model.part import Part

QUANTILES = 2**PROBABILITY_BITS
_LEAST_MASS = 1e-3
_PROBES = math.isqrt(QUANTILES)


class Support(NamedTuple):
    """So many `quantiles` from number `first` on, whose values lie from `least` to `greatest`."""

    first: int
    quantiles: int
    least: float
    greatest: float


class Distribution(Part):
    """Like a user's function for weights or delays, it can be called with the synapses' ends and a generator."""

    low: Any
    high: Any

    @property
    def parameters(self) -> tuple[float, float]:
        """A location and a scale, as `quantile` takes them."""
        raise NotImplementedError

    @staticmethod
    def quantile(word: Value, location: Value, scale: Value) -> Value:
        """The float64 value of the quantile whose number is in the top bits of a uint32."""
        raise NotImplementedError

    @property
    def support(self) -> Support:
        return _support(self)

    def __call__(self, i: Array, j: Array, rng: np.random.Generator) -> Array:
        from eventsnn.model.connectivity.kernels import draw_values

        return draw_values(
            self, rng.integers(2**64, dtype=np.uint64), 0, np.array([0, len(i)]), np.dtype(float)
        )

    def _check_bounds(self) -> None:
        for name in ("low", "high"):
            if getattr(self, name) is not None:
                self._real(name)
        if (mass := self.support.quantiles / QUANTILES) < _LEAST_MASS:
            raise ModelError(
                f"{self!r} has {mass:.1g} of its mass between its bounds, and needs at least {_LEAST_MASS:g}. "
                "Widen the bounds."
            )
        if not np.isfinite(self.support).all():
            raise ModelError(f"{self!r} reaches values that no float holds. Narrow it.")


@dataclass(frozen=True)
class Normal(Distribution):
    """Normal weights or delays. A value outside `low` and `high` is drawn again, and not clipped."""

    mean: float
    std: float
    _: KW_ONLY
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        self._real("mean")
        self._real("std", 0)
        self._check_bounds()

    @property
    def parameters(self) -> tuple[float, float]:
        return self.mean, self.std

    @staticmethod
    def quantile(word: Value, location: Value, scale: Value) -> Value:
        return location + scale * normal(word).astype(float)


@dataclass(frozen=True)
class LogNormal(Distribution):
    """Values whose logarithm is normal, with mean `mu` and deviation `sigma`. The bounds are as for `Normal`."""

    mu: float
    sigma: float
    _: KW_ONLY
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        self._real("mu")
        self._real("sigma", 0)
        self._check_bounds()

    @property
    def parameters(self) -> tuple[float, float]:
        return self.mu, self.sigma

    @staticmethod
    def quantile(word: Value, location: Value, scale: Value) -> Value:
        return exp(Normal.quantile(word, location, scale))


@dataclass(frozen=True)
class Exponential(Distribution):
    """Exponential values, whose `mean` is that without bounds. The bounds are as for `Normal`."""

    mean: float
    _: KW_ONLY
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        self._real("mean", 0, above=True)
        self._check_bounds()

    @property
    def parameters(self) -> tuple[float, float]:
        return 0.0, self.mean

    @staticmethod
    def quantile(word: Value, location: Value, scale: Value) -> Value:
        return location - scale * log(1 - _midpoint(word))


@dataclass(frozen=True)
class Uniform(Distribution):
    """Values spread evenly between `low` and `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        self._real("low")
        self._real("high", self.low, above=True)
        self._check_bounds()

    @property
    def parameters(self) -> tuple[float, float]:
        return self.low, self.high - self.low

    @staticmethod
    def quantile(word: Value, location: Value, scale: Value) -> Value:
        return location + scale * _midpoint(word)


def _midpoint(word: Value) -> Value:
    midpoint: Value = uniform(word).astype(float) + 0.5 / QUANTILES
    return midpoint


@cache
def _graph(quantile: Callable[..., Value]) -> Graph:
    inputs = {"word": np.uint32, "location": np.float64, "scale": np.float64}
    return trace(lambda x: {"value": quantile(**x)}, inputs)


@lru_cache(maxsize=1024)
def _support(distribution: Distribution) -> Support:
    """From the quantiles themselves, since a library's distribution function differs between machines."""

    def values(numbers: Array) -> Array:
        location, scale = distribution.parameters
        word = np.clip(numbers, 0, QUANTILES - 1) << (32 - PROBABILITY_BITS)
        return evaluate(_graph(distribution.quantile), {"word": word, "location": location, "scale": scale})[
            "value"
        ]

    def count_up_to(limit: float) -> int:
        found = 0
        for stride in (_PROBES, 1):
            found += stride * int((values(found + stride * np.arange(1, _PROBES + 1) - 1) <= limit).sum())
        return min(found, QUANTILES)

    low, high = distribution.low, distribution.high
    first, stop = 0 if low is None else count_up_to(low), QUANTILES if high is None else count_up_to(high)
    # Rounding can put neighbouring quantiles out of order.
    inside = (None if low is None else np.nextafter(low, np.inf)), high
    least, greatest = np.sort(np.clip(values(np.array([first, stop - 1])), *inside)).tolist()
    return Support(first, max(stop - first, 0), least, greatest)
