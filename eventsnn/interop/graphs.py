"""A network as a NetworkX graph."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from eventsnn.checks import one_of
from eventsnn.errors import SettingError
from eventsnn.memory import require_memory
from eventsnn.model import Conv, Network, Projection
from eventsnn.model.network import require_network
from eventsnn.model.weights import synapse_list

_BYTES_AN_ITEM = 700  # NetworkX keeps dictionaries for each node and edge


def to_networkx(network: Network, level: str = "populations") -> Any:
    """Return a ``MultiDiGraph``, since two projections may join the same ends.

    With ``level="populations"`` a node is a name, with `kind` and `size`, and an edge has `synapses`,
    `receptor`, `min_delay` and `max_delay`. With ``"neurons"`` a node is ``(population, index)``, and an edge
    has `weight`, `delay` and `receptor`. An edge's key is its projection's index, and ``(index, 1)``, ``(index, 2)``
    and so on for further synapses of one pair. A static weight of 0 is no synapse.
    """
    import networkx as nx

    require_network("to_networkx", network)
    graph = nx.MultiDiGraph(dt=network.dt, output=network.output)
    if one_of("The graph's level", level, ("populations", "neurons"), SettingError) == "populations":
        for name, population in network.populations.items():
            graph.add_node(name, kind=type(population).__name__, size=population.size)
        for key, projection in enumerate(network.projections):
            graph.add_edge(
                projection.source,
                projection.target,
                key,
                synapses=_count(projection),
                receptor=projection.receptor,
                min_delay=projection.delay_range[0],
                max_delay=projection.delay_range[1],
            )
        return graph

    items = sum(p.size for p in network.populations.values()) + sum(map(_count, network.projections))
    require_memory("The graph of neurons", _BYTES_AN_ITEM * items, "Use level='populations'.")
    nodes = {name: [(name, i) for i in range(part.size)] for name, part in network.populations.items()}
    for name, members in nodes.items():
        graph.add_nodes_from(members, population=name)
    for key, projection in enumerate(network.projections):
        sources, targets = nodes[projection.source], nodes[projection.target]
        synapses = zip(*(column.tolist() for column in synapse_list(projection)), strict=True)
        for (i, j), repeats in groupby(synapses, itemgetter(0, 1)):
            for rank, (_, _, weight, delay) in enumerate(repeats):
                fields = {"weight": weight, "delay": delay, "receptor": projection.receptor}
                graph.add_edge(sources[i], targets[j], (key, rank) if rank else key, **fields)
    return graph


def _count(projection: Projection) -> int:
    if projection.plasticity or projection.is_rule:
        return projection.synapse_count
    weights = projection.weights
    return int(np.count_nonzero(weights.to_sparse().data if isinstance(weights, Conv) else projection.values))
