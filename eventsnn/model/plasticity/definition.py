"""A synapse model's text with its names resolved: which are its own, and which are its neurons'."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from eventsnn.errors import ModelError
from eventsnn.model.equations.functions import CONSTANTS
from eventsnn.model.equations.syntax import (
    CLOCK_DRIVEN,
    EVENT_DRIVEN,
    SUMMED,
    Line,
    names_in,
    parse_equations,
    parse_statements,
)
from eventsnn.model.equations.text import ModelText, is_noise

RECEPTOR = "receptor_post"
PATHWAYS = {"on_pre": "sent_pre", "on_post": "sent_post"}  # with the value of the event
COUNTS = ("i", "j", "N", "N_incoming", "N_outgoing")
_SIDES = ("_pre", "_post")


@dataclass(frozen=True)
class SynapseDefinition(ModelText):
    """All of `Plasticity` but its numbers. In its lines, every name of a neuron's ends in ``_pre`` or ``_post``."""

    linked: tuple[str, ...]
    equations_text: str
    on_pre_text: str
    on_post_text: str
    method: str | None
    transmit: bool | None

    model = "Plasticity"
    reserved = (*ModelText.reserved, "elapsed", "refractory_pre", "refractory_post", *PATHWAYS.values())

    @cached_property
    def _given(self) -> dict[str, tuple[Line, ...]]:
        return {
            "equations": parse_equations(self.equations_text, self.model),
            "on_pre": parse_statements("on_pre", self.on_pre_text, self.model),
            "on_post": parse_statements("on_post", self.on_post_text, self.model),
        }

    @cached_property
    def own(self) -> frozenset[str]:
        """The names that it defines, whatever they end in."""
        defined = (line.name for line in self._given["equations"] if SUMMED not in line.flags)
        return frozenset(("w", *defined, *self.parameters, *self.initial, *self.linked))

    def is_neurons(self, name: str) -> bool:
        return name.endswith(_SIDES) and name not in self.own and name not in PATHWAYS.values()

    @cached_property
    def _bare(self) -> dict[str, str]:
        """As in Brian2, a name that is read and not defined is the target's."""
        found: dict[str, str] = {}
        for lines in self._given.values():
            known = {*self.own, *COUNTS, *CONSTANTS, "t", "dt"}
            for line in lines:
                unknown = (name for name in line.reads if name not in known and not name.endswith(_SIDES))
                found |= {name: f"{name}_post" for name in unknown if "." not in name and not is_noise(name)}
                known.add(line.name)
        return found

    def _resolved(self, field: str) -> tuple[Line, ...]:
        return tuple(line.renamed(self._bare) for line in self._given[field])

    @cached_property
    def equations(self) -> tuple[Line, ...]:
        return tuple(line for line in self._resolved("equations") if SUMMED not in line.flags)

    @cached_property
    def summed(self) -> tuple[Line, ...]:
        return tuple(line for line in self._resolved("equations") if SUMMED in line.flags)

    @cached_property
    def pathways(self) -> dict[str, tuple[Line, ...]]:
        """The statements of those that have any. The transmission of `w` is one."""
        found, transmit = {name: self._resolved(name) for name in PATHWAYS}, self.transmit
        if transmit is None:
            written = (line.name for line in found["on_pre"] if self.is_neurons(line.name))
            transmit = not self.summed and not any(name.endswith("_post") for name in written)
        if transmit:
            first = parse_statements("transmit", f"{RECEPTOR} += w * sent_pre", self.model)
            found["on_pre"] = (*first, *found["on_pre"])
        return {name: lines for name, lines in found.items() if lines}

    @cached_property
    def statements(self) -> list[Line]:
        return [line for lines in self.pathways.values() for line in lines]

    @cached_property
    def lines(self) -> list[Line]:
        return [*self.equations, *self.summed, *self.statements]

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(("w", *(name for name in super().variables if name not in self.linked))))

    @cached_property
    def temporaries(self) -> dict[str, Line]:
        kept = (*self.own, *self.neuron_writes)
        return {line.name: line for line in self.statements if line.name not in kept}

    @cached_property
    def neuron_writes(self) -> dict[str, Line]:
        return {line.name: line for line in (*self.summed, *self.statements) if self.is_neurons(line.name)}

    @cached_property
    def neuron_reads(self) -> dict[str, Line]:
        """To add to a name is not to read it."""
        found: dict[str, Line] = {}
        for line in reversed(self.lines):
            amount = line.increment if line.kind == "statement" else None
            found |= dict.fromkeys(filter(self.is_neurons, names_in(amount or line.tree)), line)
        return found

    def _faults(self) -> Iterator[ModelError]:
        if "w" in (*self.parameters, *self.initial, *self.linked, *self.subexpressions):
            yield ModelError(
                "Plasticity gives w a value, but w is the projection's weights. Give them there."
            )
        yield from super()._faults()
        yield from self._faults_of_size(len(self.statements))
        mentioned = {*self.reads, *(line.name for line in self.lines)}
        for name in (
            name for name in (*self.parameters, *self.initial, *self.linked) if name not in mentioned
        ):
            yield ModelError(f"Plasticity gives a value for {name!r}, which its equations never mention.")
        for name in self.linked:
            changed = any(line.name == name and line.kind != "declaration" for line in self.lines)
            if reason := self._bad_name(name):
                yield ModelError(f"Plasticity linked has {name!r}: {reason}")
            if changed or name in (*self.parameters, *self.initial):
                yield ModelError(
                    f"Plasticity links {name!r} to a population, so nothing else can give it a value."
                )
        for name in (name for name, full in self._bare.items() if full in self.own):
            yield ModelError(f"Plasticity reads {name!r}, which nothing defines. It has {name}_post.")
        if RECEPTOR in self.own:
            yield ModelError(
                f"Plasticity defines {RECEPTOR}, which is the projection's receptor. Flag it (summed)."
            )
        yield from self._faults_of_equations()
        yield from self._faults_of_pathways()

    def _faults_of_equations(self) -> Iterator[ModelError]:
        for line in self.differentials.values():
            if {EVENT_DRIVEN, CLOCK_DRIVEN} <= set(line.flags):
                yield line.error("It is either event-driven or clock-driven. Remove one flag.")
        for line in self.summed:
            if not self.is_neurons(line.name):
                yield line.error("A summed variable is a neuron's input. End its name in _post or _pre.")
            if not self.needs(line).isdisjoint((*self.linked, *self.draws)):
                yield line.error("A sum takes no linked or random value. Let a variable or a neuron hold it.")
        for field, lines in {"": (*self.differentials.values(), *self.summed), **self.pathways}.items():
            for line in lines:
                for pathway, sent in PATHWAYS.items():
                    if pathway != field and sent in self.needs(line):
                        yield line.error(f"{sent} has a value only in {pathway}.")

    def _faults_of_pathways(self) -> Iterator[ModelError]:
        for line in self.lines:
            misused = line.name == RECEPTOR and line.kind == "statement" and line.increment is None
            if misused or line is self.neuron_reads.get(RECEPTOR):
                yield line.error(f"{RECEPTOR} can only be added to, as in '{RECEPTOR} += w'.")
        for lines in self.pathways.values():
            useful = {*self.own, *self.neuron_writes}
            for line in reversed(lines):
                if line.name not in useful:
                    yield line.error(
                        f"{line.name} is never read. To keep it, declare it in the equations; "
                        f"for the target's, write {line.name}_post."
                    )
                useful |= self.needs(line)
