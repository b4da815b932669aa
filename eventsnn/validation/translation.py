"""A float network as Brian2 objects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from eventsnn.checks import Array, whole_number
from eventsnn.errors import SettingError, UnsupportedError
from eventsnn.model import Network, Spikes
from eventsnn.model.projections import projection_names
from eventsnn.validation.draws import background_counts, draw_replays
from eventsnn.validation.drive import Drive, drive_of
from eventsnn.validation.groups import Brian2Population, input_cells, neuron_cells, receiver
from eventsnn.validation.plasticity import Brian2Synapses, plastic_synapses
from eventsnn.validation.runtime import b2, checked_target, runtime_target, state
from eventsnn.validation.synapses import connect


@dataclass(frozen=True, eq=False, repr=False)
class Brian2Model:
    """A network and its input in Brian2.

    Neuron ``n`` of sample ``s`` is number ``s * size + n`` of its group. A `LIF`'s voltages are in
    volts, and the variables of `Neurons` have no units.

    Parameters
    ----------
    network
        The ``brian2.Network``. Monitors can be added to it.
    synapses
        The ``Synapses`` of each projection, in order. Synapse ``k`` of sample ``s`` is number ``s * synapses + k``.
    steps
        The length of the input.
    """

    network: Any
    cells: Mapping[str, Brian2Population]
    synapses: tuple[Any, ...]
    plastic: Mapping[str, Brian2Synapses]
    clock: Any
    batch: int
    steps: int
    target: str = "numpy"

    @property
    def groups(self) -> dict[str, Any]:
        """Each population's ``NeuronGroup`` or ``SpikeGeneratorGroup``, by name."""
        return {name: cells.group for name, cells in self.cells.items()}

    @property
    def step(self) -> int:
        """The step that is running, or that runs next."""
        return int(state(self.clock, "timestep")[0])

    def _part(self, name: str) -> Brian2Population | Brian2Synapses:
        return self.cells.get(name) or self.plastic[name]

    def name(self, population: str, variable: str) -> str:
        """Return a variable's name in Brian2, which is the user's unless Brian2 reserves that.

        Here and in `values`, a plastic projection such as ``"a->b"`` may stand for the population.
        """
        return self._part(population).names.get(variable, variable)

    def values(self, population: str, variable: str) -> Array:
        """Return the array, ``[batch, neurons]`` without units, of the variable with this name in Brian2."""
        return np.asarray(state(self._part(population).group, variable)).reshape(self.batch, -1)

    def every_step(self, function: Callable[[], None], when: str = "end", order: int = 0) -> None:
        with runtime_target():
            self.network.add(b2.NetworkOperation(function, clock=self.clock, when=when, order=order))

    def run(self, steps: int | None = None) -> None:
        """Go on for `steps`, by default to the end of the input, on Brian2's `target`."""
        steps = max(self.steps - self.step, 0) if steps is None else steps
        with runtime_target(self.target):
            self.network.run(
                whole_number("steps", steps, 0, error=SettingError) * self.clock.dt, namespace={}
            )


def to_brian2(
    network: Network, inputs: Any = None, *, steps: int | None = None, seed: int = 0, target: str = "numpy"
) -> Brian2Model:
    """Build a float network in Brian2, from its differential equations.

    Returns the Brian2 objects with their input, ready to `run`.

    Parameters
    ----------
    inputs, steps, seed
        As for `simulate`: the input or, without any, the length, and the seed of `Background` input
        and of noise. Brian2 is given the numbers that the engine draws.
    target
        Brian2's: ``"numpy"``, or ``"cython"``, which needs a C++ compiler.
    """
    return build(network, drive_of(network, inputs, steps), seed, checked_target(target))


def require_float(network: Network) -> None:
    if network.arithmetic is not None:
        raise UnsupportedError(
            "This network is quantised, and Brian2 has no integer arithmetic. Translate the float network "
            "that it came from; validate holds this one to the reader of its parameter file."
        )


def build(network: Network, drive: Drive, seed: int = 0, target: str = "numpy") -> Brian2Model:
    require_float(network)
    with runtime_target():
        clock = b2.Clock(network.dt * b2.ms)
        cells = {}
        for name, slot in slots(network).items():
            spikes: Spikes | None = drive.inputs.get(name)
            if spikes is None:
                cells[name] = neuron_cells(network, name, drive.batch, clock, slot)
            else:
                cells[name] = input_cells(spikes, clock, slot)
        names = projection_names(network.projections)
        plastic = {names[k]: plastic_synapses(network, k, cells, drive.batch) for k in network.synapse_models}
        synapses = tuple(
            plastic[name].group if name in plastic else connect(network, k, cells, drive.batch)
            for k, name in enumerate(names)
        )
        objects = b2.Network(*(part.group for part in cells.values()), *synapses)
        # Populations integrate and fire one after another, so that a delay of 0 acts within the step.
        order = [part.slot for part in cells.values()]
        objects.schedule = ["start", "groups", *order, "thresholds", "synapses", "resets", "end"]
    model = Brian2Model(objects, cells, synapses, plastic, clock, drive.batch, drive.steps, target)
    seed = whole_number("seed", seed, 0, 2**32 - 1, SettingError)
    if network.background:
        _replay_background(model, network, seed)
    drawers = model.groups | {name: one.group for name, one in plastic.items()}
    for replay in draw_replays(network, drawers, slice(0, drive.batch), seed):
        model.every_step(replay, "start")
    return model


def _replay_background(model: Brian2Model, network: Network, seed: int) -> None:
    inputs = [
        model.values(noise.target, receiver(network.populations[noise.target], noise.receptor)[0])
        for noise in network.background
    ]
    steps = background_counts(network, model.batch, seed)

    def add() -> None:
        for values, noise, counts in zip(inputs, network.background, next(steps), strict=True):
            values += noise.weight * counts

    model.every_step(add, "start")


def slots(network: Network) -> dict[str, str]:
    """Return each population's slot in Brian2's schedule, in the order in which they fire."""
    sources: dict[str, list[str]] = {name: [] for name in network.populations}
    for projection in network.projections:
        if not network.is_jump(projection) and not projection.delays.all():
            sources[projection.target].append(projection.source)
        if projection.plasticity:
            sources[projection.target] += projection.plasticity.linked.values()
    return {name: f"population{k}" for k, name in enumerate(TopologicalSorter(sources).static_order())}
