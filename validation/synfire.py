"""A synfire chain, after Diesmann et al. (1999), in which each synapse has its own weight and delay."""

import brian2 as b2
import numpy as np
from brian2 import ms

DT = 0.1 * ms
GROUPS, WIDTH = 10, 100
EQUATIONS = """
dv/dt = (-65*mV - v + I) / (10*ms) : volt (unless refractory)
dI/dt = -I / (2*ms) : volt
"""


def build(packet=WIDTH, seed=0):
    """Return the chain, and a volley of `packet` spikes around 10 ms that starts it."""
    b2.seed(seed)
    times = np.random.default_rng(seed).normal(10, 1, packet).round(1) * ms
    drive = b2.SpikeGeneratorGroup(WIDTH, np.arange(packet), times, dt=DT, name="drive")
    cells = b2.NeuronGroup(
        GROUPS * WIDTH,
        EQUATIONS,
        "exact",
        threshold="v > -55*mV",
        reset="v = -70*mV",
        refractory=5 * ms,
        dt=DT,
        name="cells",
    )
    cells.v = "-65*mV + 5*mV * rand()"
    start = b2.Synapses(drive, cells[:WIDTH], "w : volt", on_pre="I += w", dt=DT, name="start")
    start.connect()
    chain = b2.Synapses(cells, cells, "w : volt", on_pre="I += w", dt=DT, name="chain")
    chain.connect(f"j // {WIDTH} == i // {WIDTH} + 1")
    for synapses in (start, chain):
        synapses.w = "(1 + 0.3 * randn()) * mV"
        synapses.delay = "3*ms * rand()"
    return b2.Network(drive, cells, start, chain, b2.SpikeMonitor(cells, name="spikes"))
