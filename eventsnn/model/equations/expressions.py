"""Tracing the syntax tree of an expression."""

import ast
import inspect
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eventsnn.compiler.trace import Tracer, Value, differs, equal, floor, maximum, minimum, surrogate, where
from eventsnn.model.equations.functions import CONSTANTS, FUNCTIONS, power
from eventsnn.model.equations.syntax import Line

REAL = np.dtype(np.float64)
_FAR = 1e30  # the distance of a condition that is no comparison

_ARITHMETIC: dict[type, Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: power,
    ast.FloorDiv: lambda a, b: floor(a / b),
    ast.Mod: lambda a, b: a - b * floor(a / b),
}
_COMPARISONS: dict[type, Callable[[Value, Value], tuple[Value, Value]]] = {
    ast.Gt: lambda a, b: (a > b, a - b),
    ast.GtE: lambda a, b: (a >= b, a - b),
    ast.Lt: lambda a, b: (a < b, b - a),
    ast.LtE: lambda a, b: (a <= b, b - a),
    ast.Eq: lambda a, b: (equal(a, b), -abs(a - b)),
    ast.NotEq: lambda a, b: (differs(a, b), abs(a - b)),
}


class Condition(NamedTuple):
    """A boolean, and a signed distance that is positive where it holds."""

    holds: Value
    distance: Value

    @classmethod
    def of(cls, value: "Value | Condition") -> "Condition":
        if isinstance(value, Condition):
            return value
        holds = differs(value, 0) if value.dtype.kind == "f" else value
        return cls(holds, where(holds, holds.tracer.lift(_FAR, REAL), -_FAR))

    def both(self, other: "Condition") -> "Condition":
        return Condition(self.holds & other.holds, minimum(self.distance, other.distance))

    def either(self, other: "Condition") -> "Condition":
        return Condition(self.holds | other.holds, maximum(self.distance, other.distance))

    @property
    def spike(self) -> Value:
        """1 or 0, with the surrogate gradient."""
        return surrogate(self.holds.astype(REAL), self.distance)


def as_number(value: Value | Condition) -> Value:
    return value.holds.astype(REAL) if isinstance(value, Condition) else value


class Scope:
    """The values of names at one moment. A subexpression is traced when it is read."""

    def __init__(
        self, tracer: Tracer, values: Mapping[str, Value | Condition], subexpressions: Mapping[str, Line]
    ) -> None:
        self.tracer, self.values, self.subexpressions = tracer, values, subexpressions
        self._traced: dict[str, Value | Condition] = {}
        self.within_calls = self  # what the arguments of functions read

    def changed(self, values: Mapping[str, Value | Condition]) -> "Scope":
        return Scope(self.tracer, {**self.values, **values}, self.subexpressions)

    def __getitem__(self, name: str) -> Value | Condition:
        if name in self.values:
            return self.values[name]
        if name not in self.subexpressions:
            return self.tracer.lift(CONSTANTS[name], REAL)
        if name not in self._traced:
            self._traced[name] = self.trace(self.subexpressions[name])
        return self._traced[name]

    def number(self, name: str) -> Value:
        return as_number(self[name])

    def trace(self, line: Line, part: ast.expr | None = None) -> Value | Condition:
        try:
            return self._trace(part or line.tree, line)
        except RecursionError:
            raise line.error("It is nested too deeply. Write it with fewer levels.") from None

    def _trace(self, node: ast.expr, line: Line) -> Value | Condition:
        def number(operand: ast.expr) -> Value:
            return as_number(self._trace(operand, line))

        def condition(operand: ast.expr) -> Condition:
            return Condition.of(self._trace(operand, line))

        match node:
            case ast.Name(name):
                return self[name]
            case ast.Constant(bool(truth)):
                return Condition.of(self.tracer.lift(truth, np.dtype(bool)))
            case ast.Constant(int(value) | float(value)) if abs(value) < 1e308:
                return self.tracer.lift(value, REAL)
            case ast.UnaryOp(ast.UAdd(), operand):
                return number(operand)
            case ast.UnaryOp(ast.USub(), operand):
                x = number(operand)
                return -x if x.number is None else self.tracer.lift(-x.number, REAL)
            case ast.UnaryOp(ast.Not(), operand):
                holds, distance = condition(operand)
                return Condition(~holds, -distance)
            case ast.BoolOp(kind, operands):
                return reduce(
                    Condition.both if isinstance(kind, ast.And) else Condition.either,
                    map(condition, operands),
                )
            case ast.BinOp(left, kind, right) if type(kind) in _ARITHMETIC:
                return _ARITHMETIC[type(kind)](number(left), number(right))
            case ast.Compare(left, kinds, others) if all(type(kind) in _COMPARISONS for kind in kinds):
                pairs = zip(kinds, pairwise(map(number, (left, *others))), strict=True)
                return reduce(
                    Condition.both, (Condition(*_COMPARISONS[type(kind)](*pair)) for kind, pair in pairs)
                )
            case ast.Call(ast.Name(name), arguments, []):
                given = (as_number(self.within_calls._trace(one, line)) for one in arguments)
                return _function(name, len(arguments), line)(*given)
        power_hint = " A power is written '**'." * ("^" in line.source)
        raise line.error(
            f"{ast.unparse(node)[:60]!r} is not allowed. Use numbers, names, arithmetic, comparisons, "
            f"'and', 'or', 'not' and functions.{power_hint}"
        )


def _function(name: str, arguments: int, line: Line) -> Callable[..., Value]:
    if name not in FUNCTIONS:
        raise line.error(
            f"There is no function {name!r} of these arguments. There are rand(), randn(), {', '.join(FUNCTIONS)}."
        )
    if arguments != (wanted := len(inspect.signature(FUNCTIONS[name]).parameters)):
        raise line.error(f"{name} takes {wanted} argument{'s' * (wanted > 1)}, and has {arguments}.")
    return FUNCTIONS[name]
