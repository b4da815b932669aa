"""Figures of the weights into a layer. A convolution shows its kernel, with a row a tap and a column a channel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from eventsnn.checks import Array, one_of
from eventsnn.errors import SettingError
from eventsnn.model import Conv, Network, Projection
from eventsnn.plot.axes import (
    BLUE,
    GREY,
    RED,
    SIGNED,
    colour_bar,
    labelled_axes,
    largest,
    name_ticks,
    number_grid,
    plain,
    some_of,
)
from eventsnn.runtime.input_order import input_layout
from eventsnn.runtime.plan import resolve_dtype

MAX_PIXELS = (800, 512)
MAX_SQUARES = (32, 32)
MAX_NUMBERS = (16, 10)
MAX_FIELDS = 36


def weights(
    network: Network,
    layer: str | None = None,
    *,
    source: str | None = None,
    like: Network | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the weights as an image: red for positive, blue for negative.

    Parameters
    ----------
    layer, source
        The weights are those into `layer`, by default the output, from `source`, by default its first.
    like
        Another state of the same network, whose scale and choice of neurons to take, so that figures compare.
    """
    ax, values, scale = _excerpt(network, layer, source, like, MAX_PIXELS, ax, biased=False)
    image = ax.imshow(values, SIGNED, vmin=-scale, vmax=scale, aspect="auto", interpolation_stage="data")
    colour_bar(ax, image, "weight")
    return ax


def weight_change(
    before: Network,
    after: Network,
    layer: str | None = None,
    *,
    source: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the histograms of the weights in two states of a network."""
    first, last = (_projection(network, layer, source) for network in (before, after))
    ax = labelled_axes(ax, xlabel=f"weight, {plain(last.source)} → {plain(last.target)}", ylabel="synapses")
    both = [edge.values for edge in (first, last) if edge.values.size]
    span = (
        min((float(one.min()) for one in both), default=0),
        max((float(one.max()) for one in both), default=1),
    )
    bins = int(np.clip(math.sqrt(sum(one.size for one in both)), 8, 80))
    (old, edges), (new, _) = (np.histogram(edge.values.astype(float), bins, span) for edge in (first, last))
    ax.fill_between(edges, np.append(old, 0), step="post", color="#c9d0d9", linewidth=0, label="before")
    ax.plot(np.repeat(edges, 2), [0, *np.repeat(new, 2), 0], color=BLUE, linewidth=1.5, label="after")
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.legend(frameon=False, loc="upper right")
    return ax


def hinton(
    network: Network,
    layer: str | None = None,
    *,
    source: str | None = None,
    like: Network | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a square for each weight and bias: its area for the size. The arguments are those of `weights`."""
    ax, values, scale = _excerpt(network, layer, source, like, MAX_SQUARES, ax)
    rows, columns = np.nonzero(values)
    found = values[rows, columns]
    corners = 0.46 * np.sqrt(abs(found) / scale)[:, None, None] * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    squares = corners + np.column_stack([columns, rows])[:, None]
    ax.add_collection(PolyCollection(squares, facecolors=np.where(found > 0, RED, BLUE), linewidths=0))
    ax.set(
        xlim=(-0.5, values.shape[1] - 0.5),
        ylim=(len(values) - 0.5, -0.5),
        aspect="equal",
        facecolor="#f2f5f9",
    )
    if max(len(label.get_text()) for label in ax.get_xticklabels()) > 2:
        # Square cells can leave the columns narrow.
        ax.tick_params(axis="x", rotation=90)
    ax.set_xlabel(f"{ax.get_xlabel()}\na full square is {scale:.3g}")
    return ax


def matrix(
    network: Network,
    layer: str | None = None,
    *,
    source: str | None = None,
    like: Network | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Write each weight and bias as a number. The arguments are those of `weights`."""
    ax, values, scale = _excerpt(network, layer, source, like, MAX_NUMBERS, ax)
    decimals = 0 if network.arithmetic else min(max(2 - math.floor(math.log10(scale)), 0), 4)
    number_grid(ax, values, f"z.{decimals}f", cmap=SIGNED, vmin=-scale, vmax=scale)
    return ax


def receptive_fields(
    network: Network, layer: str | None = None, *, shape: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each neuron's incoming weights, summed over channels, as a picture with a scale of its own.

    The `layer` is by default the first after the input, and the picture's `shape` that of its Input.
    Without one, the weights are laid out in rows.
    """
    resolve_dtype(network, None)
    receiving = (edge.target for edge in network.projections if edge.source in network.inputs)
    edge = _projection(network, layer or next(receiving, None), None)
    table = _table(edge)
    if isinstance(edge.weights, Conv):
        shape = edge.weights.kernel.shape
    shown = largest(abs(table).sum(axis=0), MAX_FIELDS)
    fields = dense(table[:, shown]).T
    reads_input = edge.source in network.inputs and not isinstance(edge.weights, Conv)
    if reads_input and (layout := input_layout(network, edge.source)):
        if layout.channels_first:
            fields = np.moveaxis(fields.reshape(-1, *layout.axes), 1, -1).reshape(fields.shape)
        # A cochlea's channels are one line, which is easier to see in rows.
        shape = layout.shape if shape is None and min(layout.height, layout.width) > 1 else shape
    if shape is None:
        side = math.ceil(math.sqrt(fields.shape[1]))
        fields = np.pad(fields, ((0, 0), (0, -fields.shape[1] % side)), constant_values=np.nan)
        shape = fields.shape[1] // side, side
    if fields.shape[1] % math.prod(shape[:2]):
        raise SettingError(f"shape is {shape}, but a neuron has {fields.shape[1]:,} inputs. Make them agree.")
    fields = fields.reshape(shown.size, *shape[:2], -1).sum(axis=-1)

    across = min(shown.size, 5 if shown.size <= 25 else 6)
    ax = labelled_axes(ax, xticks=[], yticks=[], frame_on=False)
    ax.set_xlabel(some_of(plain(edge.target), shown.size, table.shape[1], "strongest"))
    names = neuron_names(network, edge.target, table.shape[1])
    for place, field in enumerate(fields):
        top, left = np.multiply(divmod(place, across), (1.35, 1.1))
        scale = _scale(field[np.isfinite(field)])
        extent = left, left + 1, top + 1, top
        ax.imshow(field, SIGNED.with_extremes(bad="#e4e8ee"), vmin=-scale, vmax=scale, extent=extent)
        name = plain(names[shown[place]], 60 // across)
        ax.text(left + 0.5, top - 0.03, name, ha="center", va="bottom", fontsize=8, in_layout=False)
    ax.set(xlim=(0, across * 1.1 - 0.1), ylim=(math.ceil(shown.size / across) * 1.35 - 0.3, -0.3))
    return ax


def biases(network: Network, layer: str) -> Array:
    """A layer's own bias plus that of the projections into it."""
    population = network.populations[layer]
    added = [edge.bias for edge in network.projections if edge.target == layer and edge.bias is not None]
    return np.asarray(np.zeros(population.size) + getattr(population, "bias", 0) + sum(added))


def neuron_names(network: Network, layer: str, count: int) -> Sequence[Any]:
    named = layer == network.output and network.classes and len(network.classes) == count
    return network.classes or () if named else range(count)


def _projection(network: Network, layer: str | None, source: str | None) -> Projection:
    resolve_dtype(network, None)
    receiving = dict.fromkeys(edge.target for edge in network.projections)
    layer = one_of("The layer", network.output if layer is None else layer, receiving, SettingError)
    edges = [edge for edge in network.projections if edge.target == layer]
    sources = [edge.source for edge in edges]
    return edges[0 if source is None else sources.index(one_of("The source", source, sources, SettingError))]


def _table(edge: Projection) -> Any:
    table = edge.values.reshape(-1, edge.values.shape[-1]) if isinstance(edge.weights, Conv) else edge.weights
    return table.astype(np.promote_types(table.dtype, np.float32), copy=False)


def dense(table: Any) -> Array:
    return np.asarray(table.toarray() if sparse.issparse(table) else table, float)


def _scale(values: Array, quantile: float = 1) -> float:
    sizes = abs(values[values != 0].astype(np.promote_types(values.dtype, np.float32)))
    return float(np.quantile(sizes, quantile)) if sizes.size else 1.0


def _excerpt(
    network: Network,
    layer: str | None,
    source: str | None,
    like: Network | None,
    most: tuple[int, int],
    ax: Axes | None,
    biased: bool = True,
) -> tuple[Axes, Array, float]:
    """Labelled axes, the weights among the most strongly connected neurons above their biases, and their scale."""
    states = network, like or network
    edge, guide = (_projection(state, layer, source) for state in states)
    tables, kernel = (_table(edge), _table(guide)), isinstance(edge.weights, Conv)
    if tables[0].shape != tables[1].shape:
        raise SettingError(
            f"like has weights of {tables[1].shape}, not {tables[0].shape}. Give the same network."
        )
    sizes = abs(tables[1])
    rows, columns = largest(sizes.sum(axis=1), most[0]), largest(sizes.sum(axis=0), most[1])
    parts = [dense(table[rows][:, columns]) for table in tables]
    row_names: list[Any] = rows.tolist()
    if biased:
        for place, state in enumerate(states):
            bias = biases(state, edge.target).reshape(-1, sizes.shape[1]).mean(axis=0)
            parts[place] = np.vstack([parts[place], bias[columns]])

    ax = labelled_axes(
        ax,
        xlabel=some_of(
            "to " + "channel of " * kernel + plain(edge.target), columns.size, sizes.shape[1], "strongest"
        ),
        ylabel=some_of(
            "tap" if kernel else f"from {plain(edge.source)}", rows.size, sizes.shape[0], "strongest"
        ),
    )
    names = neuron_names(network, edge.target, sizes.shape[1])
    name_ticks(ax, "x", [names[column] for column in columns], 16, limit=9)
    name_ticks(ax, "y", row_names, 16 if rows.size <= 16 else 11)
    if biased:
        kept = [tick for tick in ax.get_yticks().astype(int) if rows.size <= 16 or tick < rows.size - 1]
        ax.set_yticks([*kept, rows.size], [*(str(row_names[tick]) for tick in kept), "bias"])
        ax.axhline(rows.size - 0.5, color=GREY, linewidth=0.8)
    sums = sizes.data if sparse.issparse(sizes) else sizes
    return ax, parts[0], _scale(np.array(parts)) if biased else _scale(sums, 0.995)
