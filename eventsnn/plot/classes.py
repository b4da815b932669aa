"""Figures of how each class fares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from eventsnn.analysis.metrics import METRICS
from eventsnn.checks import Array, finite
from eventsnn.errors import DataError
from eventsnn.plot.axes import (
    BLUE,
    ORANGE,
    class_names,
    colour_bar,
    labelled_axes,
    largest,
    name_ticks,
    number_grid,
    some_of,
)

MAX_NAMED_CLASSES = 20
METRIC_NAMES = [name.replace("f1", "F1") for name in METRICS]


def confusion(counts: Any, classes: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw an `Evaluation.confusion`: samples by true class in rows, and by predicted class in columns."""
    counts = finite("The confusion matrix", counts, DataError).astype(float)
    if counts.ndim != 2 or not counts.size or len(counts) != len(counts.T):
        raise DataError(f"The confusion matrix has shape {counts.shape}. Give [classes, classes].")
    ax = labelled_axes(ax, xlabel="predicted class", ylabel="true class")
    # The root keeps a few mistakes visible beside a large diagonal.
    shade = PowerNorm(0.5, 0, max(counts.max(), 1))
    image = ax.imshow(counts, cmap="Blues", norm=shade, aspect="auto")
    many = len(counts) > MAX_NAMED_CLASSES
    for axis in "xy":
        name_ticks(ax, axis, class_names(classes, len(counts)), 10 if many else MAX_NAMED_CLASSES)
    if many:
        colour_bar(ax, image, "samples")
        return ax
    for row, column in np.argwhere(counts):
        count, size = counts[row, column], min(9, 80 / len(counts))
        colour = "white" if shade(count) > 0.6 else "black"
        ax.text(
            column,
            row,
            f"{count:.{2 if count % 1 else 0}f}",
            ha="center",
            va="center",
            color=colour,
            fontsize=size,
            in_layout=False,
        )
    return ax


def metrics(
    found: Mapping[str, Any], classes: Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw `class_metrics` as bars: of many classes, those with the lowest F1."""
    values, names, label = _weakest(found, classes)
    ax = labelled_axes(ax, xlabel=label, ylim=(0, 1), xlim=(-0.6, len(names) - 0.4))
    for place, colour in enumerate((BLUE, ORANGE, "#b4bcc7", "#14703a")):
        offset = (place - 1.5) * 0.2
        ax.bar(np.arange(len(names)) + offset, values[:, place], 0.2, color=colour, label=METRIC_NAMES[place])
    name_ticks(ax, "x", names)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(
        frameon=False, ncols=4, fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1,
        handlelength=1,
    )  # fmt: skip
    return ax


def metrics_table(
    found: Mapping[str, Any], classes: Sequence[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Write `class_metrics` as a table: of many classes, those with the lowest F1, above the mean of all."""
    values, names, label = _weakest(found, classes)
    ax = labelled_axes(ax, ylabel=label)
    values = np.vstack([values, [found["macro"][name] for name in METRICS]])
    number_grid(ax, values, ".1%", cmap="Oranges_r", vmin=0, vmax=1)
    name_ticks(ax, "x", METRIC_NAMES)
    name_ticks(ax, "y", [*names, "macro mean"], MAX_NAMED_CLASSES + 1)
    return ax


def _weakest(found: Mapping[str, Any], classes: Sequence[str] | None) -> tuple[Array, list[str], str]:
    if not isinstance(found, Mapping):
        raise DataError(
            f"The metrics are a {type(found).__name__}. Give eventsnn.analysis.metrics.class_metrics(evaluation)."
        )
    values = np.column_stack([found[name] for name in METRICS])
    # A class without samples scores 0, which tells nothing.
    shown = largest(np.where(found["support"], -np.asarray(found["f1"]), -2), MAX_NAMED_CLASSES)
    names = class_names(classes, len(values))
    return values[shown], [names[k] for k in shown], some_of("class", shown.size, len(values), "weakest")
