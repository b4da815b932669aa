"""Model A of Brunel (2000): sparse excitatory and inhibitory neurons whose synapses move the voltage at once."""

import brian2 as b2
import numpy as np
from brian2 import ms, mV

DT = 0.1 * ms
TAU, THETA, V_RESET, REFRACTORY, DELAY = 20 * ms, 20 * mV, 10 * mV, 2 * ms, 1.5 * ms
# The strength of inhibition, and the external rate over that which alone brings a neuron to threshold.
REGIMES = {
    "synchronous regular": (3, 2),
    "fast oscillation": (6, 4),
    "asynchronous irregular": (5, 2),
    "slow oscillation": (4.5, 0.9),
}


def build(regime="asynchronous irregular", size=12_500, duration=1000 * ms, deterministic=True, seed=0):
    """Return the network. A smaller one has stronger synapses, so that its mean input stays the same.

    With `deterministic`, the external spikes come from a pool of sources and are drawn beforehand, for
    `duration`. Otherwise each neuron has a PoissonInput.
    """
    b2.seed(seed)
    random, (g, drive) = np.random.default_rng(seed), REGIMES[regime]
    split = size * 4 // 5
    degree = split // 10
    weight = 100 * mV / degree
    rate = drive * THETA / (weight * degree * TAU)
    constants = {"tau": TAU, "theta": THETA, "V_reset": V_RESET, "J": weight, "g": g}
    shared = {"dt": DT, "namespace": constants}
    cells = b2.NeuronGroup(
        size,
        "dv/dt = -v / tau : volt (unless refractory)",
        "exact",
        threshold="v > theta",
        reset="v = V_reset",
        refractory=REFRACTORY,
        name="cells",
        **shared,
    )
    cells.v = "rand() * theta"

    def synapses(name, source, on_pre, delay):
        made = b2.Synapses(source, cells, on_pre=on_pre, delay=delay, name=name, **shared)
        made.connect(i=f"k for k in sample(N_pre, size={len(source) // 10})")
        return made

    network = b2.Network(
        cells,
        synapses("excitatory", cells[:split], "v += J", DELAY),
        synapses("inhibitory", cells[split:], "v += -g * J", DELAY),
        b2.SpikeMonitor(cells, name="spikes"),
    )
    if deterministic:
        places = split * round(duration / DT)
        events = random.choice(places, random.binomial(places, rate * DT), replace=False)
        pool = b2.SpikeGeneratorGroup(split, events % split, events // split * DT, dt=DT, name="drive")
        network.add(pool, synapses("external", pool, "v += J", 0 * ms))
    else:
        network.add(b2.PoissonInput(cells, "v", degree, rate, weight))
    return network
