"""What a sweep's accuracy costs."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from eventsnn.checks import one_of
from eventsnn.errors import SettingError
from eventsnn.plot.axes import BLUE, GREY, ORANGE, labelled_axes

if TYPE_CHECKING:
    import pandas as pd

COSTS = {"operations": "Synaptic operations a sample", "weight_bytes": "Size of the weights, in bytes"}
_MOST_NUMBERED = 15


def pareto(table: "pd.DataFrame", cost: str = "operations", *, ax: Axes | None = None) -> Axes:
    """Draw the validation accuracy of each setting in a sweep's `table` against a cost, with the front.

    The line is the best accuracy within each budget of this cost. A setting on the front may lie below it, if it
    saves in the other cost.
    """
    ax = labelled_axes(
        ax, xlabel=COSTS[one_of("cost", cost, COSTS, SettingError)], ylabel="Validation accuracy"
    )
    x, y = f"{cost}_mean", "validation_mean"
    table = table[table[y].notna() & (table["failed"] == 0)].sort_values([x, y])
    front = table[table["pareto"]]
    ax.step(front[x], front[y].cummax(), where="post", color=BLUE, linewidth=1, alpha=0.5)
    for rows, label, colour, marker, size in (
        (table[~table["pareto"]], "Others", GREY, ".", 5),
        (front[~front["best"]], "Pareto front", BLUE, "o", 5),
        (front[front["best"]], "Best", ORANGE, "*", 11),
    ):
        if len(rows):
            ax.plot(rows[x], rows[y], marker, color=colour, markersize=size, label=label)
            spread = rows["validation_std"]
            ax.vlines(rows[x], rows[y] - spread, rows[y] + spread, colour, linewidth=0.6)
    if len(front) <= _MOST_NUMBERED:
        for number, *place in zip(front["setting"], front[x], front[y], strict=True):
            ax.annotate(str(number), (place[0], place[1]), (4, 4), textcoords="offset points", fontsize=7)
    if len(table):
        ax.legend(frameon=False, fontsize=8)
    if 0 < 10 * table[x].min() < table[x].max():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if table[x].max() < 1e3 * table[x].min() else (1,)))
        ax.xaxis.set_minor_formatter(NullFormatter())
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax
