"""What `train` can be told. A scenario's ``[train]`` table has the same keys."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from eventsnn.checks import Array, one_of, real_number, whole_number
from eventsnn.errors import SettingError

Loss = Callable[[Array, Array], tuple[float, Array]]

LEARNING_RATES = {"adam": 3e-3, "adamw": 3e-3, "rmsprop": 1e-3, "sgd": 0.03}
STEEPNESS = {"sigmoid": 4.0, "fast-sigmoid": 2.0, "arctan": math.pi, "triangle": 1.0}
SCHEDULES = ("cosine", "constant", "linear", "exponential")
LOSSES = ("cross-entropy", "squared-error")
LEARNABLE = ("weights", "bias", "tau_mem", "tau_syn", "tau_adapt", "v_threshold", "adaptation")

_ENOUGH_BATCHES = 2000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `train`; ``docs/training.md`` describes each."""

    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0

    learn: Sequence[str] = ("weights", "bias")
    freeze: Sequence[str] = ()

    loss: str | Loss = "cross-entropy"
    target_score: float = 1.0
    label_smoothing: float = 0.0
    rate_penalty: float = 0.0
    target_rate: float = 0.0

    optimizer: str = "adam"
    learning_rate: float | None = None
    schedule: str = "cosine"
    final_rate: float = 0.01
    momentum: float = 0.9
    weight_decay: float = 0.0
    clip_norm: float | None = 1.0
    clip_value: float | None = None

    surrogate: str = "arctan"
    steepness: float | None = None
    normalize: bool = True
    dropout: float = 0.0

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Settings":
        for name in keywords:
            one_of("A keyword of train", name, [field.name for field in fields(cls)], SettingError)
        return cls(**keywords)

    def __post_init__(self) -> None:
        def put(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name, low in (("epochs", 0), ("batch_size", 1)):
            if getattr(self, name) is not None:
                put(name, whole_number(name, getattr(self, name), low, error=SettingError))
        put("seed", whole_number("seed", self.seed, 0, 2**32 - 1, SettingError))
        for name, allowed in (
            ("optimizer", LEARNING_RATES),
            ("surrogate", STEEPNESS),
            ("schedule", SCHEDULES),
        ):
            one_of(name, getattr(self, name), allowed, SettingError)
        if not callable(self.loss):
            one_of("loss", self.loss, LOSSES, SettingError)
        for name in ("learning_rate", "steepness", "clip_norm", "clip_value", "target_score", "final_rate"):
            if name.startswith("clip") and getattr(self, name) in (None, math.inf):
                put(name, None if name == "clip_value" else math.inf)
            elif getattr(self, name) is not None or name in ("target_score", "final_rate"):
                put(name, real_number(name, getattr(self, name), 0, 1e30, SettingError, above=True))
        for name in ("weight_decay", "rate_penalty", "target_rate"):
            put(name, real_number(name, getattr(self, name), 0, 1e30, SettingError))
        for name in ("momentum", "dropout", "label_smoothing"):
            put(name, real_number(name, getattr(self, name), 0, 0.999, SettingError))
        for name in ("learn", "freeze"):
            value = getattr(self, name)
            if not isinstance(value, str | list | tuple | set):
                raise SettingError(f"{name} is {value!r}. Give a list of names.")
            put(name, (value,) if isinstance(value, str) else tuple(value))
        for kind in self.learn:
            one_of("A name in learn", kind, LEARNABLE, SettingError)

    def course(self, samples: int) -> tuple[int, int]:
        """The epochs and the batch size. By default a small data set gets smaller batches and more epochs."""
        size = self.batch_size or min(max(samples // 40, 8), 128)
        enough = min(max(math.ceil(_ENOUGH_BATCHES / math.ceil(samples / size)), 10), 200)
        return enough if self.epochs is None else self.epochs, size

    def rate_at(self, done: float) -> float:
        """The learning rate once this fraction of the training is done."""
        rate = self.learning_rate or LEARNING_RATES[self.optimizer]
        if self.schedule == "exponential":
            return float(rate * self.final_rate**done)
        left = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}[
            self.schedule
        ]
        return rate * (self.final_rate + (1 - self.final_rate) * left)
