"""Activity as a list of events."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from eventsnn.checks import Array, finite, frozen, require, whole_number
from eventsnn.errors import DataError
from eventsnn.model.part import Part


def _indices(name: str, values: Any, limit: int) -> Array:
    array = finite(f"Spikes {name}", values, DataError)
    if array.ndim != 1:
        raise DataError(f"Spikes {name} has shape {array.shape}. Give a flat array, with one entry an event.")
    if array.dtype.kind == "f":
        require(f"Spikes {name}", array, array == np.floor(array), "It must be a whole number.", DataError)
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < limit:
        rule = f"With this shape it must lie in 0..{limit - 1}."
        require(f"Spikes {name}", array, (array >= 0) & (array.astype(float) < limit), rule, DataError)
    return array.astype(np.int32, copy=False)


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
    """

    step: Any
    neuron: Any
    shape: tuple[int, ...]
    sample: Any = None
    count: Any = None
    lengths: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or len(self.shape) not in (2, 3):
            raise DataError(
                f"Spikes shape is {self.shape!r}. Give (steps, neurons) or (batch, steps, neurons)."
            )
        self._set(shape=tuple(whole_number("Spikes shape", n, 0, error=DataError) for n in self.shape))
        if math.prod(self.shape) >= 2**63:
            raise DataError(f"Spikes shape {self.shape} has 2**63 places or more. Split the batch.")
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
        count = count.astype(
            np.promote_types(count.dtype, np.float32 if count.dtype.kind == "f" else np.int32)
        )

        place = (sample.astype(np.int64) * self.steps + step) * self.neurons + neuron
        if not (place[1:] > place[:-1]).all():
            order = np.argsort(place, kind="stable")
            starts = np.flatnonzero(np.diff(place[order], prepend=-1))
            count = np.add.reduceat(count[order], starts)
            sample, step, neuron = (column[order[starts]] for column in (sample, step, neuron))
        if not count.all():
            sample, step, neuron, count = (column[count != 0] for column in (sample, step, neuron, count))
        self._set(sample=frozen(sample), step=frozen(step), neuron=frozen(neuron), count=frozen(count))

    @classmethod
    def from_dense(cls, counts: Any) -> Self:
        """Take the events from a ``[steps, neurons]`` or ``[batch, steps, neurons]`` array."""
        counts = finite("The dense input", counts, DataError)
        if counts.ndim not in (2, 3):
            raise DataError(f"The dense input has shape {counts.shape}. It must be [batch, steps, neurons].")
        *sample, step, neuron = places = np.nonzero(counts)
        return cls(
            sample=next(iter(sample), None),
            step=step,
            neuron=neuron,
            count=counts[places],
            shape=counts.shape,
        )

    @classmethod
    def stack(cls, samples: Sequence[Any]) -> Self:
        """Join single samples, each `Spikes` or ``[steps, neurons]``, into a batch. Their lengths may differ."""
        parts = [part if isinstance(part, Spikes) else cls.from_dense(part) for part in samples]
        if len({part.neurons for part in parts}) != 1 or any(part.batch != 1 for part in parts):
            shapes = sorted({part.shape for part in parts})[:4]
            raise DataError(
                f"The samples have shapes {shapes}. Each must be [steps, neurons], with equal neurons."
            )
        lengths = np.array([part.steps for part in parts])
        return cls(
            sample=np.repeat(np.arange(len(parts)), [part.step.size for part in parts]),
            **{
                name: np.concatenate([getattr(part, name) for part in parts])
                for name in ("step", "neuron", "count")
            },
            shape=(len(parts), int(lengths.max()), parts[0].neurons),
            lengths=lengths if np.ptp(lengths) else None,
        )

    @property
    def batch(self) -> int:
        return self.shape[0] if len(self.shape) == 3 else 1

    @property
    def steps(self) -> int:
        return self.shape[-2]

    @property
    def neurons(self) -> int:
        return self.shape[-1]

    def take(self, samples: Any) -> Self:
        """Return a batch of the samples that an index array, a mask or a slice chooses."""
        chosen = np.atleast_1d(np.arange(self.batch, dtype=np.int32)[samples])
        first, last = (np.searchsorted(self.sample, chosen, side) for side in ("left", "right"))
        sizes = last - first
        events = np.repeat(first - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return type(self)(
            sample=np.repeat(np.arange(chosen.size), sizes),
            **{name: getattr(self, name)[events] for name in ("step", "neuron", "count")},
            shape=(chosen.size, self.steps, self.neurons),
            lengths=None if self.lengths is None else self.lengths[chosen],
        )

    def to_dense(self) -> Array:
        dense = np.zeros((self.batch, self.steps, self.neurons), self.count.dtype)
        dense[self.sample, self.step, self.neuron] = self.count
        return dense.reshape(self.shape)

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
