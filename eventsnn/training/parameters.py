"""What training changes, and how that maps to and from a network."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array, one_of
from eventsnn.engine.jit import aligned, lanes_of
from eventsnn.errors import SettingError
from eventsnn.model import LIF, Conv, Input, Network, Rate
from eventsnn.model.coefficients import parameters as lif_parameters
from eventsnn.model.gain import input_gain, voltage_span
from eventsnn.training.settings import Settings

_LONGEST_TAU = 1e9  # ms


@dataclass
class Parameter:
    """An array that is learned. `owner` is a population's name or a projection's number.

    Time constants are learned as logarithms, so that a step changes them by a ratio and they stay positive.
    """

    label: str
    owner: str | int
    field: str
    initial: Array
    low: Any = -np.inf
    high: Any = np.inf
    scale: float = 1.0  # the size of a change that matters, beside that of a default neuron's weight
    start: int = 0
    stop: int = 0

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def logarithmic(self) -> bool:
        return self.field.startswith("tau")

    @property
    def movable(self) -> Array:
        """A time constant of 0 or inf stands for something absent, and stays."""
        return np.asarray(np.isfinite(self.initial) & (self.initial > 0))


def projection_labels(network: Network) -> list[str]:
    """``"source->target"``, with ``#2``, ``#3``, ... for further projections between the same two."""
    seen: dict[str, int] = defaultdict(int)
    labels = []
    for projection in network.projections:
        label = f"{projection.source}->{projection.target}"
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label}#{seen[label]}")
    return labels


def _candidates(network: Network) -> list[Parameter]:
    found = []
    for number, (label, projection) in enumerate(
        zip(projection_labels(network), network.projections, strict=True)
    ):
        if not (isinstance(projection.weights, Conv) and projection.weights.fixed):
            found.append(Parameter(f"{label}.weights", number, "weights", projection.values))
        if projection.bias is not None:
            bias = np.broadcast_to(projection.bias, projection.weights.shape[1])
            found.append(Parameter(f"{label}.bias", number, "bias", bias))
    fed = {projection.target for projection in network.projections}
    for name, population in network.populations.items():
        values: dict[str, Any] = {}
        if isinstance(population, Rate):
            values = {"bias": population.bias}
        elif isinstance(population, LIF):
            values = lif_parameters(population)
            if not (population.spiking and population.adaptation.any()):
                del values["tau_adapt"], values["adaptation"]
        for field, value in values.items() if name in fed else ():
            parameter = Parameter(f"{name}.{field}", name, field, np.broadcast_to(value, population.size))
            if parameter.logarithmic:
                euler = isinstance(population, LIF) and population.method == "euler"
                parameter.low, parameter.high = (
                    np.log(network.dt * (1.001 if euler else 0.1)),
                    np.log(_LONGEST_TAU),
                )
            elif field == "v_threshold" and isinstance(population, LIF) and population.v_drop is None:
                gap = abs(parameter.initial - population.v_reset)
                parameter.low = -np.inf if population.reset == "none" else population.v_reset + 0.01 * gap
            if not parameter.logarithmic or parameter.movable.any():
                found.append(parameter)
    return found


class Parameters:
    """All that is learned, in one flat array. Each parameter's span is whole cache lines."""

    def __init__(self, network: Network, settings: Settings, dtype: np.dtype[Any]) -> None:
        self.network = network
        candidates = _candidates(network)
        owners = [
            *projection_labels(network),
            *(n for n, p in network.populations.items() if not isinstance(p, Input)),
        ]
        for name in settings.freeze:
            one_of("A name in freeze", name, [*owners, *(one.label for one in candidates)], SettingError)
        self.all = [
            one
            for one in candidates
            if one.field.rstrip("0123456789") in settings.learn
            and not {one.label, one.label.rpartition(".")[0]} & set(settings.freeze)
        ]
        for one in self.all if settings.normalize else ():
            if isinstance(one.owner, int):
                edge = network.projections[one.owner]
                one.scale = 1 / input_gain(network.populations[edge.target], edge.receptor, network.dt)
            elif not one.logarithmic:
                population = network.populations[one.owner]
                one.scale = voltage_span(population)
                if one.field == "bias" and isinstance(population, LIF):
                    one.scale = 1 / input_gain(population.replace(tau_syn=0), 0, network.dt)
        if not self.all:
            raise SettingError(
                f"With learn={settings.learn} and freeze={settings.freeze}, nothing is left to learn."
            )
        size, lanes = 0, lanes_of(dtype)
        for one in self.all:
            one.start, one.stop = size, size + -(-one.initial.size // lanes) * lanes
            size = one.stop
        self.values, self.gradient = aligned(size, dtype), aligned(size, dtype)
        for one in self.all:
            start = np.log(np.where(one.movable, one.initial, 1)) if one.logarithmic else one.initial
            self.view(one, self.values)[...] = start

    def view(self, one: Parameter, flat: Array) -> Array:
        return flat[one.span][: one.initial.size].reshape(one.initial.shape)

    def natural(self, one: Parameter) -> Array:
        """The parameter's present value, as the network holds it."""
        values = self.view(one, self.values)
        return np.where(one.movable, np.exp(values.astype(float)), one.initial) if one.logarithmic else values

    def of(self, owner: str | int) -> dict[str, Parameter]:
        return {one.field: one for one in self.all if one.owner == owner}

    def to_network(self) -> Network:
        """Return the network with the present values, and all its weights in the dtype that was trained in."""
        populations, projections = dict(self.network.populations), []
        for name, population in populations.items():
            changes: dict[str, Any] = {field: self.natural(one) for field, one in self.of(name).items()}
            if isinstance(population, LIF):
                changes["tau_syn"] = tuple(
                    changes.pop(f"tau_syn{k}", tau) for k, tau in enumerate(population.tau_syn)
                )
            populations[name] = population.replace(**changes)
        for number, projection in enumerate(self.network.projections):
            changes = {field: self.natural(one) for field, one in self.of(number).items()}
            changes["weights"] = projection.shaped(
                changes.get("weights", projection.values).astype(self.values.dtype)
            )
            projections.append(projection.replace(**changes))
        return self.network.replace(populations=populations, projections=projections)
