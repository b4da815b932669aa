"""How raw samples become a network's input. These describe it; the engine does it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, frozen, real_number, whole_number
from eventsnn.errors import ModelError
from eventsnn.model.part import Part

MAX_ENCODED_STEPS = 1_000_000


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

    def __call__(self, samples: Array) -> Array:
        return np.asarray(np.clip((samples - self.offset) * self.scale, 0, 1), np.float32)


class Encoder(Part):
    """The base of the encoders."""

    def features(self, inputs: int) -> int:
        """The number of features in a sample that drives this many input neurons."""
        return inputs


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
        self._set(
            steps=whole_number("Poisson steps", self.steps, 1, MAX_ENCODED_STEPS),
            peak=real_number("Poisson peak", self.peak, 0, 1, above=True),
            seed=whole_number("Poisson seed", self.seed, 0, 2**32 - 1),
        )
