"""A feed-forward network of current-based LIF neurons, as a Brian2 user would write it. It needs no eventsnn.

Run it as a script to see each layer's spike count.
"""

from itertools import pairwise

import brian2 as b2
import numpy as np
from brian2 import Mohm, ms, mV, nA

DT = 0.1 * ms
DURATION = 200 * ms
SIZES = (60, 40, 10)
DELAY = 1.5 * ms
TAU_M, TAU_S, R = 20 * ms, 5 * ms, 100 * Mohm
E_L, V_RESET, REFRACTORY = -65 * mV, -70 * mV, 2 * ms

EQUATIONS = """
dv/dt = (E_L - v + R * I) / TAU_M : volt (unless refractory)
dI/dt = -I / TAU_S : amp
v_th : volt (constant)
"""
RESETS = {"value": "v = V_RESET", "subtract": "v -= v_th - V_RESET"}


def draw(seed):
    """Return random input events (neuron, step), weights in nA and thresholds in mV."""
    random = np.random.default_rng(seed)
    step, neuron = np.nonzero(random.random((round(DURATION / DT), SIZES[0])) < 40 * b2.Hz * DT)
    weights = [random.normal(1.2 / m, 2 / m, (m, n)) for m, n in pairwise(SIZES)]
    return (neuron, step), weights, [random.uniform(-52, -48, n) for n in SIZES[1:]]


def run(events, weights, thresholds, method="exact", reset="value"):
    """Return a SpikeMonitor and a StateMonitor for each layer."""
    neuron, step = events
    source = b2.SpikeGeneratorGroup(SIZES[0], neuron, step * DT, dt=DT)
    network, monitors = b2.Network(source), []
    for matrix, levels in zip(weights, thresholds, strict=True):
        layer = b2.NeuronGroup(
            len(levels),
            EQUATIONS,
            threshold="v > v_th",
            reset=RESETS[reset],
            refractory=REFRACTORY,
            method=method,
            dt=DT,
        )
        layer.v, layer.v_th = E_L, levels * mV
        synapses = b2.Synapses(source, layer, "w : amp", on_pre="I += w", delay=DELAY, dt=DT)
        synapses.connect()
        synapses.w = matrix[synapses.i[:], synapses.j[:]] * nA
        monitors.append((b2.SpikeMonitor(layer), b2.StateMonitor(layer, "v", record=True, when="end", dt=DT)))
        network.add(layer, synapses, monitors[-1])
        source = layer
    network.run(DURATION)
    return monitors


if __name__ == "__main__":
    print([int(spikes.num_spikes) for spikes, _ in run(*draw(seed=0))])
