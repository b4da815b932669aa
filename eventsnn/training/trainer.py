"""The trainer: when to run batches, check for divergence, validate, record and stop."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.random import fold_in, mix
from eventsnn.data import Dataset
from eventsnn.errors import TrainingWarning
from eventsnn.model import Network
from eventsnn.quantization import check_fit
from eventsnn.quantization.units import unit_sent
from eventsnn.training import diagnosis, readout
from eventsnn.training.checkpoint import Checkpoint
from eventsnn.training.history import Fit, Record, Tally
from eventsnn.training.learner import Learner, TrainingTask
from eventsnn.training.monitor import Monitor

Callback = Callable[[Record, Network], bool | None]


class Trainer:
    """Moves a `Checkpoint` forward."""

    def __init__(
        self,
        task: TrainingTask,
        learner: Learner,
        point: Checkpoint,
        validation: Dataset | None,
        where: dict[str, Any],
    ) -> None:
        self.task, self.learner, self.validation, self.where = task, learner, validation, where
        self.settings, self.parameters = task.settings, task.parameters
        self.an_epoch = task.an_epoch
        self.validate_every = self.settings.validate_every or self.an_epoch
        self.record_every = self.settings.record_every or self.validate_every
        self.point, self._shuffled = point, lru_cache(1)(self._shuffle)
        self.monitor = Monitor(task, learner, self._measure)
        if point.dampening != 1:
            learner.dampen(point.dampening)
        if point.state:
            learner.restore(point.state)
        elif self.settings.snapshot_every:
            self._keep("0")

    def _values(self) -> Array:
        return self.learner.state(["values"])["values"]

    def _keep(self, name: str, values: Array | None = None) -> None:
        self.point = self.point.replace(
            kept={**self.point.kept, name: self._values() if values is None else values}
        )

    def network(self, values: Array | None = None, *, master: bool = False) -> Network:
        """What the forward pass runs for some values, or for the present ones. A `master` stays in floats."""
        task, values = self.task, self.learner.as_run(self._values() if values is None else values)
        if task.calibrator and not master:
            network = task.calibrator.rounding(values).to_network(values)
        else:
            network = self.parameters.to_network(values)
        return task.pruner.thinned(network, values) if task.pruner else network

    def result(self, values: Array | None = None) -> Network:
        """The `network`, with its outputs in the user's units."""
        network, factors = self.network(values), self.task.output_factors
        return network if factors is None else readout.scaled(network, factors)

    def _shuffle(self, epoch: int) -> tuple[Array, Array]:
        """The order of an epoch's samples, and the random key of each."""
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(self.task.samples.count)
        seed, number = np.array([[self.settings.seed], [epoch]], np.uint32)
        return order, fold_in(fold_in(mix(seed), number), order.astype(np.uint32))

    def _next_batches(self) -> int:
        """How many to run before the next check: until something is due, and at most the learner's `stride`."""
        task, settings, done = self.task, self.settings, self.point.done
        ends = task.total, self.record_every, self.validate_every
        others = self.an_epoch, settings.snapshot_every or task.total
        to_end, to_other = (min(period - done % period for period in group) for group in (ends, others))
        # Few at the start, where a silent layer should show at once, and before a record, which may be the last.
        stride = min(self.learner.stride, 3 * done, 3 * to_end // 4)
        return min(max(stride, math.ceil(diagnosis.SAMPLES / task.size)), to_end, to_other)

    def learn(self) -> Tally:
        """Run batches until the next check, and then let the monitor judge them."""
        task, settings, point, batches = self.task, self.settings, self.point, self._next_batches()
        epoch, first = divmod(point.done, self.an_epoch)
        chosen, before = slice(first * task.size, (first + batches) * task.size), self._values()
        tally = self.learner.learn(point.done, *(array[chosen] for array in self._shuffled(epoch)))
        if not tally.finite:
            self._keep("healthy", point.kept.get("healthy", before))
            return tally

        done = point.done + batches
        self.point, texts = self.monitor.check(
            point.replace(done=done, tally=point.tally + tally), tally, before
        )
        if texts:
            self.point = self.point.replace(problems=(*point.problems, *map(self._warn, texts)))
        if settings.epoch_shrink and done % self.an_epoch == 0:
            values = self._values()
            for one in self.parameters.all:
                if one.field == "weights":
                    weights = self.parameters.view(one, values)
                    weights[...] = np.clip(weights * (1 - settings.epoch_shrink), one.low, one.high)
            self.learner.restore({"values": values})
        if settings.snapshot_every and done % settings.snapshot_every == 0:
            self._keep(str(done))
        return tally

    def _measure(self, values: Array | None, data: Dataset) -> tuple[float, float | None]:
        network, reached = self.parameters.network, self.network(values)
        unit = unit_sent(network, reached, network.output) if reached.arithmetic else 1
        return self.task.objective.held_out(reached, data, unit, **self.where)

    def _warn(self, text: str) -> str:
        message = f"At batch {self.point.done}: {text}"
        warnings.warn(message, TrainingWarning, stacklevel=4)  # the caller of `train`
        return message

    def record(self) -> Record | None:
        """Make a record if one is due, and decide whether to stop."""
        point, settings, network = self.point, self.settings, self.parameters.network
        validates = point.done % self.validate_every == 0 or point.done == self.task.total
        if not validates and point.done % self.record_every:
            return None
        tally, unit = point.tally, self.task.objective.units.loss
        loss, validation_loss, validation_accuracy = tally.loss / tally.samples * unit, None, None
        accuracy = tally.correct / tally.samples if self.task.objective.labelled else None
        stopped = ""
        if settings.stop_loss is not None and loss <= settings.stop_loss:
            stopped = "stop_loss"
        if (
            settings.stop_error is not None
            and accuracy is not None
            and 1 - accuracy <= settings.stop_error + 1e-12
        ):
            stopped = "stop_error"
        stopped = stopped if point.done >= self.task.ready_from else ""
        if self.validation and (validates or stopped):
            validation_loss, validation_accuracy = self._measure(None, self.validation)
            validation_loss *= unit
        record = Record(
            point.done // self.an_epoch if point.done % self.an_epoch == 0 else point.done / self.an_epoch,
            point.done,
            loss,
            accuracy,
            validation_loss,
            validation_accuracy,
            {
                name: float(events / max(tally.steps, 1) / network.populations[name].size)
                for name, events in zip(diagnosis.layers(network), tally.events, strict=True)
                if network.populations[name].spiking
            },
            {
                one.label: float(norm / tally.batches)
                for one, norm in zip(self.parameters.all, tally.norms, strict=True)
            },
        )
        history = (*point.history, record)
        if settings.patience and record.validation_loss is not None and point.done >= self.task.ready_from:
            marks = [
                (-(r.validation_accuracy or 0), r.validation_loss)
                for r in history
                if r.validation_loss is not None and r.batch >= self.task.ready_from
            ]
            since = len(marks) - 1 - marks.index(min(marks))
            stopped = stopped or ("patience" if since >= settings.patience else "")
            if not since:
                self._keep("best")
        self.point = self.point.replace(history=history, tally=Tally(), stopped=stopped)
        return record

    def consult(self, callbacks: Sequence[Callback]) -> None:
        """Show the last record to every callback, and stop if one of them says so."""
        if not callbacks:
            return
        reached = self.result()
        answers = [callback(self.point.history[-1], reached) for callback in callbacks]
        if any(isinstance(answer, bool | np.bool_) and answer for answer in answers):
            self.point = self.point.replace(stopped=self.point.stopped or "callback")

    def fit(self, began: float) -> Fit:
        point, (values, texts) = self.point, self.monitor.outcome(self.point)
        values = point.kept.get("best", values)
        snapshots = {int(name): self.result(flat) for name, flat in point.kept.items() if name.isdigit()}
        network = self.result(values)
        if self.task.calibrator and (misfit := check_fit(network, self.settings.target).refusal):
            texts.append(misfit)
        problems = [*point.problems, *map(self._warn, texts)]
        master = self.network(values, master=True) if self.task.calibrator else network
        seconds, stopped = time.perf_counter() - began, point.stopped or "finished"
        return Fit(network, master, list(point.history), seconds, stopped, snapshots, problems)
