"""Brian2's equations and statements in our language: the same text, in SI values, with constants as parameters."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eventsnn.errors import ModelError
from eventsnn.model.equations.functions import FUNCTIONS
from eventsnn.model.equations.integrators import METHODS
from eventsnn.model.equations.text import is_noise
from eventsnn.validation.equations import MS
from eventsnn.validation.importing.expressions import Namespace, equations_of, split_statements
from eventsnn.validation.importing.obstacles import Obstacles, label, refuse
from eventsnn.validation.runtime import b2, state

# Our clock is in ms. As in Brian2, a name that ends in an underscore is a plain SI value.
_CLOCK = {
    "t": "t_",
    "dt": "dt_",
    "lastspike": "lastspike * ms",
    "t_in_timesteps": "floor(t / dt + 0.25)",
}
# Counted in half steps, so that ``t >= 5*ms`` turns true in the same step as there.
_TIME = "t_ = floor(2 * t / dt + 0.5) / 2 * dt_ : second"


class TranslatedText:
    """What neurons and synapses have in common. Translating an expression defines all that it reads.

    Attributes
    ----------
    lines, parameters, first
        The equations, the constants and the variables' first values, by our spelling of their names.
    slopes
        Brian2's differential equations.
    """

    def __init__(self, scope: Namespace, obstacles: Obstacles) -> None:
        self.scope, self.group, self.obstacles = scope, scope.group, obstacles
        self.size, self.dt = len(self.group), float(self.group.clock.dt_)
        self.equations = equations_of(self.group)
        self.slopes = {
            name: one for name, one in self.equations.items() if one.type == "differential equation"
        }
        self.parameters: dict[str, Any] = {"ms": MS}
        self.first: dict[str, Any] = {}
        self.lines: dict[str, str] = {}
        self.method: str | None = None
        self._seen: set[str] = set()

    def _read_equations(self) -> None:
        with self.obstacles.noted():
            if self.slopes and self.group.equations.diff_eq_names:
                self.method = self._method()
        for name in self.equations:
            self._define(name, self.scope)
        if self.equations:
            with self.obstacles.noted():
                self.scope.check_units()

    def _method(self) -> str:
        method = self.scope.method().replace("linear", "exact")
        if method not in METHODS:
            refuse(self.group, f"its method is {method!r}. Use one of {', '.join(map(repr, METHODS))}.")
        return method

    def _statements(self, code: str, scope: Namespace, due: Sequence[str] = ()) -> list[str]:
        """`due` are the conditions under which they run."""
        lines, temporaries = [], set[str]()
        with self.obstacles.noted():
            scope.check_units(code)
        for statement, name, operator, text in split_statements(code):
            variable = scope.group.variables.get(name)
            value = self._text(text, scope, temporaries, shared=variable is not None and variable.scalar)
            if variable is None:
                temporaries.add(name)
                lines.append(f"{self._spelled(name)} {operator} {value}")
                continue
            name = self._assigned(name, scope, statement)
            if due or variable.is_integer:
                value, operator = value if operator == "=" else f"{name} {operator[:-1]} ({value})", "="
                value = f"int({value})" if variable.is_integer else value
            if due:
                now = f"int({' and '.join(due)})"
                value = f"{now} * ({value}) + (1 - {now}) * {name}"
            lines.append(f"{name} {operator} {value}")
        return lines

    def _text(
        self, text: str, scope: Namespace, temporaries: Iterable[str] = (), shared: bool = False
    ) -> str:
        """Return an expression in our terms. A `shared` one has one value for the whole group."""
        outer, known = self, set(temporaries)

        class Translate(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.AST:
                return _tree(outer._spelled(node.id) if node.id in known else outer._name(node.id, scope))

            def visit_Call(self, node: ast.Call) -> ast.AST:
                with outer.obstacles.noted():
                    if replacement := outer._call(node, scope, shared):
                        return _tree(replacement)
                node.args = [self.visit(argument) for argument in node.args]
                return node

        return ast.unparse(Translate().visit(_tree(text)))

    def _spelled(self, name: str) -> str:
        return name

    def _assigned(self, name: str, scope: Namespace, statement: str) -> str:
        """Return our name for a variable that the statement writes."""
        if self._is_linked(name):
            self.obstacles.note(self.group, f"{statement!r} writes the linked variable {name}.")
        self._define(name, scope)
        return self._spelled(name)

    def _name(self, name: str, scope: Namespace) -> str:
        if is_noise(name):
            return f"{name} / sqrt(ms)"
        if scope.group.variables.get(name) is self.group.variables["t"]:
            name = "t"  # A linked subexpression has it under another name.
        if name in ("t", "dt"):
            self.parameters["dt_"] = self.dt
            self.lines |= {"t_": _TIME} if name == "t" else {}
        if name in _CLOCK and name in scope.group.variables and not self._is_neurons(name):
            return _CLOCK[name]
        if self._is_written_out(name):
            return self._text(self.group.variables[name].expr, self.scope)
        self._define(name, scope)
        return self._spelled(name)

    def _is_neurons(self, name: str) -> bool:
        """Whether a synapse has it from one of its neurons."""
        return self.group.variables.indices[name] in ("_presynaptic_idx", "_postsynaptic_idx")

    def _is_written_out(self, name: str) -> bool:
        """Whether it is a subexpression with white noise, which has no value of its own."""
        reads = getattr(self.group.variables.get(name), "identifiers", ())
        return any(is_noise(one) or self._is_written_out(one) for one in reads)

    def _define(self, name: str, scope: Namespace) -> None:
        if name in self._seen or self._is_written_out(name):
            return
        self._seen.add(name)
        with self.obstacles.noted():
            variable, ours = scope.resolve(name), self._spelled(name)
            if isinstance(variable, b2.Function):
                raise ModelError(f"{label(self.group)} uses the function {name} as a number. Define {name}.")
            unit = "1" if variable.dim.is_dimensionless else repr(b2.get_unit(variable.dim))
            if name in self.slopes:
                self.first[ours] = state(self.group, name).astype(float)
                slope = self._text(self.slopes[name].expr.code, self.scope)
                self.lines[ours] = f"d{ours}/dt = ({slope}) * ms : {unit}{self._flag(name)}"
            elif isinstance(variable, b2.core.variables.Subexpression):
                self.lines[ours] = f"{ours} = {self._text(variable.expr, self.scope)} : {unit}"
            elif scope.changes(variable) and self._is_linked(name):
                self._define_link(name, variable)
            else:
                self._define_values(name, variable, unit)

    def _flag(self, name: str) -> str:
        """What follows the unit of a differential equation."""
        raise NotImplementedError

    def _define_link(self, name: str, variable: Any) -> None:
        refuse(self.group, f"it reads {name}, which changes, and belongs to {label(variable.owner)}.")

    def _define_values(self, name: str, variable: Any, unit: str) -> None:
        own, changes, ours = name in self.group.variables, self.scope.changes(variable), self._spelled(name)
        values = np.asarray(self.scope.numbers(name) if own else variable.get_value(), float)
        if values.size and (values == values.flat[0]).all():
            values = np.asarray(values.flat[0])
        if not values.ndim and np.isinf(values) and not changes:
            self.lines |= {ours: f"{ours} = {values} : {unit}"} if name != "inf" else {}
        elif name not in ("pi", "e"):
            (self.first if changes else self.parameters)[ours] = values
            self.lines |= {ours: f"{ours} : {unit}{' (constant)' * (not changes)}"} if own else {}

    def _is_linked(self, name: str) -> bool:
        variable, index = self.group.variables[name], self.group.variables.indices[name]
        own = (variable.owner.name, variable.name) == (self.group.name, name)
        return not own or index not in ("_idx", "0")

    def _call(self, call: ast.Call, scope: Namespace, shared: bool) -> str | None:
        """Return what stands for a call, or None if the call itself can."""
        name = ast.unparse(call.func)
        function = scope.resolve(name)
        if name not in (*FUNCTIONS, "rand", "randn") or function is not b2.DEFAULT_FUNCTIONS.get(name):
            refuse(self.group, f"it calls the function {name}, which our equations do not have.")
        return None

    def _equations(self) -> str:
        order = dict.fromkeys([*map(self._spelled, self.equations), *self.lines])
        return "\n".join(self.lines[name] for name in order if name in self.lines)

    def _used(self, text: str) -> dict[str, Any]:
        names = b2.utils.stringtools.get_identifiers(text)
        return {name: values for name, values in self.parameters.items() if name in names}


def _tree(text: str) -> ast.expr:
    return ast.parse(" ".join(text.split()), mode="eval").body
