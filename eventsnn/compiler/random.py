"""Counter-based random numbers, which any device can repeat.

Words are NumPy arrays or traced values that wrap, and ``uint32`` unless a function says otherwise.
"""

from typing import Any

import numpy as np

from eventsnn.compiler.elementary import log_reduced, polynomial
from eventsnn.compiler.trace import Value

PROBABILITY_BITS = 24


def mix(x: Any) -> Any:
    """Chris Wellons's lowbias32 hash."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def fold_in(key: Any, counter: Any) -> Any:
    """Return the random word number `counter` of `key`, which can serve as a key in turn."""
    return mix(key + (counter + 1) * 0x9E3779B9)


def bernoulli(key: Any, counter: Any, limit: Any) -> Any:
    """True with probability ``limit / 2**24``.

    The Poisson encoder fires input ``j`` at step ``t`` if ``bernoulli(branch(mix(seed), t), j, limit)``, where
    ``limit = floor(float32(x) * float32(peak * 2**24))`` and the product is rounded to float32.
    """
    return (fold_in(key, counter) >> (32 - PROBABILITY_BITS)) < limit


def uniform(word: Value) -> Value:
    """A float32 in ``[0, 1)``, in steps of ``2**-24``."""
    fraction: Value = (word >> (32 - PROBABILITY_BITS)).astype(np.int32).astype(
        np.float32
    ) * 2.0**-PROBABILITY_BITS
    return fraction


# Minimax fits of log2(1 + f) / f, and of sqrt(2) * erfinv(x) / x as a ratio in w = -log2(1 - x * x) up to 23. In w it
# is smooth: Giles, "Approximating the erfinv function" (2011).
_LOG2 = 1.44269973, -0.721375877, 0.480464983, -0.358961618, 0.297263087, -0.272700179, 0.170635559
_ABOVE = 1.25331449, 0.345382554, 0.0491586632, 0.00455723495, 0.000263895248, 1.68002123e-06
_BELOW = 1, 0.0941148455, 0.0158693928, 0.00105849762, 2.8255883e-05


def normal(word: Value) -> Value:
    """A float32 from the inverse of the normal distribution function, at the middle of a step of `uniform`.

    It is right to 6 digits, and reaches 5.4 standard deviations.
    """
    x = 2 * uniform(word) - (1 - 2.0**-PROBABILITY_BITS)
    k, f = log_reduced((1 - x) * (1 + x))
    w = -k - f * polynomial(f, _LOG2)
    deviate: Value = x * polynomial(w, _ABOVE) / polynomial(w, _BELOW)
    return deviate


DISTRIBUTIONS = {"rand": uniform, "randn": normal}


def splitmix64(key: Any, counter: Any) -> Any:
    """Output number `counter` of Vigna's SplitMix64 from the seed `key`, both ``uint64``. It can be a key in turn."""
    x = key + (counter + 1) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def below(word: Any, count: Any) -> Any:
    """The int32 ``word * count >> 64``, from a ``uint64``. With a 32-bit word, some of 10**7 would be 0.2% likelier."""
    count = count.astype(np.uint32).astype(np.uint64)
    return (((word >> 32) * count + ((word & 0xFFFFFFFF) * count >> 32)) >> 32).astype(np.int32)
