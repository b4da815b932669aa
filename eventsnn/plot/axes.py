"""What the figures share."""

from typing import Any

from matplotlib.axes import Axes

BLUE, ORANGE = "#1f63b5", "#d1660f"


def labelled_axes(ax: Axes | None, **labels: Any) -> Axes:
    if ax is None:
        # Only here, because pyplot keeps global state and chooses a window system.
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(**labels)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
