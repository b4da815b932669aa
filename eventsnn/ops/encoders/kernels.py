"""The encoders' rules, and the CPU kernels that fill the queue of an Input. The GPU's kernels use the same rules."""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.llvm import compress_store
from eventsnn.compiler.jit import Fixed, Kernel, traced
from eventsnn.compiler.jit.intrinsics import lower_bound
from eventsnn.compiler.random import bernoulli, fold_in
from eventsnn.compiler.trace import Value, differs, equal
from eventsnn.ops.buffers import SAMPLE, Index, Queue, close, iota, load, row, send


@traced
def poisson_limit(value: Any, scale: Any) -> Any:
    """An input's probability of firing, in the integer form that `bernoulli` takes."""
    return (value * scale).astype(np.int32)


def poisson_fires(key: Value, t: Value, neuron: Value, limit: Value) -> Value:
    fired: Value = bernoulli(
        fold_in(key, t.astype(np.uint32)), neuron.astype(np.uint32), limit.astype(np.uint32)
    )
    return fired


def latency_fires(time: Value, t: Value) -> Value:
    return equal(time, t.astype(time.dtype))


class Feed(Kernel):
    """Fills the queue with the events of the sample that the cursor names."""

    queue: Queue
    cursor: Array


class ReplayEvents(Feed):
    """Copy sorted events, whose CSR `offsets` are by sample. Those of step ``t + shift`` go to bucket t."""

    offsets: Array
    steps: Array
    neurons: Array
    values: Array
    shift: int
    rows: Array  # for each sample, its place in the data

    def run(a, start: int, stop: int) -> None:
        queue, sample = a.queue, a.rows[a.cursor[SAMPLE]]
        last = a.offsets[sample + 1]
        event = lower_bound(a.steps, a.offsets[sample], last, start + a.shift)
        for t in range(start, stop):
            end = row(queue, t)
            while event < last and a.steps[event] == t + a.shift:
                queue.neurons[end] = a.neurons[event]
                if queue.graded:
                    queue.values[end] = a.values[event]
                end += 1
                event += 1
            close(queue, t, end)


class VectorFeed(Feed):
    """Reads `size` values a sample and step, a vector at a time."""

    values: Array
    size: int
    lanes: Fixed


def _send_spikes(a: VectorFeed, end: Index, fired: Value, neurons: Value) -> Index:
    return send(a.queue, end, fired, neurons, a.tracer.splat(a.tracer.lift(1, a.queue.values.dtype), a.lanes))


class ScanFrames(VectorFeed):
    """List what is not zero in dense frames. With a `step_stride` of 0, one frame serves every step."""

    rows: Array
    sample_stride: int
    step_stride: int

    def run(a, start: int, stop: int) -> None:
        queue, whole = a.queue, a.size - a.size % a.lanes
        for t in range(start, stop):
            origin, end = a.rows[a.cursor[SAMPLE]] * a.sample_stride + t * a.step_stride, row(queue, t)
            for first in range(0, whole, a.lanes):
                end = _scan(a, origin, first, end)
            for j in range(whole, a.size):
                queue.neurons[end] = j
                if queue.graded:
                    queue.values[end] = a.values[origin + j]
                end += a.values[origin + j] != 0
            close(queue, t, end)


@traced
def _scan(a: ScanFrames, origin: Index, first: Index, end: Index) -> Index:
    values = load(a.values, origin + first, a.lanes).astype(a.queue.values.dtype)
    return send(a.queue, end, differs(values, 0), iota(first, a.lanes), values)


class DrawPoisson(VectorFeed):
    """Draw spikes, for only those inputs that can fire at all. `shortlist` and `limits` are room to list them."""

    scale: np.float32
    keys: Array
    shortlist: Array
    limits: Array

    def run(a, start: int, stop: int) -> None:
        origin, whole, listed = a.cursor[SAMPLE] * a.size, a.size - a.size % a.lanes, 0
        for first in range(0, whole, a.lanes):
            listed = _shortlist(a, origin, first, listed)
        for j in range(whole, a.size):
            a.shortlist[listed] = j
            a.limits[listed] = poisson_limit(a.values[origin + j], a.scale)
            listed += 1
        for j in range(listed, listed + a.lanes):
            a.limits[j] = 0
        key = a.keys[a.cursor[SAMPLE]]
        for t in range(start, stop):
            end = row(a.queue, t)
            for first in range(0, listed, a.lanes):
                end = _draw(a, key, t, first, end)
            close(a.queue, t, end)


@traced
def _shortlist(a: DrawPoisson, origin: Index, first: Index, end: Index) -> Index:
    limits = poisson_limit(load(a.values, origin + first, a.lanes), a.scale)
    return compress_store(limits > 0, end, (a.shortlist, iota(first, a.lanes)), (a.limits, limits))


@traced
def _draw(a: DrawPoisson, key: Any, t: Index, first: Index, end: Index) -> Index:
    neurons = load(a.shortlist, first, a.lanes)
    return _send_spikes(a, end, poisson_fires(key, t, neurons, load(a.limits, first, a.lanes)), neurons)


class FireOnTime(VectorFeed):
    """Fire each input at the step that `values` gives. A sample's row is a whole number of vectors."""

    def run(a, start: int, stop: int) -> None:
        for t in range(start, stop):
            end = row(a.queue, t)
            for first in range(0, a.size, a.lanes):
                end = _due(a, t, a.cursor[SAMPLE] * a.size, first, end)
            close(a.queue, t, end)


@traced
def _due(a: FireOnTime, t: Index, origin: Index, first: Index, end: Index) -> Index:
    return _send_spikes(
        a, end, latency_fires(load(a.values, origin + first, a.lanes), t), iota(first, a.lanes)
    )


class DeltaModulation(Kernel):
    """List the events of delta modulation for a range of samples, and the number of them so far after each."""

    signal: Array
    lengths: Array
    steps: int
    channels: int
    threshold: float
    fires_at: float
    levels: Array
    step: Array
    neuron: Array
    ends: Array

    def run(a, start: int, stop: int) -> None:
        end = 0
        for sample in range(start, stop):
            for t in range(a.lengths[sample]):
                origin = (sample * a.steps + t) * a.channels
                for c in range(a.channels):
                    level = a.levels[c] if t else np.float64(a.signal[origin + c])
                    up, down = (
                        a.signal[origin + c] - level >= a.fires_at,
                        level - a.signal[origin + c] >= a.fires_at,
                    )
                    a.levels[c] = level + (np.float64(up) - np.float64(down)) * a.threshold
                    a.step[end], a.neuron[end] = t, 2 * c + down
                    end += up | down
            a.ends[sample] = end
