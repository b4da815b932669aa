"""The ring buffers through which kernels hand each other data: dense rows of values, and the event queue."""

from typing import Any, NamedTuple, cast

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.llvm import compress_store
from eventsnn.compiler.jit import Fixed, Kernel, Span, aligned, lanes_of, traced
from eventsnn.compiler.trace import Value, where
from eventsnn.memory import in_small_pages

# The fields of a program's cursor, from which kernels read where it stands:
# SAMPLE, LENGTH: the present sample, and its steps
# STOP, REACHED: whether the run must return to Python, as when a log is full, and the position at which it did
# SAMPLE_OFFSET, STEP_OFFSET: the numbers of the batch's first sample and of its first step, for random draws
# SAMPLE_BEGIN, SAMPLE_END: the range of samples that the present run begins
SAMPLE, LENGTH, STOP, REACHED, SAMPLE_OFFSET, STEP_OFFSET, SAMPLE_BEGIN, SAMPLE_END = range(8)

Index = Any  # an int in a kernel's own code, and a symbolic `Value` in a traced function
PerNeuron = Array | np.number[Any]  # one value for each neuron, or one for all


def _slots(steps: int) -> int:
    return 1 << max(steps - 1, 0).bit_length()


class Rows(NamedTuple):
    """A ring buffer with one value a neuron for each of the last few steps. With one row it is updated in place."""

    data: Array
    mask: int
    stride: int

    @classmethod
    def of(cls, steps: int, stride: int, dtype: Any, spare: int = 0) -> "Rows":
        return cls(aligned(_slots(steps) * stride + spare, dtype), _slots(steps) - 1, stride)

    @property
    def matrix(self) -> Array:
        return self.data.reshape(-1, self.stride)


class Queue(NamedTuple):
    """What a population sent: a ring buffer of buckets, one a step, each listing neurons in ascending order.

    A projection with a delay of d steps reads the bucket of d steps ago. Unless the queue is `graded`, every
    event has the value 1 and `values` is not used. A reader finds the buckets of steps before `since` empty.
    """

    neurons: Array
    values: Array
    sizes: Array
    mask: int
    stride: int
    graded: bool
    since: int | None = None

    @classmethod
    def of(cls, steps: int, neurons: int, dtype: Any, graded: bool) -> "Queue":
        slots, stride = _slots(steps), neurons + 2 * lanes_of(np.int32)  # `send` overshoots by a vector
        values = aligned(slots * stride * graded, dtype)
        events = in_small_pages(aligned(slots * stride, np.int32))
        return cls(events, values, aligned(slots, np.int32), slots - 1, stride, graded)


@traced
def row(ring: Any, step: Index) -> Any:
    """Where a step's row or bucket starts. Steps before 0 wrap round too."""
    return (ring.mask & step) * ring.stride


@traced
def bucket(queue: Queue, step: Index) -> tuple[Any, Any]:
    """The range of a step's events."""
    first, size = row(queue, step), queue.sizes[queue.mask & step].astype(np.int64)
    return first, first + (size if queue.since is None else where(step >= queue.since, size, 0))


@traced
def close(queue: Queue, step: Index, end: Index) -> None:
    """End a step's bucket."""
    queue.sizes[queue.mask & step] = end - row(queue, step)


@traced
def value_of(queue: Queue, event: Index) -> Any:
    return queue.values[event] if queue.graded else zeros(queue.values, None) + 1


def send(queue: Queue, end: Any, mask: Value, neurons: Value, values: Value) -> Any:
    """Add a vector's events to the bucket that ends at `end`, and return its new end."""
    return compress_store(mask, end, (queue.neurons, neurons), *[(queue.values, values)] * queue.graded)


@traced
def load(array: Array, offset: Index, count: int | None) -> Any:
    """A vector of `count` elements, or one scalar."""
    return cast(Span, array).load(offset, count)


@traced
def store(array: Array, offset: Index, vector: Any, count: int | None = None) -> None:
    """With a `count`, a scalar is broadcast."""
    cast(Span, array).store(offset, vector, count)


@traced
def each_neuron(parameter: Any, first: Index, count: int | None) -> Any:
    """`load` for a `PerNeuron`."""
    return (
        parameter.load(first, count)
        if isinstance(parameter, Span)
        else parameter.tracer.splat(parameter, count)
    )


@traced
def iota(first: Index, count: int) -> Any:
    """The int32 vector ``first, first + 1, ...``."""
    return first.tracer.ramp(count) + first.astype(np.int32)


@traced
def zeros(like: Any, count: int | None) -> Any:
    return like.tracer.splat(like.tracer.lift(0, like.dtype), count)


@traced
def weighted(queue: Queue, event: Index, weights: Array, offset: Index, count: int) -> Any:
    """An event's value times one weight (`count` 0) or a vector of them, in the dtype of the sums."""
    loaded = load(weights, offset, count or None).astype(queue.values.dtype)
    return loaded * queue.values[event] if queue.graded else loaded


class Fill(Kernel):
    rows: Rows
    width: int
    value: PerNeuron
    lanes: Fixed

    def run(a, start: int, stop: int) -> None:
        for t in range(start, stop):
            for first in range(0, a.width, a.lanes):
                store(a.rows.data, row(a.rows, t) + first, each_neuron(a.value, first, a.lanes))


class Restore(Kernel):
    """Set a state variable for the sample's first step. A `stride` of 0 gives all samples the same."""

    rows: Rows
    cursor: Array
    values: Array
    size: int
    stride: int

    def run(a, start: int, stop: int) -> None:
        origin = a.cursor[SAMPLE] * a.stride
        for j in range(a.size):
            a.rows.data[j] = a.values[origin + j]


class ClearHistory(Kernel):
    """Leave no event in flight from before the first step."""

    queue: Queue
    steps: int

    def run(a, start: int, stop: int) -> None:
        for t in range(start - a.steps, start):
            close(a.queue, t, row(a.queue, t))
