"""The work of an inference: NeuroBench's synaptic operations, from what each neuron sent and its fan-out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.analysis.replay import runs_of
from eventsnn.checks import Array
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Conv, Network
from eventsnn.model.connectivity.arrays import LazyCsr
from eventsnn.model.connectivity.rules import RuleValues
from eventsnn.model.network import refuse_plasticity
from eventsnn.runtime.plan import resolve_dtype
from eventsnn.runtime.simulation import Run

SAMPLES_TO_COUNT = 200  # what the commands count in


@dataclass(frozen=True)
class Synaptic:
    """One projection's operations in a sample, on average. Biases count for nothing.

    Attributes
    ----------
    acs, macs
        Pairs of an input and a weight that are both not zero. They are accumulates if all that the source
        sent is -1, 0 or 1, and multiply-accumulates otherwise.
    dense
        All pairs, zeros included: the work of an implementation that skips nothing.
    """

    source: str
    target: str
    acs: float
    macs: float
    dense: float


@dataclass(frozen=True, repr=False)
class Operations:
    """Means over `samples`. `updates` counts every neuron in every step, for each population but the inputs.

    `outputs` counts the same for those that fire or have a nonlinear activation, and `active` those not zero.
    """

    samples: int
    projections: tuple[Synaptic, ...]
    updates: Mapping[str, float]
    steps: float
    outputs: float = 0.0
    active: float = 0.0

    @classmethod
    def of(cls, *runs: Run) -> "Operations":
        """Count in runs of one network that recorded at least `Operations.record`."""
        return _count(runs[0].network, runs)

    @staticmethod
    def record(network: Network) -> list[str]:
        """The senders whose events must be recorded, because spike counts do not tell their number."""
        senders = {projection.source for projection in network.projections} | _activations(network)
        return [name for name in network.populations if name in senders and not _fires_once(network, name)]

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain values for JSON."""
        return {
            "samples": self.samples,
            "effective_acs": self.acs,
            "effective_macs": self.macs,
            "dense": self.dense,
            "neuron_updates": self.neuron_updates,
        }

    @property
    def acs(self) -> float:
        """Accumulates: synaptic operations on spikes."""
        return sum(projection.acs for projection in self.projections)

    @property
    def macs(self) -> float:
        """Multiply-accumulates: synaptic operations on other values."""
        return sum(projection.macs for projection in self.projections)

    @property
    def dense(self) -> float:
        """The synaptic operations of an implementation that skips no zero."""
        return sum(projection.dense for projection in self.projections)

    @property
    def neuron_updates(self) -> float:
        """Every neuron but the inputs, in every step."""
        return sum(self.updates.values())

    @property
    def activation_sparsity(self) -> float:
        """The share of the outputs that are zero."""
        return 1 - self.active / self.outputs if self.outputs else 0.0

    def __repr__(self) -> str:
        return (
            f"Operations({self.acs:,.0f} ACs and {self.macs:,.0f} MACs of {self.dense:,.0f} dense, "
            f"{self.neuron_updates:,.0f} neuron updates)"
        )


def count_operations(network: Network, samples: Any, *, threads: int | None = None) -> Operations:
    """Return the mean work of classifying one of the raw `samples`, which are as `predict` takes them."""
    resolve_dtype(network, None)
    return _count(network, runs_of(network, samples, Operations.record(network), threads))


def fan_out(weights: Any) -> Array:
    """Return each source neuron's number of synapses whose weight is not zero."""
    if isinstance(weights, Conv):
        return _conv_fan_out(weights, weights.kernel != 0)
    if isinstance(weights, LazyCsr):
        return _rule_fan_out(weights.values)
    if sparse.issparse(weights):
        zeros = np.searchsorted(np.flatnonzero(weights.data == 0), weights.indptr)
        return np.asarray(np.diff(weights.indptr) - np.diff(zeros), np.int64)
    return np.asarray(np.count_nonzero(weights, axis=1))


def _rule_fan_out(weights: RuleValues) -> Array:
    """From the sources alone: a distribution that is not all 0 has at most a few zeros among its millions of values."""
    rule, counts = weights.rule, np.zeros(weights.rule.sources, np.int64)
    for _, _, sources in rule.blocks(range(rule.targets)) if weights.range.any() else ():
        np.add.at(counts, sources, 1)
    return counts


def _conv_fan_out(conv: Conv, counted: Array) -> Array:
    reaches = []  # for each axis, [source place, tap]: whether that tap takes it to some target
    for axis in range(2):
        start = np.arange(conv.source_shape[axis])[:, None] + conv.padding[axis]
        target, between = np.divmod(start - np.arange(counted.shape[axis]), conv.stride[axis])
        reaches.append(((between == 0) & (target >= 0) & (target < conv.target_shape[axis])).astype(np.int64))
    taps = counted.reshape(*counted.shape[:3], conv.groups, -1).sum(axis=-1)
    return np.asarray(np.einsum("yi,xj,ijcg->yxgc", *reaches, taps, optimize=True).ravel())


def _dense_operations(weights: Any) -> int:
    if isinstance(weights, Conv):
        return int(_conv_fan_out(weights, np.ones(weights.kernel.shape, bool)).sum())
    return int(weights.shape[0]) * int(weights.shape[1])


def _fires_once(network: Network, name: str) -> bool:
    population = network.populations[name]
    return population.most_spikes == 1


def _activations(network: Network) -> set[str]:
    return {
        name
        for name, population in network.populations.items()
        if population.spiking or population.activation_function not in (None, "linear")
    }


def _count(network: Network, runs: Iterable[Run]) -> Operations:
    refuse_plasticity(network, "a count of operations")
    populations, recorded = network.populations, Operations.record(network)
    activations = _activations(network)
    counted = {edge.source for edge in network.projections} | activations
    sent = {name: np.zeros(populations[name].size, np.int64) for name in counted}
    graded, samples, steps = set(), 0, 0
    for run in runs:
        if missing := [name for name in recorded if name not in run.spikes]:
            raise SettingError(
                f"The run did not record {missing[0]!r}. Simulate with record=es.Operations.record(network)."
            )
        for name, events in sent.items():
            if name in recorded:
                spikes = run.spikes[name]
                events += np.bincount(spikes.neuron, minlength=events.size)
                if (abs(spikes.count) != 1).any():
                    graded.add(name)
            else:
                events += run.counts[name].reshape(-1, events.size).sum(axis=0)
        samples += run.state.samples
        steps += int(np.sum(run.lengths))
    if not samples:
        raise DataError("There are no samples to count operations in. Give at least one.")

    projections = []
    for edge in network.projections:
        effective = int(sent[edge.source] @ fan_out(edge.weights)) / samples
        acs, macs = (0.0, effective) if edge.source in graded else (effective, 0.0)
        projections.append(
            Synaptic(edge.source, edge.target, acs, macs, _dense_operations(edge.weights) * steps / samples)
        )
    updated = [name for name in populations if name not in network.inputs]
    return Operations(
        samples,
        tuple(projections),
        {name: populations[name].size * steps / samples for name in updated},
        steps / samples,
        sum(populations[name].size for name in activations) * steps / samples,
        sum(int(sent[name].sum()) for name in activations) / samples,
    )
