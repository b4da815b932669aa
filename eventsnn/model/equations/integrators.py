"""Integration methods. Each takes a `System` and the values at the start of a step, and returns the next state."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product

from eventsnn.compiler.derivative import adjoint, cotangent
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import dependents, eliminate_dead_code, is_affine, live
from eventsnn.compiler.ranges import fold
from eventsnn.compiler.trace import Value, Values, exprel, sqrt, where

MAX_EXACT_VARIABLES = 12
# With these, the series is exact to rounding for time constants down to a thousandth of a step.
_SQUARINGS, _SERIES_TERMS = 20, 5

Matrix = dict[tuple[str, str], Value]  # without the entries that are always 0


@dataclass(frozen=True)
class System:
    """Differential equations. The graph gives each variable's time derivative, which is 0 while it is held.

    It reads the variables, ``t``, and each of the `noises` as a number. `held` are those that stand still while the
    neuron is refractory.
    """

    graph: Graph
    noises: tuple[str, ...]
    held: tuple[str, ...]

    @property
    def variables(self) -> list[str]:
        return list(self.graph.outputs)

    def rates(self, values: Values) -> dict[str, Value]:
        return self.holding(self.graph(values), values)

    def drift(self, values: Values) -> dict[str, Value]:
        return self.rates({**values, **dict.fromkeys(self.noises, _zero(values))})

    def diffusion(self, xi: str, values: Values, draw: Value | int) -> dict[str, Value]:
        """What one noise adds to the rates in a step, for a normal deviate `draw`."""
        factors = {name: self.slopes(name, [xi])(values).get(xi, _zero(values)) for name in self.variables}
        return self.holding({name: x * draw / sqrt(values["dt"]) for name, x in factors.items()}, values)

    def holding(self, terms: Values, values: Values) -> dict[str, Value]:
        return {
            name: where(values["refractory"], 0, x) if name in self.held else x for name, x in terms.items()
        }

    def slopes(self, name: str, by: Collection[str]) -> Graph:
        """The partial derivatives of a variable's rate, without those that are always 0."""
        return fold(adjoint(self.graph, [name], by), {cotangent(name): (1, 1)})

    def is_affine(self, name: str, by: Collection[str]) -> bool:
        return is_affine(eliminate_dead_code(self.graph, [name]), by)

    def obstacle(self, method: str) -> tuple[str, str] | None:
        """The first variable that the method cannot integrate, and why."""
        taken: set[str] = set()
        for name in self.variables:
            reads = eliminate_dead_code(self.graph, [name]).inputs
            noises = reads.keys() & self.noises
            if not self.is_affine(name, self.noises):
                return name, "White noise can only be added, times a factor."
            if noises and method not in ("euler", "heun", "milstein"):
                return name, f"method={method!r} takes no noise. Use 'euler' or 'heun'."
            if method == "milstein" and (len(noises) > 1 or noises & taken):
                return name, "method='milstein' takes one noise in an equation, and in no other. Use 'heun'."
            taken |= noises
            if method == "euler" and dependents(self.slopes(name, self.noises), [*self.variables, "t"]):
                return (
                    name,
                    "Its noise depends on the state or on t, which method='euler' does not take. Use 'heun'.",
                )
            if method == "exponential_euler" and not self.is_affine(name, [name]):
                return (
                    name,
                    f"method={method!r} needs it to be linear in {name}. Use 'euler', 'rk2' or 'rk4'.",
                )
            if method == "exact" and ("t" in reads or not self.is_affine(name, self.variables)):
                return (
                    name,
                    "method='exact' needs it to be linear, and free of t. Use 'euler', 'rk2' or 'rk4'.",
                )
            if method == "exact" and len(self.variables) > MAX_EXACT_VARIABLES:
                return name, f"method='exact' takes at most {MAX_EXACT_VARIABLES} variables. Use 'rk4'."
        return None


def _zero(values: Values) -> Value:
    return values["dt"].tracer.lift(0, values["dt"].dtype)


def _moved(values: Values, rates: Values, time: Value) -> dict[str, Value]:
    """All the values after so much time at these rates."""
    return {**values, "t": values["t"] + time, **{name: values[name] + time * rates[name] for name in rates}}


def euler(system: System, values: Values) -> Values:
    """With noise it is the Euler-Maruyama method."""
    dt = values["dt"]
    return _moved(values, system.rates({**values, **{xi: values[xi] / sqrt(dt) for xi in system.noises}}), dt)


def rk2(system: System, values: Values) -> Values:
    """The midpoint method."""
    dt = values["dt"]
    return _moved(values, system.rates(_moved(values, system.rates(values), dt / 2)), dt)


def rk4(system: System, values: Values) -> Values:
    dt, k = values["dt"], [system.rates(values)]
    for time in (dt / 2, dt / 2, dt):
        k.append(system.rates(_moved(values, k[-1], time)))
    return _moved(
        values, {name: k[0][name] + k[3][name] + 2 * (k[1][name] + k[2][name]) for name in k[0]}, dt / 6
    )


def heun(system: System, values: Values) -> Values:
    """Brian2's stochastic Heun method, for noise in Stratonovich's sense: Euler's step with a mean diffusion."""
    dt, rates = values["dt"], system.drift(values)
    for xi in system.noises:  # As in Brian2, each noise has a predictor of its own.
        first = system.diffusion(xi, values, values[xi])
        second = system.diffusion(xi, _moved(values, first, dt), values[xi])
        rates = {name: rates[name] + (first[name] + second[name]) / 2 for name in rates}
    return _moved(values, rates, dt)


def milstein(system: System, values: Values) -> Values:
    """Brian2's derivative-free Milstein method, for diagonal noise in Stratonovich's sense."""
    dt, drift = values["dt"], system.drift(values)
    rates = dict(drift)
    for xi in system.noises:
        first, draw = system.diffusion(xi, values, 1), values[xi]
        support = _moved(values, {name: drift[name] + first[name] for name in drift}, dt)
        second = system.diffusion(xi, {**support, "t": values["t"]}, 1)
        for name in rates:
            rates[name] = rates[name] + draw * (first[name] + draw * (second[name] - first[name]) / 2)
    return _moved(values, rates, dt)


def exponential_euler(system: System, values: Values) -> Values:
    """Exact for each variable alone, with the others held through the step."""
    dt, rates, new = values["dt"], system.rates(values), {}
    for name in system.variables:
        slope = system.slopes(name, [name])(values).get(name)
        new[name] = values[name] + rates[name] * (dt if slope is None else dt * exprel(slope * dt))
    return new


def exact(system: System, values: Values) -> Values:
    """For ``dx/dt = A x + b``, the step is ``exp(A dt) x`` plus the integral of ``exp(A s)`` times ``b``."""
    names, dt = system.variables, values["dt"]
    a = {(row, column): x for row in names for column, x in system.slopes(row, names)(values).items()}
    b = fold(system.graph, dict.fromkeys(names, (0, 0)))(values)

    def advanced(free: list[str]) -> dict[str, Value]:
        change, integral = _exponential({key: x for key, x in a.items() if key[0] in free}, free, dt)
        new = {name: values[name] * (1 + change.pop((name, name), 0)) for name in free}
        for (row, column), x in change.items():
            new[row] = new[row] + x * values[column]
        for (row, column), x in integral.items():
            new[row] = new[row] + x * b[column]
        return {**values, **new}

    new = advanced(names)
    if not system.held:
        return new
    while_held = advanced([name for name in names if name not in system.held])
    feeders = {row: [column for other, column in a if other == row] for row in names}
    affected = [
        name for name in names if not live([name], feeders.__getitem__).keys().isdisjoint(system.held)
    ]
    return new | {name: where(values["refractory"], while_held[name], new[name]) for name in affected}


def _exponential(a: Matrix, rows: list[str], dt: Value) -> tuple[Matrix, Matrix]:
    """Return ``exp(A dt) - 1`` and the integral, by scaling and squaring, which equal time constants do not upset."""
    if all(row == column for row, column in a):
        integral = {(row, row): dt * exprel(a[row, row] * dt) if (row, row) in a else dt for row in rows}
        return _product(a, integral), integral
    step = dt / 2**_SQUARINGS
    integral = term = {(row, row): step for row in rows}
    for order in range(2, _SERIES_TERMS + 1):
        term = {key: x * (step / order) for key, x in _product(a, term).items()}
        integral = _sum(integral, term)
    change = _product(integral, a)
    for _ in range(_SQUARINGS):
        change, integral = (_sum(_sum(x, x), _product(change, x)) for x in (change, integral))
    return change, integral


def _sum(a: Matrix, b: Matrix) -> Matrix:
    return a | {key: a[key] + x if key in a else x for key, x in b.items()}


def _product(a: Matrix, b: Matrix) -> Matrix:
    total: Matrix = {}
    for ((row, inner), x), ((other, column), y) in product(a.items(), b.items()):
        if inner == other:
            total[row, column] = total[row, column] + x * y if (row, column) in total else x * y
    return total


METHODS: dict[str, Callable[[System, Values], Values]] = {
    method.__name__: method for method in (exact, euler, exponential_euler, rk2, rk4, heun, milstein)
}
