"""What every population declares, and the `Input`, which has no model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from eventsnn.checks import Array, finite, frozen, numbers, whole_number
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import trace
from eventsnn.errors import ModelError, UnsupportedError
from eventsnn.model.arithmetic import Arithmetic
from eventsnn.model.dynamics import Dynamics
from eventsnn.model.layout import ImageLayout, checked_layout
from eventsnn.model.part import Part

MAX_NEURONS = 2**30
LONGEST_MEMORY = 30  # steps: a longer one is cut short by the next spike, or by the sample's end
DEFAULT_GAIN = 1 / -np.expm1(-0.1)  # the voltage that a steady input of 1 gives the default LIF
_Model = TypeVar("_Model", bound="Group")


def per_neuron(what: str, value: Any, size: int, *, infinite: bool = False) -> Array:
    """Return a read-only array of shape ``()`` or ``(size,)``."""
    array = numbers(what, value) if infinite else finite(what, value)
    if array.shape not in ((), (size,)):
        raise ModelError(
            f"{what} has shape {array.shape}. Give one number, or one for each of the {size} neurons."
        )
    return frozen(array)


@dataclass(frozen=True, eq=False, repr=False)
class Group(Part):
    """A population. A neuron model is a subclass with its `dynamics`, which overrides what else differs for it."""

    size: int

    integer: ClassVar[bool] = False  # whether it belongs in an integer network

    def __post_init__(self) -> None:
        self._set(size=whole_number(f"{type(self).__name__} size", self.size, 1, MAX_NEURONS))

    @property
    def receptors(self) -> tuple[int | str, ...]:
        """What a projection to this population may name as its receptor."""
        return ()

    @property
    def jumps(self) -> tuple[str, ...]:
        """The receptors that are state variables. What arrives there is added after the threshold."""
        return ()

    @property
    def held(self) -> tuple[str, ...]:
        """The `jumps` that ignore what arrives while the neuron is refractory."""
        return ()

    @property
    def subexpressions(self) -> Mapping[str, str]:
        """The text of what a synapse may read, beside the `jumps` and the `parameters`."""
        return {}

    @property
    def most_spikes(self) -> int:
        """The most spikes that a neuron fires in a step. With 0 it sends real values, or whatever it is given."""
        return 0

    @property
    def spiking(self) -> bool:
        return self.most_spikes > 0

    @property
    def activation_function(self) -> str | None:
        """For a model without state, the name of the function that it applies to its input and bias."""
        return None

    @property
    def is_noisy(self) -> bool:
        return False

    @property
    def has_state(self) -> bool:
        return bool(self.receptors) and self.activation_function is None

    @property
    def sends_voltage(self) -> bool:
        """Whether it is an integrator: it has state, and does not fire."""
        return self.has_state and not self.spiking

    @property
    def parameters(self) -> dict[str, Array]:
        """The numbers that have a gradient, in the user's units."""
        return {}

    @property
    def initial_parameters(self) -> dict[str, str]:
        """The fields that are a state variable's initial value, each with that variable's name."""
        return {}

    @property
    def optional_variables(self) -> dict[str, int | None]:
        """State variables that the `dynamics` leave out where they would stay 0, each with its receptor."""
        return {}

    def constants(self, dt: float) -> dict[str, Any]:
        """All that the `coefficient_graph` may read."""
        return {**self.parameters, "dt": dt}

    def coefficient_graph(self, parameters: Collection[str], receiving: Collection[int | str]) -> Graph:
        """From the `constants`, among them these parameters, to the coefficients that the step reads, in float64."""
        return trace(dict, dict.fromkeys(parameters, np.float64))

    def coefficients(
        self, dt: float, receiving: Collection[int | str] = (), **changed: Any
    ) -> dict[str, Array]:
        """Evaluate the `coefficient_graph`, perhaps for other parameters."""
        return evaluate(
            self.coefficient_graph(self.parameters | changed, receiving), self.constants(dt) | changed
        )

    def dynamics(
        self, dt: float, receiving: Collection[int | str], arithmetic: Arithmetic | None
    ) -> Dynamics:
        """Declare the model, for a network in which only these receptors receive anything."""
        raise NotImplementedError(f"{type(self).__name__} has no neuron model.")

    def check(self, what: str, dt: float, arithmetic: Arithmetic | None) -> None:
        """Refuse what does not go with a network's step or arithmetic."""

    def check_receptors(self, what: str, receiving: Collection[int | str]) -> None:
        """Refuse a network in which only these receptors receive anything."""

    def for_step(self, dt: float) -> Self:
        """Return the population without what would have no effect at this `dt`."""
        return self

    @property
    def voltage_span(self) -> float:
        """The typical distance from the reset to the threshold; 1 for what does not fire."""
        return 1.0

    def input_gain(self, receptor: int | str, dt: float) -> float:
        """How far a steady input moves the voltage toward the threshold, beside the default `LIF` at ``dt=1``."""
        return 1.0

    def bias_gain(self, dt: float) -> float:
        """`input_gain` for the parameter ``bias``."""
        return 1.0

    def highest_rate(self, dt: float) -> float:
        """The most spikes a step that the mean neuron can keep up."""
        return self.most_spikes

    def learnable(self, dt: float) -> dict[str, Any]:
        """The `parameters` that training may change, each with the lowest value that it may take."""
        return dict.fromkeys(self.parameters, -np.inf)

    @property
    def bounds(self) -> Mapping[str, tuple[float, float]]:
        """The least and the greatest value of some `parameters`. Training learns those by default."""
        return {}

    def parameter_scale(self, name: str, dt: float) -> float:
        """The change in a parameter that matters as much as a change of 1 in the weight of a default neuron."""
        return self.voltage_span

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        """A copy with other values for some `parameters`."""
        return self.replace(**parameters)

    def silenced(self, chosen: Array) -> Self:
        """If it fires: a copy in which the neurons of this mask never do."""
        raise UnsupportedError(
            f"Neurons of {type(self).__name__} cannot be silenced. Set their weights to 0."
        )

    def linearized(self) -> Self | None:
        """If what it sends can have any unit: the same neurons without offsets and bounds, which are linear."""
        return None

    def scaled(self, factors: Array) -> Self:
        """If it can be `linearized`: neurons that send `factors` times as much for `factors` times the input."""
        raise NotImplementedError

    def margin(self, distance: Array) -> Array:
        """How far a neuron at this distance above threshold is from firing one spike more or fewer."""
        return np.asarray(abs(distance))

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            if isinstance(value, tuple):
                return f"({', '.join(map(brief, value))})" if len(value) > 1 else brief(value[0])
            if isinstance(value, np.ndarray):
                return f"{value.min():g}..{value.max():g}" if value.ndim else f"{value:g}"
            return repr(value)

        shown = [(field, brief(getattr(self, field.name))) for field in fields(self)[1:]]
        changed = [f", {field.name}={text}" for field, text in shown if text != repr(field.default)]
        return f"{type(self).__name__}({self.size}{''.join(changed)})"


@dataclass(frozen=True, eq=False, repr=False)
class Input(Group):
    """Carries spike counts or real values into a network. `layout` says which picture its neurons stand for."""

    layout: ImageLayout | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_layout("The Input", self.layout, self.size)


def refuse_unknown(name: str, population: Group, known: Collection[str], reason: str) -> None:
    """For code that reads a population's fields, and would ignore any but those that it knows."""
    for field in fields(population)[1:]:
        if field.name not in known and np.any(getattr(population, field.name) != field.default):
            raise UnsupportedError(f"Population {name!r} has {field.name}, {reason}")


def require_model(name: str, population: Group, model: type[_Model], user: str) -> _Model:
    """For code that describes one neuron model, and must refuse any other."""
    if not isinstance(population, model):
        raise UnsupportedError(
            f"Population {name!r} follows the model {type(population).__name__}, and {user} needs {model.__name__}."
        )
    return population
