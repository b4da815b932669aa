"""LIF neurons on the chemical synapses of C. elegans (White et al. 1986), driven through its touch receptors.

It tests a simulator on real wiring, and is no model of the animal, most of whose neurons do not spike.
"""

import csv
from pathlib import Path

import brian2 as b2
import numpy as np
from brian2 import Hz, ms, mV

DT = 0.1 * ms
TOUCH = ("ALML", "ALMR", "AVM", "PLML", "PLMR", "PVM")
GABAERGIC = ("DD", "VD", "RME", "AVL", "DVB", "RIS")
EQUATIONS = """
dv/dt = (-60*mV - v + I) / (15*ms) : volt (unless refractory)
dI/dt = -I / (4*ms) : volt
dtheta/dt = -theta / (80*ms) : volt
"""


def build(path, duration=200 * ms, deterministic=True, seed=0):
    """Return the network for a tab-separated file of pre, post, type and synapses. Neurons go by name."""
    b2.seed(seed)
    with Path(path).open(newline="") as file:
        edges = [row for row in csv.DictReader(file, delimiter="\t") if row["type"] == "chemical"]
    names = sorted({row[end] for row in edges for end in ("pre", "post")})
    cells = b2.NeuronGroup(
        len(names),
        EQUATIONS,
        "exact",
        threshold="v > -50*mV + theta",
        reset="v = -60*mV; theta += 3*mV",
        refractory=3 * ms,
        dt=DT,
        name="cells",
    )
    cells.v = -60 * mV
    chemical = b2.Synapses(cells, cells, "w : volt", on_pre="I += w", delay=1 * ms, dt=DT, name="chemical")
    chemical.connect(
        i=[names.index(row["pre"]) for row in edges], j=[names.index(row["post"]) for row in edges]
    )
    chemical.w = [
        int(row["synapses"]) * (-7 if row["pre"].startswith(GABAERGIC) else 7) for row in edges
    ] * mV

    if deterministic:
        draws = np.random.default_rng(seed).random((round(duration / DT), len(TOUCH)))
        step, neuron = np.nonzero(draws < 200 * Hz * DT)
        drive = b2.SpikeGeneratorGroup(len(TOUCH), neuron, step * DT, dt=DT, name="drive")
    else:
        drive = b2.PoissonGroup(len(TOUCH), 200 * Hz, dt=DT, name="drive")
    touch = b2.Synapses(drive, cells, on_pre="I += 60*mV", dt=DT, name="touch")
    touch.connect(i=np.arange(len(TOUCH)), j=[names.index(name) for name in TOUCH])
    return b2.Network(drive, cells, chemical, touch, b2.SpikeMonitor(cells, name="spikes"))
