"""A `Tracer` for the integer step. It follows each value's range, and writes what the engine does in 64 bits in 32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import INT32_MAX, INT32_MIN, Array
from eventsnn.compiler.backends.onnx.affine import (
    Affine,
    Word,
    affine,
    in_int32,
    toward_zero,
)
from eventsnn.compiler.backends.onnx.builder import OnnxBuilder
from eventsnn.compiler.backends.onnx.words import Words
from eventsnn.compiler.operations import OPERATIONS
from eventsnn.compiler.trace import BOOL, Tracer, Value
from eventsnn.errors import UnsupportedError


@dataclass(frozen=True)
class Extreme:
    """A Min or Max that is too wide for int32. It waits for the other bound, which usually follows."""

    operator: str
    operands: tuple["Affine | Extreme", ...]
    low: Any
    high: Any


class Int32Builder(Tracer):
    """One population's step. An integer's `ref` is an `Affine` or an `Extreme`, and a boolean's is its name."""

    def __init__(self, graph: OnnxBuilder, size: int, zeros: str) -> None:
        self.graph, self.words, self.zeros = graph, Words(graph, size), zeros

    def read(self, name: str, low: Any, high: Any) -> Value:
        return Value(
            self, affine(Word(name, np.maximum(low, INT32_MIN), np.minimum(high, INT32_MAX))), np.int32
        )

    def stored(self, name: str, values: Array) -> Value:
        return Value(self, Affine(constant=self.words.constant(values, name).low), np.int32)

    def name(self, value: Value) -> str:
        """The int32 tensor of a result, ``[batch, neurons]`` even where it is a constant."""
        name = self._word(value.ref).name
        return self.graph.node("Add", self.zeros, name) if name in self.graph.fixed else name

    def constant(self, number: float, dtype: np.dtype[Any]) -> Affine:
        return Affine(constant=number)

    def emit(self, operation: str, operands: tuple[Value, ...], dtype: np.dtype[Any]) -> Any:
        refs, spelling = [x.ref for x in operands], OPERATIONS[operation].spelling("onnx", operands[-1].dtype)
        if operation in ("neg", "abs") or not (spelling or operation == "shr"):
            return self.expand(operation, operands)
        if operation in ("and", "or", "not"):
            # OpenVINO fuses a logical operator with the Where that follows, and then runs both in float32.
            held = sum((affine(self.words.flag(ref)) for ref in refs), Affine())
            operator, count = {"and": ("Greater", 1), "or": ("Greater", 0), "not": ("Less", 1)}[operation]
            return self.words.compare(operator, held, Affine(constant=count))
        if operation == "cast":
            # The step narrows only values that it has bounded.
            return affine(self.words.flag(refs[0])) if operands[0].dtype == BOOL else refs[0]
        if operation in ("min", "max"):
            choose, (a, b) = np.minimum if operation == "min" else np.maximum, refs
            found = Extreme(spelling, (a, b), choose(a.low, b.low), choose(a.high, b.high))
            return affine(self._word(found)) if in_int32(found.low, found.high) else found
        if operation == "where":
            return self._where(refs[0], *map(self._affine, refs[1:]))
        if dtype == BOOL:
            return self.words.compare(spelling, *map(self._affine, refs))
        return self._arithmetic(operation, self._affine(refs[0]), self._affine(refs[-1]))

    def _arithmetic(self, operation: str, a: Affine, b: Affine) -> Affine:
        if operation in ("add", "sub"):
            total = a + b if operation == "add" else a - b
            return affine(self.words.word(total)) if a.terms and b.terms and total.fits else total
        if operation == "mul" and not (a.terms and b.terms):
            return a * b.constant if a.terms else b * a.constant
        if operation == "shr":
            bits = int(b.constant)
            return self._within(self.words.shift(a, bits), a.low >> bits, a.high >> bits)
        if operation == "div" and not b.terms and b.constant.min() > 0:
            ends = (toward_zero(end, b.constant) for end in (a.low, a.high))
            return self._within(self.words.divide(a, b.constant), *ends)
        raise UnsupportedError(
            f"The step has an integer {operation!r} that the ONNX export cannot make exact."
        )

    def _within(self, x: Affine, low: Any, high: Any) -> Affine:
        """The same value, whose range is known to be narrower than that of its terms."""
        if not x.terms or not in_int32(low, high):
            return x
        return affine(Word(self.words.clip(x, INT32_MIN, INT32_MAX).name, low, high))

    def _where(self, condition: str, yes: Affine, no: Affine) -> Affine:
        words, node = self.words, self.graph.node
        if yes.fits and no.fits:
            name = node("Where", condition, words.word(yes).name, words.word(no).name)
            return affine(Word(name, np.minimum(yes.low, no.low), np.maximum(yes.high, no.high)))
        flag, change = words.flag(condition), yes - no
        masked = {
            Word(node("Mul", flag.name, word.name), np.minimum(word.low, 0), np.maximum(word.high, 0)): factor
            for word, factor in change.terms.items()
        }
        return no + Affine(masked | {flag: change.constant})

    def _affine(self, x: Affine | Extreme) -> Affine:
        if isinstance(x, Affine):
            return x
        a, b = map(self._affine, x.operands)
        return self._where(self.words.compare("Less" if x.operator == "Min" else "Greater", a, b), a, b)

    def _word(self, x: Affine | Extreme) -> Word:
        low, high = np.clip([np.min(x.low), np.max(x.high)], INT32_MIN, INT32_MAX)

        def clipped(part: Affine | Extreme) -> Word:
            if isinstance(part, Extreme):
                return self.words.extreme(part.operator, *map(clipped, part.operands))
            return self.words.word(part) if part.fits else self.words.clip(part, low, high)

        return clipped(x)
