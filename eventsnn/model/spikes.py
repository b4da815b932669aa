"""Activity as a list of events."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from eventsnn.checks import Array, adopted, finite, frozen, indices, require, whole_number
from eventsnn.errors import DataError
from eventsnn.memory import require_memory
from eventsnn.model.layout import ImageLayout, checked_layout, renumbering
from eventsnn.model.part import Part

_EVENT_COLUMNS = ("step", "neuron", "count")
_MAX_ROUNDING_ERROR = 1e-3
_LONG_SAMPLE = 300  # from so many events on, a sample is copied faster as a slice than event by event


def _checked_shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
        raise DataError(f"Spikes shape is {shape!r}. Give (steps, neurons) or (batch, steps, neurons).")
    sides = tuple(whole_number("Spikes shape", side, 0, error=DataError) for side in shape)
    if math.prod(sides) >= 2**63:
        raise DataError(f"Spikes shape {sides} has 2**63 places or more. Split the batch.")
    return sides


def _indices(name: str, values: Any, limit: int) -> Array:
    array = finite(f"Spikes {name}", values, DataError)
    if array.ndim != 1:
        raise DataError(f"Spikes {name} has shape {array.shape}. Give a flat array, with one entry an event.")
    if array.dtype.kind == "f":
        # A time divided by dt, such as 0.3 / 0.1, misses its step by a rounding.
        whole = np.rint(array)
        slack = np.minimum(4 * np.finfo(array.dtype).eps * abs(array), _MAX_ROUNDING_ERROR)
        rule = "It must be a whole number. Round it, with np.rint or np.floor."
        require(f"Spikes {name}", array, abs(array - whole) <= slack, rule, DataError)
        array = whole
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < limit:
        rule = f"With this shape it must lie in 0..{limit - 1}."
        require(f"Spikes {name}", array, (array >= 0) & (array.astype(float) < limit), rule, DataError)
    return array.astype(np.int32, copy=False)


def _widened(count: Array) -> Array:
    return count.astype(np.promote_types(count.dtype, "f4" if count.dtype.kind == "f" else "i4"), copy=False)


def _places(shape: tuple[int, ...], sample: Array, step: Array, neuron: Array) -> Array:
    """Each event's index in the flattened dense array."""
    place = sample.astype(_index_type(shape))
    place *= shape[-2]
    place += step
    place *= shape[-1]
    place += neuron
    return place


def _coordinates(shape: tuple[int, ...], place: Array) -> tuple[Array, Array, Array]:
    """The sample, step and neuron of each. NumPy divides by one number quickly, but not in divmod."""
    place = place.astype(_index_type(shape), copy=False)
    row = place // max(shape[-1], 1)
    sample = row // max(shape[-2], 1)
    found = sample, row - sample * shape[-2], place - row * shape[-1]
    sample, step, neuron = (one.astype(np.int32, copy=False) for one in found)
    return sample, step, neuron


def _index_type(shape: tuple[int, ...]) -> type[np.signedinteger[Any]]:
    return np.int32 if math.prod(shape) < 2**31 else np.int64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Spikes(Part):
    """Events, held sorted by sample, step and neuron. They may be given in any order; repeats add up.

    Parameters
    ----------
    shape
        ``(steps, neurons)``, or ``(batch, steps, neurons)``, for which `sample` is needed.
    count
        How many spikes each event stands for, or the real value that it carries. By default 1.
    lengths
        For samples that differ in length, the steps of each. By default all last the whole shape.
    layout
        The picture that the neurons stand for, by which they are lined up with an `Input` that has a layout too.
    """

    step: Any
    neuron: Any
    shape: tuple[int, ...]
    sample: Any = None
    count: Any = None
    lengths: Any = None
    layout: Any = None

    def __post_init__(self) -> None:
        self._set(shape=_checked_shape(self.shape))
        checked_layout("Spikes", self.layout, self.neurons, DataError)
        step, neuron = _indices("step", self.step, self.steps), _indices("neuron", self.neuron, self.neurons)
        if self.sample is None and self.batch > 1 and step.size:
            raise DataError(f"Spikes shape {self.shape} has a batch axis. Give each event's sample too.")
        sample = _indices("sample", np.zeros_like(step) if self.sample is None else self.sample, self.batch)
        count = finite("Spikes count", np.ones_like(step) if self.count is None else self.count, DataError)
        if not step.shape == neuron.shape == sample.shape == count.shape:
            raise DataError(
                f"Spikes has {step.size} steps, {neuron.size} neurons, {sample.size} samples and "
                f"{count.size} counts. Give one of each for every event."
            )
        if self.lengths is not None:
            lengths = _indices("lengths", self.lengths, self.steps + 1)
            if lengths.size != self.batch:
                raise DataError(f"Spikes has {lengths.size} lengths for {self.batch} samples. Give one each.")
            require(
                "Spikes step", step, step < lengths[sample], "It lies past its sample's length.", DataError
            )
            self._set(lengths=frozen(lengths))
        count = _widened(count)

        place = _places(self.shape, sample, step, neuron)
        if not (place[1:] > place[:-1]).all():
            if self.count is None:
                # Sorting is several times faster than finding the order.
                place, count = np.unique(place, return_counts=True)
            else:
                order = np.argsort(place, kind="stable")
                starts = np.flatnonzero(np.diff(place := place[order], prepend=-1))
                place, count = place[starts], np.add.reduceat(count[order], starts)
            sample, step, neuron = _coordinates(self.shape, place)
        if not count.all():
            sample, step, neuron, count = (column[count != 0] for column in (sample, step, neuron, count))
        self._set(sample=frozen(sample), step=frozen(step), neuron=frozen(neuron), count=frozen(count))

    def replace(self, **changes: Any) -> Self:
        """Return a checked copy with some fields changed. Other neurons have no `layout`, unless it is given."""
        resized = "shape" in changes and _checked_shape(changes["shape"])[-1] != self.neurons
        return super().replace(**({"layout": None} if resized or "neuron" in changes else {}) | changes)

    @classmethod
    def from_dense(cls, counts: Any) -> "Spikes":
        """Take the events from a ``[steps, neurons]`` or ``[batch, steps, neurons]`` array."""
        counts = finite("The dense input", counts, DataError)
        if counts.ndim not in (2, 3):
            raise DataError(f"The dense input has shape {counts.shape}. It must be [batch, steps, neurons].")
        places = np.flatnonzero(counts != 0)
        columns = *_coordinates(counts.shape, places), _widened(counts.ravel()[places])
        return adopt_sorted(_checked_shape(counts.shape), columns)

    @classmethod
    def stack(cls, samples: Sequence[Any]) -> "Spikes":
        """Join single samples, each `Spikes` or ``[steps, neurons]``, into a batch. Their lengths may differ."""
        parts = list(map(to_spikes, samples))
        if len({part.neurons for part in parts}) != 1 or any(part.batch != 1 for part in parts):
            shapes = sorted({part.shape for part in parts})[:4]
            raise DataError(
                f"The samples have shapes {shapes}. Each must be [steps, neurons], with equal neurons."
            )
        if layout := next((part.layout for part in parts if part.layout), None):
            parts = [renumbered("A sample", part, layout) for part in parts]
        lengths = np.concatenate(list(map(lengths_of, parts)))
        sample = np.repeat(np.arange(len(parts), dtype=np.int32), [part.step.size for part in parts])
        joined = (np.concatenate([getattr(part, name) for part in parts]) for name in _EVENT_COLUMNS)
        shape = _checked_shape((len(parts), lengths.max(), parts[0].neurons))
        return adopt_sorted(shape, (sample, *joined), lengths if np.ptp(lengths) else None, layout)

    @property
    def batch(self) -> int:
        """The number of samples: 1 without a batch axis."""
        return self.shape[0] if len(self.shape) == 3 else 1

    @property
    def steps(self) -> int:
        """The length of the longest sample."""
        return self.shape[-2]

    @property
    def neurons(self) -> int:
        """The size of the population, silent neurons included."""
        return self.shape[-1]

    def take(self, samples: Any) -> "Spikes":
        """Return a batch of the samples that an index array, a mask or a slice chooses."""
        chosen = indices("The choice of samples", samples, self.batch, DataError).astype(np.int32)
        first, last = (np.searchsorted(self.sample, chosen, side) for side in ("left", "right"))
        sizes, columns = last - first, [getattr(self, name) for name in _EVENT_COLUMNS]
        if sizes.sum() > _LONG_SAMPLE * sizes.size:
            spans = list(map(slice, first.tolist(), last.tolist()))
            columns = [np.concatenate([column[span] for span in spans]) for column in columns]
        else:
            events = np.repeat(first - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            columns = [column[events] for column in columns]
        return adopt_sorted(
            _checked_shape((chosen.size, self.steps, self.neurons)),
            (np.repeat(np.arange(chosen.size, dtype=np.int32), sizes), *columns),
            None if self.lengths is None else self.lengths[chosen],
            self.layout,
        )

    def to_dense(self) -> Array:
        """Return the counts as an array of `shape`."""
        what = f"A dense array of {self.shape}"
        require_memory(what, math.prod(self.shape) * self.count.itemsize, "Take fewer samples at a time.")
        dense = np.zeros(self.shape, self.count.dtype)
        dense.ravel()[flat_indices(self)] = self.count
        return dense

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Spikes)
            and self.shape == other.shape
            and all(
                np.array_equal(getattr(self, name), getattr(other, name))
                for name in ("sample", "step", "neuron", "count", "lengths")
            )
        )

    def __repr__(self) -> str:
        return f"Spikes({self.step.size:,} events, shape={self.shape})"


def to_spikes(activity: Any) -> Spikes:
    return activity if isinstance(activity, Spikes) else Spikes.from_dense(activity)


def lengths_of(spikes: Spikes) -> Array:
    """The steps of each sample."""
    return np.full(spikes.batch, spikes.steps, np.int32) if spikes.lengths is None else spikes.lengths


def time_slice(spikes: Spikes, start: int, stop: int) -> Spikes:
    """The events of steps `start` to `stop`, counted from `start`, with a batch axis."""
    shape = spikes.batch, stop - start, spikes.neurons
    if shape == spikes.shape:
        return spikes
    kept = (spikes.step >= start) & (spikes.step < stop)
    columns = spikes.sample[kept], spikes.step[kept] - start, spikes.neuron[kept], spikes.count[kept]
    lengths = None if spikes.lengths is None else np.clip(spikes.lengths - start, 0, stop - start)
    return adopt_sorted(shape, columns, lengths, spikes.layout)


def flat_indices(spikes: Spikes) -> Array:
    """Each event's index in the flattened dense array, as int64."""
    return _places(spikes.shape, spikes.sample, spikes.step, spikes.neuron).astype(np.int64, copy=False)


def renumbered(what: str, spikes: Spikes, layout: ImageLayout) -> Spikes:
    """Return the events in the order of `layout`. Those without a layout are taken to be in that order."""
    order = None if spikes.layout is None else renumbering(what, spikes.layout, layout)
    return spikes if order is None else spikes.replace(neuron=order[spikes.neuron], layout=layout)


def counted(places: Array, steps: int, neurons: int, layout: ImageLayout | None = None) -> Spikes:
    """Return the events at ``step * neurons + neuron``, in any order. The caller knows that they fit the shape."""
    shape = _checked_shape((steps, neurons))
    places, count = np.unique(places.astype(_index_type(shape), copy=False), return_counts=True)
    assert not places.size or 0 <= places[0] <= places[-1] < steps * neurons
    return adopt_sorted(shape, (*_coordinates(shape, places), count.astype(np.int32)), layout=layout)


def adopt_sorted(
    shape: tuple[int, ...],
    columns: Iterable[Array],
    lengths: Array | None = None,
    layout: ImageLayout | None = None,
) -> Spikes:
    """Take, unchecked, new arrays of sample, step, neuron and count that are as the constructor would leave them."""
    sample, step, neuron, count = map(adopted, columns)
    lengths = None if lengths is None else frozen(lengths)
    spikes = Spikes.__new__(Spikes)
    spikes._set(
        step=step, neuron=neuron, shape=shape, sample=sample, count=count, lengths=lengths, layout=layout
    )
    return spikes
