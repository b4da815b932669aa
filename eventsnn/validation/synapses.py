"""Projections as Brian2 ``Synapses``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.model import Conv, Network, Projection
from eventsnn.validation.equations import MS
from eventsnn.validation.groups import DELIVER, REMEMBER, Brian2Population, receiver
from eventsnn.validation.runtime import b2, state

# A batch needs a copy of each synapse for every sample. Past this many, the samples share the weights.
MAX_COPIED_SYNAPSES = 2**18


def matrix(projection: Projection) -> Any:
    return projection.weights.to_sparse() if isinstance(projection.weights, Conv) else projection.weights


def edges(weights: Any) -> tuple[Array, Array, Array]:
    """Return each synapse's source, target and weight."""
    if sparse.issparse(weights):
        return np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr)), weights.indices, weights.data
    i, j = np.indices(weights.shape, np.int32).reshape(2, -1)
    return i, j, weights.ravel()


def timing(network: Network, projection: Projection, source_slot: str) -> tuple[Array, str]:
    """Return Brian2's delays, in seconds, and the slot in which it delivers."""
    dt = network.dt
    # Halves round up, which float error must not decide: 0.15 / 0.1 is 1.4999999999999998.
    delays = (projection.delays.astype(float).ravel() + 1e-6 * dt) * MS
    if network.is_jump(projection):
        return delays, "synapses"
    if projection.delays.all():
        # A current that Brian2 delivers at the end of a step acts in the next.
        return np.maximum(delays - dt * MS, 0), "synapses"
    return delays, source_slot


def connect(network: Network, index: int, cells: Mapping[str, Brian2Population], batch: int) -> Any:
    """Return a projection's ``Synapses``, which contain every other object that it needs."""
    projection = network.projections[index]
    source, target, weights = cells[projection.source], cells[projection.target], matrix(projection)
    variable, unit = receiver(network.populations[projection.target], projection.receptor)
    delays, when = timing(network, projection, source.slot)
    pathway = _Pathway(source, f"projection{index}", when, DELIVER + 2 * index)

    if batch > 1 and batch * weights.size > MAX_COPIED_SYNAPSES and not projection.delays.ndim:
        return _shared(
            pathway, weights.astype(float), delays, state(target.group, variable).reshape(batch, -1)
        )

    sources, targets = weights.shape
    i, j, values = edges(weights)
    copies = np.arange(batch, dtype=np.int32)[:, None]
    return pathway.synapses(
        target.group,
        variable,
        unit,
        (copies * sources + i).ravel(),
        (copies * targets + j).ravel(),
        np.tile(values, batch),
        np.tile(delays, batch) if delays.size > 1 else delays,
    )


class _Pathway:
    """Where events come from, and when in the step they are delivered."""

    def __init__(self, source: Brian2Population, name: str, when: str, order: int) -> None:
        self.source, self.name, self.when, self.order = source, name, when, order
        self.clock = source.group.clock

    def synapses(
        self, target: Any, variable: str, unit: str, i: Array, j: Array, weights: Any, delays: Array
    ) -> Any:
        graded, uniform = self.source.values is not None, delays.size == 1
        model = [f"weight : {unit} (constant)"]
        if graded:
            model.append(f"lag : second ({'constant, shared' if uniform else 'constant'})")
        synapses = b2.Synapses(
            self.source.group,
            target,
            "\n".join(model),
            on_pre=f"{variable}_post += weight{' * sent_at(t - lag, i)' if graded else ''}",
            delay=delays[0] * b2.second if uniform else None,
            clock=self.clock,
            namespace={},
            # The lookup of graded values exists in NumPy only.
            codeobj_class=b2.NumpyCodeObject if graded else None,
            name=self.name,
        )
        synapses.pre.when, synapses.pre.order = self.when, self.order
        if not i.size:
            synapses.active = False
            return synapses
        synapses.connect(i=i, j=j)
        state(synapses, "weight")[:] = weights
        state(synapses.pre, "delay")[:] = delays
        if graded:
            state(synapses, "lag")[:] = delays
            remember_sent(synapses, self.source, float(delays.max()))
        return synapses


def remember_sent(synapses: Any, source: Brian2Population, longest: float) -> None:
    """Brian2's events carry no value, so keep what the source sent for as long as they travel."""
    dt, now = float(synapses.clock.dt), state(synapses.clock, "timestep")
    history = np.zeros((int(longest / dt) + 2, len(source.group)))

    def remember() -> None:
        history[now[0] % len(history)] = source.sent()

    def sent_at(time: Any, neuron: Array) -> Any:
        return history[np.rint(time / dt).astype(np.int64) % len(history), neuron]

    function = b2.Function(sent_at, arg_units=[b2.second, 1], return_unit=1)
    function.implementations.add_implementation("numpy", sent_at)
    synapses.namespace["sent_at"] = function
    synapses.contained_objects.append(
        b2.NetworkOperation(remember, clock=synapses.clock, when=source.slot, order=REMEMBER)
    )


def _shared(pathway: _Pathway, weights: Any, delays: Array, inputs: Array) -> Any:
    """Let Brian2 delay each event along an axon, and weight what arrives with one matrix product a step."""
    size = len(pathway.source.group)
    ends = b2.NeuronGroup(size, "arrived : 1", clock=pathway.clock, namespace={}, name=f"{pathway.name}_ends")
    axons = pathway.synapses(ends, "arrived", "1", np.arange(size), np.arange(size), 1, delays)
    arrived = state(ends, "arrived").reshape(len(inputs), -1)

    def spread() -> None:
        inputs[:] += arrived @ weights
        arrived[:] = 0

    product = b2.NetworkOperation(spread, clock=pathway.clock, when=pathway.when, order=pathway.order + 1)
    axons.contained_objects.extend([ends, product])
    return axons
