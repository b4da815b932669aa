"""Accuracy against operations."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from eventsnn.analysis.tradeoff import Point, Tradeoff
from eventsnn.errors import DataError
from eventsnn.plot.axes import BLUE, GREY, ORANGE, RED, labelled_axes, plain

_CLOSE = 0.02  # of accuracy: the least that the axis shows below the best point
_MOST_NAMED = 6


def tradeoff(curves: Tradeoff | Mapping[str, Sequence[Point]], *, ax: Axes | None = None) -> Axes:
    """Draw a `Tradeoff`, or lists of points by the name of what varies. The axis dwells on the best of them."""
    if isinstance(curves, Tradeoff):
        curves = {"steps": curves.fixed, "early-exit margin": curves.early}
    if not isinstance(curves, Mapping):
        raise DataError(f"The curves are a {type(curves).__name__}. Give the result of es.tradeoff.")
    curves = {name: sorted(points, key=lambda p: p.setting) for name, points in curves.items() if points}
    if not curves:
        raise DataError("There are no points to draw. Give the result of es.tradeoff.")
    ax = labelled_axes(ax, xlabel="synaptic operations a sample", ylabel="accuracy")
    best = max(point.accuracy for points in curves.values() for point in points)
    everything = [point for points in curves.values() for point in points]
    low = max(best - max(2 * (1 - best), _CLOSE), min(point.accuracy for point in everything))
    # A curve must not vanish for being worse, and a short one has no points to spare.
    for points in curves.values():
        low = min(low, (min if len(points) <= _MOST_NAMED else max)(point.accuracy for point in points))
    places = [math.log1p(point.operations) for point in everything if point.accuracy >= low]
    gap = max(np.ptp(places) / _MOST_NAMED, 0.01)
    for k, (name, points) in enumerate(curves.items()):
        colour = (BLUE, ORANGE, RED, GREY)[k % 4]
        xs, ys = [point.operations for point in points], [point.accuracy for point in points]
        ax.plot(
            xs, ys, color=colour, marker="o" if len(points) <= 50 else "", markersize=3, label=plain(name, 24)
        )
        named = -math.inf
        for point in sorted(points, key=lambda point: point.operations):
            if point.accuracy >= low and (place := math.log1p(point.operations)) >= named + gap:
                named = place
                ax.annotate(
                    _named(point.setting), (point.operations, point.accuracy), (3, 4 if k % 2 else -10),
                    textcoords="offset points", color=colour, fontsize=8,
                )  # fmt: skip
    room = 0.1 * max(best - low, _CLOSE)
    ax.set_ylim(low - room, best + room)
    if min(places) and np.ptp(places) > math.log(5):
        ax.set_xscale("log", nonpositive="mask")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if gap > 0.6 else (1, 2, 5)))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlim(math.expm1(min(places) - gap), math.expm1(max(places) + gap / 2))
    ax.xaxis.set_major_formatter(EngFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="best", fontsize=9)
    return ax


def _named(setting: float) -> str:
    return f"{setting:g}" if setting < 10_000 else str(EngFormatter(sep="")(setting))
