"""A chip's latency, as delays.

Each population runs late by a `lag`, and each delay grows by its target's lag less its source's. Then every path
into a neuron is late by the same number of steps, so the network computes what it did, only later. The exception is a
bias, which acts through the lag too: the chips cannot start a neuron late, or at another voltage.
"""

import numpy as np

from eventsnn.model import Network, Projection
from eventsnn.model.timing import delay_steps
from eventsnn.model.weights import merged
from eventsnn.quantization.bursts import with_bursts
from eventsnn.quantization.targets import Target


def least_delay(network: Network, projection: Projection, target: Target) -> int:
    return target.input_latency if projection.source in network.inputs else target.latency


def lags(network: Network, target: Target) -> dict[str, int] | None:
    """Return the least lags that leave no delay below the latency, or ``None`` if a cycle is too quick."""
    found = dict.fromkeys(network.populations, 0)
    shortfalls = [
        (part, least_delay(network, part, target) - int(delay_steps(part.delays.min(), network.dt)))
        for part in network.projections
        if part.delays.size
    ]
    for _ in range(len(found) + 1):
        before = dict(found)
        for part, shortfall in shortfalls:
            found[part.target] = max(found[part.target], found[part.source] + shortfall)
        if found == before:
            return found
    return None


def retimed(network: Network, target: Target) -> Network:
    """Return the network with the target's latency in its delays, and Xylo's order of sources and spikes a step."""
    network = with_merged_synapses(network)
    late = lags(network, target)
    assert late is not None
    projections = []
    for part in network.projections:
        if shift := late[part.target] - late[part.source]:
            delays = np.asarray((delay_steps(part.delays, network.dt) + shift) * network.dt)
            part = part.replace(delay=part.shaped(delays))
        projections.append(part)
    network = network.replace(projections=projections, latency=network.latency + late[network.output])
    return with_bursts(in_order_of_source(network), target) if target.rule == "xylo" else network


def with_merged_synapses(network: Network) -> Network:
    """Synapses that act as one are rounded and stored as one. An integer network's sums might not fit its width."""
    if network.arithmetic is not None or not any(part.has_repeats for part in network.projections):
        return network
    return network.replace(projections=[merged(part, network.dt) for part in network.projections])


def source_order(network: Network) -> list[str]:
    """Xylo adds what the Inputs send first, and then each population in turn."""
    return [*network.inputs, *network.populations]


def in_order_of_source(network: Network) -> Network:
    order = source_order(network)
    return network.replace(projections=sorted(network.projections, key=lambda part: order.index(part.source)))
