"""What Brian2's strings mean: SymPy finds their structure, and the live objects give the numbers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy.core.function import AppliedUndef

from eventsnn.checks import Array
from eventsnn.errors import ModelError
from eventsnn.validation.importing.obstacles import label, refuse
from eventsnn.validation.runtime import b2

# SymPy does not know these. int() must not give booleans, whose sum in NumPy is a logical or.
_PLAIN_FUNCTIONS = {"clip": np.clip, "sqrt": np.sqrt, "int_": lambda x: np.trunc(np.asarray(x, float))}
_SPELLINGS = {"int_": "int", "Abs": "abs", "ceiling": "ceil"}
_COMMENT = re.compile("#.*")
_CHANGING = ("t", "t_in_timesteps", "lastspike", "not_refractory", "lastupdate")


def symbol(name: str) -> Any:
    return b2.parsing.sympytools.str_to_sympy(name)


def split_statements(code: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield each statement, the name that it assigns to, its operator and its expression."""
    for statement in filter(None, map(str.strip, re.split(r"[;\n]", _COMMENT.sub("", code)))):
        name, operator, text, _ = b2.parsing.statements.parse_statement(statement)
        yield statement, name, operator, text


def equations_of(group: Any) -> Mapping[str, Any]:
    """What the user wrote, by name, but for the summed variables of synapses."""
    if isinstance(group, b2.Synapses):
        return {**group.equations, **(group.event_driven or {})}
    return dict(getattr(group, "user_equations", {}))


class Namespace:
    """The names that one group's strings can use. Values are in SI units, one for each neuron or synapse.

    `written` are the variables that any statement writes. Messages name the strings' `owner`, by default the group.
    """

    def __init__(
        self, group: Any, namespace: Mapping[str, Any], written: Collection[Any], owner: Any = None
    ) -> None:
        self.group, self.namespace, self.written = group, namespace, written
        self.owner = group if owner is None else owner

    def of(self, group: Any) -> "Namespace":
        return Namespace(group, self.namespace, self.written)

    def changes(self, variable: Any) -> bool:
        systems = (getattr(variable.owner, name, None) for name in ("equations", "event_driven"))
        integrated = any(variable.name in one.diff_eq_names for one in systems if one is not None)
        return integrated or variable in self.written or variable.name in _CHANGING

    def reads(self, name: str, *codes: Any) -> bool:
        """Whether any of the codes that are text reads the name, by way of subexpressions too."""
        return any(name in self.names_in(code) for code in codes if isinstance(code, str))

    def names_in(self, code: str) -> set[str]:
        find = b2.codegen.translation.get_identifiers_recursively
        return set(find([_COMMENT.sub("", code)], self.group.variables))

    def variables_in(self, code: str) -> list[str]:
        """The names of the group's variables that the code mentions, by way of subexpressions too."""
        return sorted(self.names_in(code) & self.group.variables.keys())

    def is_condition(self, text: str) -> bool:
        return bool(b2.parsing.expressions.is_boolean_expression(text.strip(), self._resolved(text)))

    def is_random(self, code: str) -> bool:
        return any(not getattr(one, "stateless", True) for one in self._resolved(code).values())

    def is_constant(self, text: str) -> bool:
        variables = [one for one in self._resolved(text).values() if not isinstance(one, b2.Function)]
        return not self.is_random(text) and not any(map(self.changes, variables))

    def method(self) -> str:
        """Return the name of the method that Brian2 uses: of several, the first that takes the equations."""
        choice, equations = self.group.state_updater.method_choice, self.group.equations
        if isinstance(choice, list | tuple):
            names = (equations.names | equations.identifiers | {"dt"}) - equations.stochastic_variables
            variables = {name: self.resolve(name) for name in names}
            for method in tuple(choice):
                choice = method
                with suppress(b2.stateupdaters.base.UnsupportedEquationsException):
                    b2.StateUpdateMethod.apply_stateupdater(equations, variables, method)
                    break
        known = (name for name, one in b2.StateUpdateMethod.stateupdaters.items() if one is choice)
        return choice.lower() if isinstance(choice, str) else next(known, "one of your own")

    def resolve(self, name: str) -> Any:
        try:
            return self.group.resolve_all([name], self.namespace, user_identifiers=set())[name]
        except KeyError:
            raise ModelError(
                f"{label(self.owner)} uses {name!r}, which is not defined. Give it in namespace=, as for run."
            ) from None

    def check_units(self, code: str | None = None) -> None:
        """Of statements, or else of the equations. Brian2 itself checks only when it runs."""
        with self._units_checked():
            if code is None:
                for equations in filter(
                    None, (self.group.equations, getattr(self.group, "event_driven", None))
                ):
                    for name in sorted(equations.identifiers - equations.stochastic_variables):
                        self.resolve(name)
                    equations.check_units(self.group, run_namespace=self.namespace)
            else:
                b2.equations.unitcheck.check_units_statements(_COMMENT.sub("", code), self._resolved(code))

    def dimensions(self, text: str) -> Any:
        with self._units_checked():
            return b2.parsing.expressions.parse_expression_dimensions(text.strip(), self._resolved(text))

    def _resolved(self, code: str) -> dict[str, Any]:
        names = self.names_in(code)
        if re.search(r"(?<![=<>!])=(?!=)", _COMMENT.sub("", code)):
            names -= {name for _, name, _, _ in split_statements(code) if name not in self.group.variables}
        return {name: self.resolve(name) for name in sorted(names)}

    @contextmanager
    def _units_checked(self) -> Iterator[None]:
        try:
            yield
        except b2.DimensionMismatchError as error:
            raise ModelError(f"{label(self.owner)} has units that Brian2 would refuse: {error}") from error

    def parse(self, text: str, temporaries: Collection[Any] = ()) -> Any:
        """Return an expression with its subexpressions written out."""
        try:
            expression = sympy.sympify(symbol(text.strip()))
        except SyntaxError as error:
            raise ModelError(
                f"{label(self.owner)}: {text.strip()!r} cannot be read as a formula. "
                "To count with a condition, write int(condition)."
            ) from error
        for name in expression.free_symbols - set(temporaries):
            if name.name == "_placeholder_arg":  # what Brian2 gives a function without arguments
                refuse(self.owner, f"{text.strip()!r} calls a function such as rand(), which is no constant.")
            if name.name == "xi" or name.name.startswith("xi_"):
                refuse(self.owner, f"the term {name} is noise.")
            if isinstance(variable := self.resolve(name.name), b2.core.variables.Subexpression):
                expression = expression.xreplace({name: self.parse(variable.expr)})
        return expression

    def statements(self, code: str) -> Iterator[tuple[Any, Any]]:
        """Yield each variable that the code writes, and its new value in terms of the old ones."""
        written: dict[Any, Any] = {}
        for _, name, operator, text in split_statements(code):
            temporaries = [one for one in written if one.name not in self.group.variables]
            value = self.parse(
                text, temporaries
            )  # by itself first, so that a message quotes what the user wrote
            if operator != "=":
                value = self.parse(f"{name} {operator[:-1]} ({text})", temporaries)
            written[symbol(name)] = value.xreplace(written)
        self.check_units(code)
        yield from ((name, value) for name, value in written.items() if name.name in self.group.variables)

    def solution(self) -> dict[str, str]:
        """Brian2's formula for each event-driven variable of synapses at the time ``t``."""
        if (equations := self.group.event_driven) is None:
            return {}
        try:
            code = b2.linear(equations, self.group.variables)
        except b2.stateupdaters.base.UnsupportedEquationsException as error:
            raise ModelError(
                f"{label(self.owner)} cannot be event-driven in Brian2 either: {error}"
            ) from None
        texts = {name: text for _, name, _, text in split_statements(code)}
        return {
            x: re.sub(r"\bdt\b", "(t - lastupdate)", texts[f"_{x}"]) for x in sorted(equations.diff_eq_names)
        }

    def advanced(self, time: float) -> dict[str, Array]:
        """The event-driven variables at a time in seconds. Brian2 holds them as of each synapse's last event."""
        found = {}
        for name, text in self.solution().items():
            expression = self.parse(text)
            given = [one.name for one in expression.free_symbols if one.name != "t"]
            values = self.function(expression, f"d{name}/dt", given)(time, *map(self.numbers, given))
            fresh = self.numbers("lastupdate") == time  # The formula may cancel, and would then round.
            found[name] = np.where(fresh, self.numbers(name), values)
        return found

    def timed_arrays(self, expression: Any) -> list[Any]:
        calls = [call for call in expression.atoms(AppliedUndef) if call.name not in _PLAIN_FUNCTIONS]
        return sorted((call for call in calls if isinstance(self.resolve(call.name), b2.TimedArray)), key=str)

    def linear(self, expression: Any, variables: Sequence[Any], where: str) -> tuple[dict[Any, Array], Array]:
        """Return the factor of each of the `variables` that occurs, and the constant term."""
        unknowns = {variable: sympy.Dummy(real=True) for variable in variables}
        factors: dict[Any, Any] = {}
        for term in sympy.Add.make_args(sympy.expand_mul(expression.xreplace(unknowns))):
            if term.is_zero:
                continue
            factor, unknown = term.as_independent(*unknowns.values(), as_Add=False)
            original = term.xreplace({dummy: variable for variable, dummy in unknowns.items()})
            if unknown not in (1, *unknowns.values()):
                refuse(self.owner, f"in {where}, the term {_shown(original)} is not linear.")
            self._require_constant(factor, f"in {where}, the term {_shown(original)}")
            factors[unknown] = factors.get(unknown, 0) + factor
        found = {
            name: self.value(factors[dummy], where) for name, dummy in unknowns.items() if dummy in factors
        }
        constant = self.value(factors.get(1, 0), where)
        return {name: factor for name, factor in found.items() if factor.any()}, constant

    def constant(self, expression: Any, where: str) -> Array:
        return self.linear(expression, [], where)[1]

    def value(self, expression: Any, where: str) -> Array:
        value = np.asarray(self.function(expression, where)(None), float)
        if not np.isfinite(value).all():
            raise ModelError(
                f"{label(self.owner)}: in {where}, {_shown(expression)} is not finite. Set its parameters."
            )
        return np.asarray(value.flat[0]) if value.size and (value == value.flat[0]).all() else value

    def function(self, expression: Any, where: str, given: Sequence[str] = ()) -> Any:
        """Return the expression as a function of the time and the variables `given`, with the rest as it is now."""
        expression, free = sympy.sympify(expression), [symbol(name) for name in ("t", *given)]
        timed = {call.name for call in self.timed_arrays(expression)}
        fixed = expression.xreplace({call: sympy.Add(*call.args) for call in self.timed_arrays(expression)})
        self._require_constant(
            fixed.xreplace({name: sympy.Dummy() for name in free}), f"in {where}, {_shown(expression)}"
        )
        names = sorted(expression.free_symbols - set(free), key=str)
        values = [self.numbers(name.name) for name in names]
        # SymPy would print only 15 digits of each.
        floats = {number: sympy.Dummy() for number in expression.atoms(sympy.Float)}
        lookups = {name: self.resolve(name).implementations["numpy"].get_code(self.group) for name in timed}
        evaluate = sympy.lambdify(
            [*free, *names, *floats.values()],
            expression.xreplace(floats),
            [_PLAIN_FUNCTIONS | lookups | {"exprel": special.exprel}, "numpy"],
            dummify=True,
        )

        def at(*arguments: Any) -> Any:
            with np.errstate(all="ignore"):
                return evaluate(*arguments, *values, *map(np.float64, floats))

        return at

    def numbers(self, name: str) -> Array:
        variable = self.resolve(name)
        if variable.scalar:
            return np.array(variable.get_value()).reshape(())
        return np.array(self.group.state(name, use_units=False)[:])

    def _require_constant(self, expression: Any, what: str) -> None:
        for call in expression.atoms(AppliedUndef):
            if call.name not in _PLAIN_FUNCTIONS:
                refuse(self.owner, f"{what} calls {call.name}, where only a constant can stand.")
        for name in expression.free_symbols:
            if isinstance(name, sympy.Dummy):
                continue
            if self.changes(self.resolve(name.name)):
                refuse(self.owner, f"{what} changes with {name}, where only a constant can stand.")


def _shown(expression: Any) -> str:
    """In Brian2's syntax, and without the factors of 1.0 that its parser brings in."""
    whole = {x: sympy.Integer(x) for x in expression.atoms(sympy.Float) if float(x).is_integer()}
    text = sympy.sstr(expression.xreplace(whole), full_prec=False)
    return re.sub(r"\w+(?=\()", lambda name: _SPELLINGS.get(name[0], name[0]), text)
