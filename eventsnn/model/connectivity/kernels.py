"""The generator's kernels. Their results are part of the stored form of a rule, so a change needs a new version.

Rows are targets. Every number is a hash of a key, the target, and the synapse's place in the target's row.
"""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Kernel, traced
from eventsnn.compiler.jit.intrinsics import count_ones
from eventsnn.compiler.random import PROBABILITY_BITS, below, splitmix64
from eventsnn.compiler.trace import clip

# Several registers, whose long chains of operations overlap. A row's last lanes spill into the next row.
_LANES = 32


def split_total(key: np.uint64, total: int, shape: tuple[int, int], barred: range, targets: range) -> Array:
    """The in-degrees of some targets, when `total` synapses fall evenly on all pairs but ``(j, j)`` for `barred` j."""
    degrees = np.zeros(len(targets), np.int64)
    degrees[:1] = total
    _SplitTotal(
        key=key,
        degrees=degrees,
        root=1 << (shape[1] - 1).bit_length(),
        sources=shape[0],
        targets=shape[1],
        barred_start=barred.start,
        barred_stop=barred.stop,
    )(targets.start, targets.stop)
    return degrees


class _SplitTotal(Kernel):
    """Sample a multinomial distribution by halving the targets. A node's count lies at its first wanted target."""

    key: np.uint64
    degrees: Array
    root: int
    sources: int
    targets: int
    barred_start: int
    barred_stop: int

    def run(a, start: int, stop: int) -> None:
        size = a.root
        while size > 1 and start < stop:
            for low in range(start - start % size, stop, size):
                middle, place = low + size // 2, max(low - start, 0)
                part, whole = _pairs(a, low, middle), _pairs(a, low, low + size)
                count, key = a.degrees[place], _hash(a.key, middle)
                # A binomial draw: each trial compares a uniform number with part / whole, one binary digit at a
                # time, and every digit decides half of the open trials.
                left, undecided, used = 0, count, 0
                while undecided and 0 < part < whole:
                    full = undecided // 64
                    ones = count_ones(_hash(key, used + full) & np.uint64((1 << undecided % 64) - 1))
                    for word in range(used, used + full):
                        ones += count_ones(_hash(key, word))
                    used += full + 1
                    part *= 2
                    if part >= whole:
                        left, undecided, part = left + undecided - ones, ones, part - whole
                    else:
                        undecided -= ones
                if part == whole:
                    left = count
                a.degrees[place] = left
                if middle < stop:
                    a.degrees[max(middle - start, 0)] = count - left
            size //= 2


@traced
def _hash(key: Any, counter: Any) -> Any:
    return splitmix64(key, key.tracer.index(counter).astype(np.uint64))


@traced
def _pairs(a: _SplitTotal, low: Any, high: Any) -> Any:
    """How many pairs with a target from `low` to `high` may be connected."""

    def within(start: Any, stop: Any) -> Any:
        return clip(high, start, stop) - clip(low, start, stop)

    return a.sources * within(0, a.targets) - within(a.barred_start, a.barred_stop)


def draw_sources(key: np.uint64, first: int, indptr: Array, sources: range, self_connections: bool) -> Array:
    """Uniform picks among the `sources`, for the rows of consecutive targets from `first`."""
    out = np.empty(indptr[-1] + _LANES, np.int32)
    _DrawSources(
        key=key,
        indptr=indptr,
        out=out,
        low=sources.start,
        high=sources.stop,
        barring=int(not self_connections),
    )(first, first + indptr.size - 1)
    return out[:-_LANES]


class _DrawSources(Kernel):
    key: np.uint64
    indptr: Array
    out: Any
    low: int
    high: int
    barring: int

    def run(a, start: int, stop: int) -> None:
        for j in range(start, stop):
            key, begin = _hash(a.key, j), a.indptr[j - start]
            barred = j if a.barring and a.low <= j < a.high else a.high
            for k in range(0, a.indptr[j - start + 1] - begin, _LANES):
                _store_sources(a, begin + k, _words(key, k), barred)


@traced
def _words(key: Any, k: Any) -> Any:
    return _hash(key, key.tracer.ramp(_LANES).astype(np.int64) + k)


@traced
def _store_sources(a: _DrawSources, place: Any, words: Any, barred: Any) -> None:
    choices = a.high - a.low - (barred < a.high).astype(np.int64)
    picks = below(words, choices) + a.tracer.index(a.low).astype(np.int32)
    a.out[place] = picks + (picks >= barred.astype(np.int32)).astype(np.int32)


def draw_values(distribution: Any, key: np.uint64, first: int, indptr: Array, dtype: np.dtype[Any]) -> Array:
    """A value of the `Distribution` for each synapse, in rows as for `draw_sources`."""
    out, (location, scale) = np.empty(indptr[-1] + _LANES, dtype), distribution.parameters
    _DrawValues(
        key=key,
        indptr=indptr,
        out=out,
        family=type(distribution),
        location=location,
        scale=scale,
        support=distribution.support,
    )(first, first + indptr.size - 1)
    return out[:-_LANES]


class _DrawValues(Kernel):
    key: np.uint64
    indptr: Array
    out: Any
    family: Any
    location: float
    scale: float
    support: Any

    def run(a, start: int, stop: int) -> None:
        for j in range(start, stop):
            key, begin = _hash(a.key, j), a.indptr[j - start]
            for k in range(0, a.indptr[j - start + 1] - begin, _LANES):
                _store_values(a, begin + k, _words(key, k))


@traced
def _store_values(a: _DrawValues, place: Any, words: Any) -> None:
    support = a.support
    number = below(words, support.quantiles).astype(np.uint32) + support.first.astype(np.uint32)
    value = a.family.quantile(number << (32 - PROBABILITY_BITS), a.location, a.scale)
    a.out[place] = clip(value, support.least, support.greatest)
