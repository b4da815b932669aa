"""The order of a network's updates and deliveries, forward and backward. The CPU and the GPU both follow it."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import networkx as nx

from eventsnn.model import Network
from eventsnn.model.timing import MAX_DELAY_STEPS
from eventsnn.model.weights import shortest_delay
from eventsnn.ops.plasticity.coupling import coupling_of


@dataclass(frozen=True)
class Update:
    """Deliver the `incoming` projections, whose numbers are in the order of the sums, and step the population.

    Most updates do both: the population `fires`, and it `commits` its new state. One that is late takes two.
    The `plastic` projections are not among the `incoming`: their `on_pre` runs after those.
    """

    population: str
    incoming: tuple[int, ...]
    fires: bool
    commits: bool
    plastic: tuple[int, ...] = ()


@dataclass(frozen=True)
class Stage:
    """A strongly connected component of the network: populations on a cycle, or a single one.

    `populations` are in the order in which they fire within a step. `updates` is the body of a loop over time, each
    turn of which may cover `stride` steps: the shortest delay that closes a cycle.
    """

    populations: tuple[str, ...]
    stride: int
    cyclic: bool
    updates: tuple[Update, ...]
    # The projections from earlier stages. They come first in every sum, so they may be delivered before the loop, and
    # their gradients leave after it, for all its steps at once.
    entering: tuple[int, ...]
    sources: tuple[str, ...]  # of all its projections, in the order of the sums
    # Whether synapses read or write its neurons between threshold and reset. Then all fire before any is reset.
    coupled: bool = False

    @property
    def plastic(self) -> list[int]:
        return sorted(number for update in self.updates for number in update.plastic)

    @property
    def split_updates(self) -> frozenset[str]:
        """The populations whose state variables jump with the spikes of a neuron that fires after them or with them.

        They take those jumps and their reset in a second update, once the whole stage has fired.
        """
        return frozenset(update.population for update in self.updates if not update.fires)

    @property
    def backward(self) -> list[Update]:
        """The loop's body in reverse: differentiate each step, and then pass the gradient through its `incoming`."""
        return [
            replace(update, incoming=tuple(n for n in update.incoming if n not in self.entering))
            for update in reversed(self.updates)
        ]


def stages(network: Network) -> list[Stage]:
    """Return the stages in an order in which each needs only earlier ones."""
    edges = (_edge(network, number) for number in range(len(network.projections)))
    # Xylo's sums saturate, so there the order is part of the network.
    by_source = network.arithmetic is None or network.arithmetic.rule != "xylo"
    return list(_scheduled(tuple(network.populations), tuple(network.inputs), tuple(edges), by_source))


def summation_order(network: Network) -> list[int]:
    """The numbers of all static projections, in the order in which their targets add them up.

    That is by source: first those from outside the target's stage, and each kind in the order of the populations.
    One source's projections can then be delivered together.
    """
    return [number for stage in stages(network) for update in stage.updates for number in update.incoming]


class _Edge(NamedTuple):
    source: str
    target: str
    receptor: int | str
    jumps: bool
    delay: int | None  # the shortest in steps, if any synapse waits for the source's events
    plastic: bool = False
    coupled: bool = False
    # The further dependencies of a rule: each a source, a target, a delay and whether it may come after the threshold.
    needs: tuple[tuple[str, str, int, bool], ...] = ()


def _edge(network: Network, number: int) -> _Edge:
    one = network.projections[number]
    delay = shortest_delay(one, network.dt) if one.synapse_count else None
    edge = _Edge(one.source, one.target, one.receptor, network.is_jump(one), delay)
    if (model := network.synapse_models.get(number)) is None:
        return edge
    coupling, needs = coupling_of(model), [(name, one.target, 0, False) for name in model.linked.values()]
    # A cycle of one step keeps two populations at the same step.
    for name in sorted({name for name, _ in coupling.stepwise}):
        needs += [(name, one.target, 1, True), (one.target, name, 1, True)]
    delay = delay if model.on_pre else None
    return edge._replace(delay=delay, plastic=True, coupled=bool(coupling.between), needs=tuple(needs))


@lru_cache(maxsize=64)
def _scheduled(
    names: tuple[str, ...], inputs: tuple[str, ...], projections: tuple[_Edge, ...], by_source: bool
) -> list[Stage]:
    edges = [(one.source, one.target, one.delay, one.jumps) for one in projections if one.delay is not None]
    edges += [need for one in projections for need in one.needs]
    graph, instant = nx.DiGraph(), nx.DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from(edge[:2] for edge in edges)
    instant.add_nodes_from(names)
    instant.add_edges_from(
        (source, target) for source, target, delay, jumps in edges if not delay and not jumps
    )
    place = {name: k for k, name in enumerate(nx.lexicographical_topological_sort(instant, names.index))}

    cycles, found = nx.condensation(graph), []
    for cycle in nx.topological_sort(cycles):
        members = cycles.nodes[cycle]["members"]
        feedback = [
            (target, delay)
            for source, target, delay, _ in edges
            if source in members and target in members and place[source] >= place[target]
        ]
        incoming = {n: edge for n, edge in enumerate(projections) if edge.target in members}
        if by_source:
            ranks = {name: (name in members, k) for k, name in enumerate(names)}
            incoming = dict(sorted(incoming.items(), key=lambda item: ranks[item[1].source]))
        found.append(_stage(inputs, incoming, tuple(sorted(members, key=place.__getitem__)), feedback))
    return found


def firing_order(network: Network) -> list[str]:
    """The populations that are no Inputs, in the order in which they fire within a step."""
    return [name for stage in stages(network) for name in stage.populations if name not in network.inputs]


def _stage(
    inputs: tuple[str, ...],
    edges: dict[int, _Edge],
    members: tuple[str, ...],
    feedback: list[tuple[str, int]],
) -> Stage:
    def update(name: str, numbers: list[int], fires: bool, commits: bool) -> Update:
        plastic = tuple(sorted(n for n in numbers if edges[n].plastic))
        return Update(name, tuple(n for n in numbers if n not in plastic), fires, commits, plastic)

    coupled = any(edge.coupled for edge in edges.values())
    late = members if coupled else {target for target, delay in feedback if not delay}
    first, second = [], []
    for name in (name for name in members if name not in inputs):
        incoming = [n for n, edge in edges.items() if edge.target == name]
        jumps = [n for n in incoming if name in late and edges[n].jumps]
        first.append(update(name, [n for n in incoming if n not in jumps], True, name not in late))
        second += [update(name, jumps, False, True)] if name in late else []
    if coupled:  # The statements see all static jumps, and run in the order of their projections.
        plastic = tuple(sorted(n for one in second for n in one.plastic))
        second = [replace(one, plastic=plastic if one is second[-1] else ()) for one in second]

    entering = (n for update in reversed(first) for n in update.incoming if edges[n].source not in members)
    stride = max(min((delay for _, delay in feedback), default=MAX_DELAY_STEPS), 1)
    sources = dict.fromkeys(edge.source for edge in edges.values())
    return Stage(members, stride, bool(feedback), (*first, *second), tuple(entering), tuple(sources), coupled)
