"""What an inference costs, beside the equivalent ordinary network."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.analysis.energy import Energy, EnergyModel, energy_model
from eventsnn.analysis.operations import Operations, Synaptic, count_operations
from eventsnn.model import Conv, Network
from eventsnn.runtime.plan import plan_for


@dataclass(frozen=True, repr=False)
class Cost:
    """The `ordinary` network has the same layers and weights, no state, and multiplies every pair.

    It takes one pass for a sample that the encoder spreads over time, and one a step for a signal.

    Attributes
    ----------
    operations, ordinary
        The work of a sample in this network, and in the ordinary one.
    usual_model
        The name of the energy model that `energy` takes by default.
    connection_sparsity
        The share of the weights that are zero or absent.
    footprint, ordinary_footprint
        Bytes of weights and biases, at their widths, and for `footprint` also of one sample's state.
    """

    operations: Operations
    ordinary: Operations
    connection_sparsity: float
    footprint: int
    ordinary_footprint: int
    usual_model: str

    @property
    def activation_sparsity(self) -> float:
        """The share of the outputs that are zero."""
        return self.operations.activation_sparsity

    def energy(self, model: str | EnergyModel | None = None) -> Energy:
        """Return an estimate. By default it is for 45 nm logic in the network's own arithmetic."""
        chosen = energy_model(self.usual_model if model is None else model)
        return Energy(chosen, chosen.joules(self.operations), chosen.joules(self.ordinary))

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain values for JSON."""
        energy = self.energy()
        return {
            "activation_sparsity": self.activation_sparsity,
            "connection_sparsity": self.connection_sparsity,
            "footprint": self.footprint,
            "ordinary": {
                "macs": self.ordinary.macs,
                "neuron_updates": self.ordinary.neuron_updates,
                "footprint": self.ordinary_footprint,
            },
            "energy_estimate": {
                "model": energy.model.name,
                "source": energy.model.source,
                "joules": energy.joules,
                "ordinary_joules": energy.ordinary_joules,
            },
        }

    def __repr__(self) -> str:
        ours, theirs = self.operations, self.ordinary
        rows = [
            ("for each sample", "this network", "ordinary"),
            ("accumulates", f"{ours.acs:,.0f}", "0"),
            ("multiply-accumulates", f"{ours.macs:,.0f}", f"{theirs.macs:,.0f}"),
            ("neuron updates", f"{ours.neuron_updates:,.0f}", f"{theirs.neuron_updates:,.0f}"),
            ("footprint, bytes", f"{self.footprint:,}", f"{self.ordinary_footprint:,}"),
            ("activation sparsity", f"{self.activation_sparsity:.1%}", ""),
            ("connection sparsity", f"{self.connection_sparsity:.1%}", ""),
        ]
        return "\n".join([*("{:<22}{:>14}{:>14}".format(*row).rstrip() for row in rows), str(self.energy())])


def cost(network: Network, samples: Any, *, threads: int | None = None) -> Cost:
    """Return the mean operations, sparsity, footprint and estimated energy of classifying a sample.

    Parameters
    ----------
    samples
        Raw samples, as `predict` takes them.
    threads
        As for `simulate`.
    """
    work, plan = count_operations(network, samples, threads=threads), plan_for(network, None)
    repeats = max(work.steps, 1) if network.encoder and not network.encoder.timed else 1
    ordinary = Operations(
        work.samples,
        tuple(
            Synaptic(one.source, one.target, 0, one.dense / repeats, one.dense / repeats)
            for one in work.projections
        ),
        {name: updates / repeats for name, updates in work.updates.items()},
        work.steps / repeats,
    )

    edges, arithmetic, real_bits = network.projections, network.arithmetic, 8 * plan.dtype.itemsize
    places = sum(e.values.size if isinstance(e.weights, Conv) else math.prod(e.weights.shape) for e in edges)
    used = sum(e.weights.count_nonzero() if e.has_repeats else np.count_nonzero(e.values) for e in edges)
    parameters = sum(edge.values.size for edge in edges) * (
        arithmetic.weight_bits if arithmetic else real_bits
    )
    parameters += real_bits * sum(cell.size for cell in plan.cells.values())
    state = sum(cell.size * len(cell.initial) for cell in plan.cells.values())
    state *= arithmetic.state_bits if arithmetic else real_bits
    for name, steps in plan.history.items():
        binary = name in plan.cells and plan.cells[name].model.binary
        state += steps * network.populations[name].size * (1 if binary else real_bits)
    return Cost(
        work,
        ordinary,
        float(1 - used / places) if places else 0.0,
        math.ceil((parameters + state) / 8),
        math.ceil(parameters / 8),
        "45nm-int8" if arithmetic and arithmetic.weight_bits <= 8 else "45nm-float32",
    )
