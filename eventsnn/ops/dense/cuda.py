"""Dense weights with one delay on the GPU: a padded matrix."""

from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.compiler.backends.cuda import CudaKernel
from eventsnn.compiler.gpu import BFLOAT16, Device, Launch, Matrix
from eventsnn.compiler.trace import Value, differs, minimum
from eventsnn.model import Projection
from eventsnn.model.weights import coordinates
from eventsnn.ops.cuda.buffers import CudaRows, Stepped, width_of
from eventsnn.ops.cuda.synapses import CudaSynapses

_SEGMENT = 32  # sources whose events one thread lists
_LEAST_DENSITY, _MOST_ELEMENTS = 0.02, 2**24  # of a sparse matrix that is stored as a dense one


class CudaDense(CudaSynapses):
    def __init__(self, projection: Projection, delays: Array, offset: int) -> None:
        super().__init__(projection, delays, offset)
        self.shape = tuple(map(width_of, projection.weights.shape))
        sources, targets = coordinates(projection)
        self.places, self.size = (
            sources.astype(np.int64) * self.shape[1] + targets,
            self.shape[0] * self.shape[1],
        )

    @staticmethod
    def suits(projection: Projection, delays: Array) -> bool:
        weights = projection.weights
        area = width_of(weights.shape[0]) * width_of(weights.shape[1])
        crowded = sparse.issparse(weights) and _LEAST_DENSITY * area <= weights.nnz and area <= _MOST_ELEMENTS
        one_matrix = not projection.has_repeats and bool((delays == delays.max(initial=0)).all())
        return one_matrix and (crowded or isinstance(weights, np.ndarray))

    def _matrix(self, flat: Any) -> Matrix:
        return Matrix(flat, self.offset, *self.shape)

    def _earlier(self, rows: CudaRows, start: int, stop: int) -> Matrix:
        return rows.matrix(start - self.shortest_delay, stop - self.shortest_delay)

    def delivery(
        self, device: Device, weights: Any, sent: CudaRows, sums: CudaRows, bias: Any, most: int
    ) -> Stepped:
        if weights.dtype != BFLOAT16:
            return self._event_delivery(device, weights, sent, sums, bias, most)
        # A matrix product sums in any order. Only weights whose sums are exact come here, and no biases.
        matrix, add = self._matrix(weights), bias is None
        return lambda start, stop: [
            device.matmul(self._earlier(sent, start, stop), matrix, sums.matrix(start, stop), add=add)
        ]

    def _event_delivery(
        self, device: Device, weights: Any, sent: CudaRows, sums: CudaRows, bias: Any, most: int
    ) -> Stepped:
        """One kernel lists each segment's events. In the next, a thread adds up one target's weights in order."""
        segments, rows = -(-sent.size // _SEGMENT), most * sent.batch
        events, sizes = (device.empty(rows * segments * each, np.uint8) for each in (_SEGMENT, 1))

        def source_row(kernel: CudaKernel, row: Value) -> Value:
            step = kernel.start + (sent.history - self.shortest_delay)
            return (step * kernel.number(sent.batch) + row) * sent.width

        listing = kernel = CudaKernel(device)
        for item in kernel.each_step(most, sent.batch * segments):
            row, segment = kernel.divmod(item, segments)
            origin, count = source_row(kernel, row) + segment * _SEGMENT, kernel.variable(0, np.int64)
            for k in kernel.range(0, minimum(sent.size - segment * _SEGMENT, _SEGMENT)):
                with kernel.when(differs(kernel.array(sent.array)[origin + k], 0)):
                    kernel.array(events)[item * _SEGMENT + count.get()] = k
                    count.add(1)
            kernel.array(sizes)[item] = count.get()

        kernel = CudaKernel(device)
        for item in kernel.each_step(most, sums.row):
            row, target = kernel.divmod(item, sums.width)
            origin, place = source_row(kernel, row), kernel.start * kernel.number(sums.row) + item
            total = kernel.variable(
                kernel.array(sums.array)[place] if bias is None else kernel.array(bias)[target]
            )
            for segment in kernel.range(0, segments):
                listed = row * segments + segment
                for k in kernel.range(0, kernel.array(sizes)[listed]):
                    source = segment * _SEGMENT + kernel.array(events)[listed * _SEGMENT + k].astype(np.int64)
                    weight = kernel.array(weights)[kernel.number(self.offset) + source * sums.width + target]
                    total.add(weight * kernel.array(sent.array)[origin + source])
            kernel.array(sums.array)[place] = total.get()
        return lambda start, stop: [listing.launch(start, stop), kernel.launch(start, stop)]

    def input_gradient(
        self, device: Device, weights: Any, grad_sums: CudaRows, grad_sent: CudaRows, most: int, add: bool
    ) -> Stepped:
        def launches(start: int, stop: int) -> list[Launch]:
            operands = grad_sums.matrix(start, stop), self._matrix(weights)
            return [device.matmul(*operands, self._earlier(grad_sent, start, stop), add=add, transpose="b")]

        return launches

    def weight_gradient(
        self, device: Device, sent: CudaRows, grad_sums: CudaRows, steps: int, grad_weights: Any
    ) -> list[Launch]:
        operands = self._earlier(sent, 0, steps), grad_sums.matrix(0, steps)
        return [device.matmul(*operands, self._matrix(grad_weights), add=False, transpose="a")]
