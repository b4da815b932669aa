"""The network: a graph of populations and projections, with all that turns a raw sample into an answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, finite, frozen, indices, one_of, real_number, require, whole_number
from eventsnn.errors import Error, ModelError, UnsupportedError
from eventsnn.files import PathLike
from eventsnn.model import file
from eventsnn.model.arithmetic import Arithmetic, require_width
from eventsnn.model.connectivity.arrays import LazyCsr
from eventsnn.model.conv import Conv
from eventsnn.model.encoders import Encoder, FilterBank
from eventsnn.model.equations.neurons import Neurons
from eventsnn.model.integer import IntegerLIF
from eventsnn.model.lif import LIF
from eventsnn.model.part import FrozenDict, Part, cached_with_part
from eventsnn.model.plasticity.definition import RECEPTOR
from eventsnn.model.populations import Group, Input, per_neuron
from eventsnn.model.projections import Background, Projection, projection_names
from eventsnn.model.rate import Rate
from eventsnn.model.scaling import Scaling
from eventsnn.model.schema import Schema, Sound
from eventsnn.model.synapse_model import SynapseModel, bind, is_early
from eventsnn.model.timing import MAX_DELAY_STEPS, delay_steps

Population = Input | LIF | Neurons | Rate | IntegerLIF

READOUTS = ("count", "mean", "peak", "final")


def _or(given: Any, default: str) -> Any:
    return default if isinstance(given, str | None) and not given else given


@dataclass(frozen=True, eq=False, repr=False)
class Network(Part):
    """A directed graph of named populations and projections. It may have cycles, and never changes.

    Parameters
    ----------
    populations
        Each `Input`, `LIF`, `Neurons` or `Rate`, under its name.
    projections
        The synapses between them, each a `Projection` that names its source and target.
    dt
        The length of a step, in ms.
    background
        Random input, each a `Background` that names its target.
    output
        The population whose activity is the answer. By default the last one.
    encoder, scaling
        What turns raw samples into input, for `predict`, `evaluate` and `train`.
    readout
        How the output's activity over time becomes one score a neuron: its sum (``"count"``), ``"mean"``,
        ``"peak"`` or ``"final"`` value. By default the count of a spiking output, else the mean.
    classes
        A name for each output neuron.
    schema
        The columns of the table, or the shape of the images, that raw samples are read from.
    arithmetic
        The widths and rounding of a quantised network; ``None`` for a float one.
    latency
        The steps by which a chip's output is late. Each raw sample runs for so many more, and the readout leaves
        out so many at the start. `quantize` sets it.
    units
        What firmware multiplies each raw feature by, to make it a whole number. `quantize` sets them.
    """

    populations: Mapping[str, Population]
    projections: Sequence[Projection] = ()
    _: KW_ONLY
    dt: float = 1.0
    background: Sequence[Background] = ()
    output: str = ""
    encoder: Encoder | None = None
    scaling: Scaling | None = None
    readout: str = ""
    classes: Sequence[str] | None = None
    schema: Schema | None = None
    arithmetic: Arithmetic | None = None
    latency: int = 0
    units: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.populations, Mapping) or not self.populations:
            raise ModelError("Network populations must be a dictionary of at least one population, by name.")
        for name, kind in (("projections", Projection), ("background", Background)):
            parts = getattr(self, name)
            if not isinstance(parts, list | tuple) or not all(isinstance(part, kind) for part in parts):
                raise ModelError(f"Network {name} must be a list of es.{kind.__name__}.")
            self._set(**{name: tuple(parts)})
        bases = {"encoder": Encoder, "scaling": Scaling, "schema": Schema, "arithmetic": Arithmetic}
        for name, base in bases.items():
            if not isinstance(getattr(self, name), base | None):
                raise ModelError(
                    f"Network {name} is {getattr(self, name)!r}. Give an es.{base.__name__} or None."
                )
        self._set(
            dt=real_number("Network dt", self.dt, 0, above=True), populations=FrozenDict(self.populations)
        )
        for name, population in self.populations.items():
            self._check_population(name, population)
        for projection in self.projections:
            self._check_projection(projection)
        for noise in self.background:
            self._check_receptor(noise)
            if self.arithmetic is not None:
                raise ModelError(f"{noise.label}: an integer network takes no background. Use an Input.")
            noise.check(self.populations[noise.target].size, self.dt)
        self.synapse_models  # noqa: B018  It checks each rule against its neurons.
        for name, population in self.populations.items():
            population.check_receptors(f"Population {name!r}", self.receiving(name))
        self._check_cycles()
        self._check_output()
        self._check_input()

    @classmethod
    def _from_stored(cls, fields: dict[str, Any]) -> Self:
        """Up to 0.2.0 a refractory period could be too short to have any effect."""
        populations: Any = {name: one.for_step(fields["dt"]) for name, one in fields["populations"].items()}
        return cls(**fields | {"populations": populations})

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the `Input` populations."""
        return tuple(name for name, population in self.populations.items() if isinstance(population, Input))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """What it runs in by default: int32 if quantised, float32 if all its weights are, else float64."""
        if self.arithmetic is not None:
            return np.dtype(np.int32)
        single = {projection.weights.dtype for projection in self.projections} == {np.dtype(np.float32)}
        return np.dtype(np.float32 if single else np.float64)

    def receiving(self, name: str) -> frozenset[int | str]:
        """The receptors of a population that receive anything."""
        return self._fed.get(name, frozenset())

    @cached_property
    def _fed(self) -> dict[str, frozenset[int | str]]:
        found: dict[str, frozenset[int | str]] = {}
        fed = [end for projection in self.projections for end in projection.neuron_writes.values()]
        for name, receptor in (*fed, *((noise.target, noise.receptor) for noise in self.background)):
            found[name] = found.get(name, frozenset()) | {receptor}
        return found

    @cached_property
    def synapse_models(self) -> dict[int, SynapseModel]:
        """The model of each plastic projection, by its place in `projections`."""
        return {
            number: bind(projection, self.populations, self._fed, self.dt)
            for number, projection in enumerate(self.projections)
            if projection.plasticity
        }

    @cached_property
    def is_random(self) -> bool:
        """Whether a run depends on its seed."""
        draws = any(model.draws for model in self.synapse_models.values())
        return draws or bool(self.background) or any(cells.is_noisy for cells in self.populations.values())

    def is_jump(self, part: Projection | Background) -> bool:
        """Whether it adds to a state variable after the threshold, and so cannot change this step's spikes."""
        if isinstance(part, Projection) and part.plasticity:
            return not is_early(part, self.populations)
        return part.receptor in self.populations[part.target].jumps

    def projection(self, name: str) -> Projection:
        """Return the one named ``"source->target"``. Further ones between the same two end in ``#2``, ``#3``, ..."""
        names = projection_names(self.projections)
        return self.projections[names.index(one_of("The projection", name, names))]

    def with_projection(self, name: str, /, **changes: Any) -> Self:
        """Return a copy in which one projection has other fields, such as ``weights``.

        Those may also be one number, or shaped like its ``values``. It then keeps its synapses and their delays.
        """
        old, projections = self.projection(name), list(self.projections)
        weights = changes.get("weights", old.weights)
        if not sparse.issparse(weights) and not isinstance(weights, Conv):
            weights = finite(f"{old.label}: weights", weights)
            if not weights.ndim:
                weights = np.full(old.values.shape, weights, np.result_type(old.values, weights.item()))
            if weights.shape == old.values.shape:
                changes["weights"] = old.shaped(weights)
        projections[projection_names(projections).index(name)] = old.replace(**changes)
        return self.replace(projections=projections)

    def without(self, *names: str) -> Self:
        """Return a copy without these projections."""
        every = projection_names(self.projections)
        gone = {one_of("The projection", name, every) for name in names}
        return self.replace(
            projections=[one for name, one in zip(every, self.projections, strict=True) if name not in gone]
        )

    def with_added(self, *parts: Projection | Background) -> Self:
        """Return a copy with more projections or backgrounds, after those that it has."""
        return self.replace(
            projections=[*self.projections, *(one for one in parts if not isinstance(one, Background))],
            background=[*self.background, *(one for one in parts if isinstance(one, Background))],
        )

    def with_parameters(self, population: str, /, neurons: Any = None, **values: Any) -> Self:
        """Return a copy in which a population's parameters, such as ``bias``, have other values.

        `neurons` chooses those that change, by indices, a mask or a slice. A value is a number, or one for each.
        """
        cells, chosen = self._chosen(population, neurons)
        changed = {}
        for name, value in values.items():
            what = f"Population {population!r}: {name}"
            old = cells.parameters[one_of(f"A parameter of {population!r}", name, cells.parameters)]
            changed[name] = value = per_neuron(what, value, chosen.size, infinite=True)
            if neurons is not None:
                changed[name] = np.full(cells.size, old, np.result_type(old, value))
                changed[name][chosen] = value
        return self.replace(populations={**self.populations, population: cells.with_parameters(changed)})

    def with_silenced(self, population: str, neurons: Any = None) -> Self:
        """Return a copy in which some `neurons`, by default all, cannot fire."""
        cells, chosen = self._chosen(population, neurons)
        if not cells.spiking:
            raise ModelError(
                f"Population {population!r} has no threshold, so it cannot be silenced. Change its input."
            )
        silenced = cells.silenced(np.isin(np.arange(cells.size), chosen))
        return self.replace(populations={**self.populations, population: silenced})

    def _chosen(self, population: str, neurons: Any) -> tuple[Population, Array]:
        cells = self.populations[one_of("The population", population, self.populations)]
        return cells, indices(f"Population {population!r}: neurons", neurons, cells.size)

    def save(self, path: PathLike) -> Path:
        """Write the network to an ``.esnn`` file, which `load` reads."""
        return file.write(self, path)

    def _check_population(self, name: Any, population: Any) -> None:
        what = f"Population {name!r}"
        if not isinstance(name, str) or not re.fullmatch(r"[^.\x00-\x1f]{1,200}", name):
            raise ModelError(f"{what}: a name is 1 to 200 printable characters without a dot.")
        integer = self.arithmetic is not None
        if not isinstance(population, Input) and (
            not isinstance(population, Group) or population.integer != integer
        ):
            raise ModelError(
                f"{what} is a {type(population).__name__}. {'An integer' if integer else 'A float'} "
                f"network holds {'Input, IntegerLIF' if integer else 'Input, LIF, Neurons, Rate'}."
            )
        population.check(what, self.dt, self.arithmetic)

    def _check_receptor(self, part: Projection | Background) -> None:
        target = self.populations[one_of(f"{part.label}: target", part.target, self.populations)]
        if not target.receptors:
            raise ModelError(f"{part.label}: an Input receives nothing. Choose another target.")
        uses_receptor = isinstance(part, Background) or RECEPTOR in part.neuron_writes
        if uses_receptor and part.receptor not in target.receptors:
            raise ModelError(
                f"{part.label}: receptor is {part.receptor!r}, but {part.target!r} has "
                f"{', '.join(map(repr, target.receptors))}."
                + " A tuple as tau_syn gives a LIF more receptors."
                * (0 in target.receptors)
            )

    def _check_projection(self, projection: Projection) -> None:
        what = projection.label
        one_of(f"{what}: source", projection.source, self.populations)
        self._check_receptor(projection)
        shape = (self.populations[projection.source].size, self.populations[projection.target].size)
        if projection.weights.shape != shape:
            hint = " Transpose them." if projection.weights.shape == shape[::-1] else ""
            raise ModelError(
                f"{what}: weights have shape {projection.weights.shape}. "
                f"They must be [source, target] = {shape}.{hint}"
            )
        conv, layout = projection.weights, getattr(self.populations[projection.source], "layout", None)
        turned = (
            layout if layout and layout.channels_first and layout.channels not in (1, layout.size) else None
        )
        if turned and isinstance(conv, Conv) and conv.source_shape == turned.shape:
            raise ModelError(
                f"{what}: a Conv takes its channels last, and the Input is {layout}. Give the Input "
                "channels_first=False; samples that know their order are renumbered."
            )
        _check_synapses(projection, self.dt, self.arithmetic.weight_bits if self.arithmetic else None)

    def _check_cycles(self) -> None:
        order: TopologicalSorter[str] = TopologicalSorter()
        for projection in self.projections:
            if not self.is_jump(projection) and projection.delay.size and not projection.delay_range[0]:
                order.add(projection.target, projection.source)
            if projection.plasticity:
                order.add(projection.target, *projection.plasticity.linked.values())
        try:
            order.prepare()
        except CycleError as error:
            raise ModelError(
                f"The cycle {' -> '.join(map(repr, error.args[1]))} has no delay, so none of it can go first. "
                f"Give one of its projections delay={self.dt:g}, or a state variable as its receptor, "
                "such as receptor='v'."
            ) from None

    def _check_output(self) -> None:
        self._set(latency=whole_number("Network latency", self.latency, 0, MAX_DELAY_STEPS))
        self._set(
            output=one_of("Network output", _or(self.output, list(self.populations)[-1]), self.populations)
        )
        output = self.populations[self.output]
        default = "count" if output.spiking else "mean"
        self._set(readout=one_of("Network readout", _or(self.readout, default), READOUTS))
        if self.classes is not None:
            if isinstance(self.classes, str) or not np.iterable(self.classes):
                raise ModelError(f"Network classes is {self.classes!r}. Give a list of names.")
            self._set(classes=tuple(map(str, self.classes)))
            if len(set(self.classes)) != len(self.classes):
                raise ModelError("Network classes holds a name twice. Give each class its own.")
            if len(self.classes) != output.size:
                raise ModelError(
                    f"Network classes has {len(self.classes)} names, but the output {self.output!r} has "
                    f"{output.size} neurons. Give one name for each."
                )

    def _check_input(self) -> None:
        if self.units is not None:
            self._set(units=frozen(finite("Network units", self.units).astype(float)))
            require("Network units", self.units, self.units > 0, "A unit must be above 0.")
        if self.encoder is None and self.scaling is None:
            return
        if len(self.inputs) != 1:
            raise ModelError(
                f"An encoder or scaling needs exactly one Input; this network has {len(self.inputs)}."
            )
        if isinstance(bank := self.encoder, FilterBank):
            if self.scaling is not None:
                raise ModelError("FilterBank takes 16-bit sound as it is. Remove the network's scaling.")
            if isinstance(self.schema, Sound) and self.schema.rate != bank.rate:
                raise ModelError(
                    f"FilterBank rate is {bank.rate:,}, and the sound is read at {self.schema.rate:,} Hz. "
                    "Make them agree."
                )
        size = self.populations[self.inputs[0]].size
        features = self.encoder.features(size) if self.encoder else size
        if self.scaling and self.scaling.features not in (None, features):
            raise ModelError(
                f"Network scaling is for {self.scaling.features} features, but a sample has {features}."
            )
        if self.units is not None and self.units.shape not in ((), (features,)):
            raise ModelError(f"Network units has shape {self.units.shape}. Give one number, or {features}.")

    def __repr__(self) -> str:
        lines = [f"{name}: {population!r}" for name, population in self.populations.items()]
        lines += map(
            repr, (*self.projections, *self.background, *filter(None, (self.encoder, self.arithmetic)))
        )
        late = f", latency={self.latency}" if self.latency else ""
        head = f"Network(dt={self.dt:g} ms, output={self.output!r}, readout={self.readout!r}{late})"
        return "\n  ".join([head, *lines])


def refuse_plasticity(network: Network, user: str) -> None:
    """For code that knows only static synapses."""
    for projection in network.projections:
        if projection.plasticity:
            raise UnsupportedError(
                f"{projection.label} has plasticity, and {user} takes only static synapses. "
                "To keep its weights as they are, replace it by projection.replace(plasticity=None)."
            )


@cached_with_part
def _check_synapses(projection: Projection, dt: float, weight_bits: int | None) -> None:
    what = projection.label
    if isinstance(projection.delay, LazyCsr):
        for delay in projection.delay_range:
            remedy = f"Give its distribution low={dt / 2:g} or more"
            _check_delays(f"{what}: a delay that its rule can draw", np.asarray(delay), dt, remedy)
    else:
        _check_delays(f"{what}: delay", projection.delays, dt, f"Set delay={dt:g} or delay=0")
    if weight_bits is not None:
        if projection.plasticity:
            raise ModelError(f"{what} has plasticity, which has no integer form. Set plasticity=None.")
        weights = projection.weights.values.range if projection.is_rule else projection.values
        require_width(f"{what}: weights", weights, weight_bits)
        if projection.bias is not None:
            require_width(f"{what}: bias", projection.bias, 32)


def _check_delays(what: str, delays: Array, dt: float, remedy: str) -> None:
    rule = f"It must be at most {MAX_DELAY_STEPS:,} steps of dt={dt:g} ms."
    require(what, delays, delays <= MAX_DELAY_STEPS * dt, rule)
    rule = (
        f"That rounds to 0 steps at dt={dt:g} ms, and a positive delay must last at least one step. "
        f"{remedy}, or lower dt."
    )
    require(what, delays, (delays == 0) | (delay_steps(delays, dt) > 0), rule)


def require_network(caller: str, network: Any, error: type[Error] = ModelError) -> None:
    if not isinstance(network, Network):
        raise error(f"{caller} takes an es.Network, not a {type(network).__name__}.")
