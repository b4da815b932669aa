"""Kernels that draw Poisson input. A count is the number of `limits` that a random word exceeds, plus `least`."""

from typing import Any

import numpy as np

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.kernels.buffers import FIRST, ORIGIN, SAMPLE, row, zeros
from eventsnn.engine.kernels.inputs import add_input
from eventsnn.engine.randomness import branch, mix
from eventsnn.engine.trace import Value

# Keeps these draws apart from an encoder's that have the same key.
_SALT = 0x6A09E667
LIMITS_AT_ONCE = 8


@traced
def keys_of(a: Arguments, t: Any) -> tuple[Value, Value]:
    """The keys of the sample and of its step."""
    sample, step = a.cursor[SAMPLE], a.cursor[ORIGIN] + t
    key = (
        branch(mix(a.seed), (a.cursor[FIRST] + sample).astype(np.uint32))
        if a.keys is None
        else a.keys[sample]
    )
    key = branch(key ^ _SALT, a.stream)
    return key, branch(branch(key ^ _SALT, (step >> 32).astype(np.uint32)), step.astype(np.uint32))


@traced
def word_of(key: Any, moment: Any, unit: Any) -> Any:
    # With one hash, some steps would repeat the draws of others, shifted along the population.
    return mix(branch(key, unit.astype(np.uint32)) ^ moment)


@traced
def units_from(a: Arguments, first: Any) -> Any:
    return a.tracer.ramp(a.lanes) + a.tracer.index(first).astype(np.int32)


@traced
def exceeds(a: Arguments, words: Any, place: Any) -> Any:
    """One bit for each word that is above a limit."""
    return Value(a.tracer, a.tracer.bits(words > a.limits[place]), np.int64)


@traced
def _count(a: Arguments, words: Any, place: Any, counts: Any) -> Any:
    for k in range(LIMITS_AT_ONCE):
        counts = counts + (words > a.limits[a.tracer.index(place) + k]).astype(np.int32)
    return counts


@traced
def _add(a: Arguments, place: Any, counts: Any) -> None:
    sums = a.sums.data
    sums.store(place, sums.load(place, a.lanes) + (counts + a.least).astype(sums.dtype) * a.weight)


def draw_each(a: Arguments, start: int, stop: int) -> None:
    """Draw a count for every neuron from `low` to `high`."""
    for t in range(start, stop):
        key, moment = keys_of(a, t)
        for first in range(a.low, a.high, a.lanes):
            words = word_of(key, moment, units_from(a, first))
            counts, place = _count(a, words, 0, zeros(a.least, a.lanes)), LIMITS_AT_ONCE
            while exceeds(a, words, place):
                counts = _count(a, words, place, counts)
                place += LIMITS_AT_ONCE
            _add(a, row(a.sums, t) + first, counts)


@traced
def _member(a: Arguments, key: Any, word: Any, group: Any, number: Any) -> Any:
    chosen = branch(word ^ branch(key, group.astype(np.uint32)), a.tracer.index(number).astype(np.uint32))
    return group * a.group + (chosen.astype(np.int64) & (a.group - 1))


def draw_grouped(a: Arguments, start: int, stop: int) -> None:
    """Draw a count for each `group` of neurons and deal it out evenly, which leaves them independent."""
    for t in range(start, stop):
        key, moment = keys_of(a, t)
        for group in range(a.low // a.group, (a.high + a.group - 1) // a.group):
            word, number = word_of(key, moment, group), 0
            while word > a.limits[number]:
                neuron = _member(a, key, word, group, number)
                if a.low <= neuron < a.high:
                    add_input(a.sums, t, neuron, a.weight)
                number += 1
