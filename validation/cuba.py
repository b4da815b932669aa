"""The current-based benchmark of Brette et al. (2007), after Vogels and Abbott (2005). It needs no input."""

import brian2 as b2
from brian2 import ms, mV

DT = 0.1 * ms
CONSTANTS = {
    "tau_m": 20 * ms,
    "tau_e": 5 * ms,
    "tau_i": 10 * ms,
    "E_L": -49 * mV,
    "V_th": -50 * mV,
    "V_reset": -60 * mV,
    "w_e": 1.62 * mV,
    "w_i": -9 * mV,
}
EQUATIONS = """
dv/dt = (E_L - v + g_e + g_i) / tau_m : volt (unless refractory)
dg_e/dt = -g_e / tau_e : volt
dg_i/dt = -g_i / tau_i : volt
"""


def build(size=4000, seed=0):
    """Return the network: four in five neurons excite, and each neuron has about 80 synapses."""
    b2.seed(seed)
    shared = {"dt": DT, "namespace": CONSTANTS}
    cells = b2.NeuronGroup(
        size,
        EQUATIONS,
        "exact",
        threshold="v > V_th",
        reset="v = V_reset",
        refractory=5 * ms,
        name="cells",
        **shared,
    )
    cells.v = "V_reset + rand() * (V_th - V_reset)"
    split = size * 4 // 5
    excitatory = b2.Synapses(cells[:split], cells, on_pre="g_e += w_e", name="excitatory", **shared)
    inhibitory = b2.Synapses(cells[split:], cells, on_pre="g_i += w_i", name="inhibitory", **shared)
    excitatory.connect(p=80 / size)
    inhibitory.connect(p=80 / size)
    return b2.Network(cells, excitatory, inhibitory, b2.SpikeMonitor(cells, name="spikes"))
