"""The training loop: when to learn, look, record, save and stop."""

import math
import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.data import Dataset, Splits
from eventsnn.engine.devices import on_gpu
from eventsnn.engine.encoding import Samples
from eventsnn.engine.plan import resolve_dtype
from eventsnn.engine.randomness import branch, mix
from eventsnn.errors import DataError, SettingError, TrainingError, TrainingWarning, UnsupportedError
from eventsnn.files import PathLike
from eventsnn.model import Network, file
from eventsnn.progress import progress_bar
from eventsnn.quantization import check_fit
from eventsnn.training import diagnosis
from eventsnn.training.calibration import Calibrator, prepared
from eventsnn.training.checkpoint import Checkpoint, fingerprint, resume
from eventsnn.training.history import Fit, Record, Tally
from eventsnn.training.learner import CpuLearner, Learner, Task
from eventsnn.training.objective import Objective
from eventsnn.training.parameters import Parameters
from eventsnn.training.pruning import Pruner
from eventsnn.training.rounding import unit_sent
from eventsnn.training.settings import Settings

Callback = Callable[[Record, Network], bool | None]


def train(
    network: Network,
    data: Dataset | Splits,
    *,
    callbacks: Callback | Sequence[Callback] = (),
    checkpoint: PathLike | None = None,
    dtype: Any = "float32",
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Fit:
    """Train a network on raw samples, and return a new one. The manual's page on training has the other keywords.

    Parameters
    ----------
    data
        One data set, or splits, of which the test part is never touched.
    callbacks
        Each is called as ``callback(record, network)`` at every record, and stops training by returning True.
    checkpoint
        A file that is written at every record. If it is there, training goes on from it, to the same bits.
    dtype
        ``"float32"`` or ``"float64"``, of the arithmetic and of the weights that come out.
    device, threads, progress
        As for `simulate`. The number of threads changes no bit of the result.
    """
    began, settings = time.perf_counter(), Settings.of(keywords)
    if getattr(network, "arithmetic", None) is not None:
        raise UnsupportedError("The network is already quantised. Train the float one, or fit.master.")
    dtype = resolve_dtype(network, dtype)
    callbacks = [callbacks] if callable(callbacks) or not isinstance(callbacks, Sequence) else callbacks
    if not all(map(callable, callbacks)):
        raise SettingError("callbacks must be functions of (record, network).")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise SettingError(f"checkpoint is {checkpoint!r}. Give the path of a file.")
    splits = data if isinstance(data, Splits) else Splits(data)
    if settings.patience and not splits.validation:
        raise SettingError("patience needs validation data. Give es.Splits(train, validation).")
    task = _task(network, splits, settings, dtype)
    if checkpoint is None:
        point = Checkpoint()
    else:
        point = resume(checkpoint, fingerprint(network, splits, settings, dtype), task.parameters)

    with (
        closing(_learner(task, device, threads)) as learner,
        progress_bar("Training", task.total, progress) as advance,
    ):
        course = _Course(task, learner, point, splits.validation, {"threads": threads, "device": device})
        advance(point.done)
        if point.stopped == "callback":
            # These callbacks may be others, or may have stopped for a reason that has passed.
            course.point = point.replace(stopped="")
            course.consult(callbacks)
        while course.point.done < task.total and not course.point.stopped:
            tally = course.learn()
            if not tally.finite:
                message = f"By batch {course.point.done + tally.batches}: " + diagnosis.divergence(
                    task.parameters, tally
                )
                course.point = course.point.replace(stopped="diverged")
                raise TrainingError(
                    f"{message} The error's .fit holds the last good weights.", course.fit(began)
                )
            if course.record():
                course.consult(callbacks)
                if checkpoint is not None:
                    file.write(course.point.replace(state=learner.state()), checkpoint)
            epoch = math.ceil(course.point.done / course.an_epoch)
            advance(tally.batches, f"epoch {epoch}, loss {tally.loss / tally.samples:.4f}")
        return course.fit(began)


def _learner(task: Task, device: str, threads: int | None) -> Learner:
    if not on_gpu(device):
        return CpuLearner(task, threads)
    from eventsnn.training.cuda.learner import CudaLearner

    return CudaLearner(task)


def _task(network: Network, splits: Splits, settings: Settings, dtype: np.dtype[Any]) -> Task:
    classes = splits.train.classes
    if network.classes is None and len(classes or ()) == network.populations[network.output].size:
        network = network.replace(classes=classes)
    if network.output in network.inputs:
        raise SettingError(f"The output {network.output!r} is an Input, so there is nothing to train.")
    if settings.rounds:
        network = prepared(network, settings, dtype)
    samples = Samples(network, splits.train.x, np.dtype(np.int32) if settings.rounds else dtype)
    if not samples.count:
        raise DataError("The training set has no samples.")
    objective = Objective(network, splits.train, settings)
    if splits.validation:
        objective.held_out(network, splits.validation.take(slice(1)))  # A misfit should show now.
    total, size = settings.course(samples.count)
    parameters = Parameters(network, settings, dtype)
    pruner = Pruner(parameters, settings, total) if settings.prunes else None
    calibrator = Calibrator(parameters, settings, splits.train, total) if settings.rounds else None
    return Task(settings, samples, objective, parameters, size, total, pruner, calibrator)


class _Course:
    """Moves a `Checkpoint` forward."""

    def __init__(
        self,
        task: Task,
        learner: Learner,
        point: Checkpoint,
        validation: Dataset | None,
        where: dict[str, Any],
    ) -> None:
        self.task, self.learner, self.validation, self.where = task, learner, validation, where
        self.settings, self.parameters = task.settings, task.parameters
        self.an_epoch = math.ceil(task.samples.count / task.size)
        self.validate_every = self.settings.validate_every or self.an_epoch
        self.record_every = self.settings.record_every or self.validate_every
        self.point, self._shuffled = point, lru_cache(1)(self._shuffle)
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

    def _shuffle(self, epoch: int) -> tuple[Array, Array]:
        """The order of an epoch's samples, and the random key of each."""
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(self.task.samples.count)
        seed, number = np.array([[self.settings.seed], [epoch]], np.uint32)
        return order, branch(branch(mix(seed), number), order.astype(np.uint32))

    def learn(self) -> Tally:
        """Learn until the next thing is due, and see how the layers fare."""
        task, settings, point = self.task, self.settings, self.point
        epoch, first = divmod(point.done, self.an_epoch)
        periods = self.an_epoch, task.total, self.record_every, self.validate_every, settings.snapshot_every
        stride = max(self.learner.stride(point.done), math.ceil(diagnosis.SAMPLES / task.size))
        batches = min(stride, *(period - point.done % period for period in periods if period))
        chosen, before = slice(first * task.size, (first + batches) * task.size), self._values()
        tally = self.learner.learn(point.done, *(array[chosen] for array in self._shuffled(epoch)))
        if not tally.finite:
            self._keep("healthy", point.kept.get("healthy", before))
            return tally

        done, watched, kept = point.done + batches, point.watched + tally, dict(point.kept)
        before = kept.pop("watched", before)
        changes: dict[str, Any] = {"watched": watched, "kept": {**kept, "watched": before}}
        if watched.samples >= min(diagnosis.SAMPLES, task.samples.count):
            ailments = diagnosis.ailments(self.parameters, watched)
            fresh = [
                text
                for name, text in ailments.items()
                if not any(f": {name!r} is" in p for p in point.problems)
            ]
            changes = {
                "ailing": tuple(ailments),
                "problems": (*point.problems, *(self._warn(done, text) for text in fresh)),
                "watched": Tally(),
                "kept": kept if ailments else {**kept, "healthy": before},
            }
        self.point = point.replace(done=done, tally=point.tally + tally, **changes)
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

    def _warn(self, done: int, text: str) -> str:
        message = f"At batch {done}: {text}"
        warnings.warn(message, TrainingWarning, stacklevel=5)
        return message

    def record(self) -> Record | None:
        """Make a record if one is due, and decide whether to stop."""
        point, settings, network = self.point, self.settings, self.parameters.network
        validates = point.done % self.validate_every == 0 or point.done == self.task.total
        if not validates and point.done % self.record_every:
            return None
        tally, held_out = point.tally, (None, None)
        accuracy = tally.correct / tally.samples if self.task.objective.labelled else None
        stopped = ""
        if settings.stop_loss is not None and tally.loss / tally.samples <= settings.stop_loss:
            stopped = "stop_loss"
        if (
            settings.stop_error is not None
            and accuracy is not None
            and 1 - accuracy <= settings.stop_error + 1e-12
        ):
            stopped = "stop_error"
        # No network is good enough, or the best, before it is as sparse as was asked.
        ready_from = self.task.pruner.end if self.task.pruner else 0
        stopped = stopped if point.done >= ready_from else ""
        if self.validation and (validates or stopped):
            reached = self.network()
            unit = unit_sent(network, reached, network.output) if reached.arithmetic else 1
            held_out = self.task.objective.held_out(reached, self.validation, unit, **self.where)  # type: ignore[assignment]
        record = Record(
            point.done // self.an_epoch if point.done % self.an_epoch == 0 else point.done / self.an_epoch,
            point.done,
            tally.loss / tally.samples,
            accuracy,
            *held_out,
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
        if settings.patience and record.validation_loss is not None and point.done >= ready_from:
            marks = [
                (-(r.validation_accuracy or 0), r.validation_loss)
                for r in history
                if r.validation_loss is not None and r.batch >= ready_from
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
        reached = self.network()
        answers = [callback(self.point.history[-1], reached) for callback in callbacks]
        if any(isinstance(answer, bool | np.bool_) and answer for answer in answers):
            self.point = self.point.replace(stopped=self.point.stopped or "callback")

    def fit(self, began: float) -> Fit:
        point, values, problems = self.point, self._values(), list(self.point.problems)
        if "healthy" in point.kept and (point.ailing or point.stopped == "diverged"):
            values = point.kept["healthy"]
            if point.ailing:
                problems.append(
                    self._warn(
                        point.done, f"{point.ailing[0]!r} did not recover. The last good weights are kept."
                    )
                )
        values = point.kept.get("best", values)
        snapshots = {int(name): self.network(flat) for name, flat in point.kept.items() if name.isdigit()}
        network = self.network(values)
        if self.task.calibrator and (misfit := check_fit(network, self.settings.target).refusal):
            problems.append(self._warn(point.done, misfit))
        master = self.network(values, master=True) if self.task.calibrator else network
        seconds, stopped = time.perf_counter() - began, point.stopped or "finished"
        return Fit(network, master, list(point.history), seconds, stopped, snapshots, problems)
