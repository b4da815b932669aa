"""A run's spikes for other libraries: pandas, and Neo, which Elephant works on."""

from typing import TYPE_CHECKING, Any

import numpy as np

from eventsnn.analysis.activity import population_of, recorded_spikes
from eventsnn.checks import whole_number
from eventsnn.errors import SettingError, UnsupportedError, install_command
from eventsnn.model.spikes import lengths_of
from eventsnn.runtime.simulation import Run

if TYPE_CHECKING:
    import pandas as pd


def to_pandas(run: Run, population: str | None = None) -> "pd.DataFrame":
    """Return a row for each recorded event: population, sample, step, time (ms), neuron and count.

    By default the table holds every recorded population that fires. Steps and times count from the start of the
    first run.
    """
    import pandas as pd

    default = population_of(run, population)
    names = [name for name in run.spikes if population is None and name in run.counts] or [default]
    parts = [run.spikes[name] for name in names]
    sample, step, neuron, count = (
        np.concatenate([getattr(part, column) for part in parts])
        for column in ("sample", "step", "neuron", "count")
    )
    codes = np.repeat(np.arange(len(names), dtype=np.int32), [part.step.size for part in parts])
    step = step + np.int64(run.first_step) if run.first_step else step
    columns = {"sample": sample, "step": step, "time": step * run.dt, "neuron": neuron, "count": count}
    return pd.DataFrame(
        {"population": pd.Categorical.from_codes(codes, pd.Index(names)), **columns}, copy=False
    )


def to_neo(run: Run, population: str | None = None, *, sample: int = 0, neurons: Any = None) -> list[Any]:
    """Return a ``neo.SpikeTrain`` in ms for each neuron of one sample, silent ones included.

    `population` must have been recorded. `neurons` chooses some of it, by their indices.
    """
    try:
        import neo
        import quantities
    except ImportError as error:
        raise UnsupportedError(f"to_neo needs Neo. Run: {install_command('neo')}") from error

    name = population_of(run, population)
    spikes, chosen = recorded_spikes(run, name, neurons)
    spikes = spikes.take(whole_number("The sample", sample, 0, spikes.batch - 1, SettingError))
    order = np.argsort(spikes.neuron, kind="stable")
    order = np.repeat(order, spikes.count[order].astype(np.int64))
    times = (spikes.step[order] + np.int64(run.first_step)) * run.dt
    starts = np.searchsorted(spikes.neuron[order], [chosen, chosen + 1])
    ms = quantities.ms
    start, stop = ((run.first_step + int(steps)) * run.dt * ms for steps in (0, lengths_of(spikes)[0]))
    # All in one unit, because Neo's conversions cost more than the rest of a train.
    span = {"t_start": start, "t_stop": stop, "sampling_rate": 1000 / run.dt * quantities.Hz}
    return [
        neo.SpikeTrain(times[first:last], units=ms, population=name, sample=sample, neuron=neuron, **span)
        for neuron, first, last in zip(chosen.tolist(), *starts, strict=True)
    ]
