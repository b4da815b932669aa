"""Which of a network's numbers training changes, in what unit, and within what bounds."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, numbers, one_of
from eventsnn.errors import SettingError
from eventsnn.model import Conv, Network, Projection
from eventsnn.model.projections import projection_names
from eventsnn.model.timing import MAX_DELAY_STEPS, delay_steps
from eventsnn.runtime.schedule import stages
from eventsnn.training.settings import Settings
from eventsnn.training.units import Units

# These may be named for any network, and leave alone a population that no projection reaches.
_COMMON = ("weights", "bias", "delay", "tau_mem", "tau_syn", "tau_adapt", "v_threshold", "adaptation")
_SHORTEST_TAU, _LONGEST_TAU = 1e-9, 1e9  # ms
_SMALL_CYCLE = 64  # inputs a neuron
_DELAY_RANGE = 25  # steps
_DELAY_SCALE = 30  # steps: Adam's default rate then moves a delay by up to a tenth of a step a batch


@dataclass
class Parameter:
    """An array that is learned. `owner` is a population's name or a projection's number.

    Delays are learned in steps. Time constants are learned as logarithms, so that a step changes them by a ratio
    and they stay positive. The optimiser works in units of `scale`: the change that matters as much as a change
    of 1 in the weight of a default neuron, and keeps what it works on between `low` and `high`. `bounds` are the
    model's own, which rounding must not cross.
    """

    label: str
    owner: str | int
    field: str
    initial: Array
    scale: float = 1.0
    low: Any = -np.inf
    high: Any = np.inf
    bounds: tuple[float, float] | None = None
    start: int = 0
    stop: int = 0

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def names(self) -> set[str]:
        """What `learn` and `shared` may call it. ``"tau_syn"`` stands for that of every receptor."""
        return {self.label, self.field, re.sub(r"^tau_syn\d+$", "tau_syn", self.field)}

    @property
    def logarithmic(self) -> bool:
        return self.field.startswith("tau")

    @property
    def movable(self) -> Array:
        """A time constant of 0 or inf stands for something absent, and stays."""
        return np.asarray(np.isfinite(self.initial) & (self.initial > 0))


def learnable(network: Network, settings: Settings, units: Units) -> list[Parameter]:
    labels, receiving = (
        projection_names(network.projections),
        {projection.target for projection in network.projections},
    )
    learn = settings.learned_in(network)
    stage_of = {name: k for k, stage in enumerate(stages(network)) for name in stage.populations}
    candidates = [
        one
        for number, (label, edge) in enumerate(zip(labels, network.projections, strict=True))
        for one in _of_projection(
            network, number, label, stage_of[edge.source] == stage_of[edge.target], settings, units
        )
    ]
    candidates += [
        one
        for name in network.populations
        for one in _of_population(network, name, units.of(name), settings.shared or ())
    ]
    known = [*_COMMON, *(name for one in candidates for name in sorted(one.names))]
    for name in settings.learn or ():
        one_of("A name in learn", name, dict.fromkeys(known), SettingError)
    for name in settings.freeze:
        one_of(
            "A name in freeze",
            name,
            [
                *labels,
                *(name for name in network.populations if name not in network.inputs),
                *(one.label for one in candidates),
            ],
            SettingError,
        )
    for what in ("weight_bounds", "keep_signs"):
        for name in (
            given
            if isinstance(given := getattr(settings, what), Mapping)
            or (what == "keep_signs" and isinstance(given, tuple))
            else ()
        ):
            one_of(f"A name in {what}", name, labels, SettingError)

    chosen = [
        one
        for one in candidates
        if (one.names - set(() if isinstance(one.owner, int) or one.owner in receiving else _COMMON))
        & set(learn)
        and not {one.label, one.label.rpartition(".")[0]} & set(settings.freeze)
        and (settings.rule == "bptt" or _feeds_output(network, one))
    ]
    if not chosen:
        raise SettingError(f"With learn={learn} and freeze={settings.freeze}, nothing is left to learn.")
    for name in settings.shared or ():
        if not any(name in one.names and isinstance(one.owner, str) for one in chosen):
            raise SettingError(f"shared has {name!r}, which no population learns. Name it in learn too.")
    for one in chosen:
        one.scale = one.scale if settings.normalize else 1
        if one.field == "weights" and isinstance(one.owner, int):
            one.low, one.high = _weight_bounds(network.projections[one.owner], labels[one.owner], settings)
    return chosen


def _feeds_output(network: Network, one: Parameter) -> bool:
    edge = network.projections[one.owner] if isinstance(one.owner, int) and one.field == "weights" else None
    return edge is not None and edge.source != edge.target == network.output


def _of_projection(
    network: Network, number: int, label: str, cyclic: bool, settings: Settings, units: Units
) -> Iterator[Parameter]:
    edge = network.projections[number]
    if not (isinstance(edge.weights, Conv) and edge.weights.fixed):
        # Many weights that move together soon give a cycle a gain above 1, so they take smaller steps.
        crowd = max(edge.values.size / edge.weights.shape[1] / _SMALL_CYCLE, 1) if cyclic else 1
        yield Parameter(
            f"{label}.weights", number, "weights", edge.values, units.of_weights(network, edge) / crowd
        )
    if edge.bias is not None:
        biases = np.broadcast_to(edge.bias, edge.weights.shape[1])
        yield Parameter(f"{label}.bias", number, "bias", biases, units.of_bias(network, edge))
    if (
        {"delay", f"{label}.delay"} & set(settings.learn or ())
        and not isinstance(edge.weights, Conv)
        and not edge.plasticity
        and edge.values.size
    ):
        steps = np.broadcast_to(delay_steps(edge.delays, network.dt), edge.values.shape)
        # What delays a cycle must go on doing so.
        longest = (
            max(steps.max(), _DELAY_RANGE) if settings.max_delay is None else settings.max_delay / network.dt
        )
        low = int(cyclic and steps.min() > 0)
        high = min(max(np.floor(longest + 1e-6), low), MAX_DELAY_STEPS)
        yield Parameter(f"{label}.delay", number, "delay", steps, _DELAY_SCALE, low, high)


def _of_population(network: Network, name: str, unit: float, shared: Collection[str]) -> Iterator[Parameter]:
    cells = network.populations[name]
    for field, low in cells.learnable(network.dt).items():
        initial = np.broadcast_to(cells.parameters[field], cells.size)
        scale = (
            unit / cells.bias_gain(network.dt)
            if field == "bias"
            else cells.parameter_scale(field, network.dt)
        )
        low, high = cells.bounds.get(field, (low, np.inf))
        one = Parameter(f"{name}.{field}", name, field, initial, scale, low, high, cells.bounds.get(field))
        if not one.names.isdisjoint(shared):
            one.initial, one.low = initial.mean(keepdims=True), np.max(one.low)
        if one.logarithmic:
            ends = (np.log(np.clip(end, _SHORTEST_TAU, _LONGEST_TAU)) for end in (one.low, one.high))
            one.scale, (one.low, one.high) = 1, ends
        if not one.logarithmic or one.movable.any():
            yield one


def _weight_bounds(edge: Projection, label: str, settings: Settings) -> tuple[Any, Any]:
    given, signs = settings.weight_bounds, settings.keep_signs
    pair = given.get(label) if isinstance(given, Mapping) else given
    if pair is None:
        pair = -np.inf, np.inf
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise SettingError(f"weight_bounds of {label!r} is {pair!r}. Give (lowest, highest).")
    low, high = (
        _like_values(edge, numbers(f"weight_bounds of {label!r}", bound, SettingError)) for bound in pair
    )
    if signs is True or (signs and label in signs):
        # A weight of 0 takes the sign of its source's other weights.
        rows = 1 if isinstance(edge.weights, Conv) else _like_values(edge, edge.weights.sum(axis=1)[:, None])
        negative = np.where(edge.values == 0, rows, edge.values) < 0
        low, high = np.where(negative, low, np.maximum(low, 0)), np.where(negative, np.minimum(high, 0), high)
    if not np.all(low <= high):
        raise SettingError(f"weight_bounds and keep_signs leave no value for some weights of {label!r}.")
    return low, high


def _like_values(edge: Projection, array: Array) -> Array:
    """Broadcast an array over ``[source, target]``, or over a kernel, and pick what the projection stores."""
    shape = edge.weights.shape if sparse.issparse(edge.weights) else edge.values.shape
    try:
        spread = np.broadcast_to(array, shape) if array.ndim else array
    except ValueError:
        raise SettingError(
            f"{edge.label}: a bound of shape {array.shape} does not fit weights of {shape}."
        ) from None
    return spread[edge.weights.tocoo().coords] if array.ndim and sparse.issparse(edge.weights) else spread
