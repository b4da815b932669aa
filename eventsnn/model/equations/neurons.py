"""`Neurons`: a population whose model the user writes."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from eventsnn.checks import Array, frozen, one_of, require
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.graph import Graph
from eventsnn.errors import ModelError
from eventsnn.model.arithmetic import Arithmetic
from eventsnn.model.dynamics import Dynamics
from eventsnn.model.equations.definition import SPIKE, Definition
from eventsnn.model.equations.integrators import METHODS
from eventsnn.model.equations.response import MeanNeuron
from eventsnn.model.equations.step import REFRACTORY_TIME, TracedNeurons, traced
from eventsnn.model.part import FrozenDict
from eventsnn.model.populations import Group, per_neuron
from eventsnn.model.timing import refractory_steps

_UNLESS_SILENCED = " and silenced == 0"


@dataclass(frozen=True, eq=False, repr=False)
class Neurons(Group):
    """Neurons from equations in Brian2's syntax, in plain numbers with time in ms.

    A step runs `update`, integrates `equations`, tests `threshold`, adds what arrives on state variables, and runs
    `reset`. A projection's ``receptor`` is a state variable, or any other name that the model reads: that is an input,
    the sum of what arrives in this step, which adds to a parameter of that name.

    Parameters
    ----------
    equations
        Lines of ``dx/dt = ...``, subexpressions ``x = ...`` and declarations ``x : 1``. They may read ``t``, ``dt``,
        the neuron's index ``i``, the size ``N``, ``lastspike``, ``not_refractory``, and white noise ``xi`` or
        ``xi_name``. A variable that is flagged ``(unless refractory)`` stands still while the neuron is.
    update
        Statements for a model in discrete time. If one assigns a comparison to ``spike``, the neuron sends that.
    threshold, reset
        The condition on which a neuron fires, and the statements that then run.
    refractory
        A time in ms, for all or for each neuron; or an expression that gives a time, or a condition that keeps the
        neuron refractory after a spike.
    method
        ``"exact"``, ``"euler"``, ``"exponential_euler"``, ``"rk2"``, ``"rk4"``, ``"heun"`` or ``"milstein"``.
        By default the first of exact, Euler and Heun that can integrate the equations.
    parameters, initial
        Constants, and the first values of state variables, which are 0 by default: each a number or one a neuron.
    sends
        What a population without a threshold sends. By default ``spike``, or else ``v``, or else its first variable.
    bounds
        For some parameters, the least and the greatest value. `train` learns those by default.
    """

    equations: str = ""
    _: KW_ONLY
    update: str = ""
    threshold: str | None = None
    reset: str = ""
    refractory: Any = None
    method: str | None = None
    parameters: Any = None
    initial: Any = None
    sends: str | None = None
    bounds: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("parameters", "initial"):
            values = {
                key: self._number(f"{name}[{key!r}]", value) for key, value in self._mapping(name).items()
            }
            self._set(**{name: FrozenDict(values)})
        self._set(
            bounds=FrozenDict(
                {name: self._bounds(name, ends) for name, ends in self._mapping("bounds").items()}
            )
        )
        if not isinstance(self.refractory, str | None):
            self._set(refractory=self._number("refractory", self.refractory))
            require("Neurons refractory", self.refractory, self.refractory >= 0, "It must be at least 0 ms.")
        for name in ("equations", "update", "threshold", "reset", "sends"):
            if not isinstance(text := getattr(self, name), str | None):
                raise ModelError(f"Neurons {name} is {text!r}. Give it as text.")
        if self.method is not None:
            one_of("Neurons method", self.method, METHODS)
        if self.sends is not None and self.threshold is not None:
            raise ModelError(
                f"Neurons has a threshold, so it sends spikes, and not {self.sends!r}. Leave one out."
            )
        self._traced(())

    def _number(self, what: str, value: Any) -> Array:
        return frozen(per_neuron(f"Neurons {what}", value, self.size).astype(float, copy=False))

    def _bounds(self, name: str, ends: Any) -> tuple[float, float]:
        values = self.parameters[one_of("A name in Neurons bounds", name, self.parameters)]
        pair = np.asarray(ends, object)
        if pair.shape != (2,) or not all(isinstance(end, Real) for end in pair) or not pair[0] <= pair[1]:
            raise ModelError(f"Neurons bounds[{name!r}] is {ends!r}. Give the least and the greatest value.")
        low, high = map(float, ends)
        rule = f"It must lie within its bounds, {low:g} and {high:g}."
        require(f"Neurons parameters[{name!r}]", values, (values >= low) & (values <= high), rule)
        return low, high

    @cached_property
    def definition(self) -> Definition:
        refractory = self.refractory if isinstance(self.refractory, str) else bool(np.any(self.refractory))
        texts = self.equations or "", self.update or "", self.threshold, self.reset or ""
        return Definition(
            (*self.parameters,), (*self.initial,), *texts, refractory, self.method, self.sends
        ).checked()

    def _traced(self, receiving: Collection[int | str]) -> TracedNeurons:
        return traced(self.definition, tuple(str(name) for name in self.receptors if name in receiving))

    @property
    def chosen_method(self) -> str:
        """The `method`, or the one that was taken without it."""
        return self._traced(()).method

    @property
    def receptors(self) -> tuple[int | str, ...]:
        """The inputs that nothing defines come first."""
        return (*self.definition.inputs, *self.jumps, *self.parameters)

    @property
    def jumps(self) -> tuple[str, ...]:
        return self.definition.variables

    @property
    def held(self) -> tuple[str, ...]:
        return self.definition.held

    @property
    def subexpressions(self) -> Mapping[str, str]:
        definition = self.definition
        return {
            name: line.source
            for name, line in definition.subexpressions.items()
            if line not in definition.constant_over_dt and definition.draws.keys().isdisjoint(line.reads)
        }

    @cached_property
    def most_spikes(self) -> int:
        return int(self._traced(()).spiking)

    @property
    def is_noisy(self) -> bool:
        return bool(self.definition.draws)

    def constants(self, dt: float) -> dict[str, Any]:
        own = {"i": np.arange(self.size) if "i" in self.definition.reads else 0, "N": self.size}
        return own | {REFRACTORY_TIME: self.refractory} | super().constants(dt)

    def coefficient_graph(self, parameters: Collection[str], receiving: Collection[int | str]) -> Graph:
        return self._traced(receiving).coefficients

    def dynamics(
        self, dt: float, receiving: Collection[int | str], arithmetic: Arithmetic | None
    ) -> Dynamics:
        model, definition = self._traced(receiving), self.definition
        return Dynamics(
            step=model.step,
            coefficients=self.coefficients(dt, receiving),
            initial={name: self.initial.get(name, 0) for name in definition.variables} | model.hidden,
            inputs={f"x{name}": 0 for name in self.receptors if name in receiving},
            counters=("wait",),
            countdown=evaluate(model.countdown, self.constants(dt))["steps"] if model.countdown else None,
            can_diverge=True,
            draws=tuple(definition.draws.items()),
        )

    def _mean_neuron(self, receiving: Collection[int | str]) -> MeanNeuron:
        model, definition = self._traced(receiving), self.definition
        initial = dict.fromkeys(definition.variables, 0) | {**self.initial, **model.hidden}
        return MeanNeuron(model, self.constants(1), initial, definition.draws)

    @cached_property
    def voltage_span(self) -> float:
        return self._mean_neuron(()).voltage_span(bool(self.reset)) if self.spiking else 1.0

    def input_gain(self, receptor: int | str, dt: float) -> float:
        return self._mean_neuron([receptor]).input_gain(f"x{receptor}", dt, self.voltage_span)

    def bias_gain(self, dt: float) -> float:
        return self.input_gain("bias", dt)

    def highest_rate(self, dt: float) -> float:
        period = 0 if isinstance(self.refractory, str | None) else refractory_steps(self.refractory, dt)
        return self.most_spikes * float(np.mean(1 / np.maximum(period, 1)))

    def learnable(self, dt: float) -> dict[str, Any]:
        return {
            name: -np.inf for name in self.parameters if name not in ("weights", "delay")
        }  # a projection's

    def parameter_scale(self, name: str, dt: float) -> float:
        """Its own size, and at most the width of its bounds. One that is 0 is sized as an input."""
        low, high = self.bounds.get(name, (-np.inf, np.inf))
        size = np.sqrt(np.mean(self.parameters[name] ** 2)) or 1 / self.input_gain(name, dt)
        return float(min(size, high - low or size))

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        return self.replace(parameters={**self.parameters, **parameters})

    def silenced(self, chosen: Array) -> Self:
        """Its threshold gets one more condition, with the parameter ``silenced``."""
        threshold = self.threshold or self.sends or SPIKE
        if threshold.endswith(_UNLESS_SILENCED):
            return self.with_parameters({"silenced": np.maximum(self.parameters["silenced"], chosen)})
        if "silenced" in (*self.parameters, *self.definition.reads, *self.jumps):
            raise ModelError(
                "Neurons that have a name 'silenced' of their own cannot be silenced. Rename it."
            )
        # Without its reset, the upswing of a spike would go on for ever, as Izhikevich's does.
        clamps = [
            f"{line.name} = {line.name} * (1 - silenced) + silenced * ({line.source.strip()})"
            for line in self.definition.reset
            if line.name in self.definition.differentials.keys() - self.definition.held
            and self.parameters.keys() >= set(line.reads)
        ]
        return self.replace(
            update="\n".join([self.update or "", *clamps]),
            threshold=f"({threshold}\n){_UNLESS_SILENCED}",
            sends=None,
            parameters={**self.parameters, "silenced": chosen},
        )

    def check_receptors(self, what: str, receiving: Collection[int | str]) -> None:
        for name, line in self.definition.inputs.items():
            if name not in receiving:
                raise ModelError(
                    f"{what}: {line.place}, {line.text[:200]!r}, reads {name!r}, which nothing defines. Correct the "
                    f"name, give it in parameters as a plain number, or add a projection with receptor={name!r}."
                )
        for name in (
            str(name)
            for name in receiving
            if f"x{name}" in (*self.jumps, *self.parameters, *self.definition.draws)
        ):
            raise ModelError(
                f"{what}: the input of receptor {name!r} would take the name of x{name}. Rename one."
            )

    def __repr__(self) -> str:
        definition = self.definition
        parts = {
            "variables": definition.variables,
            "inputs": definition.inputs,
            "parameters": self.parameters,
        }
        listed = "".join(f", {title}: {' '.join(names)}" for title, names in parts.items() if names)
        return f"Neurons({self.size}{listed}{f', threshold={self.threshold!r}' * bool(self.threshold)})"
