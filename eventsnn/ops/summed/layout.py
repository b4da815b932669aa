"""A projection's synapses by the neuron that sums over them, in a sliced ELLPACK layout.

A *slice* is one vector of those neurons. Its k-th vector of *slots* holds the k-th synapse of each, so every lane adds
up its own neuron's terms in the projection's order. A synapse's other neuron is its *partner*.
"""

from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Fixed, aligned, lanes_of
from eventsnn.memory import require_memory
from eventsnn.model import Projection
from eventsnn.model.weights import coordinates

_BYTES_A_SLOT = 32  # while the table is built


class Slices(NamedTuple):
    """Slice k has the slots from ``starts[k]`` to ``starts[k + 1]``, for the neurons from ``low + k * lanes`` on."""

    starts: Array
    degrees: Array  # Each neuron's slots past so many are padding.
    partners: Array | None  # None if all pairs have one synapse, so that the k-th has partner k
    low: int
    vectors: int
    lanes: Fixed


class Gathered:
    """The synapses of these `neurons`, which are targets or, `at_source`, sources.

    Synapse ``synapses[k]`` of the projection lies in slot ``slots[k]``, and has the partner ``partners[k]``.
    """

    def __init__(self, projection: Projection, neurons: range, dtype: np.dtype[Any], at_source: bool) -> None:
        lanes, (partners, own) = lanes_of(dtype), coordinates(projection)[:: -1 if at_source else 1]
        chosen = np.flatnonzero((own >= neurons.start) & (own < neurons.stop))
        self.synapses = chosen[np.argsort(own[chosen], kind="stable")]
        self.partners, own = partners[self.synapses], own[self.synapses] - neurons.start

        count = -(-len(neurons) // lanes)
        degrees = np.bincount(own, minlength=count * lanes)
        starts = lanes * np.concatenate([[0], np.cumsum(degrees.reshape(count, lanes).max(axis=1))])
        self.size = int(starts[-1])
        require_memory(f"{projection.label}: its summed terms", _BYTES_A_SLOT * self.size, "Connect fewer.")
        ranks = np.arange(own.size) - (np.cumsum(degrees) - degrees)[own]
        self.slots = starts[own // lanes] + ranks * lanes + own % lanes
        listed = None if np.array_equal(ranks, self.partners) else self.in_slots(self.partners, np.int32)
        self.slices = Slices(starts, degrees.astype(np.int32), listed, neurons.start, count, Fixed(lanes))

    def in_slots(self, values: Array, dtype: Any) -> Array:
        """Lay out a value for each of `synapses`, with 0 as padding."""
        packed = aligned(self.size, dtype)
        packed[self.slots] = values
        return packed
