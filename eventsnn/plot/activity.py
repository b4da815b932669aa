"""Figures of a simulation. Each shows one sample, by default of the first recorded population that fires."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from eventsnn.analysis.activity import neuron_indices, population_activity, population_of
from eventsnn.checks import Array, one_of, whole_number
from eventsnn.errors import SettingError
from eventsnn.model import Spikes
from eventsnn.plot.axes import BLUE, GREY, SIGNED, bars_across, colour_bar, labelled_axes, plain
from eventsnn.runtime.simulation import Run

MAX_MARKS = 20_000  # more would merge into a solid block
MAX_POINTS = 4_000
DEFAULT_TRACES = 5
MAX_NAMED_TRACES = 10
DEFAULT_BINS = 500
_IMAGE_ROWS, _IMAGE_COLUMNS = 200, 400


def raster(
    run: Run, population: str | None = None, *, sample: int = 0, neurons: Any = None, ax: Axes | None = None
) -> Axes:
    """Mark each spike. Past `MAX_MARKS`, shade the rate in cells of a few neurons and steps instead.

    Real values, such as a `Rate` sends, are always shaded, or drawn as bars if they never change.
    """
    name = population_of(run, population)
    spikes = run.spikes[name]
    spikes = spikes.take(checked_sample(sample, spikes.batch))
    chosen = neuron_indices(neurons, spikes.neurons)
    if not chosen.size:
        raise SettingError("The raster's neurons are none. Choose at least one.")
    shown = np.bincount(chosen, minlength=spikes.neurons) > 0
    keep, low, high = shown[spikes.neuron], int(chosen.min()), int(chosen.max())

    real = name not in run.counts and (name not in run.network.inputs or bool((spikes.count % 1).any()))
    if real and _steady(spikes):
        ax = labelled_axes(ax, xlabel="value", ylabel=f"neuron of {plain(name)}")
        values = np.bincount(spikes.neuron, spikes.count, spikes.neurons) * shown / run.steps
        bars_across(ax, values[low : high + 1], low)
    elif real or np.count_nonzero(keep) > MAX_MARKS:
        ax = time_axes(ax, run, f"neuron of {name}")
        _shade(ax, spikes, keep, shown[low : high + 1], low, run, real)
    else:
        ax = time_axes(ax, run, f"neuron of {name}")
        height = min(max(170 / (high - low + 1), 1.5), 10)
        width = 1.5 if np.count_nonzero(keep) < MAX_MARKS / 10 else 0.7
        times = (spikes.step[keep] + np.int64(run.first_step)) * run.dt
        ax.plot(times, spikes.neuron[keep], "|", color=BLUE, markersize=height, markeredgewidth=width)
    if not keep.any():
        middle = (run.first_step + (run.steps - 1) / 2) * run.dt
        ax.text(middle, (low + high) / 2, "silent", color=GREY, ha="center", va="center")
    ax.set_ylim(low - 1, high + 1)
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def rate(
    run: Run,
    population: str | None = None,
    *,
    sample: int = 0,
    neurons: Any = None,
    width: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `population_activity` in bins of `width` ms: by default at least 1 ms, and at most 500 bins."""
    name = population_of(run, population)
    if width is None:
        width = max(round(1 / run.dt), -(-run.steps // DEFAULT_BINS), 1) * run.dt
    time, rates = population_activity(run, name, width=width, neurons=neurons)
    rates = np.atleast_2d(rates)
    time, values = outline(time, rates[checked_sample(sample, len(rates))])
    ax = time_axes(ax, run, f"rate of {name} (Hz)")
    edges = np.append(time, run.state.step * run.dt)
    ax.step(edges, np.append(values, values[-1:] if values.size else 0), where="post", linewidth=1)
    ax.autoscale(axis="y")
    ax.set_ylim(bottom=0)
    return ax


def voltage(
    run: Run,
    trace: str | None = None,
    *,
    sample: int = 0,
    neurons: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a recorded variable, such as ``"cells.v"``, of some `neurons`: by default the first five recorded.

    Of a probe with weights, `neurons` chooses among its sums.
    """
    population_of(run, None)
    if not run.traces:
        raise SettingError("The run recorded no variable. Simulate with record=['<population>.v'].")
    name = one_of("The trace", next(iter(run.traces)) if trace is None else trace, run.traces, SettingError)
    probe, values = run.probes[name], run.traces[name]
    values = values if values.ndim == 3 else values[None]
    summed = probe.weights is not None
    sizes = {name: cells.size for name, cells in run.network.populations.items()}
    kind = "sum" if summed else "neuron" if probe.population in sizes else "synapse"
    size = (
        values.shape[2]
        if summed
        else sizes.get(probe.population) or run.synapses[probe.name].size // run.state.samples
    )
    recorded = neuron_indices(None if summed else probe.neurons, size)
    time = run.time[-run.first_step % probe.every :: probe.every]
    values = values[checked_sample(sample, len(values))]
    columns = dict(zip(recorded.tolist(), range(recorded.size), strict=True))
    chosen = recorded[:DEFAULT_TRACES] if neurons is None else neuron_indices(neurons, size)
    if (missed := np.setdiff1d(chosen, recorded)).size:
        raise SettingError(f"Neuron {missed[0]} is not in the probe of {probe.name!r}. Choose one that is.")

    ax = time_axes(ax, run, name)
    for neuron in chosen.tolist():
        # A curve that goes on from an earlier run keeps its colour, and its one place in the legend.
        curve = f"{name}[{neuron}]"
        own = [
            one
            for one in ax.lines
            if one.get_gid() == curve and np.all(np.less(one.get_xdata(), run.first_step * run.dt))
        ]
        style: dict[str, Any] = {"color": own[0].get_color()} if own else {"label": str(neuron), "gid": curve}
        ax.plot(*outline(time, values[:, columns[neuron]]), linewidth=1, **style)
    if summed < chosen.size <= MAX_NAMED_TRACES:
        ax.legend(title=kind, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def checked_sample(sample: int, batch: int) -> int:
    return whole_number("The figure's sample", sample, 0, batch - 1, SettingError)


def time_axes(ax: Axes | None, run: Run, label: str) -> Axes:
    """Axes that hold other runs already, as of one experiment, are widened to hold this one too."""
    ends = [(run.first_step + steps - 0.5) * run.dt for steps in (0, max(run.steps, 1))]
    ends += ax.get_xlim() if isinstance(ax, Axes) and ax.has_data() else ()
    ax = labelled_axes(ax, xlabel="time (ms)", xlim=(min(ends), max(ends)))
    ax.set_ylabel(label, parse_math=False)
    return ax


def _steady(spikes: Spikes) -> bool:
    """Whether every step holds the same events."""
    each, rest = divmod(spikes.step.size, max(spikes.steps, 1))
    if rest or not each or (np.bincount(spikes.step) != each).any():
        return False
    columns = spikes.neuron, spikes.count
    return all((one.reshape(-1, each) == one[:each]).all() for one in columns)


def _shade(ax: Axes, spikes: Spikes, keep: Array, shown: Array, low: int, run: Run, real: bool) -> None:
    dt, first = run.dt, run.first_step - 0.5
    # Cells of whole steps and neurons: cells of uneven size would draw stripes that are not in the spikes.
    tall, wide = -(-shown.size // _IMAGE_ROWS), -(-spikes.steps // _IMAGE_COLUMNS)
    members = np.add.reduceat(shown.astype(int), np.arange(0, shown.size, tall))
    steps = np.minimum(spikes.steps - np.arange(0, spikes.steps, wide), wide)
    cell = (spikes.neuron[keep] - low) // tall * steps.size + spikes.step[keep] // wide
    counts = np.bincount(cell, spikes.count[keep], members.size * steps.size).reshape(members.size, -1)
    rates = counts / np.outer(np.maximum(members, 1), steps * (1 if real else dt / 1000))
    top = np.quantile(abs(rates[rates != 0]), 0.99) if rates.any() else 1
    signed = (rates < 0).any()
    image = ax.imshow(
        rates,
        SIGNED if signed else LinearSegmentedColormap.from_list("spikes", ["white", BLUE, "#08213f"]),
        vmin=-top if signed else 0,
        vmax=top,
        aspect="auto",
        origin="lower",
        extent=(first * dt, (first + steps.size * wide) * dt, low - 0.5, low + members.size * tall - 0.5),
    )
    colour_bar(ax, image, "value" if real else "rate (Hz)", extend="max")


def outline(time: Array, values: Array) -> tuple[Array, Array]:
    """Thin a long curve to the lowest and highest point of each stretch, so that no peak is lost."""
    if time.size <= MAX_POINTS:
        return time, values
    stretch = -(-2 * time.size // MAX_POINTS)
    parts = np.pad(values, (0, -time.size % stretch), "edge").reshape(-1, stretch)
    kept = np.unique(np.array([parts.argmin(1), parts.argmax(1)]) + np.arange(0, time.size, stretch))
    return time[kept], values[kept]
