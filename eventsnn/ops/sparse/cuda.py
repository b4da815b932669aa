"""Any list of synapses on the GPU: sparse weights, convolutions, and delays that differ.

Every kernel gathers, so that it needs no atomics and its sums have a fixed order.
"""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.cuda import CudaKernel
from eventsnn.compiler.gpu import Device, Launch
from eventsnn.model import Conv, Projection
from eventsnn.model.weights import coordinates
from eventsnn.ops.cuda.buffers import CudaRows, Stepped, width_of
from eventsnn.ops.cuda.synapses import CudaSynapses

_THREADS_WANTED = 2**20


class CudaSparse(CudaSynapses):
    def __init__(self, projection: Projection, delays: Array, offset: int) -> None:
        super().__init__(projection, delays, offset)
        self.places, self.size = np.arange(projection.values.size), width_of(projection.values.size)

    def _synapses(self) -> tuple[Array, ...]:
        """Every synapse's source, target, delay, and place in the flat array."""
        weights = self.projection.weights
        sources, targets, places = (
            weights.synapses() if isinstance(weights, Conv) else (*coordinates(self.projection), self.places)
        )
        delays = np.broadcast_to(self.delays.ravel(), sources.shape)
        return tuple(
            np.asarray(column, np.int64) for column in (sources, targets, delays, self.offset + places)
        )

    def delivery(
        self, device: Device, weights: Any, sent: CudaRows, sums: CudaRows, bias: Any, most: int
    ) -> Stepped:
        sources, targets, delays, places = self._synapses()
        order = np.lexsort((sources, delays, targets))
        matrix = targets[order], (sources - delays * sent.row)[order], places[order]
        kernel = _csr_product(device, weights, *matrix, sent, sums, bias, most)
        return lambda start, stop: [kernel.launch(start, stop)]

    def input_gradient(
        self, device: Device, weights: Any, grad_sums: CudaRows, grad_sent: CudaRows, most: int, add: bool
    ) -> Stepped:
        assert add
        sources, targets, delays, places = self._synapses()
        order = np.argsort(sources, kind="stable")
        matrix = sources[order], (targets + delays * grad_sums.row)[order], places[order]
        kernel = _csr_product(device, weights, *matrix, grad_sums, grad_sent, None, most)
        return lambda start, stop: [kernel.launch(start - self.shortest_delay, stop - self.shortest_delay)]

    def weight_gradient(
        self, device: Device, sent: CudaRows, grad_sums: CudaRows, steps: int, grad_weights: Any
    ) -> list[Launch]:
        """One kernel sums each synapse's products in several parts. The next adds up those of each weight."""
        sources, targets, delays, places = self._synapses()
        order, count, rows = np.argsort(places, kind="stable"), max(sources.size, 1), steps * sent.batch
        parts, dtype = min(max(_THREADS_WANTED // count, 1), rows, 64), grad_weights.dtype
        partial = device.zeros(parts * count, dtype)

        products = kernel = CudaKernel(device)
        ends = kernel.upload((sources + sent.at(-delays))[order]), kernel.upload(targets[order])
        pre, post = kernel.array(sent.array), kernel.array(grad_sums.array)
        for item in kernel.each(parts * sources.size):
            part, synapse = kernel.divmod(item, kernel.number(count))
            source, target = (end[synapse] for end in ends)
            own = kernel.range(part, kernel.number(rows), kernel.number(parts))
            terms = (pre[source + row * sent.width] * post[target + row * grad_sums.width] for row in own)
            kernel.array(partial)[synapse * kernel.number(parts) + part] = kernel.sum(terms, dtype)

        kernel = CudaKernel(device)
        starts = kernel.upload(
            np.searchsorted(places[order], self.offset + np.arange(self.places.size + 1)) * parts
        )
        for weight in kernel.each(self.places.size):
            terms = (kernel.array(partial)[k] for k in kernel.range(starts[weight], starts[weight + 1]))
            kernel.array(grad_weights)[weight + kernel.number(self.offset)] = kernel.sum(terms, dtype)
        return [products.launch(), kernel.launch()]


def _csr_product(
    device: Device,
    weights: Any,
    neurons: Array,
    offsets: Array,
    places: Array,
    given: CudaRows,
    sums: CudaRows,
    bias: Any,
    most: int,
) -> CudaKernel:
    """A thread adds up the synapses of one neuron of `sums`. They are sorted by their `neurons`.

    A synapse's other end lies `offsets` elements from the start of the same step and sample in `given`.
    """
    kernel = CudaKernel(device)
    samples = 4 if sums.batch % 4 == 0 else 1  # A synapse is looked up once for all of them.
    starts = kernel.upload(np.searchsorted(neurons, np.arange(sums.width + 1)))
    ends, indices, output = kernel.upload(offsets), kernel.upload(places), kernel.array(sums.array)
    for item in kernel.each_step(most, sums.row // samples):
        group, neuron = kernel.divmod(item, sums.width)
        first = kernel.start * kernel.number(sums.batch) + group * samples
        rows = kernel.joined([first + k for k in range(samples)])
        origin = rows * given.width + kernel.number(given.at(0))
        place = rows * sums.width + (kernel.number(sums.at(0)) + neuron)
        total = kernel.variable(
            output[place] if bias is None else kernel.joined([kernel.array(bias)[neuron]] * samples)
        )
        for synapse in kernel.range(starts[neuron], starts[neuron + 1]):
            total.add(
                kernel.array(weights)[indices[synapse]] * kernel.array(given.array)[origin + ends[synapse]]
            )
        output[place] = total.get()
    return kernel
