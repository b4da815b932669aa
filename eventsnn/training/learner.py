"""Taking one batch's step, on the CPU. The loop drives any device through the same methods."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.encoding import Samples
from eventsnn.engine.inference import decide
from eventsnn.training import augmentation
from eventsnn.training.backprop import Backprop
from eventsnn.training.calibration import Calibrator
from eventsnn.training.history import Arrays, Tally
from eventsnn.training.objective import Objective
from eventsnn.training.optimizer import Optimizer
from eventsnn.training.parameters import Parameters
from eventsnn.training.pruning import Pruner
from eventsnn.training.settings import Settings
from eventsnn.training.worker import Batch


@dataclass(frozen=True)
class Task:
    """What a learner is made from. `total` batches of `size` samples will be asked of it."""

    settings: Settings
    samples: Samples
    objective: Objective
    parameters: Parameters
    size: int
    total: int
    pruner: Pruner | None = None
    calibrator: Calibrator | None = None


class Learner(Protocol):
    stride: int  # the fewest batches that are worth a call of `learn`

    def learn(self, first: int, order: Array, keys: Array) -> Tally:
        """Take the batches from number `first` on, over these samples with their random keys.

        A batch whose loss or gradient is not finite changes nothing, and nor does any after it.
        """

    def state(self, names: Sequence[str] = ("values", "mean", "square")) -> Arrays:
        """Copies of the parameters' values and of the optimiser's moments."""

    def restore(self, state: Arrays) -> None: ...

    def as_run(self, values: Array) -> Array:
        """Parameters' values with any rounding that the forward pass gives them."""

    def close(self) -> None: ...


class CpuLearner:
    stride = 1

    def __init__(self, task: Task, threads: int | None) -> None:
        self.task, self.threads, parameters = task, threads, task.parameters
        self.shape = augmentation.check(task.settings, task.samples) if task.settings.augments else None
        self.optimizer = Optimizer(parameters, task.settings)
        self.arrays = {
            "values": parameters.held,
            "mean": self.optimizer.mean,
            "square": self.optimizer.square,
        }
        self._learned_delays = [one for one in parameters.all if one.field == "delay"]
        if task.calibrator:
            task.calibrator.round()
        self._lay_out()

    def _delays(self) -> list[Array]:
        return [self.task.parameters.natural(one) for one in self._learned_delays]

    def _lay_out(self) -> None:
        task, example = self.task, self._batch(np.arange(1), np.zeros(1, np.uint32))
        rounding = task.calibrator.current if task.calibrator else None
        self.backprop = Backprop(
            task.parameters, task.objective, task.settings, task.size, example, self.threads, rounding
        )
        self._laid_out = self._delays()

    def _load(self) -> None:
        if calibrator := self.task.calibrator:
            calibrator.round()
        recalibrated = calibrator and calibrator.current is not self.backprop.rounding
        if not recalibrated and all(map(np.array_equal, self._delays(), self._laid_out)):
            self.backprop.load()
        else:
            self.close()
            self._lay_out()

    def _batch(self, numbers: Array, keys: Array) -> Batch:
        samples, settings = self.task.samples, self.task.settings
        if self.shape is None:
            return Batch(samples.chosen(numbers, keys), keys, numbers)
        changed = augmentation.augment(samples.raw(numbers), keys, settings, self.shape)
        return Batch(samples.feeds(changed, keys), keys, numbers)

    def learn(self, first: int, order: Array, keys: Array) -> Tally:
        task, outcomes, norms = self.task, [], []
        for number, start in enumerate(range(0, len(order), task.size), first):
            if task.calibrator and number in task.calibrator.due:
                task.calibrator.refresh()
                self._load()
            chosen = slice(start, start + task.size)
            outcomes.append(self.backprop.gradient(self._batch(order[chosen], keys[chosen])))
            if task.pruner:
                task.parameters.gradient *= task.pruner.alive
            norms.append(self.optimizer.norms())
            if not math.isfinite(outcomes[-1].loss + (norm := math.hypot(*norms[-1]))):
                break
            rate = task.settings.rate_at(number, task.total)
            self.optimizer.step(number + 1, rate, norm)
            if task.calibrator:
                task.calibrator.settle(number, rate)
            if task.pruner:
                task.pruner.after(number + 1, self.optimizer.square)
            self._load()
        losses, scores, steps, events = zip(*outcomes, strict=True)
        answers = decide(np.concatenate(scores))
        correct = np.sum(answers == task.objective.y[order[: answers.size]]) if task.objective.labelled else 0
        return Tally(
            len(outcomes),
            answers.size,
            sum(steps),
            sum(losses),
            int(correct),
            np.sum(events, axis=(0, 1)),
            np.sum(norms, axis=0),
        )

    def state(self, names: Sequence[str] = ("values", "mean", "square")) -> Arrays:
        return {name: self.arrays[name].copy() for name in names}

    def restore(self, state: Arrays) -> None:
        for name, values in state.items():
            self.arrays[name][:] = values
        if self.task.pruner:
            self.task.pruner.hold()
        if self.task.calibrator:
            self.task.calibrator.restore()
        self._load()

    def as_run(self, values: Array) -> Array:
        return values

    def close(self) -> None:
        self.backprop.crew.__exit__(None, None, None)
