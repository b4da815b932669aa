"""The cortical microcircuit of Potjans and Diesmann (2014), at any scale, in ms, mV and pA.

Run it to draw its raster beside the published rates: python -m validation.microcircuit --neurons 0.2 --in-degrees 0.2
"""

import argparse
from typing import NamedTuple

import numpy as np

import eventsnn as es

NAMES = ["L23E", "L23I", "L4E", "L4I", "L5E", "L5I", "L6E", "L6I"]
SIZES = np.array([20683, 5834, 21915, 5479, 4850, 1065, 14395, 2948])
RATES = np.array([0.903, 2.965, 4.414, 5.876, 7.569, 8.633, 1.105, 7.829])  # Hz, in NEST at full scale
BACKGROUND_SOURCES, BACKGROUND_RATE = np.array([1600, 1500, 2100, 1900, 2000, 1900, 2900, 2100]), 8.0
V_MEAN = [-68.28, -63.16, -63.33, -63.45, -63.11, -61.66, -66.72, -61.43]
V_STD = [5.36, 4.57, 4.74, 4.94, 4.94, 4.55, 5.46, 4.48]
PROBABILITIES = np.array(  # [target, source]
    [
        [0.1009, 0.1689, 0.0437, 0.0818, 0.0323, 0, 0.0076, 0],
        [0.1346, 0.1371, 0.0316, 0.0515, 0.0755, 0, 0.0042, 0],
        [0.0077, 0.0059, 0.0497, 0.135, 0.0067, 0.0003, 0.0453, 0],
        [0.0691, 0.0029, 0.0794, 0.1597, 0.0033, 0, 0.1057, 0],
        [0.1004, 0.0622, 0.0505, 0.0057, 0.0831, 0.3726, 0.0204, 0],
        [0.0548, 0.0269, 0.0257, 0.0022, 0.06, 0.3158, 0.0086, 0],
        [0.0156, 0.0066, 0.0211, 0.0166, 0.0572, 0.0197, 0.0396, 0.2252],
        [0.0364, 0.001, 0.0034, 0.0005, 0.0277, 0.008, 0.0658, 0.1443],
    ]
)
DT, TAU_SYN, WEIGHT, DELAYS = 0.1, 0.5, 87.8085, [1.5, 0.75] * 4
# NEST counts its 2 ms from the end of the step of the spike, and eventsnn from the start.
NEURON = {"tau_mem": 10, "tau_syn": TAU_SYN, "resistance": 10 / 250, "refractory": 2 + DT}
VOLTAGES = {"v_rest": -65, "v_reset": -65, "v_threshold": -50}


class Scaled(NamedTuple):
    sizes: np.ndarray
    synapses: np.ndarray  # [target, source]
    weights: np.ndarray  # their means
    background_sources: np.ndarray
    background_weight: float
    currents: np.ndarray


def scaled(neurons=1.0, in_degrees=1.0):
    """Fewer synapses are made stronger, which keeps the input's variance, and a constant current keeps its mean."""
    synapses = np.log1p(-PROBABILITIES) / np.log1p(-1 / np.outer(SIZES, SIZES))
    weights = WEIGHT * np.tile([1, -4], (8, 4))
    weights[0, 2] *= 2
    per_second = (synapses * weights) @ RATES / SIZES + BACKGROUND_SOURCES * WEIGHT * BACKGROUND_RATE
    return Scaled(
        sizes=np.rint(SIZES * neurons).astype(int),
        synapses=np.rint(synapses * neurons * in_degrees).astype(int),
        weights=weights / in_degrees**0.5,
        background_sources=np.rint(BACKGROUND_SOURCES * in_degrees).astype(int),
        background_weight=WEIGHT / in_degrees**0.5,
        currents=(1 - in_degrees**0.5) * per_second * TAU_SYN / 1000,
    )


def build(neurons=1.0, in_degrees=1.0, seed=1):
    model, random = scaled(neurons, in_degrees), np.random.default_rng(seed)
    populations = {
        name: es.LIF(size, **NEURON, **VOLTAGES, bias=current, v_init=random.normal(mean, std, size))
        for name, size, current, mean, std in zip(
            NAMES, model.sizes, model.currents, V_MEAN, V_STD, strict=True
        )
    }
    projections = []
    for target, source in np.argwhere(model.synapses):
        weight, delay = model.weights[target, source], DELAYS[source]
        synapses = es.connect.fixed_total(
            model.sizes[source],
            model.sizes[target],
            model.synapses[target, source],
            weight=es.connect.Normal(weight, abs(weight) / 10, **{"low" if weight > 0 else "high": 0}),
            # NEST adds to a current after it integrates, so its delays are a step longer here.
            delay=es.connect.Normal(delay + DT, delay / 2, low=DT / 2 + DT),
            seed=random.integers(2**31),
            dtype="float32",
        )
        projections.append(synapses.projection(NAMES[source], NAMES[target]))
    background = [
        es.Background(name, BACKGROUND_RATE, model.background_weight, sources=sources)
        for name, sources in zip(NAMES, model.background_sources, strict=True)
    ]
    return es.Network(populations, projections, background=background, dt=DT)


def joined(run):
    """Return the spikes of all populations, with their neurons numbered as one."""
    parts = [run.spikes[name] for name in run.network.populations if name in run.counts]
    edges = np.cumsum([0, *(part.neurons for part in parts)])
    neuron = np.concatenate([part.neuron + first for part, first in zip(parts, edges, strict=False)])
    step = np.concatenate([part.step for part in parts])
    return es.Spikes(step=step, neuron=neuron, shape=(run.steps, edges[-1]))


def figure(run, shown=200):
    """Draw the last `shown` ms of some 2,000 neurons, and each population's rate over the run."""
    import matplotlib.pyplot as plt

    page, (left, right) = plt.subplots(1, 2, figsize=(10, 5), width_ratios=[2, 1], layout="constrained")
    edges = np.cumsum([0, *(run.network.populations[name].size for name in NAMES)])
    every, colours = max(edges[-1] // 2000, 1), ["tab:blue", "tab:red"] * 4
    for name, first, colour in zip(NAMES, edges[:-1], colours, strict=True):
        spikes = run.spikes[name]
        time = (spikes.step - run.steps) * DT + shown
        keep = (time >= 0) & (spikes.neuron % every == 0)
        left.plot(time[keep], first + spikes.neuron[keep], ".", color=colour, markersize=2)
    left.set(xlabel="time (ms)", xlim=(0, shown), ylim=(edges[-1], 0))
    left.set_yticks((edges[1:] + edges[:-1]) / 2, NAMES)
    right.barh(NAMES, [es.firing_rates(run, name).mean() for name in NAMES], color=colours, alpha=0.6)
    right.plot(RATES, NAMES, "k|", markersize=20, markeredgewidth=2, label="published, at full scale")
    right.set(xlabel="rate (Hz)", ylim=(7.5, -0.5))
    right.legend(frameon=False, markerscale=0.6)
    return page


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neurons", type=float, default=1, help="as a fraction of the full model's")
    parser.add_argument("--in-degrees", type=float, default=1, help="likewise")
    parser.add_argument("--output", default="microcircuit.png")
    options = parser.parse_args()
    network = build(options.neurons, options.in_degrees)
    warm_up = es.simulate(network, steps=5000, record=[])
    figure(es.simulate(network, steps=20_000, state=warm_up.state)).savefig(options.output, dpi=110)
