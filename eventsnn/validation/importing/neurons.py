"""A group as `Neurons`: its own text, in SI values, with its constants and units as parameters."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.passes import live
from eventsnn.errors import ModelError
from eventsnn.model import Neurons
from eventsnn.model.equations.functions import FUNCTIONS
from eventsnn.model.equations.integrators import METHODS
from eventsnn.model.equations.text import is_noise
from eventsnn.model.timing import refractory_steps
from eventsnn.validation.equations import MS
from eventsnn.validation.importing import sources
from eventsnn.validation.importing.expressions import Namespace, split_statements
from eventsnn.validation.importing.obstacles import Obstacles, label, refuse
from eventsnn.validation.importing.variables import Port, Variable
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
_LATER_STAGES = {"rk2": (0.5,), "rk4": (0.5, 1.0)}  # when in a step a method reads the time again


class Link(NamedTuple):
    """A linked variable that changes: whose it is, and from which of its neurons each of ours reads it."""

    source: str
    variable: Any
    indices: Array


class TranslatedGroup:
    """One group, read. `regular` are its `run_regularly` objects, in their order.

    Attributes
    ----------
    stimuli, links
        By the name of an input.
    """

    def __init__(self, scope: Namespace, regular: Sequence[Any], obstacles: Obstacles, step: int) -> None:
        self.scope, self.group, self.regular, self.obstacles = scope, scope.group, regular, obstacles
        self.size, self.dt, self.step = len(self.group), float(self.group.clock.dt_), step
        self.parameters: dict[str, Any] = {"ms": MS}
        self.first: dict[str, Any] = {}
        self.lines: dict[str, str] = {}
        self.update: list[str] = []
        self.stimuli: dict[str, sources.Stimulus] = {}
        self.links: dict[str, Link] = {}
        self.reset: list[str] = []
        self.refractory: str | float | None = None
        self.sends: str | None = None
        self.method: str | None = None
        self._calls: dict[tuple[str, str], str] = {}
        self._seen: set[str] = set()
        self._steering: set[str] = set()
        self._read()

    def _read(self) -> None:
        group, scope, noted = self.group, self.scope, self.obstacles.noted
        equations = getattr(group, "user_equations", {})
        self.slopes = {name: one for name, one in equations.items() if one.type == "differential equation"}
        self.threshold = group.events.get("spike")
        self.held = [
            name
            for name, one in self.slopes.items()
            if "unless refractory" in one.flags and self.threshold and group._refractory is not False
        ]
        with noted():
            self.method = self._method() if self.slopes else None
        for name in equations:
            self._define(name, scope)
        if equations:
            with noted():
                scope.check_units()
        for runner in self.regular:
            self._read_regular(runner)
        if self.threshold:
            with noted():
                scope.dimensions(self.threshold)
            self.threshold = self._text(self.threshold, scope)
            self.reset = self._statements(getattr(group, "event_codes", {}).get("spike") or "", scope)
            with noted():
                self._read_refractoriness()
        if not self.first and not self.threshold:  # A population needs something to send.
            self.first = {name: self.parameters.pop(name) for name in equations if name in self.parameters}
            self.lines = {name: line.removesuffix(" (constant)") for name, line in self.lines.items()}
        own = [name for name in equations if name in self.first]
        self.ports = {name: Port(name) for name in own}
        self.variables = {
            name: Variable(f"{group.name}.{name}", group.variables[name].dim, steers=name in self._steering)
            for name in own
        }
        self.subexpressions = [name for name in equations if self.lines.get(name, "").startswith(f"{name} =")]

    def _method(self) -> str:
        method = self.scope.method().replace("linear", "exact")
        if method not in METHODS:
            refuse(self.group, f"its method is {method!r}. Use one of {', '.join(map(repr, METHODS))}.")
        return method

    def _read_refractoriness(self) -> None:
        period = self.group._refractory
        if period is False:
            return
        if not isinstance(period, str):
            # Even a period of 0 shields a held variable from the synapses in the step of the spike.
            self.refractory = max(float(period), self.dt) / MS
        elif self.scope.dimensions(period) == b2.second.dim:
            self.refractory = f"({self._text(period, self.scope)}) / ms"
        elif self.scope.is_condition(period):
            self.refractory = self._text(period, self.scope) + " != 0" * period.strip().isidentifier()
        else:
            raise ModelError(f"{label(self.group)}: refractory={period!r} is neither a time nor a condition.")

    def _read_regular(self, runner: Any) -> None:
        scope, due = self.scope.of(runner.group), []
        if (every := round(runner.clock.dt_ / self.dt)) > 1:
            due.append(f"(floor(t / dt + 0.25) + 0.5) % {every} < 1")
        if len(runner.group) < self.size:
            due.append(f"{runner.group.start} <= i < {runner.group.stop}")
        self.update += self._statements(runner.abstract_code, scope, due)

    def _statements(self, code: str, scope: Namespace, due: Sequence[str] = ()) -> list[str]:
        """`due` is for `run_regularly`: the conditions under which it runs."""
        lines, temporaries = [], set[str]()
        with self.obstacles.noted():
            scope.check_units(code)
        for statement, name, operator, text in split_statements(code):
            variable = scope.group.variables.get(name)
            value = self._text(text, scope, temporaries)
            if variable is None:
                temporaries.add(name)
                lines.append(f"{name} {operator} {value}")
                continue
            if self._is_linked(name):
                self.obstacles.note(self.group, f"{statement!r} writes the linked variable {name}.")
            if variable.scalar and self.size > 1 and scope.is_random(code if temporaries else statement):
                self.obstacles.note(self.group, f"{statement!r} draws one random number for all neurons.")
            self._define(name, scope)
            if due or variable.is_integer:
                value, operator = value if operator == "=" else f"{name} {operator[:-1]} ({value})", "="
                value = f"int({value})" if variable.is_integer else value
            if due:
                now = f"int({' and '.join(due)})"
                value = f"{now} * ({value}) + (1 - {now}) * {name}"
            lines.append(f"{name} {operator} {value}")
        return lines

    def _text(self, text: str, scope: Namespace, temporaries: Iterable[str] = ()) -> str:
        """Return an expression in our terms, and define all that it reads."""
        outer, known = self, set(temporaries)

        class Translate(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.AST:
                return node if node.id in known else _tree(outer._name(node.id, scope))

            def visit_Call(self, node: ast.Call) -> ast.AST:
                with outer.obstacles.noted():
                    if replacement := outer._call(node, scope):
                        return _tree(replacement)
                node.args = [self.visit(argument) for argument in node.args]
                return node

        return ast.unparse(Translate().visit(_tree(text)))

    def _name(self, name: str, scope: Namespace) -> str:
        if is_noise(name):
            return f"{name} / sqrt(ms)"
        if scope.group.variables.get(name) is self.group.variables["t"]:
            name = "t"  # A linked subexpression has it under another name.
        if name in ("t", "dt"):
            self.parameters["dt_"] = self.dt
            self.lines |= {"t_": _TIME} if name == "t" else {}
        if name in _CLOCK and name in scope.group.variables:
            return _CLOCK[name]
        if name == "not_refractory" and self.group._refractory is not False:
            return name
        if name in ("i", "N"):
            part = scope.group
            return name if len(part) == self.size else {"i": f"i - {part.start}", "N": str(len(part))}[name]
        if self._is_noisy(name):
            return self._text(self.group.variables[name].expr, self.scope)
        self._define(name, scope)
        return name

    def _is_noisy(self, name: str) -> bool:
        """Whether it is a subexpression with white noise, which has no value of its own, and is written out."""
        reads = getattr(self.group.variables.get(name), "identifiers", ())
        return any(is_noise(one) or self._is_noisy(one) for one in reads)

    def _define(self, name: str, scope: Namespace) -> None:
        if name in self._seen or self._is_noisy(name):
            return
        self._seen.add(name)
        with self.obstacles.noted():
            variable = scope.resolve(name)
            if isinstance(variable, b2.Function):
                raise ModelError(f"{label(self.group)} uses the function {name} as a number. Define {name}.")
            unit = "1" if variable.dim.is_dimensionless else repr(b2.get_unit(variable.dim))
            if name in self.slopes:
                self.first[name] = state(self.group, name).astype(float)
                slope = self._text(self.slopes[name].expr.code, self.scope)
                flag = " (unless refractory)" * (name in self.held)
                self.lines[name] = f"d{name}/dt = ({slope}) * ms : {unit}{flag}"
            elif isinstance(variable, b2.core.variables.Subexpression):
                self.lines[name] = f"{name} = {self._text(variable.expr, self.scope)} : {unit}"
            elif scope.changes(variable) and self._is_linked(name):
                self.links[name] = Link(variable.owner.name, variable, self._indices(name))
            else:
                self._define_values(name, variable, unit)

    def _define_values(self, name: str, variable: Any, unit: str) -> None:
        own, changes = name in self.group.variables, self.scope.changes(variable)
        values = np.asarray(self.scope.numbers(name) if own else variable.get_value(), float)
        if (values == values.flat[0]).all():
            values = np.asarray(values.flat[0])
        if not values.ndim and np.isinf(values) and not changes:
            self.lines |= {name: f"{name} = {values} : {unit}"} if name != "inf" else {}
        elif name not in ("pi", "e"):
            (self.first if changes else self.parameters)[name] = values
            self.lines |= {name: f"{name} : {unit}{' (constant)' * (not changes)}"} if own else {}

    def _is_linked(self, name: str) -> bool:
        variable, index = self.group.variables[name], self.group.variables.indices[name]
        own = (variable.owner.name, variable.name) == (self.group.name, name)
        return not own or index not in ("_idx", "0")

    def _indices(self, name: str) -> Array:
        index = self.group.variables.indices[name]
        if index in ("_idx", "0"):
            return np.arange(self.size) if index == "_idx" else np.zeros(self.size, int)
        return np.asarray(state(self.group, index)[self._indices(index)])

    def _call(self, call: ast.Call, scope: Namespace) -> str | None:
        """Return what stands for the call of a ``TimedArray``. Other functions must be Brian2's own."""
        name, text = ast.unparse(call.func), ast.unparse(call)
        function = scope.resolve(name)
        if not isinstance(function, b2.TimedArray):
            if name not in (*FUNCTIONS, "rand", "randn") or function is not b2.DEFAULT_FUNCTIONS.get(name):
                refuse(self.group, f"it calls the function {name}, which es.Neurons does not have.")
            return None
        if (key := (text, scope.group.name)) not in self._calls:
            readers, inputs = np.arange(scope.group.start, scope.group.stop), []
            for stage in (0.0, *_LATER_STAGES.get(self.method or "", ())):
                taken = {*self.stimuli, *self.group.variables}
                inputs.append(next(x for k in range(1, 10**6) if (x := name + "_" * k) not in taken))
                source = self._timed_array(scope, text, stage)
                self.stimuli[inputs[-1]] = sources.Stimulus(source, Port(inputs[-1]), readers)
            if len(inputs) > 1 and "start_ = t" not in self.update:
                self.update.insert(0, "start_ = t")
            chosen = [f"int(floor(2 * (t - start_) / dt + 0.5) == {k}) * {x}" for k, x in enumerate(inputs)]
            self._calls[key] = inputs[0] if len(inputs) == 1 else " + ".join(chosen)
        return self._calls[key]

    def _timed_array(self, scope: Namespace, text: str, stage: float) -> sources.ImportedSource:
        """Its values are computed before a run, so its arguments may only read what no input or spike can change."""

        def reads(name: str) -> Iterable[str]:
            if name in self.slopes:
                return sorted(self.slopes[name].expr.identifiers)
            return sorted(getattr(self.group.variables.get(name), "identifiers", ()))

        call = scope.parse(text)
        needed = live([name.name for name in call.free_symbols], reads)
        steering = [name for name in needed if name in self.slopes]
        if not steering:
            return sources.timed_array(scope, call, stage)
        for name in needed:
            variable = None if is_noise(name) else scope.resolve(name)
            if name in self.slopes:
                fixed = variable not in scope.written and name not in self.held
            elif isinstance(variable, b2.Function):
                fixed = name in FUNCTIONS
            else:
                fixed = variable is not None and (name == "t" or not scope.changes(variable))
            if not fixed:
                refuse(self.group, f"{text} depends on {name}, and must be known before the run.")
        if self.method in _LATER_STAGES or self.regular or self.is_read_late(call.name):
            refuse(
                self.group,
                f"{text} depends on {steering[0]}, which it can only in the equations, "
                "and without rk2, rk4 or run_regularly.",
            )
        self._steering |= set(steering)

        def alone() -> Neurons:
            lines = "\n".join(line for name, line in self.lines.items() if name in needed or name == "t_")
            first = {name: self.first[name] for name in steering}
            return Neurons(self.size, lines, method=self.method, parameters=self._used(lines), initial=first)

        return sources.steered_timed_array(scope, call, alone, self.step)

    def is_read_late(self, name: str) -> bool:
        """Whether the threshold or the reset reads it."""
        codes = [self.group.events.get("spike"), getattr(self.group, "event_codes", {}).get("spike")]
        return self.scope.reads(name, *codes)

    def _used(self, text: str) -> dict[str, Any]:
        names = b2.utils.stringtools.get_identifiers(text)
        return {name: values for name, values in self.parameters.items() if name in names}

    def population(self) -> Neurons:
        order = [*getattr(self.group, "user_equations", ()), *self.lines]
        texts = {
            "equations": "\n".join(self.lines[name] for name in dict.fromkeys(order) if name in self.lines),
            "update": "\n".join(self.update),
            "reset": "\n".join(self.reset),
            "threshold": self.threshold,
            "refractory": self.refractory,
        }
        parameters = self._used("\n".join(map(str, texts.values())))
        try:
            return Neurons(
                self.size,
                **texts,
                method=self.method,
                parameters=parameters,
                initial=self.first,
                sends=self.sends,
            )
        except ModelError as error:
            refuse(self.group, str(error))

    def initial(self, population: Any) -> dict[str, Array]:
        """The state that `Neurons` keeps for itself."""
        if self.refractory is None:
            return {}
        last, period = state(self.group, "lastspike"), self.group._refractory
        found = {"lastspike": last / MS}
        if isinstance(period, str) and (
            self.scope.is_condition(period) or not self.scope.is_constant(period)
        ):
            found["wait"] = ~state(self.group, "not_refractory")
        else:
            seconds = (
                self.scope.value(self.scope.parse(period), "refractory")
                if isinstance(period, str)
                else period
            )
            since = np.rint(self.step - last / self.dt) - population.definition.refractory_lag
            found["wait"] = np.maximum(refractory_steps(np.asarray(seconds), self.dt) - since, 0)
        return {f"{self.group.name}.{name}": values for name, values in found.items()}


def _tree(text: str) -> ast.expr:
    return ast.parse(" ".join(text.split()), mode="eval").body
