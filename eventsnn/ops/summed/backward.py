"""The gradients of summed terms, by the weights and by the state at both ends: the adjoints of their graphs."""

from functools import cache
from typing import Any

from eventsnn.checks import Array
from eventsnn.compiler.derivative import adjoint, cotangent
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.jit import Fixed, Kernel, traced
from eventsnn.compiler.jit.intrinsics import scatter_add
from eventsnn.compiler.trace import Value, Values, where
from eventsnn.ops.backward import Accumulator, start_of
from eventsnn.ops.buffers import Index, Rows, load, row, store
from eventsnn.ops.copying import indexed_copy
from eventsnn.ops.summed.forward import End, SummedKernel, neuron_operands, sum_over_synapses
from eventsnn.ops.summed.terms import SummedTerms
from eventsnn.ops.tasks import Phase


class SummedBackward:
    """The weights of summed terms, and their gradient, lie in the slots of the whole projection's table."""

    def __init__(self, terms: SummedTerms) -> None:
        self.table, self._packed = terms.table(range(terms.projection.weights.shape[1]))
        self.size = self.table.size

    def unpack_gradient(self, raw: Array, gradient: Array) -> Phase:
        return indexed_copy(gradient, self.table.synapses, raw, self.table.slots)

    def pack_weights(self, values: Array) -> Phase:
        weights = self._packed.get("w")
        return [] if weights is None else indexed_copy(weights, self.table.slots, values, self.table.synapses)


@cache
def _adjoint(graph: Graph) -> Graph:
    return adjoint(graph, graph.outputs, graph.inputs, masks=True)


def _add_to(array: Array, offset: Index, vector: Value, lanes: int) -> None:
    store(array, offset, load(array, offset, lanes) + vector)


class SummedGradient(SummedKernel):
    """From the gradient of a step's sums, add to those of the neurons' state, the partners' values and the weights."""

    grad_sums: dict[str, Rows]
    grad_state: dict[str, Array]
    grad_partners: dict[str, Array]
    grad_weights: Accumulator | None

    def run(a, t: int, stop: int) -> None:
        for number in range(a.slices.vectors):
            _slice_back(a, t, number)


@traced
def _slice_back(a: SummedGradient, t: Index, number: Index) -> None:
    graph, lanes = _adjoint(a.graph), a.slices.lanes
    first = a.slices.low + number * lanes
    given = {
        cotangent(name): load(rows.data, row(rows, t) + first, lanes) for name, rows in a.grad_sums.items()
    }
    own = [name for name, _ in a.grad_state.items() if name in graph.outputs]

    def terms(operands: Values, rank: Index, slot: Index, exists: Value) -> list[Value]:
        found = {name: where(exists, x, 0) for name, x in graph({**operands, **given}).items()}
        if a.grad_weights is not None and "w" in found:
            _add_to(a.grad_weights.data, start_of(a.grad_weights) + slot, found["w"], lanes)
        for name, total in (item for item in a.grad_partners.items() if item[0] in found):
            if a.slices.partners is None:
                total[rank] = total[rank] + _sum_of_lanes(found[name], lanes)
            else:
                scatter_add(total, a.slices.partners, slot, found[name])
        return [found[name] for name in own]

    for name, total in zip(own, sum_over_synapses(a, t, number, terms, len(own)), strict=True):
        _add_to(a.grad_state[name], first, total, lanes)


def _sum_of_lanes(vector: Any, lanes: int) -> Value:
    tracer = vector.tracer
    while lanes := lanes // 2:
        vector = tracer.part(vector, 0, lanes) + tracer.part(vector, lanes, lanes)
    return Value(tracer, tracer.builder.extract_element(vector.ref, tracer.index(0).ref), vector.dtype)


class PartnerGradient(Kernel):
    """Pass the gradient of the partners' values on to their state, and clear it."""

    graph: Graph
    end: End
    grad_partners: dict[str, Array]
    grad_state: dict[str, Array]
    size: int
    lanes: Fixed

    def run(a, t: int, stop: int) -> None:
        for first in range(0, a.size, a.lanes):
            _partners_back(a, t, first)


@traced
def _partners_back(a: PartnerGradient, t: Index, first: Index) -> None:
    given = {cotangent(name): load(values, first, a.lanes) for name, values in a.grad_partners.items()}
    found = _adjoint(a.graph)(neuron_operands(a.end, t, first, a.lanes) | given)
    for name, total in (item for item in a.grad_state.items() if item[0] in found):
        _add_to(total, first, found[name], a.lanes)
    for _, values in a.grad_partners.items():
        store(values, first, 0, a.lanes)
