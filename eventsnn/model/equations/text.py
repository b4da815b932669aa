"""What the texts of neuron models and of synapse models share: how names are resolved, and what is wrong with them."""

import keyword
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar, Self

from eventsnn.compiler.passes import live
from eventsnn.errors import ModelError
from eventsnn.model.equations.syntax import Line

_MAX_RETRACED_CHARACTERS = 500_000


def is_noise(name: str) -> bool:
    return name == "xi" or name.startswith("xi_")


@dataclass(frozen=True)
class ModelText(ABC):
    """A model without its numbers. Of those, it has the names."""

    parameters: tuple[str, ...]
    initial: tuple[str, ...]

    model: ClassVar[str]
    reserved: ClassVar[tuple[str, ...]] = ("t", "dt", "lastspike", "not_refractory", "refractory", "wait")

    @property
    @abstractmethod
    def equations(self) -> Sequence[Line]: ...

    @property
    @abstractmethod
    def lines(self) -> Sequence[Line]:
        """The equations, and all else."""

    @cached_property
    def differentials(self) -> dict[str, Line]:
        return {line.name: line for line in self.equations if line.kind == "differential"}

    @cached_property
    def subexpressions(self) -> dict[str, Line]:
        return {line.name: line for line in self.equations if line.kind == "subexpression"}

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The state: what has a differential equation or an initial value, or is declared and no parameter."""
        declared = [line.name for line in self.equations if line.kind == "declaration"]
        return tuple(
            dict.fromkeys(
                (*self.differentials, *self.initial, *(x for x in declared if x not in self.parameters))
            )
        )

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for line in self.lines for name in line.reads))

    @cached_property
    def draws(self) -> dict[str, str]:
        """The random numbers of a step, each with its distribution."""
        kinds = {name: "randn" if is_noise(name) else name.partition(".")[0] for name in self.reads}
        return {name: kind for name, kind in kinds.items() if "." in name or is_noise(name)}

    def needs(self, line: Line) -> set[str]:
        """All the names that a line reads, by way of subexpressions too."""
        return set(
            live(
                line.reads,
                lambda name: self.subexpressions[name].reads if name in self.subexpressions else (),
            )
        )

    @cache  # noqa: B019  It is meant to keep them.
    def checked(self) -> Self:
        """Equal texts become one object, which is parsed once."""
        for reason in self._faults():
            raise reason
        return self

    def _faults(self) -> Iterator[ModelError]:
        for field, names in (("parameters", self.parameters), ("initial", self.initial)):
            for name in names:
                if reason := self._bad_name(name):
                    yield ModelError(f"{self.model} {field} has {name!r}: {reason}")
        for name in (name for name in self.parameters if name in self.initial):
            yield ModelError(
                f"{self.model} has {name!r} in both parameters and initial. Keep it in initial if it changes."
            )
        yield from self._faults_of_lines()
        try:
            TopologicalSorter({name: line.reads for name, line in self.subexpressions.items()}).prepare()
        except CycleError as error:
            circle = " -> ".join(reversed(error.args[1]))
            yield self.subexpressions[error.args[1][0]].error(f"The definition is circular: {circle}.")

    def _faults_of_lines(self) -> Iterator[ModelError]:
        defined: set[str] = set()
        for line in self.lines:
            name = line.name
            if name and (reason := self._bad_name(name)):
                yield line.error(reason)
            if line.kind != "statement" and name in defined:
                yield line.error(f"{name} is defined twice. Remove one of them.")
            if name in self.parameters and line.kind != "declaration":
                yield line.error(
                    f"{name} is among the parameters, which do not change. Give its first value in initial."
                )
            if name in self.subexpressions and (line.kind == "statement" or name in self.initial):
                yield line.error(f"{name} is a subexpression, which holds no value of its own.")
            if line.kind != "differential" and any(map(is_noise, line.reads)):
                yield line.error("White noise belongs in a differential equation. Elsewhere, use randn().")
            defined |= {name} if name and line.kind != "statement" else set()

    def _faults_of_size(self, statements: int) -> Iterator[ModelError]:
        """Each statement traces anew the subexpressions that it reads, with the values that names have by then."""
        if (
            statements * sum(len(line.source) for line in self.subexpressions.values())
            > _MAX_RETRACED_CHARACTERS
        ):
            yield ModelError(f"{self.model} has too many statements for such long subexpressions. Use fewer.")

    def _bad_name(self, name: object) -> str | None:
        if (
            not isinstance(name, str)
            or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
            or keyword.iskeyword(name)
        ):
            return "A name is letters, digits and '_', and no keyword of Python."
        return (
            f"The name {name} has a meaning of its own. Choose another."
            if name in self.reserved or is_noise(name) or re.fullmatch(r"hoisted\d+", name)
            else None
        )
