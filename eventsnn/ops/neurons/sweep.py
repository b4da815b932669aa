"""The kernels that step every neuron of a population."""

import math
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Fixed, Kernel, lanes_of, traced
from eventsnn.compiler.jit.intrinsics import any_lane, fori_loop, rarely
from eventsnn.compiler.trace import Values, differs
from eventsnn.ops.buffers import (
    STEP_OFFSET,
    Index,
    PerNeuron,
    Queue,
    Rows,
    bucket,
    close,
    each_neuron,
    iota,
    load,
    row,
    send,
    store,
    value_of,
    zeros,
)
from eventsnn.ops.keys import RandomKeys, noise_stream, random_word, stream_keys
from eventsnn.ops.neurons.model import RANDOM_WORD, TIME, NeuronModel


class StepContext(NamedTuple):
    """For a model that reads the time or draws random numbers."""

    dt: float
    stream: np.uint32
    keys: RandomKeys

    @classmethod
    def of(cls, name: str, model: NeuronModel, dt: float, keys: RandomKeys) -> "StepContext | None":
        return cls(dt, np.uint32(noise_stream(name)), keys) if model.reads_context else None


class PopulationKernel(Kernel):
    """What a population's step reads, forward and backward."""

    model: NeuronModel
    context: StepContext | None
    coefficients: dict[str, PerNeuron]
    state: dict[str, Rows]
    inputs: dict[str, Rows]
    dropout_mask: Array | None  # dropout's factor for what each neuron sends
    lanes: Fixed


def operands(a: PopulationKernel, t: Index, first: Index) -> tuple[Values, Values, Values]:
    """Load the coefficients, state and inputs of one vector of neurons."""
    coefficients = {name: each_neuron(value, first, a.lanes) for name, value in a.coefficients.items()}
    if (context := a.context) is not None:
        coefficients[TIME] = (context.keys.cursor[STEP_OFFSET] + t).astype(np.float64) * context.dt
        keys = stream_keys(context.keys, context.stream, t)
        coefficients[RANDOM_WORD] = random_word(*keys, iota(first, a.lanes))
    return (
        coefficients,
        {name: load(rows.data, row(rows, t) + first, a.lanes) for name, rows in a.state.items()},
        {name: load(rows.data, row(rows, t) + first, a.lanes) for name, rows in a.inputs.items()},
    )


class ForwardSweep(PopulationKernel):
    """The clock-driven update: step every neuron from `low` to `high`, a vector at a time."""

    size: int
    low: int
    high: int
    queue: Queue
    sends: bool
    stores: dict[str, Rows]  # where outputs of the model's graph go
    biases: dict[str, PerNeuron]  # to which these inputs are reset
    rarely_fires: bool  # If so, it pays to test for a spike before resetting or listing any.
    alternates: bool  # If so, every other step runs backward, starting with what is still in the cache.

    def run(a, start: int, stop: int) -> None:
        vectors = (a.high - a.low + a.lanes - 1) // a.lanes
        for t in range(start, stop):
            begin = end = row(a.queue, t)
            backward = a.alternates and t & 1 == 1
            first, stride = (a.low + (vectors - 1) * a.lanes, -a.lanes) if backward else (a.low, a.lanes)
            for _ in range(vectors):
                sending, sent = _step(a, t, first)
                if a.sends and (not a.rarely_fires or any_lane(sending)):
                    end, before = _send(a, first, end, sending, sent), end
                    if backward:
                        _reverse(a.queue, before, end)
                first += stride
            if a.sends:
                if backward:
                    _reverse(a.queue, begin, end)
                close(a.queue, t, end)


@traced
def _step(a: ForwardSweep, t: Index, first: Index) -> tuple[Any, Any]:
    """Return which neurons send, and what."""
    coefficients, state, inputs = operands(a, t, first)
    given = {**coefficients, **state, **inputs}
    outputs = a.model.graph(given)

    def keep(values: Values) -> None:
        for name, rows in a.stores.items():
            store(rows.data, row(rows, t + 1) + first, values[name], a.lanes)

    if a.rarely_fires and "fired" in outputs and not a.model.is_long:
        keep(a.model.without_spike(given))
        with rarely(any_lane(a.tracer.splat(outputs["fired"], a.lanes))):
            keep(outputs)
    else:
        keep(outputs)
    for name, bias in a.biases.items():
        store(a.inputs[name].data, row(a.inputs[name], t) + first, each_neuron(bias, first, a.lanes))
    sent = a.tracer.splat(outputs["sent"], a.lanes) if a.sends else zeros(a.queue.values, a.lanes)
    if a.dropout_mask is not None:
        sent = sent * load(a.dropout_mask, first, a.lanes)
    spikes_only = a.sends and "fired" in outputs and not a.queue.graded
    return a.tracer.splat(outputs["fired"], a.lanes) if spikes_only else differs(sent, 0), sent


@traced
def _send(a: ForwardSweep, first: Index, end: Index, sending: Any, sent: Any) -> Any:
    size, line = a.tracer.index(a.size).astype(np.int32), lanes_of(sent.dtype)
    for lane in range(0, a.lanes, line):
        mask, values = (a.tracer.part(whole, lane, line) for whole in (sending, sent))
        neurons = iota(first + lane, line)
        end = send(a.queue, end, mask & (neurons < size), neurons, values)
    return end


@traced
def _reverse(queue: Queue, first: Index, last: Index) -> None:
    def swap(k: Index, _: object) -> None:
        for array in (queue.neurons, *[queue.values] * queue.graded):
            array[first + k], array[last - 1 - k] = array[last - 1 - k], array[first + k]

    fori_loop(0, (last - first) >> 1, swap)


class Softmax(Kernel):
    """Replace what a population sent by its softmax."""

    queue: Queue
    size: int
    scratch: Array

    def run(a, start: int, stop: int) -> None:
        queue = a.queue
        for t in range(start, stop):
            first, last = bucket(queue, t)
            for j in range(a.size):
                a.scratch[j] = 0
            for event in range(first, last):
                a.scratch[queue.neurons[event]] = value_of(queue, event)
            peak, total = a.scratch[0], 0.0
            for j in range(a.size):
                peak = max(peak, a.scratch[j])
            for j in range(a.size):
                a.scratch[j] = math.exp(a.scratch[j] - peak)
                total += a.scratch[j]
            for j in range(a.size):
                queue.neurons[first + j] = j
                queue.values[first + j] = a.scratch[j] / total
            close(queue, t, first + a.size)
