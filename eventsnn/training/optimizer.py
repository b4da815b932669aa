"""From a gradient to a change in the parameters."""

import math
from typing import Any

import numpy as np

from eventsnn.engine.jit import Call, Fixed, aligned, lanes_of
from eventsnn.training.kernels import updates
from eventsnn.training.parameters import Parameter, Parameters
from eventsnn.training.settings import Settings


class Optimizer:
    """SGD, RMSProp, Adam or AdamW. Its whole state is `mean`, `square` and the number of the step."""

    def __init__(self, parameters: Parameters, settings: Settings) -> None:
        self.parameters, self.settings = parameters, settings
        values, self.real = parameters.values, parameters.values.dtype.type
        self.mean, self.square = aligned(values.size, values.dtype), aligned(values.size, values.dtype)
        lanes = Fixed(lanes_of(values.dtype))
        self._squares = aligned(lanes, values.dtype)
        self._norm = Call(updates.sum_squares, values=parameters.gradient, totals=self._squares, lanes=lanes)
        self._updates = [
            Call(
                updates.update,
                rule=settings.optimizer,
                hyper=self._hyper(one, 0, 1, 1),
                values=values[one.span],
                gradient=parameters.gradient[one.span],
                mean=self.mean[one.span],
                square=self.square[one.span],
                low=self._bound(one, one.low),
                high=self._bound(one, one.high),
                lanes=lanes,
            )
            for one in parameters.all
        ]

    def _bound(self, one: Parameter, bound: Any) -> Any:
        if np.ndim(bound) == 0:
            return self.real(bound)
        lanes = aligned(one.stop - one.start, self.real)
        lanes[: one.initial.size] = np.ravel(bound)
        return lanes

    def _hyper(self, one: Parameter, rate: float, shrink: float, step: int) -> dict[str, Any]:
        settings = self.settings
        beta2 = 0.99 if settings.optimizer == "rmsprop" else 0.999
        # The gradient is taken by value / scale, and the step made in that unit.
        decay = settings.weight_decay * (one.field == "weights") / one.scale
        hyper = {
            "rate": rate * one.scale,
            "shrink": shrink * one.scale,
            "clip": settings.clip_value or np.inf,
            "decay": decay,
            "beta1": 0 if settings.optimizer == "rmsprop" else settings.momentum,
            "beta2": beta2,
            "mean_scale": 1 / (1 - settings.momentum**step),
            "square_scale": 1 / (1 - beta2**step),
        }
        return {name: self.real(value) for name, value in hyper.items()}

    def norms(self) -> dict[str, float]:
        """The Euclidean norm of each parameter's gradient."""
        found = {}
        for one in self.parameters.all:
            self._norm(one.start, one.stop)
            found[one.label] = one.scale * math.sqrt(sum(self._squares.tolist()))
        return found

    def step(self, number: int, rate: float, norm: float) -> None:
        """Take step `number`, counted from 1, along a gradient of this norm."""
        limit = self.settings.clip_norm
        shrink = limit / norm if limit and norm > limit else 1
        for one, update in zip(self.parameters.all, self._updates, strict=True):
            update.rebind(hyper=self._hyper(one, rate, shrink, number))
            update(0, one.stop - one.start)
