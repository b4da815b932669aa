"""`from_brian2`: the objects of a live network, wired together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.errors import ModelError, SettingError, UnsupportedError
from eventsnn.model import Input, Network, Population, Projection
from eventsnn.runtime.simulation import simulate
from eventsnn.validation.equations import MS
from eventsnn.validation.importing import sources
from eventsnn.validation.importing.expressions import Namespace
from eventsnn.validation.importing.imported import Imported
from eventsnn.validation.importing.lif import MatchedLIF
from eventsnn.validation.importing.links import send_linked
from eventsnn.validation.importing.neurons import TranslatedGroup
from eventsnn.validation.importing.objects import (
    Pathway,
    checked_objects,
    is_regular,
    plastic_equations,
    written,
)
from eventsnn.validation.importing.obstacles import Obstacles, refuse, whole
from eventsnn.validation.importing.variables import Port, Variable
from eventsnn.validation.runtime import b2, state


def from_brian2(
    network: Any, *, namespace: Mapping[str, Any] | None = None, lif: bool | None = None
) -> Imported:
    """Read a ``brian2.Network`` of point neurons and static synapses. It is not changed.

    Returns the `network`, its present `state` and its `inputs`, which `Imported.run` simulates together.

    Parameters
    ----------
    namespace
        The constants that its strings name, as for ``Network.run``. By default the caller's variables.
    lif
        By default a group becomes a `LIF` if it is one, and else `Neurons`. True refuses what is no `LIF`, with the
        reason, and False makes `Neurons` of all.
    """
    if not isinstance(network, b2.Network):
        raise ModelError(
            f"from_brian2 takes a brian2.Network, such as Network(collect()), not a {type(network).__name__}."
        )
    if not isinstance(lif, bool | None):
        raise SettingError(f"lif is {lif!r}. Give True, False or None.")
    if namespace is None:
        namespace = b2.core.namespace.get_local_namespace(level=1)
    try:
        return _Reader(network, namespace, lif).imported()
    except NotImplementedError as error:
        raise UnsupportedError(
            f"Brian2 cannot give this network's values: {error} Use its runtime device."
        ) from error


class _Reader:
    def __init__(self, network: Any, namespace: Mapping[str, Any], lif: bool | None) -> None:
        self.obstacles, self.namespace, self.lif = Obstacles(), namespace, lif
        self.objects = objects = checked_objects(network, self.obstacles)
        self.present = {part.name for part in network.sorted_objects}
        clock = next(part.clock for part in network.sorted_objects if isinstance(part, b2.NeuronGroup))
        self.dt, self.step = float(f"{clock.dt_ / MS:.15g}"), round(network.t_ / clock.dt_)
        feeders = [part for part in objects if isinstance(part, Pathway | b2.PoissonInput)]
        self.jumped = {variable for part in feeders for variable in written(part)}
        self.written = {variable for part in objects for variable in written(part)}
        self.sources: dict[str, sources.ImportedSource] = {}
        self.neurons: dict[str, MatchedLIF | TranslatedGroup] = {}
        self.projections: list[Projection] = []
        for part in objects:
            with self.obstacles.noted():
                self._add_group(part)
        for name, group in self.neurons.items():
            with self.obstacles.noted():
                self._add_own_input(name, group)
        for part in feeders:
            with self.obstacles.noted():
                (self._add_pathway if isinstance(part, Pathway) else self._add_poisson_input)(part)
        self._keep_unfed_currents()

    def imported(self) -> Imported:
        populations: dict[str, Population] = {name: Input(part.size) for name, part in self.sources.items()}
        for name, part in self.neurons.items():
            if name not in self.obstacles:
                with self.obstacles.noted():
                    populations[name] = part.population()
        self.obstacles.raise_any()
        network = Network(populations, self.projections, dt=self.dt)
        start = simulate(network, steps=0, record=[], dtype="float64", progress=False).state
        initial, units = dict(start.variables), dict[str, Any]()
        variables: dict[str, Variable] = {}
        for name, part in self.neurons.items():
            for key, values in part.initial(populations[name]).items():
                initial |= {key: values[None].astype(initial[key].dtype)} if key in initial else {}
            variables |= {f"{name}.{own}": variable for own, variable in part.variables.items()}
            names = (*part.variables, *part.subexpressions)
            units |= {f"{name}.{own}": b2.get_unit(part.group.variables[own].dim) for own in names}
        return Imported(
            network, start.replace(step=self.step, variables=initial), self.sources, variables, units
        )

    def _scope(self, group: Any, owner: Any = None) -> Namespace:
        return Namespace(group, self.namespace, self.written, owner)

    def _add_group(self, group: Any) -> None:
        name = group.name
        regular = [part for part in self.objects if is_regular(part) and whole(part.group).name == name]
        if isinstance(group, b2.SpikeGeneratorGroup):
            self.sources[name] = sources.generated(group)
        elif (
            isinstance(group, b2.PoissonGroup)
            and not regular
            and group.variables["rates"] not in self.written
        ):
            self.sources[name] = sources.poisson_group(self._scope(group))
        elif isinstance(group, b2.NeuronGroup | b2.PoissonGroup) and (group.events or group.user_equations):
            with (self.obstacles if self.lif else Obstacles()).noted():
                if self.lif is not False:
                    self.neurons[name] = self._matched(group, regular)
            if name not in self.neurons:
                self.neurons[name] = TranslatedGroup(self._scope(group), regular, self.obstacles, self.step)

    def _matched(self, group: Any, regular: list[Any]) -> MatchedLIF:
        if regular or isinstance(group, b2.PoissonGroup):
            refuse(group, "a LIF runs no statements of its own, such as those of run_regularly.")
        matched = MatchedLIF(self._scope(group), self.dt, self.step)
        others = [part for part in self.objects if isinstance(part, b2.NeuronGroup) and part is not group]
        for name in group.user_equations:
            variable = group.variables[name]
            if variable in self.jumped and name not in matched.ports:
                refuse(
                    group,
                    f"synapses write {name}, and in a LIF can only add to {' or '.join(matched.ports)}.",
                )
            if name in matched.variables and any(variable in part.variables.values() for part in others):
                refuse(group, f"another group links to {name}, which a LIF cannot send.")
        return matched

    def _add_own_input(self, name: str, group: MatchedLIF | TranslatedGroup) -> None:
        everyone = np.arange(group.size)
        for receptor, (source, port, readers) in group.stimuli.items():
            self.sources[f"{name} {receptor}"] = source
            self._connect(
                f"{name} {receptor}", name, port, np.arange(readers.size) % source.size, readers, 1, 0
            )
        if isinstance(group, MatchedLIF):
            for variable, kick in sorted(group.kicks.items()):
                # A spike's own jump in a current is a synapse onto itself.
                self._connect(name, name, group.ports[variable], everyone, everyone, kick, 0)
            return
        updater = b2.groups.neurongroup.StateUpdater
        order = [part.group.name for part in self.objects if isinstance(part, updater)]
        for receptor, link in group.links.items():
            with self.obstacles.noted():
                send_linked(group, receptor, self.neurons, order, self.jumped)
                self._connect(link.source, name, Port(receptor), link.indices, everyone, 1, 0)

    def _keep_unfed_currents(self) -> None:
        """A `LIF` holds a current only if a projection reaches it, so give it an empty one."""
        fed, nobody = {(one.target, one.receptor) for one in self.projections}, np.arange(0)
        for name, neurons in self.neurons.items():
            for port in neurons.ports.values():
                if port.lag and (name, port.receptor) not in fed:
                    self._connect(name, name, port, nobody, nobody, 0, 0)

    def _port(self, owner: Any, group: Any, variable: Any) -> Port | None:
        """None for a group that has been refused."""
        if group.name not in self.present:
            refuse(owner, f"its target {group.name!r} is not in the network. Add it.")
        if group.name not in self.neurons:
            return None
        ports = self.neurons[group.name].ports
        if variable.owner.name != group.name or variable.name not in ports:
            refuse(owner, f"it writes {variable.name}, which is no variable of {group.name!r} itself.")
        return ports[variable.name]

    def _add_pathway(self, pathway: Any) -> None:
        synapses, note = pathway.synapses, self.obstacles.note
        scope, source, target = self._scope(synapses), whole(synapses.source), whole(synapses.target)
        if synapses.event_driven is not None:
            note(synapses, plastic_equations(synapses.event_driven))
        if source.name not in self.present:
            note(synapses, f"its source {source.name!r} is not in the network. Add it.")
        if pathway.queue is not None and any(map(len, pathway.queue._full_state()[1])):
            note(
                synapses, "it has spikes in flight. Import the network before it runs, or restore() it first."
            )
        i, j = state(synapses, "_synaptic_pre"), state(synapses, "_synaptic_post")
        # As Brian2's queue rounds, with no guard: 0.15 ms is one step of 0.1 ms.
        delays = (np.asarray(state(pathway, "delay"), float) / pathway.clock.dt_ + 0.5).astype(np.int64)
        for name, value in scope.statements(pathway.code):
            with self.obstacles.noted():
                variable = synapses.variables[name.name]
                if variable.owner.name == synapses.name:
                    refuse(synapses, f"on_pre writes {name}, a variable of the synapse, which is plasticity.")
                if synapses.variables.indices[name.name] != "_postsynaptic_idx":
                    refuse(synapses, f"on_pre writes {name}, and can only add to a variable of the target.")
                if not value.has(name):
                    refuse(synapses, f"on_pre sets {name}. Only '{name} += weight' can be represented.")
                weights = scope.constant(sympy.expand_mul(value - name), f"what on_pre adds to {name}")
                port = self._port(synapses, target, variable)
                if port and source.name in (*self.sources, *self.neurons):
                    self._connect(source.name, target.name, port, i, j, weights, delays)

    def _add_poisson_input(self, noise: Any) -> None:
        group, weight = noise._group, noise.weight
        scope, target, each = self._scope(group, noise), whole(group), np.arange(len(group))
        weights = scope.constant(scope.parse(weight), "its weight") if isinstance(weight, str) else weight
        self.sources[noise.name] = sources.poisson_input(noise, len(group))
        if port := self._port(noise, target, group.variables[noise.target_var]):
            self._connect(noise.name, target.name, port, each, each + group.start, np.asarray(weights), 0)

    def _connect(
        self, source: str, target: str, port: Port, i: Array, j: Array, weights: Any, steps: Any
    ) -> None:
        """`steps` is Brian2's delay."""
        rows, columns = ((self.sources | self.neurons)[name].size for name in (source, target))
        weights = np.broadcast_to(weights * (port.scale[j] if port.scale.ndim else port.scale), i.shape)
        matrix = sparse.coo_array((weights, (i, j)), shape=(rows, columns))
        delays = np.ravel(steps) + port.lag if np.size(steps) else np.ones(1)
        delay = (delays if np.ptp(delays) else delays[0]) * self.dt
        self.projections.append(Projection(source, target, matrix, delay=delay, receptor=port.receptor))
