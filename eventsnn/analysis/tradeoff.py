"""Accuracy against operations, as an inference is cut short at a fixed length or once its answer is clear."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.analysis.activity import binned
from eventsnn.analysis.operations import fan_out
from eventsnn.analysis.replay import runs_of
from eventsnn.checks import Array, numbers, require
from eventsnn.data import Dataset
from eventsnn.errors import DataError, SettingError
from eventsnn.inference.encoding import check_data_range
from eventsnn.inference.evaluation import class_labels
from eventsnn.inference.prediction import decide
from eventsnn.inference.stream.stream import lead
from eventsnn.model import Network
from eventsnn.model.network import refuse_plasticity
from eventsnn.runtime.simulation import Run

# The usual margins, as shares of the median lead at the end of a sample.
_SHARES = np.geomspace(1 / 512, 1, 37)


@dataclass(frozen=True)
class Point:
    """The accuracy at one `setting`, with the mean effective synaptic `operations` and `steps` of a sample."""

    setting: float
    accuracy: float
    operations: float
    steps: float


@dataclass(frozen=True, repr=False)
class Tradeoff:
    """What `tradeoff` found. Each point has a ``setting``, an ``accuracy``, and mean ``operations`` and ``steps``.

    Attributes
    ----------
    fixed
        A point for each number of steps, from 1 to the whole length.
    early
        A point for each margin at which a sample exits early.
    """

    fixed: Sequence[Point]
    early: Sequence[Point]

    def margin(self, loss: float = 0.0) -> float | None:
        """The least margin from which on all are within `loss` of the full length's accuracy, if there is one."""
        found = None
        for point in sorted(self.early, key=lambda point: -point.setting):
            if point.accuracy < self.fixed[-1].accuracy - loss - 1e-12:
                break
            found = point.setting
        return found

    def shortest(self, accuracy: float) -> Point | None:
        """The shortest fixed length that is as accurate, if there is one."""
        return next((point for point in self.fixed if point.accuracy >= accuracy), None)

    def __repr__(self) -> str:
        return f"Tradeoff({len(self.fixed):,} lengths, {len(self.early)} margins)"


def tradeoff(
    network: Network, dataset: Dataset, margins: Any = None, *, threads: int | None = None
) -> Tradeoff:
    """Run each raw sample once, and find what `Stream.run` would answer and spend with each length and margin.

    Parameters
    ----------
    dataset
        Raw samples with class labels.
    margins
        Leads of the top score over the next, at which to stop. By default they reach from a small share of the
        usual final lead up to all of it.
    threads
        As for `simulate`.
    """
    labels = class_labels(network, dataset)
    refuse_plasticity(network, "tradeoff")
    check_data_range(network, dataset)
    if margins is not None:
        margins = numbers("margins", margins, SettingError).ravel().astype(float)
        rule = "A margin is a finite number above 0."
        require("margins", margins, (margins > 0) & np.isfinite(margins), rule, SettingError)
    fan_outs: dict[str, Any] = {}
    for edge in network.projections:
        fan_outs[edge.source] = fan_outs.get(edge.source, 0) + fan_out(edge.weights)
    runs = runs_of(network, dataset.x, [*fan_outs, network.output], threads)
    trajectories = [_trajectory(run, fan_outs) for run in runs]
    answers, leads, work, lengths = (np.concatenate(part) for part in zip(*trajectories, strict=True))
    right, samples = answers == labels[:, None], np.arange(labels.size)

    def point(setting: float, steps: Array) -> Point:
        steps = np.minimum(steps, lengths)
        at = samples, np.maximum(steps - 1, 0)
        return Point(setting, float(right[at].mean()), float(work[at].mean()), float(steps.mean()))

    if margins is None:
        usual = np.median(leads[:, -1]) * _SHARES
        margins = np.unique([float(f"{margin:.3g}") for margin in usual if margin > 0])
    reached = np.maximum.accumulate(leads, axis=1)
    steps = np.arange(1, leads.shape[1] + 1)
    # Past a sample's end its trajectory is constant, so the means of the columns are the fixed lengths' points.
    means = right.mean(0), work.mean(0), np.minimum(steps, lengths[:, None]).mean(0)
    return Tradeoff(
        list(map(Point, steps.tolist(), *(column.tolist() for column in means))),
        [point(float(margin), (reached < margin).sum(axis=1) + 1) for margin in margins],
    )


def _trajectory(run: Run, fan_outs: dict[str, Array]) -> tuple[Array, Array, Array, Array]:
    """Each sample's answer, lead and operations after each step, constant past its end; and its length."""
    if not run.steps:
        raise DataError("The samples have no steps. Give at least one.")
    evidence, readout, latency = run.output.astype(float), run.network.readout, run.network.latency
    evidence[:, :latency] = 0
    if readout != "final":
        combine = np.maximum if readout == "peak" else np.add
        evidence[:, latency:] = combine.accumulate(evidence[:, latency:], axis=1)
    last = np.minimum(np.arange(run.steps), run.lengths[:, None] - 1)
    evidence = np.take_along_axis(evidence, last[..., None], axis=1)
    work = np.zeros(last.shape)
    for name, fan in fan_outs.items():
        work += binned(run.spikes[name], fan.take(run.spikes[name].neuron), 1)
    return decide(evidence), lead(evidence), work.cumsum(axis=1), run.lengths
