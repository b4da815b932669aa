"""``Synapses`` as `Neurons`, one for each synapse: for those that other synapses connect to, or that `run_regularly`.

A spike that arrives is an input. It makes that neuron fire, and the reset runs the statements of the pathways.
"""

from collections.abc import Sequence
from typing import Any

from eventsnn.validation.importing.expressions import Namespace, split_statements
from eventsnn.validation.importing.neurons import TranslatedGroup
from eventsnn.validation.importing.objects import Pathway, Summed
from eventsnn.validation.importing.obstacles import Obstacles, refuse
from eventsnn.validation.importing.pathways import ADDING
from eventsnn.validation.importing.text import TranslatedText
from eventsnn.validation.runtime import state

_WHY = "since other synapses connect to it, or it has statements that run in each step."


def arrival(pathway: Any) -> str:
    """The input at which a pathway's spikes arrive."""
    return f"{pathway.objname}_spike_"


class SynapseGroup(TranslatedGroup):
    """`runners` are its state updater, its sums, and the pathways that are not static.

    Attributes
    ----------
    amounts
        By a pathway's name, each variable of the target that it adds to, and our subexpression for how much.
    """

    _name = TranslatedText._name  # A synapse's i and N are constants like any other.
    _define_link = TranslatedText._define_link

    def __init__(
        self,
        scope: Namespace,
        regular: Sequence[Any],
        obstacles: Obstacles,
        step: int,
        runners: Sequence[Any],
    ) -> None:
        self.pathways = pathways = [part for part in runners if isinstance(part, Pathway)]
        for part in (part for part in runners if isinstance(part, Summed)):
            obstacles.note(scope.group, f"it cannot have the summed variable {part.target_varname}, {_WHY}")
        self.amounts: dict[str, list[tuple[Any, str]]] = {pathway.name: [] for pathway in pathways}
        super().__init__(scope, regular, obstacles, step)

    def _read_events(self) -> None:
        if self.group.event_driven is not None:
            self._advance_in_each_step()
        changed: set[str] = set()
        for pathway in self.pathways:
            came, own = f"{arrival(pathway)} != 0", []
            for statement, name, operator, text in split_statements(pathway.code):
                if not self._is_neurons(name):
                    own.append(statement)
                    changed.add(name)
                    continue
                reads = self.scope.names_in(text)
                to_target = self.group.variables.indices[name] == "_postsynaptic_idx"
                if pathway.prepost != "pre" or not to_target or operator not in ADDING or reads & changed:
                    refuse(
                        self.group,
                        f"{statement!r} must be an addition to the target, at the start of on_pre, {_WHY}",
                    )
                self._add_amount(pathway, name, f"{operator[0]}({text})")
            self.scope.check_units(pathway.code)
            self.reset += self._statements("\n".join(own), self.scope, [came] * (len(self.pathways) > 1))
        self.threshold = " or ".join(f"{arrival(pathway)} != 0" for pathway in self.pathways) or None

    def _advance_in_each_step(self) -> None:
        """Event-driven variables, by Brian2's own solution."""
        self.first["lastupdate"] = state(self.group, "lastupdate").astype(float)
        self._seen.add("lastupdate")
        solution = self.scope.solution()
        self.update[:0] = [
            *(f"{name}_next_ = {self._text(text, self.scope)}" for name, text in solution.items()),
            *(f"{name} = {name}_next_" for name in solution),
            f"lastupdate = {self._text('t', self.scope)}",
        ]
        self.lines |= {name: f"{name} : 1" for name in solution}

    def _add_amount(self, pathway: Any, name: str, text: str) -> None:
        amounts, came = self.amounts[pathway.name], f"{pathway.objname}_came_"
        if not amounts:  # Other synapses can read a variable, but not an input.
            self.first[came] = 0.0
            self.update.append(f"{came} = {arrival(pathway)} != 0")
        ours = f"{pathway.objname}_amount{len(amounts)}_"
        self.lines[ours] = f"{ours} = {came} * ({self._text(text, self.scope)})"
        amounts.append((self.group.variables[name], ours))
