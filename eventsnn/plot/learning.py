"""Figures of training and of its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from eventsnn.plot.axes import BLUE, ORANGE, labelled_axes

MAX_NAMED_CLASSES = 20
MAX_NAME_LENGTH = 16


def loss(history: Sequence[Any], *, ax: Axes | None = None) -> Axes:
    """Draw the training loss of a `Fit.history`."""
    ax = labelled_axes(ax, xlabel="epoch", ylabel="loss")
    _curve(ax, history, "loss", color=BLUE)
    ax.set_ylim(bottom=0)
    return ax


def accuracy(history: Sequence[Any], *, ax: Axes | None = None) -> Axes:
    """Draw the training and the validation accuracy of a `Fit.history`."""
    ax = labelled_axes(ax, xlabel="epoch", ylabel="accuracy")
    _curve(ax, history, "accuracy", color=BLUE, label="training")
    _curve(ax, history, "validation_accuracy", color=ORANGE, label="validation")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if ax.lines:
        ax.legend(frameon=False, loc="lower right")
    return ax


def confusion(counts: Any, classes: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw an `Evaluation.confusion`: samples by true class in rows, and by predicted class in columns."""
    counts = np.asarray(counts)
    ax = labelled_axes(ax, xlabel="predicted class", ylabel="true class")
    # The root keeps a few mistakes visible beside a large diagonal.
    shade = PowerNorm(0.5, 0, max(counts.max(), 1))
    ax.imshow(counts, cmap="Blues", norm=shade, aspect="auto")
    if len(counts) > MAX_NAMED_CLASSES:
        return ax
    names = [name[:MAX_NAME_LENGTH] for name in classes or map(str, range(len(counts)))]
    ax.set_xticks(range(len(names)), names, parse_math=False, rotation=90 * (max(map(len, names)) > 2))
    ax.set_yticks(range(len(names)), names, parse_math=False)
    for row, column in np.argwhere(counts):
        count = counts[row, column]
        colour = "white" if shade(count) > 0.6 else "black"
        size = min(9, 75 / len(counts))
        ax.text(column, row, str(count), ha="center", va="center", color=colour, fontsize=size)
    return ax


def _curve(ax: Axes, history: Sequence[Any], field: str, **style: Any) -> None:
    points = [(record.epoch, value) for record in history if (value := getattr(record, field)) is not None]
    if points:
        ax.plot(*zip(*points, strict=True), marker="o" if len(points) <= 20 else "", markersize=4, **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
