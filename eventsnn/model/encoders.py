"""How raw samples become a network's input. These describe it; the engine does it."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from eventsnn.checks import Array, finite, frozen, real_number, whole_number
from eventsnn.errors import DataError, ModelError
from eventsnn.model.part import Part

MAX_ENCODED_STEPS = 1_000_000
MAX_LEVELS = 2**15 - 1

TAIL = 0.01
MARGIN = 0.25
SCALING_SAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class Scaling(Part):
    """Maps each raw feature to ``clip((x - offset) * scale, 0, 1)``, in float32, ahead of the encoder."""

    offset: Any
    scale: Any

    def __post_init__(self) -> None:
        for name in ("offset", "scale"):
            values = finite(f"Scaling {name}", getattr(self, name))
            if values.ndim > 1:
                raise ModelError(
                    f"Scaling {name} has shape {values.shape}. Give one number, or one a feature."
                )
            self._set(**{name: frozen(values.astype(float))})

    @classmethod
    def spanning(cls, samples: Any) -> Self:
        """Map the range of each feature, along the last axis, to 0..1. One that never varies becomes 0.

        One wild value would press all others together, so a range ends a little beyond the bulk of them.
        """
        x = finite("The samples", samples, DataError)
        if x.ndim < 2 or not x.size:
            raise DataError(f"The samples have shape {x.shape}. Give [samples, features], with at least one.")
        x = x.reshape(-1, x.shape[-1])
        ordered = np.sort(x[np.linspace(0, len(x) - 1, min(len(x), SCALING_SAMPLES), dtype=int)], axis=0)
        tail = math.ceil(TAIL * (len(ordered) - 1))
        first, last = ordered[tail].astype(float), ordered[-1 - tail].astype(float)
        reach = np.where(last > first, MARGIN * (last - first), np.inf)
        low, high = np.maximum(x.min(axis=0), first - reach), np.minimum(x.max(axis=0), last + reach)
        return cls(low, np.divide(1, high - low, out=np.zeros_like(low), where=high > low))

    def __call__(self, samples: Array) -> Array:
        return np.asarray(np.clip((samples - self.offset) * self.scale, 0, 1), np.float32)


class Encoder(Part):
    """The base of the encoders. Each feature drives `group` input neurons, which are numbered in a row."""

    timed: ClassVar[bool] = False  # whether a sample is a signal, [time, features], and not a flat list
    spiking: ClassVar[bool] = True  # whether an input sends only 0 or 1

    @property
    def group(self) -> int:
        return 1

    def inputs(self, features: int) -> int:
        """The number of input neurons that a sample with this many features needs."""
        return features * self.group

    def features(self, inputs: int) -> int:
        """The number of features in a sample that drives this many input neurons."""
        if inputs % self.group:
            raise ModelError(
                f"{self!r} gives each feature {self.group} neurons, and the Input has {inputs}. "
                "Make its size encoder.inputs(features)."
            )
        return inputs // self.group

    def _whole(self, name: str, low: int, high: int) -> None:
        self._set(**{name: whole_number(f"{type(self).__name__} {name}", getattr(self, name), low, high)})


@dataclass(frozen=True)
class Poisson(Encoder):
    """A feature ``x`` in 0..1 fires in each of `steps` steps with probability ``x * peak``.

    At inference the draw depends on `seed`, the step and the input alone, so a sample always gets the same
    spikes. Training draws anew for each sample and epoch.
    """

    steps: int = 25
    peak: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        self._whole("steps", 1, MAX_ENCODED_STEPS)
        self._whole("seed", 0, 2**32 - 1)
        self._set(peak=real_number("Poisson peak", self.peak, 0, 1, above=True))


@dataclass(frozen=True)
class Latency(Encoder):
    """A feature ``x`` above `threshold` fires once: at step 0 if it is 1, and toward the last step as it nears 0."""

    steps: int = 25
    threshold: float = 0.0

    def __post_init__(self) -> None:
        self._whole("steps", 1, MAX_ENCODED_STEPS)
        self._set(threshold=real_number("Latency threshold", self.threshold, 0, 0.999))


@dataclass(frozen=True)
class Constant(Encoder):
    """A feature ``x`` in 0..1 is sent as it is in each of `steps` steps, rounded to a multiple of ``1 / levels``.

    A quantised network gets the whole number ``x * levels``, so quantising changes nothing in its input.
    """

    spiking: ClassVar[bool] = False

    steps: int = 25
    levels: int = 255

    def __post_init__(self) -> None:
        self._whole("steps", 1, MAX_ENCODED_STEPS)
        self._whole("levels", 1, MAX_LEVELS)


@dataclass(frozen=True)
class PopulationCode(Encoder):
    """Each feature has `neurons` inputs, which prefer evenly spaced values from 0 to 1.

    One fires as `Poisson` does, with a probability that falls in a line from 1 at its preferred value to 0 at
    `width` spacings from it.
    """

    steps: int = 25
    neurons: int = 8
    width: float = 2.0
    seed: int = 0

    def __post_init__(self) -> None:
        self._whole("steps", 1, MAX_ENCODED_STEPS)
        self._whole("neurons", 2, 1024)
        self._whole("seed", 0, 2**32 - 1)
        self._set(width=real_number("PopulationCode width", self.width, 1, 1024))

    @property
    def group(self) -> int:
        return self.neurons


@dataclass(frozen=True)
class Delta(Encoder):
    """Delta modulation: each channel of a signal has an input for up and one for down.

    A level starts at the signal's first value. In a step in which the signal is at least `threshold` above or
    below it, that input fires and the level follows by `threshold`.
    """

    timed: ClassVar[bool] = True

    threshold: float = 0.05

    def __post_init__(self) -> None:
        self._set(threshold=real_number("Delta threshold", self.threshold, 0, above=True))

    @property
    def group(self) -> int:
        return 2
