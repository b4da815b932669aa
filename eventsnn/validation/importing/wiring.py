"""The projections between imported groups."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Neurons, Plasticity, Projection
from eventsnn.validation.importing import sources
from eventsnn.validation.importing.expressions import Namespace, symbol
from eventsnn.validation.importing.lif import MatchedLIF
from eventsnn.validation.importing.links import send_linked, send_shared
from eventsnn.validation.importing.neurons import TranslatedGroup
from eventsnn.validation.importing.objects import NeuronUpdater, Pathway, written
from eventsnn.validation.importing.obstacles import Obstacles, refuse, whole
from eventsnn.validation.importing.order import seen_by
from eventsnn.validation.importing.pathways import delay_steps, pairs
from eventsnn.validation.importing.plasticity import TranslatedSynapses
from eventsnn.validation.importing.synapse_groups import SynapseGroup, arrival
from eventsnn.validation.importing.variables import Port
from eventsnn.validation.runtime import b2

_RELAYED = Port("x")


class Wiring:
    """`present` names all objects of the Brian2 network.

    Attributes
    ----------
    relays
        Populations that pass on what they receive, where a projection cannot end at Brian2's own group.
    numbers
        The place among the `projections` of each ``Synapses`` with `Plasticity`, by its name.
    """

    def __init__(self, scope: Namespace, obstacles: Obstacles, dt: float, present: Collection[str]) -> None:
        self.scope, self.obstacles, self.dt, self.present = scope, obstacles, dt, present
        self.sources: dict[str, sources.ImportedSource] = {}
        self.groups: dict[str, MatchedLIF | TranslatedGroup] = {}
        self.relays: dict[str, Neurons] = {}
        self.projections: list[Projection] = []
        self.numbers: dict[str, int] = {}
        self._seen: set[Any] = set()  # the variables that a plastic pathway has read or set so far
        self._jumps: list[tuple[Any, Projection | None]] = []  # what has written each so far, if it is static

    def connect(
        self,
        objects: Sequence[Any],
        static: Mapping[str, Mapping[Any, Array]],
        plastic: Mapping[str, TranslatedSynapses],
        jumped: Collection[Any],
    ) -> None:
        """Plastic projections run as they are declared, so they are made in the order of Brian2's `objects`."""
        integrated = [part.group.name for part in objects if isinstance(part, NeuronUpdater)]
        for name, group in self.groups.items():
            with self.obstacles.noted():
                self._add_own_input(name, group, integrated, jumped)
        for part in objects:
            with self.obstacles.noted():
                for synapses in plastic.values():
                    self._add_links(synapses, part)
                if isinstance(part, b2.PoissonInput):
                    self._add_poisson_input(part)
                elif isinstance(part, Pathway):
                    self._add_pathway(part, static.get(part.name), plastic.get(part.group.name))
        for synapses in plastic.values():
            with self.obstacles.noted():
                self._add_plastic(synapses)
        self._keep_unfed_currents()

    def _add_own_input(
        self, name: str, group: MatchedLIF | TranslatedGroup, integrated: list[str], jumped: Collection[Any]
    ) -> None:
        everyone = np.arange(group.size)
        for receptor, (source, port, readers) in group.stimuli.items():
            self.sources[f"{name} {receptor}"] = source
            self._add(f"{name} {receptor}", name, port, np.arange(readers.size) % source.size, readers)
        if isinstance(group, MatchedLIF):
            for variable, kick in sorted(group.kicks.items()):
                # A spike's own jump in a current is a synapse onto itself.
                self._add(name, name, group.ports[variable], everyone, everyone, kick)
            return
        for receptor, link in group.links.items():
            with self.obstacles.noted():
                send_linked(group, receptor, self.groups, integrated, jumped)
                self._add(link.source, name, Port(receptor), link.indices, everyone)

    def _keep_unfed_currents(self) -> None:
        """A `LIF` holds a current only if a projection reaches it, so give it an empty one."""
        fed = {(one.target, one.receptor) for one in self.projections if one.plasticity is None}
        for name, neurons in self.groups.items():
            for port in neurons.ports.values():
                if port.lag and (name, port.receptor) not in fed:
                    self._add(name, name, port, np.arange(0), np.arange(0))

    def _add_pathway(
        self, pathway: Any, static: Mapping[Any, Array] | None, plastic: TranslatedSynapses | None
    ) -> None:
        synapses, delays = pathway.synapses, delay_steps(pathway)
        if pathway.queue is not None and any(map(len, pathway.queue._full_state()[1])):
            self.obstacles.note(
                synapses, "it has spikes in flight. Import the network before it runs, or restore() it first."
            )
        source, target = self._end(synapses, "source"), self._end(synapses, "target")
        if static is not None:
            for variable, weights in static.items():
                self._add_jumps(synapses, source, target, variable, *pairs(synapses), weights, delays)
            return
        self._seen |= {one for one in seen_by(pathway, self.scope) if one.owner.name in (source, target)}
        self._jumps += [(variable, None) for variable in written(pathway)]
        if plastic:
            self._add_plastic(plastic)
        elif isinstance(group := self.groups.get(synapses.name), SynapseGroup):
            each, side = np.arange(group.size), int(pathway.prepost == "post")
            spiking, neurons = (source, target)[side], pairs(synapses)[side]
            self._add(spiking, synapses.name, Port(arrival(pathway)), neurons, each, steps=delays)
            for variable, amount in group.amounts[pathway.name]:
                if port := self._port(synapses, target, variable):
                    rule = Plasticity(on_pre=f"receptor_post += {amount}_pre")
                    self._add(synapses.name, target, port, each, pairs(synapses)[1], plasticity=rule)

    def _add_plastic(self, synapses: TranslatedSynapses) -> None:
        name, group = synapses.group.name, synapses.group
        if name in self.numbers:
            return
        self.numbers[name] = len(self.projections)
        source, target = (
            self._stand_in(whole(getattr(group, end)), group, end) for end in ("source", "target")
        )
        if not any(one in self.obstacles for one in (name, source, target)):
            self.numbers[name] = len(self.projections)
            shape = self._size(source), self._size(target)
            self.projections.append(synapses.projection(source, target, shape, self.dt))

    def _stand_in(self, group: Any, synapses: Any, end: str) -> str:
        """A group without equations is no population, and no projection can end at an `Input`."""
        name, each = self._end(synapses, end), np.arange(len(group))
        if name in self.groups or name in self.obstacles or (name in self.sources and end == "source"):
            return name
        relay = f"{name} relay"
        if relay not in self.relays:
            self.relays[relay] = Neurons(len(group), threshold="x > 0", parameters={"x": 0})
            self._add(name, relay, _RELAYED, each, each)
        return relay

    def _add_links(self, synapses: TranslatedSynapses, reader: Any) -> None:
        """A third group's variable, as `reader` finds it: what the group sends, and the jumps so far."""
        for name, link in synapses.links.items():
            if link.reader.name != reader.name:
                continue
            send_shared(synapses.group, link.variable, self.groups)
            relay, one = f"{synapses.group.name} {name}", np.arange(1)
            self.relays[relay] = Neurons(1, update="value = x")
            self._add(link.variable.owner.name, relay, _RELAYED, one, one)
            for jump in (jump for variable, jump in self._jumps if variable is link.variable):
                if jump is None:
                    refuse(synapses.group, f"it links to {link.variable.name}, which plastic synapses write.")
                self.projections.append(
                    jump.replace(target=relay, receptor=_RELAYED.receptor, plasticity=None)
                )

    def _add_poisson_input(self, noise: Any) -> None:
        group, weights, varying = noise._group, noise.weight, None
        scope, each = Namespace(group, self.scope.namespace, self.scope.written, noise), np.arange(len(group))
        if isinstance(weights, str):
            formula = scope.parse(weights)
            if formula.has(symbol("t")):
                weights, varying = 1, scope.function(formula, "its weight")
            else:
                weights = scope.constant(formula, "its weight")
        self.sources[noise.name] = sources.poisson_input(noise, len(group), varying)
        variable, target = group.variables[noise.target_var], self._end(noise, "target", group)
        self._add_jumps(noise, noise.name, target, variable, each, each + group.start, np.asarray(weights))

    def _end(self, owner: Any, end: str, group: Any = None) -> str:
        name: str = whole(getattr(owner, end) if group is None else group).name
        if name not in self.present:
            refuse(owner, f"its {end} {name!r} is not in the network. Add it.")
        return name

    def _port(self, owner: Any, target: str, variable: Any) -> Port | None:
        """None for a group that has been refused."""
        if target not in self.groups:
            return None
        ports = self.groups[target].ports
        if variable.owner.name != target or variable.name not in ports:
            refuse(owner, f"it writes {variable.name}, which is no variable of {target!r} itself.")
        return ports[variable.name]

    def _add_jumps(
        self,
        owner: Any,
        source: str,
        target: str,
        variable: Any,
        i: Array,
        j: Array,
        weights: Any,
        steps: Any = 0,
    ) -> None:
        if not (port := self._port(owner, target, variable)):
            return
        # Static projections come first in our step. One that must wait for a plastic one becomes plastic too.
        rule = Plasticity() if variable in self._seen else None
        if added := self._add(source, target, port, i, j, weights, steps, rule):
            self._jumps.append((variable, added))

    def _size(self, name: str) -> int:
        return next((one[name].size for one in (self.sources, self.groups, self.relays) if name in one), 0)

    def _add(
        self,
        source: str,
        target: str,
        port: Port,
        i: Array,
        j: Array,
        weights: Any = 1,
        steps: Any = 0,
        plasticity: Plasticity | None = None,
    ) -> Projection | None:
        """`steps` is Brian2's delay. Nothing comes from a group that has been refused."""
        if not self._size(source):
            return None
        weights = np.broadcast_to(weights * (port.scale[j] if port.scale.ndim else port.scale), i.shape)
        matrix = sparse.coo_array((weights, (i, j)), shape=(self._size(source), self._size(target)))
        delays = np.ravel(steps) + port.lag if np.size(steps) else np.ones(1)
        delay = (delays if np.ptp(delays) else delays[0]) * self.dt
        self.projections.append(
            Projection(source, target, matrix, delay=delay, receptor=port.receptor, plasticity=plasticity)
        )
        return self.projections[-1]
