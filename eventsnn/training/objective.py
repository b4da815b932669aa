"""What each sample should give, and what it costs if it does not."""

from typing import Any

import numpy as np

from eventsnn.analysis.evaluation import class_labels
from eventsnn.checks import Array, numbers
from eventsnn.data import Dataset
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Network
from eventsnn.training.settings import Settings


class Objective:
    """A loss on the scores runs in a kernel, from `targets`. Any other is a `function` of the whole output."""

    def __init__(self, network: Network, data: Dataset, settings: Settings, steps: int) -> None:
        self.settings, self.outputs = settings, network.populations[network.output].size
        self.y, self.labelled = data.y, data.labelled
        self.function: Any = settings.loss if callable(settings.loss) else None
        if self.function is not None:
            return
        if self.labelled:
            self.y = class_labels(network, data)
        elif self.y.shape[1:] not in ((self.outputs,), (steps, self.outputs)):
            raise DataError(
                f"The targets have shape {self.y.shape}. They must be class labels, [samples, {self.outputs}] "
                f"scores, or a [samples, {steps}, {self.outputs}] trace."
            )
        elif settings.loss == "cross-entropy" and (
            self.y.ndim == 3 or self.y.min() < 0 or not np.allclose(self.y.sum(axis=1), 1, atol=1e-4)
        ):
            raise SettingError("Cross-entropy needs labels or class probabilities. Set loss='squared-error'.")
        elif self.y.ndim == 3:
            self.function = _trace_error

    def targets(self, chosen: Array) -> tuple[Array, Array | float]:
        """The chosen samples' target scores or class probabilities, and their weights."""
        if not self.labelled:
            return self.y[chosen], 1.0
        smoothing, targets = self.settings.label_smoothing, np.zeros((len(chosen), self.outputs))
        targets[np.arange(len(chosen)), self.y[chosen]] = 1 - smoothing
        targets += smoothing / self.outputs
        return targets * (1 if self.settings.loss == "cross-entropy" else self.settings.target_score), 1.0

    def evaluate(self, output: Array, chosen: Array, lengths: Array) -> tuple[float, Array]:
        """The batch's mean loss, and its gradient by the output."""
        extra = (lengths,) if self.function is _trace_error else ()
        found = self.function(output, self.y[chosen], *extra)
        if (
            not isinstance(found, tuple)
            or len(found) != 2
            or np.shape(found[0])
            or np.shape(found[1]) != output.shape
        ):
            raise SettingError(
                f"The loss function must return (value, gradient), with one number and an array of the output's "
                f"shape {output.shape}."
            )
        return float(found[0]), numbers("The loss function's gradient", found[1], SettingError)


def _trace_error(output: Array, trace: Array, lengths: Array) -> tuple[float, Array]:
    """Each sample's mean squared error over its own steps."""
    inside = np.arange(output.shape[1]) < lengths[:, None]
    share = (inside / np.maximum(lengths, 1)[:, None])[..., None] / (len(output) * output.shape[2])
    error = output - trace
    return float((share * error**2).sum()), 2 * share * error
