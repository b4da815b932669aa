"""Integers of any width, as affine forms over int32 tensors whose ranges are known.

Every array here is int64, with one number for all neurons or one for each.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eventsnn.checks import INT32_MAX, INT32_MIN, Array


def in_int32(low: Any, high: Any) -> bool:
    return bool(np.min(low) >= INT32_MIN and np.max(high) <= INT32_MAX)


def toward_zero(dividend: Any, divisor: Any) -> Any:
    return (dividend - np.fmod(dividend, divisor)) // divisor


@dataclass(frozen=True, eq=False)
class Word:
    """An int32 tensor of the graph, with the least and the most that it can be."""

    name: str
    low: Any
    high: Any

    @property
    def peak(self) -> int:
        return int(max(-np.min(self.low), np.max(self.high)))


class Affine:
    """``constant + sum(word * factor for word, factor in terms.items())``. Its arithmetic writes no node."""

    def __init__(self, terms: dict[Word, Any] | None = None, constant: Any = 0) -> None:
        self.terms = {word: np.asarray(k, np.int64) for word, k in (terms or {}).items() if np.any(k)}
        self.constant = np.asarray(constant, np.int64)

    def __add__(self, other: Any) -> "Affine":
        other = _lifted(other)
        joined = {word: self.terms.get(word, 0) + factor for word, factor in other.terms.items()}
        return Affine(self.terms | joined, self.constant + other.constant)

    def __sub__(self, other: Any) -> "Affine":
        return self + _lifted(other) * -1

    def __mul__(self, scale: Any) -> "Affine":
        return Affine({word: factor * scale for word, factor in self.terms.items()}, self.constant * scale)

    def without(self, word: Word) -> "Affine":
        return Affine(self.terms | {word: 0}, self.constant)

    def replacing(self, word: Word, value: "Affine") -> "Affine":
        return self.without(word) + value * self.terms[word]

    def divmod(self, divisor: Any) -> tuple["Affine", "Affine"]:
        """Divide the factors and the constant toward zero, so that both parts keep each term's sign."""
        terms = {word: toward_zero(factor, divisor) for word, factor in self.terms.items()}
        quotient = Affine(terms, toward_zero(self.constant, divisor))
        return quotient, self - quotient * divisor

    @cached_property
    def _ranges(self) -> list[tuple[Array, Array]]:
        ends = [(factor * word.low, factor * word.high) for word, factor in self.terms.items()]
        return [(np.minimum(*pair), np.maximum(*pair)) for pair in (*ends, (self.constant,) * 2)]

    @cached_property
    def low(self) -> Any:
        return sum(low for low, _ in self._ranges)

    @cached_property
    def high(self) -> Any:
        return sum(high for _, high in self._ranges)

    @cached_property
    def fits(self) -> bool:
        """Whether int32 holds every factor and every partial sum, in whatever order a runtime adds."""
        low = sum(np.minimum(low, 0) for low, _ in self._ranges)
        high = sum(np.maximum(high, 0) for _, high in self._ranges)
        return in_int32(low, high) and all(in_int32(factor, factor) for factor in self.terms.values())


def _lifted(value: Any) -> Affine:
    return value if isinstance(value, Affine) else Affine(constant=value)


def affine(word: Word) -> Affine:
    return Affine({word: 1})
