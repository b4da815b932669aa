"""`Neurons` as Brian2 model text: the user's own, with units of time, and other names for those that Brian2 reserves.

Of the engine's side this takes the text as it was cut into lines, and nothing that gives those a meaning.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, reduce
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np

from eventsnn.model.equations.neurons import Neurons
from eventsnn.model.equations.syntax import CONSTANT_OVER_DT, HELD, Line
from eventsnn.validation.equations import MS, Equations
from eventsnn.validation.runtime import b2

# Seconds divided by ms would round otherwise than steps times dt, and move the edge of ``t > 20`` by a step.
TIME = "es_t = t_in_timesteps * es_dt + (timestep(2 * t, dt) / 2 - t_in_timesteps) * es_dt : 1"
# What this package, and the code that Brian2 generates, have names for.
_TAKEN = (
    r"es_.*|sent|t_refractory|projection_bias\d+|.*_(pre|post)|lio_.*|logical_.*|(vectorisation_)?idx|cond|numpy|events"
    r"|len|spikespace|self|owner|variables|variable_indices|(scalar|vector)_code|codeobj_name|get_array_name"
)


@cache
def is_free(name: str) -> bool:
    try:
        b2.Equations.check_identifier(name)
    except (SyntaxError, ValueError):
        return False
    return not re.fullmatch(_TAKEN, name)


def variable_names(neurons: Neurons) -> dict[str, str]:
    """The name in Brian2 of all that the user has named."""
    definition = neurons.definition
    named = (line.name for line in definition.lines if line.name)
    return {
        name: name if is_free(name) else f"es_{name}_{k}"
        for k, name in enumerate(
            dict.fromkeys((*neurons.parameters, *neurons.initial, *named, *definition.inputs))
        )
    }


class Writer:
    """Writes expressions. Brian2 keeps numbers and conditions apart, and has no chains of comparisons."""

    def __init__(
        self, subexpressions: Mapping[str, Line], names: Mapping[str, str], *, spells_out: bool = False
    ) -> None:
        self.subexpressions, self.names, self.spells_out = subexpressions, dict(names), spells_out

    @classmethod
    def of(cls, neurons: Neurons) -> Self:
        names = {name: f"es_{name}" for name in ("t", "dt", "i", "N", "lastspike")}
        names["not_refractory"] = "int(not_refractory)" if neurons.definition.refractory else "1"
        for k, name in enumerate(neurons.definition.draws):
            names[name] = f"es_draw{k}" if name.startswith("rand") else f"xi_{k} * ms**0.5"
        return cls(neurons.definition.subexpressions, names | variable_names(neurons))

    def is_condition(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name) and node.id in self.subexpressions:
            return self.is_condition(self.subexpressions[node.id].tree)
        return _is_logical(node) or getattr(node, "id", "") == "not_refractory"

    def number(self, node: ast.expr) -> str:
        return ast.unparse(self._number(node))

    def condition(self, node: ast.expr) -> str:
        return ast.unparse(self._condition(node))

    def reset(self, lines: Iterable[Line], variables: Collection[str]) -> Iterator[str]:
        """Within one block, Brian2 may keep a subexpression though what it reads has changed. So they are spelt out."""
        write = Writer(self.subexpressions, self.names, spells_out=True)
        for line in lines:
            value = write.number(line.tree)
            if line.name not in variables:
                write.names[line.name] = f"es_local_{self.names[line.name]}"
            # Without the plus, Brian2's NumPy code would make ``old = v`` another name for the same array.
            yield f"{write.names[line.name]} = {'+' * value.isidentifier()}{value}"

    def margin(self, node: ast.expr) -> str:
        """How far the closest of the comparisons is from a tie."""
        gaps = [
            f"abs({self.number(ast.BinOp(a, ast.Sub(), b))})"
            for part in ast.walk(node)
            if isinstance(part, ast.Compare)
            for a, b in pairwise((part.left, *part.comparators))
        ]
        return reduce("clip({}, 0, {})".format, gaps or ["inf"])

    def _number(self, node: ast.expr) -> ast.expr:
        if _is_logical(node):
            return ast.Call(ast.Name("int"), [self._condition(node)], [])
        match node:
            case ast.Name(name):
                line = self.subexpressions.get(name)
                if self.spells_out and line and CONSTANT_OVER_DT not in line.flags:
                    return self._number(line.tree)
                return ast.parse(self.names.get(name, name), mode="eval").body
            case ast.UnaryOp(kind, operand):
                return ast.UnaryOp(kind, self._number(operand))
            case ast.BinOp(left, kind, right):
                return ast.BinOp(self._number(left), kind, self._number(right))
            case ast.Call(ast.Name("stop_gradient"), [operand]):
                return self._number(operand)
            case ast.Call(ast.Name("timestep") as function, times):
                seconds: list[ast.expr] = [
                    ast.BinOp(self._number(time), ast.Mult(), ast.Name("second")) for time in times
                ]
                return ast.Call(function, seconds, [])
            case ast.Call(function, operands):
                return ast.Call(function, list(map(self._number, operands)), [])
        return node

    def _condition(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(bool()):
                return node
            case ast.UnaryOp(ast.Not(), operand):
                return ast.UnaryOp(ast.Not(), self._condition(operand))
            case ast.BoolOp(kind, operands):
                return ast.BoolOp(kind, list(map(self._condition, operands)))
            case ast.Compare(left, kinds, others):
                pairs = zip(kinds, pairwise(map(self._number, (left, *others))), strict=True)
                parts: list[ast.expr] = [ast.Compare(a, [kind], [b]) for kind, (a, b) in pairs]
                return ast.BoolOp(ast.And(), parts) if len(parts) > 1 else parts[0]
        return ast.Compare(self._number(node), [ast.NotEq()], [ast.Constant(0)])


def _is_logical(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Constant(bool()):
            return True
    return False


def arriving(neurons: Neurons, receptor: int | str) -> str:
    """The variable that sums what arrives on a receptor."""
    return f"es_arriving_{variable_names(neurons)[str(receptor)]}"


def neurons_equations(neurons: Neurons, fed: Collection[int | str], dt: float) -> Equations:
    """Return the model of a population whose receptors in `fed` receive anything. `dt` is in ms."""
    definition, write, model = neurons.definition, Writer.of(neurons), Equations()
    names = write.names
    for line in (line for line in definition.equations if line.kind != "declaration"):
        name, source = names[line.name], write.number(line.tree)
        flag = f" ({HELD})" * (HELD in line.flags and bool(definition.refractory))
        flag += f" ({CONSTANT_OVER_DT})" * (CONSTANT_OVER_DT in line.flags)
        left = f"d{name}/dt = ({source}) / ms" if line.kind == "differential" else f"{name} = {source}"
        model.lines.append(f"{left} : 1{flag}")
    kept = (*definition.variables, *definition.temporaries)
    model.lines += [f"{names[name]} : 1" for name in kept if name not in definition.differentials]
    model.initial = {names[name]: values for name, values in neurons.initial.items()}
    model.before_integration = [
        f"{names[line.name]} = {write.number(line.tree)}" for line in definition.update
    ]
    for k, distribution in enumerate(definition.draws.values()):
        model.lines.append(f"es_draw{k} : 1")
        model.draws[f"es_draw{k}"] = distribution

    for name in (*neurons.parameters, *definition.inputs):
        if name not in fed:
            model.constant(names[name], neurons.parameters.get(name, 0), "1")
    for name in (str(name) for name in neurons.receptors if name in fed):
        total = arriving(neurons, name)
        model.lines.append(f"{total} : 1")
        if name in definition.variables:
            model.jumps += [f"{names[name]} += {total}", f"{total} = 0"]
        else:
            own = model.constant(f"es_own_{names[name]}", neurons.parameters.get(name, 0), "1")
            model.lines.append(f"{names[name]} : 1")
            model.inputs += [f"{names[name]} = {own} + {total}", f"{total} = 0"]

    _fire(model, neurons, write)
    text = str((model.lines, model.before_integration, model.threshold, model.reset, model.refractory))
    used = set(re.findall(r"\w+", text))
    model.lines += [TIME] * ("es_t" in used)
    model.constant("es_dt", dt, "1")
    for name, values in {"es_i": np.arange(neurons.size), "es_N": neurons.size}.items():
        if name in used:
            model.constant(name, values, "1")
    model.method = neurons.chosen_method
    if model.method == "exact" and definition.differentials:
        solve(model)
    return model


def _fire(model: Equations, neurons: Neurons, write: Writer) -> None:
    definition, resets = neurons.definition, []
    if definition.threshold is not None:
        model.threshold = write.condition(definition.threshold.tree)
        model.margin = write.margin(definition.threshold.tree), None
    else:
        names = (*definition.variables, *definition.subexpressions, *definition.temporaries)
        sends = neurons.sends or next(name for name in ("spike", "v", *names) if name in names)
        model.threshold = f"{write.names[sends]} != 0"
        if not neurons.spiking:
            model.lines.append("sent : 1")
            model.after_integration.append(f"sent = {write.names[sends]}")
        for k, line in enumerate(definition.update):
            model.margin = (write.margin(line.tree), k) if line.name == sends else model.margin

    if (rule := definition.refractory_rule) is not None:
        lasts = not write.is_condition(rule.tree)
        model.refractory = f"({write.number(rule.tree)}) * ms" if lasts else write.condition(rule.tree)
    elif definition.refractory:
        model.refractory = model.constant("t_refractory", neurons.refractory * MS, "second")
    if rule is not None or "lastspike" in definition.reads:
        model.lines.append("es_lastspike : 1")
        model.initial["es_lastspike"] = -1e4 / MS  # Brian2's own
        resets += ["es_lastspike = es_t"] * neurons.spiking
    # Declared, since Brian2 refuses a temporary that is the same for all neurons after a write to a variable.
    local = dict.fromkeys(line.name for line in definition.reset if line.name not in definition.variables)
    model.lines += [f"es_local_{write.names[name]} : 1" for name in local]
    model.reset = "\n".join([*resets, *write.reset(definition.reset, definition.variables)])


def solve(model: Equations) -> None:
    """Where Brian2's symbolic solution of linear equations would fail, take SciPy's matrix exponential of them."""
    tools = import_module("brian2.parsing.sympytools")
    split = import_module("brian2.equations.equations").extract_constant_subexpressions
    equations = split(b2.Equations("\n".join(model.declarations)))[0]
    rates = {name: tools.str_to_sympy(rate.code) for name, rate in equations.get_substituted_expressions()}
    slopes = {(row, column): rates[row].diff(tools.str_to_sympy(column)) for row in rates for column in rates}
    slopes = {place: slope for place, slope in slopes.items() if slope != 0}
    held = [name for name in rates if HELD in equations[name].flags]
    if _solvable(model, list(rates), slopes, held):
        return
    model.linear, code = list(rates), []
    for k, row in enumerate(rates):
        terms = {f"{model.prefix}change{k}": rates[row]}
        terms |= {
            f"{model.prefix}slope{k}x{j}": slopes[row, x] for j, x in enumerate(rates) if (row, x) in slopes
        }
        for name, term in terms.items():
            model.lines.append(f"{name} : 1")
            code.append(
                f"{name} = dt * ({tools.sympy_to_str(term)}){' * int(not_refractory)' * (row in held)}"
            )
    model.method = lambda *_, **__: "\n".join(code)


def _solvable(
    model: Equations, names: list[str], slopes: dict[tuple[str, str], Any], held: list[str]
) -> bool:
    """Whether that solution is real, keeps about 12 digits, and is found quickly.

    It divides by each rate of decay, and by the differences of those of coupled variables.
    """
    sympy = import_module("sympy")
    numbers = {name: np.asarray(values, float) for name, (values, _) in model.constants.items()} | {"ms": MS}
    coupled = {name for place in slopes if place[0] != place[1] for name in place}
    try:
        TopologicalSorter({x: [y for y in names if x != y and (x, y) in slopes] for x in names}).prepare()
    except CycleError:
        return False
    if len(coupled) > 3 or len(coupled.intersection(held)) > 1:
        return False
    decays = {}
    for name in names:
        slope = sympy.S(slopes.get((name, name), 0))
        symbols = list(slope.free_symbols)
        if slope.atoms(sympy.Function) or any(symbol.name not in numbers for symbol in symbols):
            return False
        rate = sympy.lambdify(symbols, slope, dummify=True)(*(numbers[symbol.name] for symbol in symbols))
        decays[name] = -rate * numbers[f"{model.prefix}dt"] * MS
    return all(np.all((rate > 1e-4) & (rate < 20)) for rate in decays.values()) and all(
        np.all(abs(decays[x] - decays[y]) > 0.03 * decays[x] + 1e-4) for x, y in combinations(coupled, 2)
    )
