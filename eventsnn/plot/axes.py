"""What the figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from eventsnn.checks import Array
from eventsnn.errors import DataError

BLUE, ORANGE, RED, GREY = "#1f63b5", "#d1660f", "#c62f2f", "#6b7684"
SIGNED = LinearSegmentedColormap.from_list("signed", [BLUE, "white", RED], 255)
MAX_NAME_LENGTH = 14
MAX_LAYERS = 8
UPRIGHT_LAYERS = 5  # the names of more are turned


def labelled_axes(ax: Axes | None, **labels: Any) -> Axes:
    if ax is None:
        # Only here, because pyplot keeps global state and chooses a window system.
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(**labels)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(name: Any, limit: int = MAX_NAME_LENGTH) -> str:
    """A user's name as one short line that Matplotlib does not take for mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > limit:
        # Long names often differ only at the end.
        text = text[: limit // 2] + "…" + text[-((limit - 1) // 2) :]
    return text.replace("$", r"\$")


def name_ticks(
    ax: Axes, axis: str, names: Sequence[Any], most: int = 20, limit: int = MAX_NAME_LENGTH
) -> None:
    """Name the places 0, 1, 2, ... along the axis ``"x"`` or ``"y"``: of more than `most`, every so many."""
    places = range(0, len(names), -(-len(names) // most))
    labels = [plain(names[place], limit) for place in places]
    turned = axis == "x" and max(map(len, labels)) * len(labels) > 44
    size = 8 if len(labels) > 10 else 9
    getattr(ax, f"set_{axis}ticks")(places, labels, rotation=90 * turned, fontsize=size)


def bars_across(ax: Axes, values: Array, first: int = 0) -> None:
    """A bar to the right for each value. They are one shape, since Matplotlib is slow with many patches."""
    edges = np.arange(first, first + values.size + 1) - 0.5
    ax.fill_betweenx(edges, np.append(values, 0), step="post", color=BLUE, linewidth=0).sticky_edges.x.append(
        0
    )


def colour_bar(ax: Axes, image: Any, label: str, **options: Any) -> None:
    # Inset, so that axes which share the time below this one keep its width.
    ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.025, 1)), label=label, **options)


def side_legend(ax: Axes, title: str | None, names: Sequence[str]) -> None:
    """Name the lines in order. Given this way, a name may start with an underscore."""
    legend = ax.legend(
        ax.lines[: len(names)], ["-"] * len(names), title=title, frameon=False, fontsize=8, handlelength=1.2,
        loc="upper left", bbox_to_anchor=(1, 1),
    )  # fmt: skip
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def largest(sizes: Array, count: int) -> Array:
    """The places of the `count` largest, in their own order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:count])


def some_of(what: str, shown: int, total: int, which: str) -> str:
    """Say so where a figure leaves something out."""
    return what if shown == total else f"{what}\n({shown} {which} of {total:,})"


def end_layers(ax: Axes, layers: Sequence[str]) -> list[str]:
    """The layers that fit side by side: of many, the first and the last few."""
    if len(layers) <= MAX_LAYERS:
        return list(layers)
    ax.set_xlabel(f"the first and the last {MAX_LAYERS // 2} of {len(layers):,} layers")
    return [*layers[: MAX_LAYERS // 2], *layers[-MAX_LAYERS // 2 :]]


def class_names(classes: Sequence[str] | None, count: int) -> Sequence[str]:
    names = [str(name) for name in (range(count) if classes is None else classes)]
    if len(names) != count:
        raise DataError(f"There are {len(names):,} names for {count:,} classes. Give one each.")
    return names


def number_grid(ax: Axes, values: Array, form: str, **shading: Any) -> None:
    """Write each number in a faintly shaded cell."""
    ax.imshow(values, aspect="auto", alpha=0.45, **shading)
    size = min(9, 72 / values.shape[1], 190 / values.shape[0])
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            ax.text(
                column, row, format(value, form), ha="center", va="center", fontsize=size, in_layout=False
            )
