"""Dropout, which mutes a neuron for the whole of a sample: the rule, and the CPU's kernel."""

from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Fixed, Kernel, traced
from eventsnn.compiler.random import PROBABILITY_BITS, bernoulli, fold_in
from eventsnn.compiler.trace import Value, where
from eventsnn.ops.buffers import SAMPLE, Index, iota, store


class Dropout(NamedTuple):
    """A population's stream of random numbers, its probability in the form that `bernoulli` takes, and 1 / (1 - p)."""

    stream: Any
    limit: Any
    scale: Any

    @classmethod
    def of(cls, stream: int, probability: float, dtype: np.dtype[Any]) -> "Dropout":
        return cls(
            np.uint32(stream), np.uint32(probability * 2**PROBABILITY_BITS), dtype.type(1 / (1 - probability))
        )


def keep_factor(dropout: Dropout, key: Value, neuron: Value) -> Value:
    """The factor on what a neuron sends in the sample with this key. The encoder draws from the key uninverted."""
    dropped = bernoulli(fold_in(key ^ 0xFFFFFFFF, dropout.stream), neuron.astype(np.uint32), dropout.limit)
    return where(dropped, 0, dropout.scale)


class DrawDropout(Kernel):
    dropout: Dropout
    cursor: Array
    keys: Array
    dropout_mask: Array
    width: int
    lanes: Fixed

    def run(a, start: int, stop: int) -> None:
        for first in range(0, a.width, a.lanes):
            _draw(a, a.keys[a.cursor[SAMPLE]], first)


@traced
def _draw(a: DrawDropout, key: Any, first: Index) -> None:
    store(a.dropout_mask, first, keep_factor(a.dropout, key, iota(first, a.lanes)))
