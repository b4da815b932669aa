"""A neuron model's text with its names resolved: which are state, parameters, subexpressions, noise and inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from eventsnn.errors import ModelError
from eventsnn.model.equations.functions import CONSTANTS
from eventsnn.model.equations.syntax import (
    CONSTANT_OVER_DT,
    HELD,
    Line,
    parse_equations,
    parse_expression,
    parse_statements,
)
from eventsnn.model.equations.text import ModelText

SPIKE = "spike"
_UNLESS_DEFINED = ("i", "N", *CONSTANTS)


@dataclass(frozen=True)
class Definition(ModelText):
    """All of `Neurons` but its numbers, so that populations with equal definitions are traced once.

    `refractory` is an expression, or True for a time that is given as a number.
    """

    equations_text: str
    update_text: str
    threshold_text: str | None
    reset_text: str
    refractory: str | bool
    method: str | None
    sends: str | None

    model = "Neurons"

    @cached_property
    def equations(self) -> tuple[Line, ...]:
        return parse_equations(self.equations_text)

    @cached_property
    def update(self) -> tuple[Line, ...]:
        return parse_statements("update", self.update_text)

    @cached_property
    def reset(self) -> tuple[Line, ...]:
        return parse_statements("reset", self.reset_text)

    @cached_property
    def threshold(self) -> Line | None:
        return None if self.threshold_text is None else parse_expression("threshold", self.threshold_text)

    @cached_property
    def refractory_rule(self) -> Line | None:
        return parse_expression("refractory", self.refractory) if isinstance(self.refractory, str) else None

    @cached_property
    def lines(self) -> list[Line]:
        """In the order in which a step reads them."""
        return list(
            filter(None, (self.refractory_rule, *self.update, *self.equations, self.threshold, *self.reset))
        )

    @cached_property
    def constant_over_dt(self) -> tuple[Line, ...]:
        return tuple(line for line in self.subexpressions.values() if CONSTANT_OVER_DT in line.flags)

    @cached_property
    def held(self) -> tuple[str, ...]:
        return tuple(
            name for name, line in self.differentials.items() if HELD in line.flags and self.refractory
        )

    @cached_property
    def refractory_lag(self) -> int:
        """The update sees whether the last step ended refractory. If it matters, the countdown lasts a step longer."""
        early = (*self.constant_over_dt, *self.update)
        return int(any(line.name in self.held or "not_refractory" in self.needs(line) for line in early))

    @cached_property
    def temporaries(self) -> tuple[str, ...]:
        """What the update assigns to, and does not keep."""
        return tuple(dict.fromkeys(line.name for line in self.update if line.name not in self.variables))

    @cached_property
    def inputs(self) -> dict[str, Line]:
        """The names that are read and nowhere defined, each with the first line that reads it."""
        known = {*self.variables, *self.parameters, *self.subexpressions, *self.draws, *_UNLESS_DEFINED}
        known |= {"t", "dt", "lastspike", "not_refractory"}
        found: dict[str, Line] = {}
        for line in self.lines:
            for name in (name for name in line.reads if name not in known and name not in found):
                if name in self.temporaries or name in (one.name for one in self.reset):
                    raise _unassigned(name, line)
                found[name] = line
            known |= {line.name} if line.kind == "statement" else set()
        return found

    def _faults(self) -> Iterator[ModelError]:
        yield from super()._faults()
        yield from self._faults_of_statements()
        # A misspelt key would otherwise be ignored, and the name that it meant taken for an input.
        mentioned = {*self.reads, *(line.name for line in self.lines), self.sends}
        for name in (name for name in (*self.parameters, *self.initial) if name not in mentioned):
            undefined = f" They read {', '.join(self.inputs)}, which nothing defines." * bool(self.inputs)
            yield ModelError(
                f"Neurons gives a value for {name!r}, which its equations never mention.{undefined}"
            )
        if self.threshold is None and (self.reset or self.refractory):
            yield ModelError(
                "Neurons has a reset or a refractory period, and no threshold. Give one, or leave them out."
            )
        if not self.lines:
            yield ModelError("Neurons has no equations, update or threshold. Give at least one.")

    def _faults_of_statements(self) -> Iterator[ModelError]:
        early = (*self.constant_over_dt, *self.update)
        yield from self._faults_of_size(len(early) + len(self.reset))
        unassigned = set(self.temporaries)
        for line in early:
            for name in sorted(self.needs(line) & unassigned):
                yield _unassigned(name, line)
            unassigned.discard(line.name)
        useful = set(self.variables)
        for line in reversed(self.reset):
            if line.name not in useful:
                yield line.error(
                    f"{line.name} is no state variable. They are {', '.join(self.variables) or 'none'}."
                )
            useful |= self.needs(line)


def _unassigned(name: str, line: Line) -> ModelError:
    return line.error(f"{name} is read before it is assigned. To keep it between steps, put it in initial.")
