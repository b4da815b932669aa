"""The training loop."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.analysis.evaluation import evaluate
from eventsnn.data import Dataset, Splits
from eventsnn.engine.encoding import Samples
from eventsnn.engine.inference import decide
from eventsnn.engine.plan import resolve_dtype
from eventsnn.engine.randomness import branch, mix
from eventsnn.errors import DataError, TrainingError, UnsupportedError
from eventsnn.model import Network
from eventsnn.progress import progress_bar
from eventsnn.training.backprop import Backprop, Batch
from eventsnn.training.objective import Objective
from eventsnn.training.optimizer import Optimizer
from eventsnn.training.parameters import Parameters
from eventsnn.training.settings import Settings


@dataclass(frozen=True)
class Record:
    """Means over the batches since the record before. `rates` are spikes a neuron a step."""

    epoch: int
    batch: int
    loss: float
    accuracy: float | None
    validation_accuracy: float | None
    rates: dict[str, float]
    gradient_norms: dict[str, float]


@dataclass(frozen=True, eq=False)
class Fit:
    network: Network
    history: list[Record]
    seconds: float


def train(
    network: Network,
    data: Dataset | Splits,
    *,
    dtype: Any = "float32",
    threads: int | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> Fit:
    """Train a network on raw samples, and return a new one. The other keywords are the fields of `Settings`."""
    began, settings = time.perf_counter(), Settings.of(keywords)
    if getattr(network, "arithmetic", None) is not None:
        raise UnsupportedError("The network is already quantised. Train the float one, then quantise that.")
    dtype = resolve_dtype(network, dtype)
    splits = data if isinstance(data, Splits) else Splits(data)
    if (
        network.classes is None
        and len(splits.train.classes or ()) == network.populations[network.output].size
    ):
        network = network.replace(classes=splits.train.classes)
    samples = Samples(network, splits.train.x, dtype)
    if not samples.count:
        raise DataError("The training set has no samples.")
    epochs, size = settings.course(samples.count)
    batches = math.ceil(samples.count / size)
    first_batch = np.arange(min(size, samples.count))
    example = Batch(samples.feeds(samples.raw(first_batch)), first_batch, first_batch)
    parameters = Parameters(network, settings, dtype)
    objective = Objective(network, splits.train, settings, example.source.steps)
    backprop, optimizer = (
        Backprop(parameters, objective, settings, example, threads),
        Optimizer(parameters, settings),
    )
    history: list[Record] = []
    done, total = 0, epochs * batches
    with backprop.crew, progress_bar("Training", total, progress) as advance:
        for epoch in range(epochs):
            order = np.random.default_rng([settings.seed, epoch]).permutation(samples.count)
            keys = branch(
                branch(mix(np.array([settings.seed], np.uint32)), np.array([epoch], np.uint32)),
                order.astype(np.uint32),
            )
            loss = correct = steps = 0.0
            events, norms = dict.fromkeys(backprop.counters, 0), {one.label: 0.0 for one in parameters.all}
            for first in range(0, samples.count, size):
                chosen, own = order[first : first + size], keys[first : first + size]
                batch = Batch(samples.feeds(samples.raw(chosen), own), own, chosen)
                outcome = backprop.gradient(batch)
                found = optimizer.norms()
                norm = math.hypot(*found.values())
                if not math.isfinite(outcome.loss + norm):
                    raise TrainingError(
                        "The loss or its gradient is no longer finite. Lower the learning rate."
                    )
                optimizer.step(done + 1, settings.rate_at(done / total), norm)
                backprop.load()
                done += 1
                loss += outcome.loss * len(chosen)
                steps += batch.source.lengths.sum()
                if objective.labelled:
                    correct += (decide(outcome.scores) == objective.y[chosen]).sum()
                events = {name: count + outcome.events[name] for name, count in events.items()}
                norms = {label: value + found[label] / batches for label, value in norms.items()}
                advance(1, f"epoch {epoch + 1}, loss {loss / (first + len(chosen)):.4f}")
            held_out = splits.validation if objective.labelled else None
            history.append(
                Record(
                    epoch + 1,
                    done,
                    loss / samples.count,
                    float(correct / samples.count) if objective.labelled else None,
                    evaluate(parameters.to_network(), held_out, threads=threads).accuracy
                    if held_out
                    else None,
                    {
                        name: float(count / max(steps, 1) / network.populations[name].size)
                        for name, count in events.items()
                        if network.populations[name].spiking
                    },
                    norms,
                )
            )
    return Fit(parameters.to_network(), history, time.perf_counter() - began)
