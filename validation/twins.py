"""The reference models in eventsnn, in ms and mV, and what it takes to compare the two.

A twin takes only what was drawn at random from its Brian2 network: the wiring, first voltages and input.
"""

from typing import NamedTuple

import brian2 as b2
import numpy as np
import pandas as pd
from brian2 import ms, mV

import eventsnn as es

from . import brunel as brunel_model
from . import celegans as celegans_model

DT = 0.1
# Brian2 delivers after it integrates, so its currents act one step after their delay.
LAG = DT


def wiring(synapses, weight, delay=0.0, receptor=0):
    ends = [getattr(group, "source", group) for group in (synapses.source, synapses.target)]
    edges = synapses.i[:] + synapses.source.start, synapses.j[:] + synapses.target.start
    built = es.connect.from_edges(edges, shape=tuple(map(len, ends)), weight=weight, delay=delay)
    return built.projection(ends[0].name, ends[1].name, receptor=receptor)


def cuba(model):
    cells = es.LIF(
        len(model["cells"]),
        tau_mem=20,
        tau_syn=(5, 10),
        resistance=1,
        v_rest=-49,
        v_threshold=-50,
        v_reset=-60,
        refractory=5,
        v_init=model["cells"].v / mV,
    )
    projections = [wiring(model["excitatory"], 1.62, LAG), wiring(model["inhibitory"], -9, LAG, receptor=1)]
    return es.Network({"cells": cells}, projections, dt=DT)


def brunel(model, regime):
    (g, drive), size = brunel_model.REGIMES[regime], len(model["cells"])
    degree = size * 4 // 50
    weight = 100 / degree
    cells = es.LIF(size, tau_mem=20, v_threshold=20, v_reset=10, refractory=2, v_init=model["cells"].v / mV)
    recurrent = [
        wiring(model["excitatory"], weight, 1.5, "v"),
        wiring(model["inhibitory"], -g * weight, 1.5, "v"),
    ]
    if "drive" not in model:
        noise = es.Background("cells", 10 * drive, weight, sources=degree, receptor="v")
        return es.Network({"cells": cells}, recurrent, background=[noise], dt=DT)
    populations = {"drive": es.Input(len(model["drive"])), "cells": cells}
    return es.Network(populations, [*recurrent, wiring(model["external"], weight, 0, "v")], dt=DT)


def synfire(model):
    cells = es.LIF(
        len(model["cells"]),
        tau_mem=10,
        tau_syn=2,
        resistance=1,
        v_rest=-65,
        v_threshold=-55,
        v_reset=-70,
        refractory=5,
        v_init=model["cells"].v / mV,
    )
    projections = [wiring(s, s.w / mV, s.delay / ms + LAG) for s in (model["start"], model["chain"])]
    return es.Network({"drive": es.Input(len(model["drive"])), "cells": cells}, projections, dt=DT)


def celegans(path):
    """Built from the file alone."""
    edges = pd.read_csv(path, sep="\t").query("type == 'chemical'")
    sign = np.where(edges["pre"].str.startswith(celegans_model.GABAERGIC), -1, 1)
    chemical = es.connect.from_edges(edges, weight=7 * sign * edges["synapses"], delay=1 + LAG)
    names, receptors = chemical.names, celegans_model.TOUCH
    ends = range(len(receptors)), [names.index(name) for name in receptors]
    touch = es.connect.from_edges(ends, shape=(len(receptors), len(names)), weight=60, delay=LAG)
    cells = es.LIF(
        len(names),
        tau_mem=15,
        tau_syn=4,
        resistance=1,
        v_rest=-60,
        v_threshold=-50,
        v_reset=-60,
        refractory=3,
        adaptation=3,
        tau_adapt=80,
    )
    projections = [chemical.projection("cells", "cells"), touch.projection("drive", "cells")]
    return es.Network({"drive": es.Input(len(receptors)), "cells": cells}, projections, dt=DT)


def events(group, neuron, times, steps):
    return es.Spikes(step=np.rint(times / group.dt), neuron=neuron, shape=(steps, len(group)))


def drive_of(model, steps):
    if "drive" not in model:
        return None
    return events(model["drive"], model["drive"].neuron_index[:], model["drive"].spike_time[:], steps)


def run_in_brian2(model, steps):
    """Return the spikes of the cells."""
    model.run(steps * model["cells"].dt, namespace={})
    return events(model["cells"], model["spikes"].i[:], model["spikes"].t[:], steps)


def run_twin(twin, model, steps, dtype="float64"):
    return es.simulate(twin, drive_of(model, steps), steps=steps, dtype=dtype, progress=False).spikes["cells"]


def first_difference(a, b):
    """Return the step and neuron of the first spike that only one of them has, or None."""
    places = np.setxor1d(
        *(spikes.step.astype(np.int64) * spikes.neurons + spikes.neuron for spikes in (a, b))
    )
    return divmod(int(places[0]), a.neurons) if places.size else None


def distance_to_threshold(model, twin, step, neuron):
    """Run a fresh model up to a step, and return how far a neuron is from threshold as that is tested, in mV."""
    monitor = b2.StateMonitor(model["cells"], "v", [neuron], when="before_thresholds")
    model.add(monitor)
    run_in_brian2(model, step + 1)
    return abs(monitor.v[0, step] / mV - float(twin.populations["cells"].v_threshold))


class Statistics(NamedTuple):
    rate: float  # the mean, in Hz
    cv: float  # the mean over neurons with three spikes or more
    fluctuation: float  # of the population's activity in bins of 1 ms: standard deviation over mean


def statistics(spikes, start):
    """Describe the spikes from `start` ms on. They are replayed, so that both sides get the same analysis."""
    replay = es.Network({"cells": es.Input(spikes.neurons)}, dt=DT)
    run = es.simulate(replay, spikes, record="cells", progress=False)
    time, activity = es.population_activity(run, "cells", width=1)
    late = activity[time >= start]
    cv = np.nanmean(es.interval_cv(run, "cells", start=start))
    return Statistics(es.firing_rates(run, "cells", start=start).mean(), cv, late.std() / late.mean())
