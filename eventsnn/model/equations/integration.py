"""From the lines of differential equations to their step."""

from collections.abc import Collection, Mapping

from eventsnn.compiler.passes import trace
from eventsnn.compiler.trace import Value, Values
from eventsnn.model.equations.expressions import Scope, as_number
from eventsnn.model.equations.integrators import METHODS, System
from eventsnn.model.equations.syntax import Line
from eventsnn.model.equations.text import is_noise


def _numbers(scope: Scope, still: Collection[str]) -> dict[str, Value]:
    """With copies of what a method must not move or take for its own step."""
    values = {name: scope.number(name) for name in scope.values}
    return values | {f"{name}.still": values[name] for name in ("dt", *still)}


def system_of(
    lines: Mapping[str, Line], scope: Scope, held: tuple[str, ...] = (), still: Collection[str] = ()
) -> System:
    """`still` are the variables that keep their values through the step where they are a function's argument."""

    def rates(given: Values) -> Values:
        within = Scope(given["t"].tracer, {**given, "dt": given["dt.still"]}, scope.subexpressions)
        within.within_calls = within.changed({name: given[f"{name}.still"] for name in still})
        return {name: as_number(within.trace(line)) for name, line in lines.items()}

    graph = trace(rates, {name: value.dtype for name, value in _numbers(scope, still).items()})
    return System(graph, tuple(filter(is_noise, scope.values)), held)


def integrate(
    lines: Mapping[str, Line],
    scope: Scope,
    method: str | None,
    held: tuple[str, ...] = (),
    refractory: Value | None = None,
    time: Value | None = None,
) -> tuple[str, dict[str, Value]]:
    """Return the method that was taken, and the variables after a `time`, by default ``dt``."""
    # As in Brian2, exponential Euler holds a function's argument through the step: exp(v) * v is linear in v.
    still = lines if method == "exponential_euler" else ()
    system = system_of(lines, scope, held, still)
    # Without a method, the first that can integrate it is taken, as in Brian2.
    methods = [method] if method else ["exact", "euler", "heun"]
    method = next((method for method in methods if not system.obstacle(method)), methods[-1])
    if obstacle := system.obstacle(method):
        raise lines[obstacle[0]].error(obstacle[1])
    given = {name: x for name, x in (("refractory", refractory), ("dt", time)) if x is not None}
    new = METHODS[method](system, _numbers(scope, still) | given)
    return method, {name: new[name] for name in lines}
