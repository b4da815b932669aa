"""From a gradient to a change in the parameters."""

import math
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed, Table, aligned, lanes_of
from eventsnn.engine.kernels import control
from eventsnn.training.kernels import updates
from eventsnn.training.learnable import Parameter
from eventsnn.training.parameters import Parameters
from eventsnn.training.settings import Settings


def constants(one: Parameter, settings: Settings) -> dict[str, float]:
    """What `updates.descend` takes that is the same at every step."""
    smooths = settings.optimizer != "rmsprop"
    return {
        "scale": one.scale,
        "clip": settings.clip_value or math.inf,
        "decay": settings.weight_decay * (one.field == "weights"),
        "beta1": settings.momentum if smooths else 0,
        "beta2": 0.999 if smooths else 0.99,
    }


def pace(settings: Settings, number: int, rate: float) -> tuple[float, float, float]:
    """The rate, and Adam's corrections of its two moments, for step `number`, counted from 1."""
    return rate, 1 / (1 - settings.momentum**number), 1 / (1 - 0.999**number)


class Optimizer:
    """SGD, RMSProp, Adam or AdamW. Its whole state is `mean`, `square` and the number of the step."""

    def __init__(self, parameters: Parameters, settings: Settings) -> None:
        self.parameters, self.settings = parameters, settings
        values, dtype = parameters.values, parameters.values.dtype
        self.mean, self.square = aligned(values.size, dtype), aligned(values.size, dtype)
        lanes = Fixed(lanes_of(dtype))
        self._pace, self._squares = (
            aligned(4, dtype),
            aligned(len(parameters.all) * lanes, dtype).reshape(-1, lanes),
        )
        self._scales = np.array([one.scale for one in parameters.all])
        norms, steps = [], []
        for one, squares in zip(parameters.all, self._squares, strict=True):
            arrays = {"gradient": parameters.gradient[one.span], "size": one.stop - one.start, "lanes": lanes}
            norms.append(Call(updates.sum_squares, **arrays, totals=squares))
            steps.append(
                Call(
                    updates.update,
                    **arrays,
                    rule=settings.optimizer,
                    constants={name: dtype.type(value) for name, value in constants(one, settings).items()},
                    pace=self._pace,
                    values=values[one.span],
                    mean=self.mean[one.span],
                    square=self.square[one.span],
                    low=self._bound(one, one.low),
                    high=self._bound(one, one.high),
                )
            )
        self._norms, self._step = (
            Call(control.repeat, body=Table(calls), stride=1) for calls in (norms, steps)
        )

    def _bound(self, one: Parameter, bound: Any) -> Any:
        dtype = self.parameters.values.dtype
        if np.ndim(bound) == 0:
            return dtype.type(bound)
        lanes = aligned(one.stop - one.start, dtype)
        lanes[: one.initial.size] = np.ravel(bound)
        return lanes

    def norms(self) -> Array:
        """The Euclidean norm of each parameter's gradient, in the optimiser's units."""
        self._norms(0, 1)
        return np.asarray(self._scales * np.sqrt(self._squares.sum(axis=1, dtype=float)))

    def step(self, number: int, rate: float, norm: float) -> None:
        """Take step `number`, counted from 1, along a gradient of this norm."""
        limit = self.settings.clip_norm or math.inf
        self._pace[:] = *pace(self.settings, number, rate), limit / norm if norm > limit else 1
        self._step(0, 1)
