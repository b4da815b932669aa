"""Checked input for one Input population, with the kernel that feeds it to the queue."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, require
from eventsnn.compiler.jit import Call, Fixed, aligned, lanes_of
from eventsnn.compiler.random import PROBABILITY_BITS
from eventsnn.errors import DataError
from eventsnn.model import Delta, Spikes
from eventsnn.ops.buffers import Queue
from eventsnn.ops.encoders import kernels
from eventsnn.ops.neurons.lowering import checked_cast


@dataclass(frozen=True)
class Source:
    """A batch of input. Unless it is `graded`, all its values are 0 or 1; `peak` is the largest in size.

    One that is `constant` has one frame a sample, which lasts through all its steps.
    """

    feed: partial[Any]  # a `Feed` kernel, short of its queue and cursor
    lengths: Array
    steps: int
    graded: bool = False
    peak: float = 1
    scratch: dict[str, int] = field(default_factory=dict)
    constant: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        return self.feed.keywords

    @property
    def kind(self) -> tuple[Any, ...]:
        """What sources of one Input must share to be fed by the same call."""
        return self.feed.func, self.graded, self.constant, self.arguments["values"].dtype

    def rebound(self, **arguments: Any) -> "Source":
        return replace(self, feed=partial(self.feed, **arguments))

    def samples_as_steps(self) -> "Source":
        """Constant frames, so that each further step brings the next sample's."""
        return self.rebound(step_stride=self.arguments["sample_stride"])

    def select(self, chosen: Array) -> "Source":
        """Some samples of events or frames, which stay where they are."""
        feed = partial(self.feed, rows=self.arguments["rows"][chosen])
        return replace(self, feed=feed, lengths=self.lengths[chosen])

    def delayed(self, steps: int) -> "Source":
        """One sample of events or frames, beginning so many steps later."""
        if "shift" in self.arguments:
            return self.rebound(shift=-steps)
        return self.rebound(rows=np.array([-steps]), sample_stride=self.arguments["step_stride"])

    def call(self, queue: Queue, cursor: Array) -> Call:
        scratch = {name: aligned(size, np.int32) for name, size in self.scratch.items()}
        call: Call = self.feed(queue=queue, cursor=cursor, **scratch)
        return call


def _range(what: str, values: Array, dtype: np.dtype[Any]) -> tuple[bool, float]:
    if values.dtype == bool:
        return False, 1
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not math.isfinite(low - high):
        finite(what, values, DataError)
    checked_cast(what, np.array([low, high]), dtype, DataError)
    if dtype.kind == "i" and values.dtype.kind == "f":
        rule = "An integer network takes whole spike counts. Encode the values as spikes first."
        require(what, values, values == np.floor(values), rule, DataError)
    return values.dtype.kind == "f" or low < 0 or high > 1, max(-low, high)


def check_size(what: str, shape: tuple[int, ...], size: int) -> None:
    if len(shape) not in (2, 3) or shape[-1] != size:
        raise DataError(
            f"{what} has shape {shape}. It must be [batch, steps, {size}] or [steps, {size}], "
            f"for the {size} input neurons."
        )


def from_events(what: str, spikes: Spikes, dtype: np.dtype[Any], shift: int = 0) -> Source:
    graded, peak = _range(what, spikes.count, dtype)
    feed = partial(
        kernels.ReplayEvents,
        offsets=np.searchsorted(spikes.sample, np.arange(spikes.batch + 1, dtype=np.int32)),
        steps=spikes.step,
        neurons=spikes.neuron,
        values=spikes.count.astype(dtype, copy=False),
        shift=shift,
        rows=np.arange(spikes.batch),
    )
    lengths = (
        np.full(spikes.batch, spikes.steps) if spikes.lengths is None else spikes.lengths.astype(np.int64)
    )
    graded = graded and bool((spikes.count != 1).any())
    return Source(feed, lengths, spikes.steps, graded, peak)


def from_frames(
    what: str, frames: Array, dtype: np.dtype[Any], repeated_for: int = 0, graded: bool | None = None
) -> Source:
    """Take ``[batch, steps, neurons]``, or one frame a sample that is `repeated_for` so many steps.

    Whoever says whether they are `graded` has also checked that they are finite.
    """
    peak = math.inf
    if graded is None or dtype.kind == "i" or frames.dtype.itemsize > dtype.itemsize:
        found, peak = _range(what, frames, dtype)
        graded = found if graded is None else graded
    frames = frames.view(np.uint8) if frames.dtype == bool else frames
    frames = np.ascontiguousarray(frames, frames.dtype if frames.dtype in (np.uint8, np.float32) else dtype)
    batch, steps, size = frames.shape
    feed = partial(
        kernels.ScanFrames,
        values=frames,
        size=size,
        rows=np.arange(batch),
        sample_stride=steps * size,
        step_stride=0 if repeated_for else size,
        lanes=Fixed(lanes_of(dtype)),
    )
    steps = repeated_for or steps
    return Source(feed, np.full(batch, steps), steps, graded, peak, constant=repeated_for > 0)


def from_probabilities(values: Array, peak: float, steps: int, keys: Array) -> Source:
    """Take checked ``[batch, inputs]`` values in 0..1, and a random key for each sample."""
    batch, size = values.shape
    lanes = lanes_of(np.int32)
    feed = partial(
        kernels.DrawPoisson,
        values=np.ascontiguousarray(values, np.float32),
        size=size,
        scale=np.float32(peak * 2**PROBABILITY_BITS),
        keys=keys,
        lanes=Fixed(lanes),
    )
    scratch = dict.fromkeys(("shortlist", "limits"), size + lanes)
    return Source(feed, np.full(batch, steps), steps, scratch=scratch)


def from_times(times: Array, steps: int) -> Source:
    """Take the ``[batch, inputs]`` step at which each input fires, or -1."""
    (batch, size), lanes = times.shape, lanes_of(np.int32)
    padded = np.full((batch, size + -size % lanes), -1, np.int32)
    padded[:, :size] = times
    feed = partial(kernels.FireOnTime, values=padded, size=padded.shape[1], lanes=Fixed(lanes))
    return Source(feed, np.full(batch, steps), steps)


def modulated(signal: Array, lengths: Array | None, delta: Delta) -> Spikes:
    """Return the delta modulation of ``[batch, steps, channels]``."""
    batch, steps, channels = signal.shape
    step, neuron = np.empty((2, signal.size + 1), np.int32)
    ends = np.zeros(batch, np.int64)
    kernels.DeltaModulation(
        signal=np.ascontiguousarray(signal, np.float32 if signal.dtype == np.float32 else float),
        lengths=np.full(batch, steps, np.int32) if lengths is None else lengths,
        steps=steps,
        channels=channels,
        threshold=delta.threshold,
        fires_at=delta.fires_at,
        levels=np.empty(channels),
        step=step,
        neuron=neuron,
        ends=ends,
    )(0, batch)
    sample = np.repeat(np.arange(batch, dtype=np.int32), np.diff(ends, prepend=0))
    events = {"sample": sample, "step": step[: sample.size], "neuron": neuron[: sample.size]}
    return Spikes(**events, shape=(batch, steps, 2 * channels), lengths=lengths)


def silence(size: int, batch: int, steps: int, dtype: np.dtype[Any]) -> Source:
    return from_events("The input", Spikes(step=[], neuron=[], shape=(batch, steps, size)), dtype)
