"""A group as `Neurons`: its own text, in SI values, with its constants and units as parameters."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.passes import live
from eventsnn.errors import ModelError
from eventsnn.model import Neurons
from eventsnn.model.equations.functions import FUNCTIONS
from eventsnn.model.equations.text import is_noise
from eventsnn.model.timing import refractory_steps
from eventsnn.validation.equations import MS
from eventsnn.validation.importing import sources
from eventsnn.validation.importing.expressions import Namespace
from eventsnn.validation.importing.objects import Summed
from eventsnn.validation.importing.obstacles import Obstacles, label, refuse
from eventsnn.validation.importing.plasticity import summed_input
from eventsnn.validation.importing.text import TranslatedText
from eventsnn.validation.importing.variables import Port, Variable
from eventsnn.validation.runtime import b2, state

_LATER_STAGES = {"rk2": (0.5,), "rk4": (0.5, 1.0)}  # when in a step a method reads the time again


class Link(NamedTuple):
    """A linked variable that changes: whose it is, and from which of its neurons each of ours reads it."""

    source: str
    variable: Any
    indices: Array


class TranslatedGroup(TranslatedText):
    """One group, read. `regular` are its `run_regularly` objects and the sums onto it, in their order.

    Attributes
    ----------
    stimuli, links
        By the name of an input.
    """

    def __init__(self, scope: Namespace, regular: Sequence[Any], obstacles: Obstacles, step: int) -> None:
        super().__init__(scope, obstacles)
        self.regular, self.step = [one for one in regular if not isinstance(one, Summed)], step
        self.update: list[str] = []
        self.stimuli: dict[str, sources.Stimulus] = {}
        self.links: dict[str, Link] = {}
        self.reset: list[str] = []
        self.refractory: str | float | None = None
        self.sends: str | None = None
        self.threshold = self.group.events.get("spike")
        self._calls: dict[tuple[str, str], str] = {}
        self._steering: set[str] = set()
        self._read(regular)

    def _read(self, regular: Sequence[Any]) -> None:
        group, equations = self.group, self.equations
        self.held = [
            name
            for name, one in self.slopes.items()
            if "unless refractory" in one.flags and self.threshold and group._refractory is not False
        ]
        self._read_equations()
        for runner in regular:
            (self._read_sum if isinstance(runner, Summed) else self._read_regular)(runner)
        with self.obstacles.noted():
            self._read_events()
        if not self.first and not self.threshold:  # A population needs something to send.
            self.first = {name: self.parameters.pop(name) for name in equations if name in self.parameters}
            self.lines = {name: line.removesuffix(" (constant)") for name, line in self.lines.items()}
        own = [name for name in equations if name in self.first]
        self.ports = {name: Port(name) for name in own}
        reasons = {name: f"A TimedArray follows {group.name}.{name}" for name in self._steering}
        self.variables = {
            name: Variable(
                f"{group.name}.{name}", group.variables[name].dim, unsettable=reasons.get(name, "")
            )
            for name in own
        }
        self.subexpressions = [name for name in equations if self.lines.get(name, "").startswith(f"{name} =")]

    def _read_events(self) -> None:
        if not self.threshold:
            return
        with self.obstacles.noted():
            self.scope.dimensions(self.threshold)
        self.threshold = self._text(self.threshold, self.scope)
        self.reset = self._statements(getattr(self.group, "event_codes", {}).get("spike") or "", self.scope)
        self._read_refractoriness()

    def _read_refractoriness(self) -> None:
        period = self.group._refractory
        if period is False:
            return
        if not isinstance(period, str):
            # Even a period of 0 shields a held variable from the synapses in the step of the spike.
            self.refractory = max(float(period), self.dt) / MS
        elif self.scope.dimensions(period) == b2.second.dim:
            self.refractory = f"({self._text(period, self.scope)}) / ms"
        elif self.scope.is_condition(period):
            self.refractory = self._text(period, self.scope) + " != 0" * period.strip().isidentifier()
        else:
            raise ModelError(f"{label(self.group)}: refractory={period!r} is neither a time nor a condition.")

    def _read_regular(self, runner: Any) -> None:
        scope, due = self.scope.of(runner.group), []
        if (every := round(runner.clock.dt_ / self.dt)) > 1:
            due.append(f"(floor(t / dt + 0.25) + 0.5) % {every} < 1")
        if len(runner.group) < self.size:
            due.append(f"{runner.group.start} <= i < {runner.group.stop}")
        self.update += self._statements(runner.abstract_code, scope, due)

    def _read_sum(self, updater: Any) -> None:
        """The variable keeps the sum, for a recording and for other synapses."""
        name, part, total = updater.target_var.name, updater.target, summed_input(updater)
        if len(part) < self.size:
            inside = f"int({part.start} <= i < {part.stop})"
            total = f"{inside} * {total} + (1 - {inside}) * {name}"
        self.update.append(f"{name} = {total}")

    def _name(self, name: str, scope: Namespace) -> str:
        if name == "not_refractory" and self.group._refractory is not False:
            return name
        if name in ("i", "N"):
            part = scope.group
            return name if len(part) == self.size else {"i": f"i - {part.start}", "N": str(len(part))}[name]
        return super()._name(name, scope)

    def _flag(self, name: str) -> str:
        return " (unless refractory)" * (name in self.held)

    def _define_link(self, name: str, variable: Any) -> None:
        self.links[name] = Link(variable.owner.name, variable, self._indices(name))

    def _indices(self, name: str) -> Array:
        index = self.group.variables.indices[name]
        if index in ("_idx", "0"):
            return np.arange(self.size) if index == "_idx" else np.zeros(self.size, int)
        return np.asarray(state(self.group, index)[self._indices(index)])

    def _call(self, call: ast.Call, scope: Namespace, shared: bool) -> str | None:
        """A ``TimedArray`` becomes an input, and so does a random number that all neurons share."""
        name, text = ast.unparse(call.func), ast.unparse(call)
        if not isinstance(scope.resolve(name), b2.TimedArray):
            super()._call(call, scope, shared)
            if not (shared and self.size > 1 and name in ("rand", "randn")):
                return None
            return self._stimulus(name, sources.shared_draws(name), np.arange(self.size))
        if (key := (text, scope.group.name)) not in self._calls:
            readers = np.arange(len(scope.group)) + getattr(scope.group, "start", 0)
            inputs = [
                self._stimulus(name, self._timed_array(scope, text, stage), readers)
                for stage in (0.0, *_LATER_STAGES.get(self.method or "", ()))
            ]
            if len(inputs) > 1 and "start_ = t" not in self.update:
                self.update.insert(0, "start_ = t")
            chosen = [f"int(floor(2 * (t - start_) / dt + 0.5) == {k}) * {x}" for k, x in enumerate(inputs)]
            self._calls[key] = inputs[0] if len(inputs) == 1 else " + ".join(chosen)
        return self._calls[key]

    def _stimulus(self, name: str, source: sources.ImportedSource, readers: Array) -> str:
        """Add an input, and return its name."""
        while name in self.stimuli or name in self.group.variables or not name.endswith("_"):
            name += "_"
        self.stimuli[name] = sources.Stimulus(source, Port(name), readers)
        return name

    def _timed_array(self, scope: Namespace, text: str, stage: float) -> sources.ImportedSource:
        """Its values are computed before a run, so its arguments may only read what no input or spike can change."""

        def reads(name: str) -> Iterable[str]:
            if name in self.slopes:
                return sorted(self.slopes[name].expr.identifiers)
            return sorted(getattr(self.group.variables.get(name), "identifiers", ()))

        call = scope.parse(text)
        needed = live([name.name for name in call.free_symbols], reads)
        steering = [name for name in needed if name in self.slopes]
        if not steering:
            return sources.timed_array(scope, call, stage)
        for name in needed:
            variable = None if is_noise(name) else scope.resolve(name)
            if name in self.slopes:
                fixed = variable not in scope.written and name not in self.held
            elif isinstance(variable, b2.Function):
                fixed = name in FUNCTIONS
            else:
                fixed = variable is not None and (name == "t" or not scope.changes(variable))
            if not fixed:
                refuse(self.group, f"{text} depends on {name}, and must be known before the run.")
        if self.method in _LATER_STAGES or self.regular or self.is_read_late(call.name):
            refuse(
                self.group,
                f"{text} depends on {steering[0]}, which it can only in the equations, "
                "and without rk2, rk4 or run_regularly.",
            )
        self._steering |= set(steering)

        def alone() -> Neurons:
            lines = "\n".join(line for name, line in self.lines.items() if name in needed or name == "t_")
            first = {name: self.first[name] for name in steering}
            return Neurons(self.size, lines, method=self.method, parameters=self._used(lines), initial=first)

        return sources.steered_timed_array(scope, call, alone, self.step)

    def is_read_late(self, name: str) -> bool:
        """Whether the threshold or the reset reads it."""
        codes = [self.group.events.get("spike"), getattr(self.group, "event_codes", {}).get("spike")]
        return self.scope.reads(name, *codes)

    def population(self) -> Neurons:
        texts = {
            "equations": self._equations(),
            "update": "\n".join(self.update),
            "reset": "\n".join(self.reset),
            "threshold": self.threshold,
            "refractory": self.refractory,
        }
        parameters = self._used("\n".join(map(str, texts.values())))
        try:
            return Neurons(
                self.size,
                **texts,
                method=self.method,
                parameters=parameters,
                initial=self.first,
                sends=self.sends,
            )
        except ModelError as error:
            refuse(self.group, str(error))

    def initial(self, population: Any) -> dict[str, Array]:
        """The state that `Neurons` keeps for itself."""
        if self.refractory is None:
            return {}
        last, period = state(self.group, "lastspike"), self.group._refractory
        found = {"lastspike": last / MS}
        if isinstance(period, str) and (
            self.scope.is_condition(period) or not self.scope.is_constant(period)
        ):
            found["wait"] = ~state(self.group, "not_refractory")
        else:
            seconds = (
                self.scope.value(self.scope.parse(period), "refractory")
                if isinstance(period, str)
                else period
            )
            since = np.rint(self.step - last / self.dt) - population.definition.refractory_lag
            found["wait"] = np.maximum(refractory_steps(np.asarray(seconds), self.dt) - since, 0)
        return {f"{self.group.name}.{name}": values for name, values in found.items()}
