"""From a `Definition` to the graph of its step, in Brian2's order: update, integrate, threshold, synapses, reset."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from eventsnn.compiler.graph import Graph, Recorder
from eventsnn.compiler.passes import collect_factors, eliminate_dead_code, hoist
from eventsnn.compiler.ranges import fold
from eventsnn.compiler.trace import BOOL, Value, Values, flush, maximum, minimum, where
from eventsnn.errors import ModelError
from eventsnn.model.equations.definition import SPIKE, Definition
from eventsnn.model.equations.expressions import REAL, Condition, Scope, as_number
from eventsnn.model.equations.functions import timestep
from eventsnn.model.equations.integration import integrate
from eventsnn.model.equations.syntax import Line
from eventsnn.model.timing import MAX_REFRACTORY_STEPS

REFRACTORY_TIME = "refractory.time"  # the constant that holds a period which was given as a number


def retyped(graph: Graph, dtype: np.dtype[np.floating]) -> Graph:
    """A float64 graph in another precision."""
    nodes = (node._replace(dtype=dtype.name) if node.dtype == REAL.name else node for node in graph.nodes)
    return Graph(tuple(nodes), graph.outputs)


@dataclass(frozen=True)
class GraphStep:
    """A `Step` that replays a float64 graph in the dtype of its operands."""

    graph: Graph

    def __call__(self, p: Values, old: Values, x: Values) -> tuple[Values, Values]:
        values, graph = {**p, **old, **x}, retyped(self.graph, p["t"].dtype)

        def flush_in_this_dtype(index: int, operands: list[Value]) -> Value | None:
            return flush(operands[0]) if graph.nodes[index].operation == "flush" else None

        found = graph(values, flush_in_this_dtype)
        return found, {name: found.pop(f"state.{name}") for name in old}


class TracedNeurons(NamedTuple):
    step: GraphStep
    coefficients: Graph  # from the parameters, ``dt``, ``i`` and ``N``
    hidden: dict[str, float]  # the state that the user did not name, with its first values
    method: str
    spiking: bool
    countdown: Graph | None  # from the same to the ``steps`` that a spike sets ``wait`` to, if they are fixed


@cache
def traced(definition: Definition, receiving: tuple[str, ...]) -> TracedNeurons:
    tracing = _Tracing(definition, receiving)
    varying = {
        *definition.variables,
        *tracing.hidden,
        *definition.draws,
        "t",
        *(f"x{name}" for name in receiving),
    }
    coefficients, step = hoist(fold(collect_factors(fold(tracing.graph(), {}), varying), {}), varying)
    return TracedNeurons(
        GraphStep(step), coefficients, tracing.hidden, tracing.method, tracing.spiking, tracing.countdown
    )


class _Tracing:
    def __init__(self, definition: Definition, receiving: tuple[str, ...]) -> None:
        self.definition, self.receiving, self.recorder = definition, receiving, Recorder()
        self.method, self.spiking = definition.method or "exact", False
        self.countdown: Graph | None = None
        rule = definition.refractory_rule
        # A period that can change is compared with the time since the last spike in every step, as Brian2 does.
        changing = {*definition.variables, *definition.draws, *receiving, "t", "lastspike", "not_refractory"}
        changing |= set(definition.temporaries)
        self.period_varies = rule is not None and not definition.needs(rule).isdisjoint(changing)
        self.lag = definition.refractory_lag
        self.hidden = {"wait": 0.0} if definition.refractory else {}
        self.hidden |= {"lastspike": -1e7} if self.period_varies or "lastspike" in definition.reads else {}

    def _input(self, name: str) -> Value:
        return self.recorder.input(name, np.int32 if name == "wait" else REAL)

    def _first_scope(self) -> Scope:
        definition, zero = self.definition, self.recorder.lift(0, REAL)
        defined = (
            *definition.parameters,
            *definition.variables,
            *definition.subexpressions,
            *definition.temporaries,
        )
        names = ("t", "dt", *definition.parameters, *definition.variables, *definition.draws, *self.hidden)
        values = {name: self._input(name) for name in (*names, *(x for x in ("i", "N") if x not in defined))}
        values |= dict.fromkeys(definition.inputs, zero)
        for name in (name for name in self.receiving if name not in definition.variables):
            values[name] = values[name] + self._input(f"x{name}")
        return Scope(self.recorder, values, definition.subexpressions)

    def graph(self) -> Graph:
        definition, scope = self.definition, self._first_scope()
        waiting = scope.number("wait") > 0 if definition.refractory else self.recorder.lift(False, BOOL)
        scope = scope.changed({"not_refractory": Condition.of(~waiting)})
        scope = scope.changed({line.name: scope[line.name] for line in definition.constant_over_dt})
        scope = self._run(definition.update, scope, waiting)
        refractory, period = self._refractoriness(scope, waiting)
        scope = self._integrated(scope.changed({"not_refractory": Condition.of(~refractory)}), refractory)
        written = {*definition.differentials, *(line.name for line in definition.update)}
        scope = scope.changed(
            {name: flush(scope.number(name)) for name in definition.variables if name in written}
        )

        outputs, new = self._outputs(scope, refractory), {}
        fired = outputs.get("fired", self.recorder.lift(False, BOOL))
        # As in Brian2, a refractory period begins with the spike itself.
        if definition.refractory:
            scope = scope.changed({"not_refractory": Condition.of(~(refractory | fired))})
        for name in (name for name in self.receiving if name in definition.variables):
            before = scope.number(name)
            jumped = before + self._input(f"x{name}")
            scope = scope.changed(
                {name: where(refractory | fired, before, jumped) if name in definition.held else jumped}
            )
        if "lastspike" in self.hidden:
            scope = scope.changed({"lastspike": where(fired, scope["t"], scope["lastspike"])})
            new["lastspike"] = scope.number("lastspike")
        after = self._run(definition.reset, scope, self.recorder.lift(False, BOOL))
        scope = scope.changed(
            {name: where(fired, after.number(name), scope.number(name)) for name in definition.variables}
        )
        if period is not None:
            steps = timestep(period, scope.number("dt")) + (self.lag - 1)
            steps = minimum(maximum(steps, self.lag), MAX_REFRACTORY_STEPS)
            self.countdown = eliminate_dead_code(self.recorder.graph({"steps": steps}))
            new["wait"] = maximum(scope.number("wait") - 1, where(fired, steps, 0).astype(np.int32))
        elif definition.refractory:
            new["wait"] = (fired | refractory).astype(np.int32)
        new |= {name: scope.number(name) for name in definition.variables}
        outputs |= {
            f"value.{name}": scope.number(name)
            for name in (*definition.subexpressions, *definition.temporaries)
        }
        return self.recorder.graph(outputs | {f"state.{name}": value for name, value in new.items()})

    def _refractoriness(self, scope: Scope, waiting: Value) -> tuple[Value, Value | None]:
        """Whether the neuron is refractory in this step and, if a spike starts a countdown, for how long."""
        definition = self.definition
        if not definition.refractory:
            return waiting, None
        counting = scope.number("wait") > self.lag
        if definition.refractory_rule is None:
            return counting, self._input(REFRACTORY_TIME)
        rule = scope.trace(definition.refractory_rule)
        if isinstance(rule, Condition):
            return waiting & rule.holds, None
        if self.period_varies:
            t, dt, last = map(scope.number, ("t", "dt", "lastspike"))
            slack = minimum(t * 2.0**-22, dt / 2)  # In float32, both times have been rounded.
            return timestep(t - last + slack, dt) < timestep(rule, dt), None
        return counting, rule

    def _run(self, statements: Iterable[Line], scope: Scope, refractory: Value) -> Scope:
        for line in statements:
            value = scope.trace(line)
            if line.name == SPIKE and self.definition.threshold is None:
                scope = scope.changed({"spike.assigned": value})
                value = value.spike if isinstance(value, Condition) else value
            if line.name in self.definition.held:
                value = where(refractory, scope[line.name], as_number(value))
            scope = scope.changed(
                {line.name: as_number(value) if line.name in self.definition.variables else value}
            )
        return scope

    def _integrated(self, scope: Scope, refractory: Value) -> Scope:
        definition = self.definition
        if not definition.differentials:
            return scope
        self.method, new = integrate(
            definition.differentials, scope, definition.method, definition.held, refractory
        )
        return scope.changed(new)

    def _outputs(self, scope: Scope, refractory: Value) -> dict[str, Value]:
        definition = self.definition
        names = (*definition.variables, *definition.subexpressions, *definition.temporaries)
        sends = definition.sends or next((name for name in (SPIKE, "v", *names) if name in names), "")
        if definition.threshold is not None:
            sent: Value | Condition = Condition.of(scope.trace(definition.threshold))
        elif sends in names:
            sent = scope.values.get(f"{sends}.assigned", scope[sends])
        else:
            raise ModelError(f"Neurons sends is {sends!r}. It must be one of {', '.join(map(repr, names))}.")
        if not isinstance(sent, Condition):
            return {"sent": sent}
        self.spiking, fired = True, sent.holds & ~refractory
        spikes = where(refractory, 0, Condition(fired, sent.distance).spike)
        return {"sent": spikes, "fired": fired, "distance": sent.distance, "refractory": refractory}
