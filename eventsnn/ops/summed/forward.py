"""The kernels that add up summed terms, from the state at the start of a step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.jit import Fixed, Kernel, traced
from eventsnn.compiler.jit.intrinsics import fori_loop, gather
from eventsnn.compiler.trace import Value, Values, where
from eventsnn.ops.buffers import (
    STEP_OFFSET,
    Index,
    PerNeuron,
    Queue,
    Rows,
    close,
    each_neuron,
    iota,
    load,
    row,
    store,
    zeros,
)
from eventsnn.ops.summed.layout import Slices


class End(NamedTuple):
    """What a graph reads of the neurons at one end of the synapses, and the clock."""

    state: dict[str, Rows]
    constants: dict[str, PerNeuron]
    cursor: Array
    dt: float
    dtype: np.dtype[Any]


class Indirect(NamedTuple):
    """A variable that is kept elsewhere. Slot k reads ``values[places[k]]``."""

    values: Array
    places: Array


def neuron_operands(end: End, t: Index, first: Index, lanes: int) -> dict[str, Value]:
    state: Any = end.state
    constants: Any = end.constants
    return {
        "t": ((end.cursor[STEP_OFFSET] + t).astype(np.float64) * end.dt).astype(end.dtype),
        **{name: each_neuron(value, first, lanes) for name, value in constants.items()},
        **{name: load(rows.data, row(rows, t) + first, lanes) for name, rows in state.items()},
    }


class ListPartnerValues(Kernel):
    """Compute once a neuron the parts of a term that depend only on the partner.

    Every neuron from `low` to `high` sends each to a graded queue, which the partitions exchange as they do spikes.
    """

    graph: Graph
    end: End
    queues: dict[str, Queue]
    low: int
    high: int
    lanes: Fixed

    def run(a, t: int, stop: int) -> None:
        for first in range(a.low, a.high, a.lanes):
            _list(a, t, first)
        _close(a, t)


@traced
def _list(a: ListPartnerValues, t: Index, first: Index) -> None:
    for name, values in a.graph(neuron_operands(a.end, t, first, a.lanes)).items():
        queue = a.queues[name]
        store(queue.neurons, row(queue, t) + first - a.low, iota(first, a.lanes))
        store(queue.values, row(queue, t) + first - a.low, values, a.lanes)


@traced
def _close(a: ListPartnerValues, t: Index) -> None:
    for _, queue in a.queues.items():
        close(queue, t, row(queue, t) + a.high - a.low)


class SummedKernel(Kernel):
    """What a term reads, forward and backward: of its own neuron, of its partner, and of its synapse."""

    graph: Graph
    slices: Slices
    end: End
    by_partner: dict[str, Array]
    by_slot: dict[str, Array]
    indirect: dict[str, Indirect]


def sum_over_synapses(
    a: SummedKernel,
    t: Index,
    number: Index,
    terms: Callable[[Values, Index, Index, Value], Sequence[Value]],
    count: int,
) -> list[Value]:
    """Add up a slice's `count` ``terms(operands, rank, slot, exists)``, where `exists` is false for padding."""
    slices, lanes = a.slices, a.slices.lanes
    own = neuron_operands(a.end, t, slices.low + number * lanes, lanes)
    origin, degrees = slices.starts[number], load(slices.degrees, number * lanes, lanes)

    def add(rank: Index, totals: list[Value]) -> list[Value]:
        slot, exists = origin + rank * lanes, degrees > rank.astype(np.int32)
        operands = {name: load(values, slot, lanes) for name, values in a.by_slot.items()}
        operands |= {name: gather(one.values, one.places, slot, lanes) for name, one in a.indirect.items()}
        operands |= {
            name: values[rank] if slices.partners is None else gather(values, slices.partners, slot, lanes)
            for name, values in a.by_partner.items()
        }
        found = terms(own | operands, rank, slot, exists)
        return [where(exists, total + term, total) for total, term in zip(totals, found, strict=True)]

    return fori_loop(0, (slices.starts[number + 1] - origin) / lanes, add, [zeros(own["t"], lanes)] * count)


class AddSummed(SummedKernel):
    """Add each output of the graph, summed over a neuron's synapses, to one of its inputs."""

    sums: dict[str, Rows]

    def run(a, t: int, stop: int) -> None:
        for number in range(a.slices.vectors):
            _add(a, t, number)


@traced
def _add(a: AddSummed, t: Index, number: Index) -> None:
    names, lanes = list(a.graph.outputs), a.slices.lanes
    totals = sum_over_synapses(
        a, t, number, lambda operands, *_: list(a.graph(operands).values()), len(names)
    )
    for name, total in zip(names, totals, strict=True):
        place = row(a.sums[name], t) + a.slices.low + number * lanes
        store(a.sums[name].data, place, load(a.sums[name].data, place, lanes) + total)
