"""`Background`: Poisson input, by inverse transform sampling.

A count is `least` plus the number of entries of the `cdf`, in 32 bits, that a random word exceeds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, Fixed, Kernel, register_lines, traced
from eventsnn.compiler.jit.intrinsics import any_lane
from eventsnn.compiler.random import fold_in
from eventsnn.compiler.trace import where
from eventsnn.model import Network
from eventsnn.ops.buffers import Index, Rows, iota, load, row, store, zeros
from eventsnn.ops.keys import RandomKeys, random_word, stream_keys
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.ops.scatter import Sums, add_input
from eventsnn.ops.tiles import tiling

# Below this mean, a draw for each event is cheaper than one for each neuron.
_GROUPED_BELOW = 1 / 64
_GROUP_MEAN, _LARGEST_GROUP = 4, 2**16
_NEVER = 2**32 - 1

_UNROLLED = 8  # comparisons between two tests for the end


def _poisson_cdf(mean: float) -> tuple[int, Array]:
    """Return the least count, and the Poisson distribution function from there on, in 32 bits."""
    from scipy.special import pdtr

    reach = 7 * math.sqrt(mean) + 12
    least = max(int(mean - reach), 0)
    shares = pdtr(np.arange(least, mean + reach), mean)
    cdf = np.clip(np.round(shares * 2**32) - 1, 0, _NEVER)
    return least, np.append(cdf, [_NEVER] * 3 * _UNROLLED).astype(np.uint32)


class PoissonBackground:
    """The network's background number `stream`. One draw serves a `group` of neurons."""

    def __init__(self, network: Network, stream: int, dtype: np.dtype[Any]) -> None:
        part = network.background[stream]
        self.target, self.key, self.stream = part.target, f"x{part.receptor}", stream
        self.weight: Any = checked_cast(f"{part.label}: weight", part.weight, dtype)[()]
        self.mean, self.group = part.mean(network.dt), 1
        if self.mean < _GROUPED_BELOW:
            self.group = _LARGEST_GROUP
            while self.group * self.mean > _GROUP_MEAN:
                self.group //= 2
        self.lanes = math.gcd(tiling(network.populations[part.target].size, dtype)[1], 8 * register_lines())
        self.least, self.cdf = _poisson_cdf(self.mean * self.group)
        # The binary search covers enough counts that few vectors hold a larger one.
        self.bits = next(
            (bits for bits in (2, 3) if (1 - self.cdf[2**bits - 1] / 2**32) * self.lanes < 0.2), 4
        )

    def delivery(self, sums: Any, neurons: range, keys: RandomKeys) -> Call:
        draw = _Draws(keys, np.uint32(self.stream), self.cdf, self.weight, neurons.start, neurons.stop)
        if self.group > 1:
            return DrawForGroups(draw=draw, sums=sums, group=self.group)
        return DrawForNeurons(
            draw=draw, sums=sums, least=np.int32(self.least), lanes=Fixed(self.lanes), bits=Fixed(self.bits)
        )


class _Draws(NamedTuple):
    """For the neurons from `low` to `high`."""

    keys: RandomKeys
    stream: np.uint32
    cdf: Array
    weight: np.number[Any]
    low: int
    high: int


class DrawForNeurons(Kernel):
    """Draw a count for every neuron, a vector at a time."""

    draw: _Draws
    sums: Rows
    least: np.int32
    bits: Fixed
    lanes: Fixed

    def run(a, start: int, stop: int) -> None:
        for t in range(start, stop):
            sample_key, step_key = stream_keys(a.draw.keys, a.draw.stream, t)
            for first in range(a.draw.low, a.draw.high, a.lanes):
                words = random_word(sample_key, step_key, iota(first, a.lanes))
                counts, place = _search(a, words), (1 << a.bits) - 1
                while _any_exceeds(a, words, place):
                    counts = _count(a, words, place, counts)
                    place += _UNROLLED
                _add(a, row(a.sums, t) + first, counts)


@traced
def _search(a: DrawForNeurons, words: Any) -> Any:
    """A binary search of the first entries, in which earlier comparisons select the entry for the next."""
    counts, masks = zeros(a.least, a.lanes), list[Any]()
    for bit in reversed(range(a.bits)):
        entries = [a.draw.cdf[k] for k in range(2**bit - 1, 2**a.bits - 1, 2 ** (bit + 1))]
        for mask in reversed(masks):
            entries = [where(mask, high, low) for low, high in zip(entries[::2], entries[1::2], strict=True)]
        masks.append(words > entries[0])
        counts = where(masks[-1], counts + 2**bit, counts)
    return counts


@traced
def _any_exceeds(a: DrawForNeurons, words: Any, place: Index) -> Any:
    return any_lane(words > a.draw.cdf[place])


@traced
def _count(a: DrawForNeurons, words: Any, place: Index, counts: Any) -> Any:
    for k in range(_UNROLLED):
        counts = where(words > a.draw.cdf[place + k], counts + 1, counts)
    return counts


@traced
def _add(a: DrawForNeurons, place: Index, counts: Any) -> None:
    sums = a.sums.data
    store(sums, place, load(sums, place, a.lanes) + (counts + a.least).astype(sums.dtype) * a.draw.weight)


class DrawForGroups(Kernel):
    """Draw a count for each `group` of neurons, and give each event to one at random (Poisson splitting)."""

    draw: _Draws
    sums: Sums
    group: int

    def run(a, start: int, stop: int) -> None:
        draw = a.draw
        for t in range(start, stop):
            sample_key, step_key = stream_keys(draw.keys, draw.stream, t)
            for group in range(draw.low // a.group, (draw.high + a.group - 1) // a.group):
                word, event = random_word(sample_key, step_key, group), 0
                while word > draw.cdf[event]:
                    neuron = _member(a, sample_key, word, group, event)
                    if draw.low <= neuron < draw.high:
                        add_input(a.sums, t, neuron, draw.weight)
                    event += 1


@traced
def _member(a: DrawForGroups, key: Any, word: Any, group: Index, event: Index) -> Any:
    chosen = fold_in(word ^ fold_in(key, group.astype(np.uint32)), a.tracer.index(event).astype(np.uint32))
    return group * a.group + (chosen.astype(np.int64) & (a.group - 1))
