"""`from_brian2`: the objects of a live network, wired together."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from scipy import sparse

from eventsnn.checks import Array, real_number, whole_number
from eventsnn.engine.simulation import Run, simulate
from eventsnn.engine.state import State
from eventsnn.errors import ModelError, SettingError, UnsupportedError
from eventsnn.model import Input, Network, Population, Projection, Spikes
from eventsnn.validation.equations import MS
from eventsnn.validation.importing import sources
from eventsnn.validation.importing.expressions import Scope, refuse
from eventsnn.validation.importing.neurons import Neurons, Port
from eventsnn.validation.runtime import b2, state

_SCHEDULE = ["start", "groups", "thresholds", "synapses", "resets", "end"]
_MONITORS = (b2.EventMonitor, b2.StateMonitor, b2.PopulationRateMonitor)
# What can be read, and the slot in which it must run. Groups themselves do nothing.
_SLOTS = {
    b2.NeuronGroup: None,
    b2.Subgroup: None,
    b2.PoissonGroup: None,
    b2.Synapses: None,
    b2.SpikeGeneratorGroup: "thresholds",
    b2.groups.neurongroup.StateUpdater: "groups",
    b2.groups.neurongroup.Thresholder: "thresholds",
    b2.groups.neurongroup.Resetter: "resets",
    b2.synapses.synapses.SynapticPathway: "synapses",
    b2.PoissonInput: "synapses",
}


@dataclass(frozen=True, eq=False, repr=False)
class Imported:
    """A Brian2 network in our terms. Populations keep their groups' names, and voltages their SI values.

    Parameters
    ----------
    state
        Where Brian2 would start, for `simulate`. The first voltages are in the `network` too, as ``v_init``.
    """

    network: Network
    state: State
    sources: Mapping[str, sources.Source]

    def inputs(self, duration: Any, seed: int = 0) -> dict[str, Spikes | Array]:
        """Return each Input's input for a `duration`, in ms or with Brian2's units. `seed` is for Poisson input."""
        steps, seed = self.steps(duration), whole_number("seed", seed, 0, 2**32 - 1, SettingError)
        return {
            name: source.make(steps, np.random.default_rng([seed, k]))
            for k, (name, source) in enumerate(self.sources.items())
        }

    def steps(self, duration: Any) -> int:
        if isinstance(duration, b2.Quantity) and b2.have_same_dimensions(duration, b2.second):
            duration = float(duration) / MS
        steps = real_number("The duration, in ms,", duration, 0, error=SettingError) / self.network.dt
        return math.ceil(steps - 1e-4)  # as Brian2's clock counts

    def run(self, duration: Any, *, seed: int = 0, **options: Any) -> Run:
        """Simulate from the start. `options` go to `simulate`."""
        inputs = self.inputs(duration, seed) or None
        return simulate(self.network, inputs, steps=self.steps(duration), state=self.state, **options)

    def __repr__(self) -> str:
        return f"Imported({self.network!r})"


def from_brian2(network: Any, *, namespace: Mapping[str, Any] | None = None) -> Imported:
    """Read a ``brian2.Network`` of linear integrate-and-fire neurons that has not run yet. It is not changed.

    Returns the `network`, its first `state` and its `inputs`, which `Imported.run` simulates together.

    Parameters
    ----------
    namespace
        The constants that its strings name, as for ``Network.run``. By default the caller's variables.
    """
    if not isinstance(network, b2.Network):
        raise ModelError(
            f"from_brian2 takes a brian2.Network, such as Network(collect()), not a {type(network).__name__}."
        )
    if namespace is None:
        namespace = b2.core.namespace.get_local_namespace(level=1)
    objects = _checked_objects(network)
    try:
        return _Reader(objects, namespace).imported()
    except NotImplementedError as error:
        raise UnsupportedError(
            f"Brian2 cannot give this network's values: {error} Use its runtime device."
        ) from error


def _checked_objects(network: Any) -> list[Any]:
    if network.t_ != 0:
        raise UnsupportedError(
            f"The Brian2 network has run for {network.t}, and may have spikes in flight. "
            "Import it before it runs, or restore() it first."
        )
    if list(network.schedule) != _SCHEDULE or b2.prefs.legacy.refractory_timing:
        raise UnsupportedError(
            f"The Brian2 network needs the schedule {_SCHEDULE}, and legacy.refractory_timing off."
        )
    objects = [part for part in network.sorted_objects if not isinstance(part, _MONITORS)]
    for part in objects:
        kind = next((kind for kind in _SLOTS if isinstance(part, kind)), None)
        if not part.active:
            # Synapses and noise that are switched off are simply absent. Half a group is not.
            if kind not in (None, b2.Synapses, b2.synapses.synapses.SynapticPathway, b2.PoissonInput):
                refuse(part, "it is not active. Remove its group from the network.")
        elif kind is None:
            code = getattr(part, "user_code", None) or getattr(part, "abstract_code", None)
            refuse(part, f"it runs {repr(code.strip()) if code else 'code of its own'} at each step.")
        elif _SLOTS[kind] not in (None, part.when):
            refuse(part, f"it runs in the slot {part.when!r}, and not in {_SLOTS[kind]!r}.")
    objects = [part for part in objects if part.active]
    if not any(isinstance(part, b2.NeuronGroup) for part in objects):
        raise ModelError("The Brian2 network has no NeuronGroup. Add its objects: Network(collect()).")
    for part in objects:
        if part.clock.dt_ != objects[0].clock.dt_:
            refuse(
                part, f"its dt is {part.clock.dt}, and that of {objects[0].name!r} is {objects[0].clock.dt}."
            )
    return objects


def _whole(group: Any) -> Any:
    return group.source if isinstance(group, b2.Subgroup) else group


class _Reader:
    def __init__(self, objects: list[Any], namespace: Mapping[str, Any]) -> None:
        self.namespace, self.dt = namespace, float(f"{objects[0].clock.dt_ / MS:.15g}")
        self.sources: dict[str, sources.Source] = {}
        self.neurons: dict[str, Neurons] = {}
        self.projections: list[Projection] = []
        for part in objects:
            if isinstance(part, b2.NeuronGroup):
                self._add_neurons(part)
            elif isinstance(part, b2.SpikeGeneratorGroup):
                self.sources[part.name] = sources.generated(part)
            elif isinstance(part, b2.PoissonGroup):
                self.sources[part.name] = sources.poisson_group(Scope(part, namespace))
        for part in objects:
            if isinstance(part, b2.synapses.synapses.SynapticPathway):
                self._add_pathway(part)
            elif isinstance(part, b2.PoissonInput):
                self._add_poisson_input(part)

    def imported(self) -> Imported:
        populations: dict[str, Population] = {name: Input(part.size) for name, part in self.sources.items()}
        populations |= {name: part.lif for name, part in self.neurons.items()}
        network = Network(populations, self.projections, dt=self.dt)
        start = simulate(network, steps=0, record=[], dtype="float64", progress=False).state
        initial = {
            f"{name}.{variable}": values[None]
            for name, part in self.neurons.items()
            for variable, values in part.initial.items()
        }
        return Imported(network, start.replace(variables={**start.variables, **initial}), self.sources)

    def _add_neurons(self, group: Any) -> None:
        name, everyone = group.name, np.arange(len(group))
        self.neurons[name] = neurons = Neurons(group, self.namespace, self.dt)
        for variable, port in neurons.ports.items():
            # A spike's own jump in a current is a synapse onto itself. An empty one keeps a first value.
            if variable in neurons.kicks:
                self._connect(name, name, port, everyone, everyone, neurons.kicks[variable], 1)
            elif f"i{port.receptor}" in neurons.initial:
                self._connect(name, name, port, everyone[:0], everyone[:0], 0, 1)
        for k, (call, port) in enumerate(neurons.stimuli.items()):
            label = f"{name} {call.name}" + f" {k}" * (len(neurons.stimuli) > 1)
            self.sources[label] = source = sources.timed_array(neurons.scope, call)
            self._connect(label, name, port, everyone % source.size, everyone, 1, 0)

    def _port(self, owner: Any, group: Any, variable: str) -> Port:
        if group.name not in self.neurons:
            refuse(owner, f"its target {group.name!r} is no NeuronGroup of this network.")
        ports = self.neurons[group.name].ports
        if variable not in ports:
            refuse(owner, f"it writes {variable}, and can only add to {' or '.join(ports)}.")
        return ports[variable]

    def _add_pathway(self, pathway: Any) -> None:
        synapses = pathway.synapses
        scope, source, target = (
            Scope(synapses, self.namespace),
            _whole(synapses.source),
            _whole(synapses.target),
        )
        if pathway.prepost != "pre" or synapses.event_driven is not None:
            refuse(synapses, f"on_{pathway.prepost}={pathway.code.strip()!r} belongs to a plastic synapse.")
        if source.name not in self.sources and source.name not in self.neurons:
            refuse(synapses, f"its source {source.name!r} is not in the network. Add it.")
        i, j = state(synapses, "_synaptic_pre"), state(synapses, "_synaptic_post")
        # As Brian2's queue rounds, with no guard: 0.15 ms is one step of 0.1 ms.
        delays = (np.asarray(state(pathway, "delay"), float) / pathway.clock.dt_ + 0.5).astype(np.int64)
        for name, value in scope.statements(pathway.code):
            change = sympy.expand_mul(value - name)
            if synapses.variables.indices[name.name] != "_postsynaptic_idx":
                refuse(synapses, f"on_pre writes {name}, and can only add to a variable of the target.")
            port = self._port(synapses, target, synapses.variables[name.name].name)
            weights = scope.constant(change, f"what on_pre adds to {name}")
            self._connect(source.name, target.name, port, i, j, weights, delays + _lag(port))

    def _add_poisson_input(self, noise: Any) -> None:
        group = noise._group
        scope, target, each = Scope(group, self.namespace), _whole(group), np.arange(len(group))
        port, weight = self._port(noise, target, noise.target_var), noise.weight
        weights = scope.constant(scope.parse(weight), "a PoissonInput") if isinstance(weight, str) else weight
        self.sources[noise.name] = sources.poisson_input(noise, len(group))
        self._connect(
            noise.name, target.name, port, each, each + group.start, np.asarray(weights), _lag(port)
        )

    def _connect(
        self, source: str, target: str, port: Port, i: Array, j: Array, weights: Any, steps: Any
    ) -> None:
        sizes = [
            self.sources[n].size if n in self.sources else self.neurons[n].lif.size for n in (source, target)
        ]
        weights = np.broadcast_to(weights * (port.scale[j] if port.scale.ndim else port.scale), i.shape)
        for matrix, delay in _matrices(i, j, weights, np.ravel(steps), (sizes[0], sizes[1])):
            self.projections.append(
                Projection(source, target, matrix, delay=delay * self.dt, receptor=port.receptor)
            )


def _lag(port: Port) -> int:
    """Brian2 delivers after it integrates, so what it adds to a current acts a step later."""
    return int(port.receptor != "v")


def _matrices(i: Array, j: Array, weights: Array, steps: Array, shape: tuple[int, int]) -> Iterator[Any]:
    """Yield weights and delays: more than once only if synapses between one pair differ in delay."""
    if not steps.size or (steps == steps[0]).all():
        yield sparse.csr_array((weights, (i, j)), shape=shape), steps[0] if steps.size else 1
        return
    pairs = i.astype(np.int64) * shape[1] + j
    order = np.lexsort((steps, pairs))
    pairs, steps = pairs[order], steps[order]
    starts = np.flatnonzero((np.diff(pairs, prepend=-1) != 0) | (np.diff(steps, prepend=-1) != 0))
    pairs, steps, weights = pairs[starts], steps[starts], np.add.reduceat(weights[order], starts)
    ranks = np.arange(pairs.size) - np.searchsorted(pairs, pairs)
    for rank in range(ranks.max() + 1):
        chosen = ranks == rank
        places = np.divmod(pairs[chosen], shape[1])
        yield tuple(sparse.csr_array((values[chosen], places), shape=shape) for values in (weights, steps))
