"""Exact arithmetic on wide integers, from the int32 operators that runtimes agree on.

OpenVINO computes int64 in 32 bits, and takes Div, Mod, MatMul and ReduceSum of integers through float32. So no node
here overflows int32, and none relies on a Div whose dividend float32 would round.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from eventsnn.checks import INT32_MAX, INT32_MIN, Array
from eventsnn.compiler.backends.onnx.affine import Affine, Word, affine, toward_zero
from eventsnn.compiler.backends.onnx.builder import OnnxBuilder

EXACT = 2**24  # float32 holds every integer below this
_ROUNDING = 2**9  # more than a division in float32 can add to a dividend of 32 bits
_LEAST_DIGIT = 7  # bits: rather than take shorter digits, a word is split


class Words:
    """Writes nodes on tensors whose last axis has `size` neurons."""

    def __init__(self, graph: OnnxBuilder, size: int) -> None:
        self.graph, self.size = graph, size
        self._names: dict[bytes, str] = {}

    def constant(self, values: Any, name: str = "") -> Word:
        """Where the same values are needed later, they keep the `name`."""
        values = np.asarray(values, np.int64)
        values = values if np.ptp(values) else values.flat[0]
        if name or values.tobytes() not in self._names:
            stored, name = values.astype(np.int32), name or f"c{len(self.graph.tensors)}"
            self._names[values.tobytes()] = self.graph.tensor(stored, name)
        return Word(self._names[values.tobytes()], values, values)

    def _spread(self, constant: str, like: str) -> str:
        """A constant that no runtime sees as a single number."""
        node, zero = self.graph.node, self.constant(0).name
        if self.size == 1:
            return node("Add", node("Clip", like, zero, zero), constant)
        return node("Expand", constant, self.graph.constant([self.size]))

    def scaled(self, operator: str, name: str, by: Any) -> str:
        """``"Mul"`` or ``"Div"``. tract takes a single integer there for a mask, and then cannot load a Scan."""
        return self.graph.node(operator, name, self._spread(self.constant(by).name, name))

    def word(self, x: Affine) -> Word:
        """Evaluate a form that fits."""
        assert x.fits
        node, total = self.graph.node, ""
        for word, factor in x.terms.items():
            if total and (factor == -1).all():
                total = node("Sub", total, word.name)
            else:
                term = word.name if (factor == 1).all() else self.scaled("Mul", word.name, factor)
                total = node("Add", total, term) if total else term
        if not total:
            return self.constant(x.constant)
        total = node("Add", total, self.constant(x.constant).name) if x.constant.any() else total
        return Word(total, x.low, x.high)

    def flag(self, condition: str) -> Word:
        return Word(self.graph.cast(condition, np.int32), 0, 1)

    def compare(self, operator: str, a: Affine, b: Affine) -> str:
        if a.fits and b.fits:
            return self.graph.node(operator, self.word(a).name, self.word(b).name)
        return self.graph.node(operator, self.clip(a - b, -1, 1).name, self.constant(0).name)

    def extreme(self, operator: str, a: Word, b: Word) -> Word:
        """``"Min"`` or ``"Max"``."""
        for lesser, greater in ((a, b), (b, a)):
            if np.all(lesser.high <= greater.low):
                return lesser if operator == "Min" else greater
        names = [a.name, b.name]
        for place, one in enumerate((a, b)):
            if one.name in self.graph.fixed and one.peak > EXACT:
                # OpenVINO joins a Min and a Max of single numbers into a clamp, whose bounds are float32.
                names[place] = self._spread(one.name, names[1 - place])
        choose = np.minimum if operator == "Min" else np.maximum
        return Word(self.graph.node(operator, *names), choose(a.low, b.low), choose(a.high, b.high))

    def clip(self, x: Affine, low: Any, high: Any) -> Word:
        """Saturate a form of any width at bounds that lie in int32."""
        word = self.word(x) if x.fits else self._saturated(x, low, high)
        return self.extreme("Min", self.extreme("Max", word, self.constant(low)), self.constant(high))

    def _saturated(self, x: Affine, low: Any, high: Any) -> Word:
        """A word that equals `x` within the bounds, and lies on the same side of them otherwise."""
        for word, factor in x.terms.items():
            # From some value on, one term saturates the sum whatever the others are.
            rest, safe = x.without(word), np.where(factor, factor, 1)
            gaps = low - rest.high, high - rest.low
            ends = np.minimum(*(gap // safe for gap in gaps)), np.maximum(*(-(-gap // safe) for gap in gaps))
            bounds = (np.clip(end, word.low, word.high) for end in ends)
            if (narrowed := x.replacing(word, affine(self.clip(affine(word), *bounds)))).fits:
                return self.word(narrowed)
        for word in x.terms:
            if (rest := x.without(word)).fits and (x - rest).fits:
                return self._saturating_add(self.word(rest), self.word(x - rest))

        # Otherwise saturate the upper digits first, a little beyond the bounds.
        bits, upper, lower = self._digits(x, 24, lambda part, _: np.max(part.high - part.low) < 2**28)
        reach = (low - lower.high) >> bits, ((high - lower.low) >> bits) + 1
        top = self.clip(upper, np.min(reach[0]), np.max(reach[1]))
        if (narrowed := affine(top) * 2**bits + lower).fits:
            return self.word(narrowed)
        limits = INT32_MIN >> bits, INT32_MAX >> bits
        inside = self.clip(affine(top), *limits)
        excess = (end - np.clip(end, *limits) for end in (top.low, top.high))
        beyond = Word(self.graph.node("Sub", top.name, inside.name), *excess)
        parts = affine(inside) * 2**bits, affine(beyond) * 2**bits + lower
        return self._saturating_add(*map(self.word, parts))

    def _saturating_add(self, a: Word, b: Word) -> Word:
        """Clip `b` to the room that `a` leaves in int32, and add."""
        ends = [np.clip(end, INT32_MIN, INT32_MAX) for end in (a.low + b.low, a.high + b.high)]
        for limit, side, cut in ((INT32_MIN, "Min", "Max"), (INT32_MAX, "Max", "Min")):
            taken = self.extreme(side, a, self.constant(0))
            room = self.graph.node("Sub", self.constant(limit).name, taken.name)
            b = self.extreme(cut, b, Word(room, limit - taken.high, limit - taken.low))
        return Word(self.graph.node("Add", a.name, b.name), *ends)

    def split(self, word: Word, divisor: Any) -> tuple[Word, Word]:
        """Return a quotient and a remainder, both of the word's sign. The remainder may pass the divisor a little."""
        node, dividend, slack = self.graph.node, word.name, 0
        if word.peak >= EXACT:
            # With this taken off, a runtime that rounds the dividend still never finds too large a quotient.
            margin = node("Clip", word.name, self.constant(-_ROUNDING).name, self.constant(_ROUNDING).name)
            dividend, slack = node("Sub", word.name, margin), 2 * _ROUNDING
        quotient = self.scaled("Div", dividend, divisor)
        low, high = np.minimum(word.low, 0), np.maximum(word.high, 0)
        remainder, most = node("Sub", word.name, self.scaled("Mul", quotient, divisor)), divisor - 1 + slack
        return (
            Word(quotient, toward_zero(low, divisor), toward_zero(high, divisor)),
            Word(remainder, np.maximum(low, -most), np.minimum(high, most)),
        )

    def _with_split(self, x: Affine, word: Word, divisor: Any) -> Affine:
        quotient, remainder = self.split(word, divisor)
        return x.replacing(word, Affine({quotient: divisor, remainder: 1}))

    def _digits(
        self, x: Affine, most: int, small: Callable[[Affine, int], Any]
    ) -> tuple[int, Affine, Affine]:
        """Write `x` as ``upper * 2**bits + lower``, with as many bits up to `most` as leave `lower` small."""
        while True:
            for bits in range(most, min(most, _LEAST_DIGIT) - 1, -1):
                upper, lower = x.divmod(2**bits)
                if not lower.terms or small(lower, 2**bits):
                    return bits, upper, lower
            widest = max(lower.terms, key=lambda word: word.peak)
            width = widest.peak.bit_length()
            # A split at the divisor itself takes the upper half out of the division.
            at = most if width / 2 <= most <= 16 < width else (width + 1) // 2
            x = self._with_split(x, widest, 2**at)

    def shift(self, x: Affine, bits: int, down: bool = True) -> Affine:
        """Long division by ``2**bits``. It rounds down, or toward zero, for which `x` must be a single term."""

        def divisible(part: Affine, divisor: int) -> bool:
            return _small(part + _lift(part, divisor) * divisor * down)

        while bits:
            done, upper, lower = self._digits(x, bits, divisible)
            x, bits = upper + self._short_division(lower, 2**done, down), bits - done
        return x

    def _short_division(self, x: Affine, divisor: Any, down: bool) -> Affine:
        """One Div, for a form that is small."""
        lift: Array = _lift(x, divisor) * down
        x += lift * divisor
        low, high = toward_zero(x.low, divisor), toward_zero(x.high, divisor)
        if np.all(low == high):
            return Affine(constant=low - lift)
        return affine(Word(self.scaled("Div", self.word(x).name, divisor), low, high)) - lift

    def divide(self, x: Affine, divisor: Any) -> Affine:
        """Divide by positive numbers, toward zero."""
        if _small(x):
            return self._short_division(x, divisor, down=False)
        power_of_two = not np.ndim(divisor) and int(divisor).bit_count() == 1
        if power_of_two and len(x.terms) == 1 and not x.constant.any():
            return self.shift(x, int(divisor).bit_length() - 1, down=False)

        # Round down, having raised a negative dividend. Once each word is divided, few divisors are left in the rest.
        negative = self.flag(self.compare("Less", x, Affine()))
        for word in list(x.terms):
            x = self._with_split(x, word, divisor)
        quotient, rest = (x + Affine({negative: divisor - 1})).divmod(divisor)
        lift: Array = -(rest.low // divisor)
        quotient, rest = quotient - lift, rest + lift * divisor
        if _small(rest):
            return quotient + self._short_division(rest, divisor, down=False)
        for bit in reversed(range(int(np.max(rest.high // divisor)).bit_length())):
            taken = affine(self.flag(self.compare("GreaterOrEqual", rest, Affine(constant=divisor << bit))))
            quotient, rest = quotient + taken * 2**bit, rest - taken * (divisor << bit)
        return quotient


def _lift(x: Affine, divisor: Any) -> Any:
    """How many divisors make `x` no less than 0, from where Div rounds down."""
    return -(np.minimum(x.low, 0) // divisor)


def _small(x: Affine) -> bool:
    """Whether every runtime divides it exactly."""
    return x.fits and max(-np.min(x.low), np.max(x.high)) < EXACT
