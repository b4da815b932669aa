"""`from_brian2`: the objects of a live network, wired together."""

from collections.abc import Mapping
from typing import Any

from eventsnn.errors import ModelError, SettingError, UnsupportedError
from eventsnn.model import Input, Network, Population
from eventsnn.model.projections import projection_names
from eventsnn.runtime.simulation import simulate
from eventsnn.validation.equations import MS
from eventsnn.validation.importing import sources
from eventsnn.validation.importing.expressions import Namespace, equations_of
from eventsnn.validation.importing.imported import Imported
from eventsnn.validation.importing.lif import MatchedLIF
from eventsnn.validation.importing.neurons import TranslatedGroup
from eventsnn.validation.importing.objects import (
    Pathway,
    Summed,
    SynapseUpdater,
    checked_objects,
    is_regular,
    written,
)
from eventsnn.validation.importing.obstacles import Obstacles, label, refuse, whole
from eventsnn.validation.importing.order import (
    check_event_driven,
    check_integration,
    check_pathways,
    mentioned,
)
from eventsnn.validation.importing.pathways import static_weights
from eventsnn.validation.importing.plasticity import TranslatedSynapses
from eventsnn.validation.importing.synapse_groups import SynapseGroup
from eventsnn.validation.importing.variables import Variable
from eventsnn.validation.importing.wiring import Wiring
from eventsnn.validation.runtime import b2


def from_brian2(
    network: Any, *, namespace: Mapping[str, Any] | None = None, lif: bool | None = None
) -> Imported:
    """Read a ``brian2.Network`` of point neurons and their synapses. It is not changed.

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
        self.obstacles, self.lif = Obstacles(), lif
        self.objects = objects = checked_objects(network, self.obstacles)
        first = next(part for part in network.sorted_objects if isinstance(part, b2.NeuronGroup))
        self.dt, self.step = float(f"{first.clock.dt_ / MS:.15g}"), round(network.t_ / first.clock.dt_)
        self.scope = scope = Namespace(first, namespace, {one for part in objects for one in written(part)})
        feeders = [part for part in objects if isinstance(part, Pathway | b2.PoissonInput)]
        self.jumped = {variable for part in feeders for variable in written(part)}
        pathways = [part for part in feeders if isinstance(part, Pathway)]
        weights = {part.name: static_weights(scope.of(part.group), part) for part in pathways}
        static = {name: found for name, found in weights.items() if found is not None}
        # All that synapses do beyond adding constants.
        kinds = Pathway | Summed | SynapseUpdater
        self.plastic = [part for part in objects if isinstance(part, kinds) and part.name not in static]
        self.wiring = wiring = Wiring(
            scope, self.obstacles, self.dt, {part.name for part in network.sorted_objects}
        )
        self.synapses: dict[str, TranslatedSynapses] = {}
        for part in objects:
            with self.obstacles.noted():
                (self._add_synapses if isinstance(part, b2.Synapses) else self._add_group)(part)
        check_integration(objects, scope, self.obstacles)
        check_event_driven(objects, scope, self.obstacles)
        added = {part.name for part in feeders if part not in self.plastic}
        check_pathways(feeders, added, wiring.groups, scope, self.obstacles)
        wiring.connect(objects, static, self.synapses, self.jumped)

    def imported(self) -> Imported:
        wiring = self.wiring
        populations: dict[str, Population] = {name: Input(part.size) for name, part in wiring.sources.items()}
        for name, part in wiring.groups.items():
            if name not in self.obstacles:
                with self.obstacles.noted():
                    populations[name] = part.population()
        self.obstacles.raise_any()
        network = Network(populations | wiring.relays, wiring.projections, dt=self.dt)
        start = simulate(network, steps=0, record=[], dtype="float64", progress=False).state
        initial, units = dict(start.variables), dict[str, Any]()
        variables: dict[str, Variable] = {}
        for name, part in wiring.groups.items():
            for key, values in part.initial(populations[name]).items():
                initial |= {key: values[None].astype(initial[key].dtype)} if key in initial else {}
            variables |= {f"{name}.{own}": variable for own, variable in part.variables.items()}
            names = (*part.variables, *part.subexpressions)
            units |= {f"{name}.{own}": b2.get_unit(part.group.variables[own].dim) for own in names}
        keys = projection_names(network.projections)
        for name, synapses in self.synapses.items():
            number = wiring.numbers[name]
            for own, variable in synapses.variables(keys[number], network.synapse_models[number]):
                variables[f"{name}.{own}"] = variable
                units[f"{name}.{own}"] = b2.get_unit(variable.dimensions)
        start = start.replace(step=self.step, variables=initial, synapses={})
        return Imported(network, start, wiring.sources, variables, units)

    def _regular(self, group: Any) -> list[Any]:
        """What sets a group's variables at the start of a step."""
        owners = {part: part.group for part in self.objects if is_regular(part)}
        owners |= {part: part.target for part in self.objects if isinstance(part, Summed)}
        return [part for part in self.objects if part in owners and whole(owners[part]).name == group.name]

    def _add_synapses(self, synapses: Any) -> None:
        name, scope, regular = synapses.name, self.scope.of(synapses), self._regular(synapses)
        runners = [part for part in self.plastic if part.group.name == name]
        others = [part for part in self.objects if isinstance(part, b2.Synapses)]
        if regular or any(name in (part.source.name, part.target.name) for part in others):
            self.wiring.groups[name] = SynapseGroup(scope, regular, self.obstacles, self.step, runners)
        elif runners:
            self.synapses[name] = TranslatedSynapses(scope, runners, self.obstacles, self.step)

    def _add_group(self, group: Any) -> None:
        name, wiring = group.name, self.wiring
        if isinstance(group, b2.SpikeGeneratorGroup):
            wiring.sources[name] = sources.generated(group)
        elif isinstance(group, b2.PoissonGroup) and group.variables["rates"] not in self.scope.written:
            wiring.sources[name] = sources.poisson_group(self.scope.of(group))
        elif isinstance(group, b2.NeuronGroup | b2.PoissonGroup) and (group.events or equations_of(group)):
            regular = self._regular(group)
            with (self.obstacles if self.lif else Obstacles()).noted():
                if self.lif is not False:
                    wiring.groups[name] = self._matched(group, regular)
            if name not in wiring.groups:
                wiring.groups[name] = TranslatedGroup(
                    self.scope.of(group), regular, self.obstacles, self.step
                )

    def _matched(self, group: Any, regular: list[Any]) -> MatchedLIF:
        own = {group.variables[name] for name in equations_of(group)}
        for part in self.plastic:
            used = mentioned(part, self.scope).union(written(part))
            for name in sorted(one.name for one in used & own if self.scope.changes(one)):
                refuse(group, f"{label(part.group)} uses {name} for more than adding a constant to it.")
        if regular or isinstance(group, b2.PoissonGroup):
            refuse(group, "a LIF runs no statements of its own, such as those of run_regularly.")
        matched = MatchedLIF(self.scope.of(group), self.dt, self.step)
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
