"""``Synapses`` that do more than add constants, as a projection with `Plasticity`."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.errors import ModelError
from eventsnn.model import Plasticity, Projection
from eventsnn.model.synapse_model import SynapseModel
from eventsnn.validation.importing.expressions import Namespace, split_statements
from eventsnn.validation.importing.objects import Pathway, Summed, SynapseUpdater, written
from eventsnn.validation.importing.obstacles import Obstacles, refuse, whole
from eventsnn.validation.importing.pathways import delay_steps, observed, pairs
from eventsnn.validation.importing.text import TranslatedText
from eventsnn.validation.importing.variables import Variable

_SIDES = {"_presynaptic_idx": "pre", "_postsynaptic_idx": "post"}
_RESERVED = ("i", "j", "N", "N_incoming", "N_outgoing", "w")


class SharedLink(NamedTuple):
    """A changing variable of a third group, and the Brian2 object that reads it at its own point in a step."""

    variable: Any
    reader: Any


def summed_input(updater: Any) -> str:
    """The input of the group by which a sum reaches its variable."""
    return f"{updater.target_var.name}_summed_"


class TranslatedSynapses(TranslatedText):
    """One ``Synapses``, read. `runners` are its state updater, its sums, and the pathways that are not static.

    Attributes
    ----------
    order
        Brian2's number of each of our synapses, which are sorted by source and target.
    """

    def __init__(self, scope: Namespace, runners: Sequence[Any], obstacles: Obstacles, step: int) -> None:
        super().__init__(scope, obstacles)
        synapses = self.group
        self.ends = {"pre": whole(synapses.source), "post": whole(synapses.target)}
        self.order = np.lexsort(pairs(synapses)[::-1])
        self.links: dict[str, SharedLink] = {}
        self.statements: dict[str, str] = {}
        self.delays = np.zeros(1, int)
        self._old: dict[str, str] = {}
        self._reader = synapses.state_updater
        self._read_equations()
        for self._reader in runners:
            with obstacles.noted():
                if isinstance(self._reader, Pathway):
                    self._read_pathway(self._reader)
                elif isinstance(self._reader, Summed):
                    self._read_sum(self._reader)
        with obstacles.noted():
            self.first |= scope.advanced(max(step - 1, 0) * self.dt)  # A state is as of its last step.

    def _read_pathway(self, pathway: Any) -> None:
        synapses, side, delays = self.group, pathway.prepost, delay_steps(pathway)
        # Brian2's compiled code loads each name once, so ``v += 1`` does not show in ``v_post``.
        old = {name: f"{self._name(name, self.scope)}_before_" for name in self._aliases(pathway)}
        loads = sorted({f"{ours} = {ours.removesuffix('_before_')}" for ours in old.values()})
        self._old = old
        statements, self._old = "\n".join([*loads, *self._statements(pathway.code, self.scope)]), {}
        if f"on_{side}" in self.statements:
            refuse(synapses, f"it has several on_{side} pathways that do more than add constants.")
        self.statements[f"on_{side}"] = statements
        if side == "pre":
            self.delays = delays
        elif delays.any():
            refuse(synapses, "its on_post has a delay.")
        changed, in_order = set(written(pathway)), (np.diff(self.order) > 0).all()
        for name in observed(self.scope, pathway.code):
            if self._side(name) == side and synapses.variables[name] in changed and not in_order:
                refuse(
                    synapses,
                    f"on_{side} reads and writes {name}, so the order of a neuron's synapses counts. "
                    "Connect them in the order of i, and then of j.",
                )

    def _aliases(self, pathway: Any) -> Iterator[str]:
        """The other names by which statements read a neuron's variable that they write."""
        variables = self.group.variables
        names = {name for _, name, _, _ in split_statements(pathway.code) if name in variables}
        for name, other in product(sorted(names), self.scope.variables_in(pathway.code)):
            same = variables[name] is variables[other] and self._side(name) == self._side(other)
            if same and name != other:
                if other in names:
                    refuse(self.group, f"on_{pathway.prepost} writes both {name} and {other}. Use one name.")
                yield other

    def _read_sum(self, updater: Any) -> None:
        name, term = updater.target_varname, updater.expression.code
        self.scope.check_units(f"{name} = {term}")
        ours = f"{summed_input(updater)}_{name.rpartition('_')[2]}"
        self.lines[ours] = f"{ours} = {self._text(term, self.scope)} : 1 (summed)"

    def _side(self, name: str) -> str | None:
        """Which of a synapse's two neurons has this variable, if either."""
        variable, index = self.group.variables[name], self.group.variables.indices[name]
        sides = self.ends if index == "0" else [_SIDES[index]] if index in _SIDES else []
        return next((side for side in sides if variable.owner.name == self.ends[side].name), None)

    def _is_foreign(self, name: str) -> bool:
        """Whether it changes, and belongs to another group."""
        variable = self.group.variables.get(name)
        is_array = hasattr(variable, "set_value") and not hasattr(variable, "expr")
        clock = getattr(variable, "owner", None) == self.group.clock
        return is_array and not clock and self.scope.changes(variable) and self._is_linked(name)

    def _is_written_out(self, name: str) -> bool:
        """An alias, or a third group's variable, has a value for each reader. So has what is computed from it."""
        reads = getattr(self.group.variables.get(name), "identifiers", ())
        varies = any(one in self._old or (self._is_foreign(one) and not self._side(one)) for one in reads)
        return varies or super()._is_written_out(name)

    def _spelled(self, name: str) -> str:
        """Names that mean something to `Plasticity` get an underscore, but for a synapse's own ``w``."""
        is_weight = name == "w" and name in self.equations and not hasattr(self.group.variables[name], "expr")
        return name + "_" * ((name in _RESERVED and not is_weight) or name.endswith(("_pre", "_post")))

    def _name(self, name: str, scope: Namespace) -> str:
        if name == "lastupdate":
            self.obstacles.note(self.group, "it reads lastupdate. Keep the time in a variable of your own.")
        if not self._is_foreign(name):
            return super()._name(name, scope)
        variable = self.group.variables[name]
        if variable.name in ("lastspike", "not_refractory"):
            self.obstacles.note(self.group, f"it reads {name}. Keep that in a variable of the neurons.")
        if side := self._side(name):
            return self._old.get(name, f"{variable.name}_{side}")
        if not isinstance(self._reader, Pathway | SynapseUpdater) or variable.size != 1:
            self.obstacles.note(
                self.group,
                f"it reads {variable.name} of {variable.owner.name!r}, a third group, which must have one neuron, "
                "and be read only in statements and clock-driven equations.",
            )
            return name
        ours = f"{variable.name}_in_{self._reader.name.rpartition('_')[2]}_"
        if self.links.setdefault(ours, SharedLink(variable, self._reader)).variable is not variable:
            self.obstacles.note(self.group, f"it links to {variable.name} of two groups. Rename one.")
        return ours

    def _assigned(self, name: str, scope: Namespace, statement: str) -> str:
        if self._side(name) and not self.group.variables[name].scalar:
            return self._name(name, scope)
        return super()._assigned(name, scope, statement)

    def _define_link(self, name: str, variable: Any) -> None:
        """`_name` gives it a name for each reader."""

    def _flag(self, name: str) -> str:
        return " (event-driven)" if "event-driven" in self.slopes[name].flags else " (clock-driven)"

    def variables(self, projection: str, model: SynapseModel) -> Iterator[tuple[str, Variable]]:
        """Those that change, by Brian2's names, for the projection of this name."""
        places = np.argsort(self.order)
        for name in self.equations:
            if (ours := self._spelled(name)) not in self.first:
                continue
            reason = ""
            if model.advance and ours in model.advance.outputs:
                reason = f"{self.group.name}.{name} is event-driven"
            elif model.owner[ours] != "synapse":
                reason = f"{self.group.name}.{name} is kept once for several synapses"
            dimensions = self.group.variables[name].dim
            yield name, Variable(f"{projection}.{ours}", dimensions, unsettable=reason, places=places)

    def projection(self, source: str, target: str, shape: tuple[int, int], dt: float) -> Projection:
        def ordered(values: Any) -> Array:
            return np.asarray(values[self.order] if np.size(values) > 1 else np.squeeze(values))

        equations = self._equations()
        parameters, first = self._used("\n".join([equations, *self.statements.values()])), dict(self.first)
        weights = np.broadcast_to(first.pop("w", parameters.pop("w", 1.0)), self.size)
        i, j = (one[self.order] for one in pairs(self.group))
        delays = self.delays if self.delays.size and np.ptp(self.delays) else self.delays.max(initial=0)
        try:
            rule = Plasticity(
                equations,
                on_pre=self.statements.get("on_pre", ""),
                on_post=self.statements.get("on_post", ""),
                parameters={name: ordered(values) for name, values in parameters.items()},
                initial={name: ordered(values) for name, values in first.items()},
                method=self.method,
                linked={name: f"{self.group.name} {name}" for name in self.links},
                transmit=False,
            )
            matrix = sparse.coo_array((weights[self.order], (i, j)), shape=shape)
            return Projection(source, target, matrix, delay=ordered(delays) * dt, plasticity=rule)
        except ModelError as error:
            refuse(self.group, str(error))
