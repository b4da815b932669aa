"""`train`: its checks, and the loop that drives a `Trainer` and saves it."""

from __future__ import annotations

import inspect
import math
import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ParamSpec

import numpy as np

from eventsnn.checks import Array, one_of
from eventsnn.data import Dataset, Splits
from eventsnn.errors import DataError, SettingError, TrainingError, TrainingWarning, UnsupportedError
from eventsnn.files import PathLike
from eventsnn.inference.encoding import Samples, check_data_range
from eventsnn.model import Network, file
from eventsnn.model.network import refuse_plasticity
from eventsnn.progress import progress_bar
from eventsnn.runtime.devices import on_gpu
from eventsnn.runtime.differentiable import require_gradient
from eventsnn.runtime.input_order import with_layout_of
from eventsnn.runtime.plan import resolve_dtype
from eventsnn.training import diagnosis, fingerprint, readout
from eventsnn.training.calibration import Calibrator, prepared
from eventsnn.training.checkpoint import Checkpoint, require_same, stored
from eventsnn.training.history import Fit
from eventsnn.training.learner import CpuLearner, Learner, TrainingTask
from eventsnn.training.objective import Objective
from eventsnn.training.parameters import Parameters
from eventsnn.training.pruning import Pruner
from eventsnn.training.settings import Settings
from eventsnn.training.trainer import Callback, Trainer

_P = ParamSpec("_P")


@dataclass(frozen=True)
class _Arguments(Settings):
    """The signature of `train`: the settings, which decide what is learned, and how to run."""

    network: Network
    data: Dataset | Splits
    _: KW_ONLY
    callbacks: Callback | Sequence[Callback] = ()
    checkpoint: PathLike | None = None
    dtype: str | np.dtype[Any] | type | None = "float32"
    device: str = "cpu"
    threads: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise SettingError(f"checkpoint is {self.checkpoint!r}. Give the path of a file.")


def _signature_of(source: Callable[_P, object]) -> Callable[[Callable[..., Fit]], Callable[_P, Fit]]:
    """Show the parameters of `source` in place of a function's own, to `help` and to type checkers."""

    def decorate(function: Any) -> Any:
        function.__signature__ = inspect.signature(source).replace(return_annotation=Fit)
        return function

    return decorate


@_signature_of(_Arguments)
def train(network: Network, data: Dataset | Splits, **keywords: Any) -> Fit:
    """Train a network on raw samples, and return a new one. The manual's page on training describes each setting.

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
    began, known = time.perf_counter(), [field.name for field in fields(_Arguments) if field.kw_only]
    for name in keywords:
        one_of("A keyword of train", name, known, SettingError)
    given = _Arguments(network, data, **keywords)
    settings = Settings(**{field.name: getattr(given, field.name) for field in fields(Settings)})
    if getattr(network, "arithmetic", None) is not None:
        raise UnsupportedError("The network is already quantised. Train the float one, or fit.master.")
    dtype, checkpoint, threads = resolve_dtype(network, given.dtype), given.checkpoint, given.threads
    _check_plasticity(network, settings)
    callbacks = given.callbacks if isinstance(given.callbacks, Sequence) else [given.callbacks]
    if not all(map(callable, callbacks)):
        raise SettingError("callbacks must be functions of (record, network).")
    splits = data if isinstance(data, Splits) else Splits(data)
    if settings.patience and not splits.validation:
        raise SettingError("patience needs validation data. Give es.Splits(train, validation).")
    network = with_layout_of(network, splits.train.x)
    found = stored(checkpoint)
    # A checkpoint without digests is of a training without units, and goes on as it began.
    normalizes = settings.normalize and (found is None or bool(found.digests))
    factors = readout.output_factors(network, splits, settings) if normalizes else None
    if factors is not None:
        network, splits = readout.scaled(network, 1 / factors), readout.divided(splits, factors)
    task = _task(network, splits, settings, dtype, normalizes, factors, threads)
    if task.objective.regresses and "clip_norm" not in keywords:
        task = replace(task, settings=settings.for_regression())
    point = _starting_point(checkpoint, found, network, splits, task)

    with (
        closing(_learner(task, given.device, threads)) as learner,
        progress_bar("Training", task.total, given.progress) as advance,
    ):
        where = {"threads": threads, "device": given.device}
        trainer = Trainer(task, learner, point, splits.validation, where)
        advance(point.done)
        if point.stopped == "callback":
            # These callbacks may be others, or may have stopped for a reason that has passed.
            trainer.point = point.replace(stopped="")
            trainer.consult(callbacks)
        while trainer.point.done < task.total and not trainer.point.stopped:
            tally = trainer.learn()
            if not tally.finite:
                message = f"By batch {trainer.point.done + tally.batches}: " + diagnosis.divergence(
                    task.parameters, tally
                )
                trainer.point = trainer.point.replace(stopped="diverged")
                raise TrainingError(
                    f"{message} The error's .fit holds the last good weights.", trainer.fit(began)
                )
            if trainer.record():
                trainer.consult(callbacks)
                if checkpoint is not None:
                    file.write(trainer.point.replace(state=learner.state()), checkpoint)
            epoch = math.ceil(trainer.point.done / trainer.an_epoch)
            advance(
                tally.batches,
                f"epoch {epoch}, loss {tally.loss / tally.samples * task.objective.units.loss:.4g}",
            )
        return trainer.fit(began)


def _check_plasticity(network: Network, settings: Settings) -> None:
    require_gradient(network)
    needs = {
        "a target": settings.rounds,
        "pruning": settings.prunes,
        "the perceptron": settings.rule != "bptt",
    }
    for user in (user for user, chosen in needs.items() if chosen):
        refuse_plasticity(network, f"training with {user}")


def _starting_point(
    path: PathLike | None, found: Checkpoint | None, network: Network, splits: Splits, task: TrainingTask
) -> Checkpoint:
    """The checkpoint that was `found` at `path`, if it is of this very training, or else a new one."""
    if path is None:
        return Checkpoint()
    training = network, splits, task.settings, task.parameters.values.dtype
    if found is None or found.digests:
        new = Checkpoint(digests=fingerprint.digests(*training), probe=fingerprint.probe(task.objective))
    else:
        new = Checkpoint(fingerprint.first_fingerprint(*training))
    if found is None:
        return new
    require_same(path, found, new, task.parameters)
    if callable(task.settings.loss) and not found.digests:
        warnings.warn(
            f"{path} is from eventsnn 0.2.0 or earlier, and does not tell which loss function it was trained "
            "with. If yours has changed since, delete the file.",
            TrainingWarning,
            stacklevel=3,
        )
    return found


def _learner(task: TrainingTask, device: str, threads: int | None) -> Learner:
    if not on_gpu(device):
        return CpuLearner(task, threads)
    from eventsnn.training.cuda.learner import CudaLearner

    return CudaLearner(task)


def _task(
    network: Network,
    splits: Splits,
    settings: Settings,
    dtype: np.dtype[Any],
    normalizes: bool,
    factors: Array | None,
    threads: int | None,
) -> TrainingTask:
    classes = splits.train.classes
    if network.classes is None and len(classes or ()) == network.populations[network.output].size:
        network = network.replace(classes=classes)
    if network.output in network.inputs:
        raise SettingError(f"The output {network.output!r} is an Input, so there is nothing to train.")
    if settings.rounds:
        network = prepared(network, splits.train, settings, dtype)
    samples = Samples(network, splits.train.x, np.dtype(np.int32) if settings.rounds else dtype)
    if not samples.count:
        raise DataError("The training set has no samples.")
    for part in (splits.train, splits.validation):
        check_data_range(network, part)
    objective = Objective(network, splits.train, settings, normalizes)
    if splits.validation:
        objective.held_out(network, splits.validation.take(slice(1)))  # A misfit should show now.
    total, size = settings.batching(samples.count)
    if objective.regresses and total:
        network = readout.calibrated(network, splits.train, objective, factors, dtype=dtype, threads=threads)
    parameters = Parameters(network, settings, dtype, objective.units)
    pruner = Pruner(parameters, settings, total) if settings.prunes else None
    calibrator = Calibrator(parameters, settings, splits.train, total) if settings.rounds else None
    return TrainingTask(
        settings, splits.train, samples, objective, parameters, size, total, pruner, calibrator, factors
    )
