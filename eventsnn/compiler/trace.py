"""Symbolic values. Arithmetic on them goes to their `Tracer`, which records it as a graph or emits it as code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from eventsnn.compiler.operations import OPERATIONS

BOOL = np.dtype(bool)
Values = Mapping[str, "Value"]


class Tracer(ABC):
    @abstractmethod
    def constant(self, number: float, dtype: np.dtype[Any]) -> Any:
        """Return the handle of a number."""

    @abstractmethod
    def emit(self, operation: str, operands: tuple["Value", ...], dtype: np.dtype[Any]) -> Any:
        """Return the handle of the result, which has this dtype."""

    def lift(self, value: Any, dtype: np.dtype[Any]) -> "Value":
        if isinstance(value, Value):
            if value.dtype != dtype:
                raise TypeError(f"A {value.dtype} meets a {dtype}: cast one of them.")
            return value
        return Value(self, self.constant(value, dtype), dtype, value)

    def apply(self, operation: str, operands: Sequence[Any], dtype: Any = None) -> "Value":
        """Check the operation's type rule, and emit it. Only a cast or a view needs a `dtype`."""
        rule, conditions = OPERATIONS[operation], int(operation == "where")
        # A Python number takes the dtype of the value beside it, so it never promotes float32.
        shared = next(operand.dtype for operand in operands[conditions:] if isinstance(operand, Value))
        if shared.kind not in rule.kinds:
            raise TypeError(f"The operation {operation!r} takes no {shared}.")
        lifted = tuple(self.lift(x, BOOL if k < conditions else shared) for k, x in enumerate(operands))
        dtype = np.dtype(dtype) if rule.result == "given" else BOOL if rule.result == "bool" else shared
        return Value(self, self.emit(operation, lifted, dtype), dtype)

    def expand(self, operation: str, operands: tuple["Value", ...]) -> Any:
        """Emit an operation in terms of others."""
        expansion = OPERATIONS[operation].expansion
        assert expansion is not None, f"{type(self).__name__} has no spelling of {operation!r}"
        return expansion(*operands).ref


def _operator(operation: str, reflected: bool = False) -> Callable[..., "Value"]:
    def apply(*operands: Any) -> "Value":
        tracer = next(operand.tracer for operand in operands if isinstance(operand, Value))
        return tracer.apply(operation, operands[::-1] if reflected else operands)

    return apply


class Value:
    """A number, or one for each neuron. `ref` is the tracer's own handle; `number` is set for a constant."""

    __slots__ = ("dtype", "number", "ref", "tracer")

    def __init__(self, tracer: Tracer, ref: Any, dtype: Any, number: float | None = None) -> None:
        self.tracer, self.ref, self.dtype, self.number = tracer, ref, np.dtype(dtype), number

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __gt__, __ge__, __lt__, __le__ = _operator("gt"), _operator("ge"), _operator("lt"), _operator("le")
    __and__, __or__, __invert__ = _operator("and"), _operator("or"), _operator("not")
    __rshift__, __lshift__, __xor__ = _operator("shr"), _operator("shl"), _operator("xor")

    def __neg__(self) -> "Value":
        return self.tracer.apply("neg", (self,))

    def __abs__(self) -> "Value":
        return self.tracer.apply("abs", (self,))

    def astype(self, dtype: Any) -> "Value":
        return self if self.dtype == dtype else self.tracer.apply("cast", (self,), dtype)

    def view(self, dtype: Any) -> "Value":
        return self.tracer.apply("view", (self,), dtype)

    def __bool__(self) -> bool:
        raise TypeError("A traced value has no truth. Use where().")


minimum, maximum, where = _operator("min"), _operator("max"), _operator("where")
equal, differs, fmuladd = _operator("eq"), _operator("ne"), _operator("fmuladd")
floor, sqrt, exp, log, tanh, power = map(_operator, ("floor", "sqrt", "exp", "log", "tanh", "pow"))
exprel, exprelr = _operator("exprel"), _operator("exprelr")
native_exp, native_expm1, native_log = map(_operator, ("native_exp", "native_expm1", "native_log"))
surrogate, stop_gradient = _operator("surrogate"), _operator("stop_gradient")


def clip(value: Value, low: Any, high: Any) -> Value:
    return minimum(maximum(value, low), high)


def flush(value: Value) -> Value:
    """Return 0 for a tiny float. Left alone, one that decays sticks at a denormal, which is slow to multiply."""
    return value.tracer.apply("flush", (value, 2.0**-100 if value.dtype == np.float32 else 2.0**-895))
