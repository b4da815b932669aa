"""From a `SynapseDefinition` to the graphs of its pathways, its equations and its summed variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from eventsnn.compiler.graph import Graph, Recorder
from eventsnn.compiler.ranges import fold
from eventsnn.compiler.trace import BOOL, Value, Values, where
from eventsnn.model.equations.expressions import REAL, Scope, as_number
from eventsnn.model.equations.functions import CONSTANTS
from eventsnn.model.equations.integration import integrate, system_of
from eventsnn.model.equations.syntax import CLOCK_DRIVEN, EVENT_DRIVEN, Line
from eventsnn.model.plasticity.definition import RECEPTOR, SynapseDefinition


@dataclass(frozen=True)
class Ends:
    """What a rule must know of its two neurons. All these names end in ``_pre`` or ``_post``."""

    receptor: str = RECEPTOR
    state: frozenset[str] = frozenset()
    held: frozenset[str] = frozenset()
    subexpressions: tuple[Line, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SynapseGraphs:
    """What one synapse computes, in float64. Each graph is None where the rule has no such part.

    The inputs are variables, constants, ``t``, draws, linked values, ``sent_pre`` or ``sent_post``, the neurons' state,
    such as ``v_post``, and whether that ignores writes, ``refractory_post``. The outputs are the new values of
    variables, amounts for a neuron's receptor, such as ``"add.ge_post"``, and new values there, ``"set.v_post"``.

    Attributes
    ----------
    on_pre, on_post
        An event. They take event-driven variables that have been advanced to its time.
    advance
        The exact propagator: the event-driven variables after ``elapsed`` ms.
    step
        One step of the clock-driven variables, by `method`.
    summed
        The synapse's term in each summed variable.
    """

    on_pre: Graph | None
    on_post: Graph | None
    advance: Graph | None
    step: Graph | None
    summed: Graph | None
    method: str

    @property
    def graphs(self) -> list[Graph]:
        return list(filter(None, (self.on_pre, self.on_post, self.advance, self.step, self.summed)))


@cache
def traced_synapse(definition: SynapseDefinition, ends: Ends) -> SynapseGraphs:
    return _SynapseTracing(definition, ends).graphs()


class _SynapseTracing:
    def __init__(self, definition: SynapseDefinition, ends: Ends) -> None:
        self.definition, self.ends, self.recorder = definition, ends, Recorder()
        subexpressions = definition.subexpressions | {line.name: line for line in ends.subexpressions}
        lines = (*definition.lines, *ends.subexpressions)
        read = (
            name for line in lines for name in line.reads if name in definition.own or name not in CONSTANTS
        )
        names = dict.fromkeys(
            ("t", "dt", *definition.variables, *read, *definition.neuron_writes, ends.receptor)
        )
        values = {name: self.recorder.input(name, REAL) for name in names if name not in subexpressions}
        self.scope = Scope(self.recorder, values, subexpressions)

    def _graph(self, outputs: Values) -> Graph | None:
        return fold(self.recorder.graph(outputs), {}) if outputs else None

    def graphs(self) -> SynapseGraphs:
        definition, scope, lazy = self.definition, self.scope, self._event_driven()
        clocked = {name: line for name, line in definition.differentials.items() if name not in lazy}
        method, stepped = integrate(clocked, scope, definition.method) if clocked else ("exact", {})
        advanced = (
            integrate(lazy, scope, "exact", time=self.recorder.input("elapsed", REAL))[1] if lazy else {}
        )
        terms: dict[str, Value] = {}
        for line in definition.summed:
            _add(terms, f"add.{self._written(line)}", as_number(scope.trace(line)))
        return SynapseGraphs(
            on_pre=self._graph(self._pathway("on_pre")),
            on_post=self._graph(self._pathway("on_post")),
            advance=self._graph(advanced),
            step=self._graph(stepped),
            summed=self._graph(terms),
            method=method,
        )

    def _written(self, line: Line) -> str:
        return self.ends.receptor if line.name == RECEPTOR else line.name

    def _pathway(self, pathway: str) -> dict[str, Value]:
        definition, scope, outputs = self.definition, self.scope, dict[str, Value]()
        lines = definition.pathways.get(pathway, ())
        assigned = {line.name for line in lines if line.increment is None}
        for line in lines:
            name = self._written(line)
            if line.name not in definition.neuron_writes:
                value = as_number(scope.trace(line))
                outputs |= {name: value} if name in definition.variables else {}
            else:
                amount = as_number(scope.trace(line, line.increment))
                value = amount if line.increment is None else scope.number(name) + amount
                if name in self.ends.held:
                    deaf = self.recorder.input(f"refractory_{name.rpartition('_')[2]}", BOOL)
                    value = where(deaf, scope.number(name), value)
                if name in assigned:
                    outputs[f"set.{name}"] = value
                else:
                    _add(outputs, f"add.{name}", amount)
            scope = scope.changed({name: value})
        return outputs

    def _event_driven(self) -> dict[str, Line]:
        """The equations that need no clock: their solution between two events is known, and only events read it."""
        lazy = {name: x for name, x in self.definition.differentials.items() if CLOCK_DRIVEN not in x.flags}
        while lazy and (obstacle := self._obstacle(lazy)):
            if EVENT_DRIVEN in (line := lazy.pop(obstacle[0])).flags:
                raise line.error(f"It cannot be event-driven, since {obstacle[1]}. Make it (clock-driven).")
        return lazy

    def _obstacle(self, lazy: Mapping[str, Line]) -> tuple[str, str] | None:
        definition = self.definition
        clocked = [line for name, line in definition.differentials.items() if name not in lazy]
        changing = {"t", *definition.draws, *definition.linked, *self.ends.state, *(x.name for x in clocked)}
        for name, line in lazy.items():
            for other in sorted(changing.intersection(system_of({name: line}, self.scope).graph.inputs)):
                return name, f"it reads {other.partition('.')[0]}, which changes between events"
            for reader in (x for x in (*clocked, *definition.summed) if name in definition.needs(x)):
                return name, f"{reader.name} reads it in every step"
        found = system_of(lazy, self.scope).obstacle("exact")
        return found and (found[0], "it is not linear, or there are too many")


def _add(totals: dict[str, Value], name: str, amount: Value) -> None:
    totals[name] = totals[name] + amount if name in totals else amount
