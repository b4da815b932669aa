"""Figures of the two ends of one inference."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from eventsnn.analysis.activity import population_of
from eventsnn.checks import finite
from eventsnn.errors import DataError
from eventsnn.plot.activity import checked_sample, outline, time_axes
from eventsnn.plot.axes import (
    BLUE,
    bars_across,
    class_names,
    labelled_axes,
    largest,
    name_ticks,
    plain,
    side_legend,
    some_of,
)
from eventsnn.runtime.simulation import Run

MAX_OUTPUTS = 10


def image(sample: Any, shape: Sequence[int] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a raw sample as a picture of `shape`, by default its own. A flat one gets a bar for each feature."""
    values = finite("The sample", sample, DataError).astype(float)
    shape = values.shape if shape is None else tuple(shape)
    if math.prod(shape) != values.size or not values.size or not 1 <= len(shape) <= 3:
        raise DataError(
            f"The sample has {values.size:,} values, and the shape is {shape}. Give (height, width)."
        )
    if len(shape) == 1:
        ax = labelled_axes(ax, xlabel="value", ylabel="feature", ylim=(-1, values.size))
        bars_across(ax, values)
        ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        return ax
    ax, values = labelled_axes(ax, xticks=[], yticks=[]), values.reshape(*shape[:2], -1)
    values = (values - values.min()) / (np.ptp(values) or 1)
    ax.imshow(values if values.shape[2] == 3 else values.mean(axis=2), "gray_r", interpolation="nearest")
    ax.spines[:].set_visible(True)
    return ax


def outputs(run: Run, *, sample: int = 0, ax: Axes | None = None) -> Axes:
    """Draw the output neurons' voltages, if recorded, or else what they sent: of many, the most active.

    Values that never change get a bar each.
    """
    population_of(run, None)
    name, sent = run.network.output, run.spikes[run.network.output]
    values = sent.take(checked_sample(sample, sent.batch)).to_dense()[0]
    shown, label = largest(values.sum(axis=0), MAX_OUTPUTS), plain(name)
    if f"{name}.v" in run.traces and run.traces[f"{name}.v"].shape == sent.shape:
        values, label = run.traces[f"{name}.v"].reshape(-1, *values.shape)[sample], f"voltage of {label}"
    classes = class_names(run.network.classes, sent.neurons)
    names = [classes[neuron] for neuron in shown]
    if run.steps and (values == values[0]).all():
        ax = labelled_axes(ax, xlabel=some_of("class", shown.size, sent.neurons, "highest"), ylabel=label)
        ax.bar(range(shown.size), values[0, shown], color=BLUE)
        name_ticks(ax, "x", names)
        return ax
    ax = time_axes(ax, run, "")
    ax.set_ylabel(label, parse_math=True)
    for neuron in shown:
        ax.plot(*outline(run.time, values[:, neuron]), linewidth=1)
    side_legend(
        ax, f"top {shown.size}" if shown.size < sent.neurons else None, [plain(one, 12) for one in names]
    )
    return ax
