"""Figures of a simulation."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from eventsnn.checks import one_of, whole_number
from eventsnn.engine.simulation import Run
from eventsnn.errors import SettingError
from eventsnn.plot.axes import BLUE, labelled_axes


def raster(run: Run, population: str | None = None, *, sample: int = 0, ax: Axes | None = None) -> Axes:
    """Mark each spike of one sample. By default the population is the first recorded one that fires."""
    if population is None:
        spiking = [name for name in run.spikes if run.network.populations[name].spiking]
        population = next(iter(spiking or run.spikes), "")
    spikes = run.spikes[one_of("The raster's population", population, run.spikes, SettingError)]
    spikes = spikes.take(whole_number("The raster's sample", sample, 0, spikes.batch - 1, SettingError))

    ax = labelled_axes(ax, xlabel="time (ms)")
    ax.set_ylabel(f"neuron of {population}", parse_math=False)
    height = min(max(170 / spikes.neurons, 1.5), 10)
    ax.plot(spikes.step * run.dt, spikes.neuron, "|", color=BLUE, markersize=height, markeredgewidth=1.5)
    ax.set(xlim=(-run.dt / 2, (max(spikes.steps, 1) - 0.5) * run.dt), ylim=(-1, spikes.neurons))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
