"""A `Background` whose rate differs between neurons or times, by sequential inversion of the Poisson distribution.

It inverts the same random words as `background` does at all but the lowest rates, so a neuron's counts follow from its
own rate alone.
"""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, Fixed, Kernel, aligned, lanes_of, traced
from eventsnn.compiler.jit.intrinsics import any_lane
from eventsnn.compiler.trace import exp
from eventsnn.model import Network
from eventsnn.ops.buffers import STEP_OFFSET, Index, Rows, iota, load, row, store, zeros
from eventsnn.ops.keys import RandomKeys, random_word, stream_keys
from eventsnn.ops.neurons.lowering import checked_cast

_GUARD = 1e-3  # of a step: 0.3 / 0.1 must count as 3
_UNROLLED = 3  # terms between two tests for the end


class VaryingBackground:
    """The network's background number `stream`, which is drawn for each neuron."""

    group = 1

    def __init__(self, network: Network, stream: int, dtype: np.dtype[Any]) -> None:
        part = network.background[stream]
        self.target, self.key, self.stream = part.target, f"x{part.receptor}", stream
        self.weight: Any = checked_cast(f"{part.label}: weight", part.weight, dtype)[()]
        self.mean, self.lanes = part.mean(network.dt), lanes_of(dtype)
        self.rates = part.rate.reshape(len(part.rate) if part.interval else 1, -1)
        self.rows_per_step = network.dt / part.interval if part.interval else 0.0
        self.scale = part.sources * network.dt / 1000

    def delivery(self, sums: Any, neurons: range, keys: RandomKeys) -> Call:
        return DrawAtRates(
            keys=keys,
            stream=np.uint32(self.stream),
            rates=self.rates,
            rows=len(self.rates),
            columns=self.rates.shape[1],
            rows_per_step=self.rows_per_step,
            scale=self.scale,
            means=aligned(len(neurons) + self.lanes, np.float64),
            chances=aligned(len(neurons) + self.lanes, np.float64),
            loaded=np.full(1, -1),
            weight=self.weight,
            low=neurons.start,
            high=neurons.stop,
            sums=sums,
            lanes=Fixed(self.lanes),
        )


class DrawAtRates(Kernel):
    """Draw a count for the neurons from `low` to `high`, a vector at a time.

    `means` are theirs in row ``loaded[0]`` of the `rates`, and `chances` their probabilities of no spike.
    """

    keys: RandomKeys
    stream: np.uint32
    rates: Array  # [rows, columns], with one column for all neurons or one for each
    rows: int
    columns: int
    rows_per_step: float
    scale: float
    means: Array
    chances: Array
    loaded: Array
    weight: np.number[Any]
    low: int
    high: int
    sums: Rows
    lanes: Fixed

    def run(a, start: int, stop: int) -> None:
        for t in range(start, stop):
            now = int(min((a.keys.cursor[STEP_OFFSET] + t + _GUARD) * a.rows_per_step, a.rows - 1))
            if now != a.loaded[0]:
                a.loaded[0] = now
                for j in range(a.low, a.high):
                    a.means[j - a.low] = a.rates[now * a.columns + min(j, a.columns - 1)] * a.scale
                for first in range(0, a.high - a.low, a.lanes):
                    _set_chances(a, first)
            sample_key, step_key = stream_keys(a.keys, a.stream, t)
            for first in range(a.low, a.high, a.lanes):
                words = random_word(sample_key, step_key, iota(first, a.lanes))
                left, term, counts = _begin(a, words, first - a.low)
                k = 0
                while _any_left(left):
                    left, term, counts = _next_terms(a, first - a.low, k, left, term, counts)
                    k += _UNROLLED
                _add(a, row(a.sums, t) + first, counts)


@traced
def _set_chances(a: DrawAtRates, place: Index) -> None:
    store(a.chances, place, exp(-load(a.means, place, a.lanes)))


@traced
def _begin(a: DrawAtRates, words: Any, place: Index) -> tuple[Any, Any, Any]:
    """What is left of a uniform number after the distribution's first term, that term, and counts of 0."""
    term = load(a.chances, place, a.lanes)
    return (words.astype(np.float64) + 0.5) * 2.0**-32 - term, term, zeros(term, a.lanes)


@traced
def _any_left(left: Any) -> Any:
    return any_lane(left > 0)


@traced
def _next_terms(a: DrawAtRates, place: Index, k: Index, left: Any, term: Any, counts: Any) -> tuple[Any, ...]:
    means = load(a.means, place, a.lanes)
    for later in range(1, _UNROLLED + 1):
        counts = counts + (left > 0).astype(np.float64)
        term = term * (means * (1 / (a.tracer.index(k) + later).astype(np.float64)))
        left = left - term
    return left, term, counts


@traced
def _add(a: DrawAtRates, place: Index, counts: Any) -> None:
    sums = a.sums.data
    store(sums, place, load(sums, place, a.lanes) + counts.astype(sums.dtype) * a.weight)
