"""The gradients of a sparse projection: of its weights, and of what its source sent."""

from collections.abc import Sequence

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, Kernel
from eventsnn.ops.backward import Accumulator, GradientPair, WeightGradient, start_of
from eventsnn.ops.buffers import Queue, Rows, bucket, row, value_of
from eventsnn.ops.copying import copying, indexed_copy
from eventsnn.ops.sparse.layout import TrainableSparse
from eventsnn.ops.sparse.table import SynapseTable, delay_of, segments_of
from eventsnn.ops.tasks import Phase


class SparseBackward:
    """A `BackwardLayout` whose gradient has one element a synapse."""

    def __init__(self, synapses: TrainableSparse) -> None:
        self.table, self.order = synapses.whole, synapses.order
        self.sources, self.size = synapses.sources, synapses.size

    def input_gradient(self, samples: Sequence[GradientPair]) -> list[Call]:
        return [SparseInputGradient(grad=ends, table=self.table, sources=self.sources) for ends in samples]

    def weight_gradient(self, queue: Queue, grad_target: Rows, total: Accumulator) -> Call:
        return SparseWeightGradient(queue=queue, grad_target=grad_target, total=total, table=self.table)

    def unpack_gradient(self, raw: Array, gradient: Array) -> Phase:
        if self.order is None:
            return copying(gradient.ravel(), raw)
        return indexed_copy(gradient, self.order, raw, np.arange(raw.size))

    def pack_weights(self, values: Array) -> Phase:
        own = self.table.weights
        if self.order is None:
            return copying(own, values.ravel())
        return indexed_copy(own, np.arange(own.size), values, self.order)


class SparseInputGradient(Kernel):
    """For each step, the dot product of each segment with its targets' gradients."""

    grad: GradientPair
    table: SynapseTable
    sources: int

    def run(a, start: int, stop: int) -> None:
        grad, table = a.grad, a.table
        for t in range(start, stop):
            origin = row(grad.target, t)
            for source in range(a.sources):
                first, last = segments_of(table, source)
                for segment in range(first, last):
                    if t >= delay_of(table, segment):
                        place = row(grad.source, t - delay_of(table, segment)) + source
                        total = grad.source.data[place]
                        for synapse in range(table.starts[segment], table.ends[segment]):
                            total += (
                                table.weights[synapse] * grad.target.data[origin + table.targets[synapse]]
                            )
                        grad.source.data[place] = total


class SparseWeightGradient(WeightGradient):
    """Each event adds to its synapses their targets' gradients, from the steps at which it arrives."""

    table: SynapseTable

    def run(a, start: int, stop: int) -> None:
        queue, grad, table, offset = a.queue, a.grad_target, a.table, start_of(a.total)
        for sent in range(start - table.longest, stop - table.shortest):
            begin, end = bucket(queue, sent)
            for event in range(begin, end):
                (first, last), value = segments_of(table, queue.neurons[event]), value_of(queue, event)
                for segment in range(first, last):
                    if start <= sent + delay_of(table, segment) < stop:
                        origin = row(grad, sent + delay_of(table, segment))
                        for synapse in range(table.starts[segment], table.ends[segment]):
                            a.total.data[offset + synapse] += (
                                value * grad.data[origin + table.targets[synapse]]
                            )
