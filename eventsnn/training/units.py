"""The units that training works in, so that its result does not depend on those of the model or the targets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from eventsnn.model import Network, Projection


@dataclass(frozen=True)
class Units:
    """What 1 stands for, where no threshold says so.

    `sent` has the unit of each population that sends a voltage or another unbounded value. The scores are divided
    by `score` before the loss is taken, and a loss times `loss` is the one that the user is told.
    """

    sent: Mapping[str, float] = field(default_factory=dict)
    score: float = 1.0
    loss: float = 1.0

    def of(self, name: str) -> float:
        return self.sent.get(name, 1.0)

    def of_bias(self, network: Network, edge: Projection) -> float:
        """The input that matters to the projection's target as much as 1 does to a default neuron."""
        _, receptor = next(iter(edge.neuron_writes.values()))
        return self.of(edge.target) / network.populations[edge.target].input_gain(receptor, network.dt)

    def of_weights(self, network: Network, edge: Projection) -> float:
        """A summed term is taken to scale with the source's voltage."""
        span = network.populations[edge.source].voltage_span if edge.is_summed else 1
        return self.of_bias(network, edge) / self.of(edge.source) / span


def units_sent(network: Network, output: float | None) -> dict[str, float]:
    """The units of the leaky integrators. That of the `output` may be known from the targets.

    Others are in the unit of the thresholds, such as volts where those are below 0.1. But a readout beside such
    neurons may as well hold plain logits, as `feedforward`'s does. The size of its weights tells which.
    """
    spans = [cells.voltage_span for cells in network.populations.values() if cells.spiking]
    span = float(np.median(spans)) if spans else output or 1.0
    prefix = 1000.0 ** math.floor(math.log(10 * span, 1000) + 1e-9)
    sent = {network.output: output} if output else {}
    for name, cells in network.populations.items() if prefix != 1 else ():
        if cells.sends_voltage and name not in sent:
            size = math.hypot(
                *(
                    float(np.linalg.norm(edge.values)) / Units(sent).of_weights(network, edge)
                    for edge in network.projections
                    if edge.target == name
                )
            ) / math.sqrt(cells.size)
            if not size or abs(math.log(size / span)) < abs(math.log(size)):
                sent[name] = prefix
    return sent
