"""Two sets of spikes in one raster."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from eventsnn.analysis.comparison import Comparison
from eventsnn.checks import one_of, whole_number
from eventsnn.errors import DataError, SettingError
from eventsnn.plot.axes import BLUE, GREY, ORANGE, RED, labelled_axes, plain

MAX_VECTOR_MARKS = 10_000


def overlay(
    comparison: Comparison,
    population: str | None = None,
    *,
    sample: int | None = None,
    names: tuple[str, str] = ("first", "second"),
    ax: Axes | None = None,
) -> Axes:
    """Show the spikes that both sides share, and those of one alone.

    Parameters
    ----------
    population, sample
        By default, where the sides first differ.
    names
        What the legend calls the two sides.
    """
    if not isinstance(comparison, Comparison) or not comparison.spikes:
        raise DataError("overlay takes what compare returns, for a population that fires.")
    first = comparison.first
    if population is None:
        population = (
            first.population
            if first and first.population in comparison.spikes
            else next(iter(comparison.spikes))
        )
    pair = comparison.spikes[one_of("The population", population, comparison.spikes, SettingError)]
    sample = (first.sample if first else 0) if sample is None else sample
    a, b = (one.take(whole_number("sample", sample, 0, one.batch - 1, SettingError)) for one in pair)
    left, right = (one.step.astype(np.int64) * one.neurons + one.neuron for one in (a, b))
    _, in_a, in_b = np.intersect1d(left, right, assume_unique=True, return_indices=True)
    equal = a.count[in_a] == b.count[in_b]
    in_a, in_b = in_a[equal], in_b[equal]

    title = f"{plain(population, 30)}, sample {sample}"
    ax = labelled_axes(ax, xlabel="step", ylabel="neuron", xlim=(-0.5, a.steps - 0.5), ylim=(-1, a.neurons))
    ax.set_title(title, loc="left")
    ax.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    for places, label, colour, marker in (
        (left[in_a], "both", GREY, "|"),
        (np.delete(left, in_a), f"only {plain(names[0], 30)}", BLUE, "x"),
        (np.delete(right, in_b), f"only {plain(names[1], 30)}", ORANGE, "+"),
    ):
        ax.plot(
            *np.divmod(places, a.neurons), linestyle="", marker=marker, markersize=5, color=colour,
            label=f"{label} ({places.size:,})", rasterized=places.size > MAX_VECTOR_MARKS,
        )  # fmt: skip
    if first and (first.population, first.sample) == (population, sample):
        ring: dict[str, Any] = {"markersize": 12, "fillstyle": "none", "color": RED}
        ax.plot(first.step, first.neuron, "o", label="first difference", **ring)
    ax.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2)
    return ax
