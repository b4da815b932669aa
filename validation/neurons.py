"""One neuron for each option of the dynamics, under two random spike trains. Voltages have no unit."""

from typing import NamedTuple

import brian2 as b2
import numpy as np
from brian2 import ms

DT = 0.5 * ms
STEPS = 300
CURRENT = 2 * np.sin(np.arange(STEPS) / 20) ** 2


class Neuron(NamedTuple):
    equations: str
    on_pre: tuple[str, ...] = ()  # what the first and the second train do
    threshold: str | None = "v > 1"
    reset: str | None = "v = 0"
    refractory: object = False
    method: str = "exact"
    after_integration: str | None = None


LEAK = "dv/dt = (I - v) / (10*ms) : 1"
SYNAPSE = "\ndI/dt = -I / (4*ms) : 1"
ADAPTATION = "\ndw/dt = -w / (30*ms) : 1"

MODELS = {
    "constant current": Neuron("dv/dt = (-0.2 - v + 3 * 0.7) / (10*ms) : 1"),
    "varying current": Neuron("dv/dt = (current(t) - v) / (10*ms) : 1"),
    "synaptic current": Neuron(LEAK + SYNAPSE, ("I += 2", "I += -0.5")),
    "current of one step": Neuron(LEAK + "\nI : 1", ("I += 15",), after_integration="I = 0"),
    "equal time constants": Neuron("dv/dt = (I - v) / (4*ms) : 1" + SYNAPSE, ("I += 2",)),
    "two receptors": Neuron(
        "dv/dt = (I + J - v) / (10*ms) : 1" + SYNAPSE + "\ndJ/dt = -J / (15*ms) : 1", ("I += 3", "J += -0.3")
    ),
    "voltage jumps": Neuron("dv/dt = -v / (10*ms) : 1", ("v += 0.7", "v += -0.2")),
    "refractory": Neuron(
        LEAK + " (unless refractory)" + SYNAPSE, ("I += 3", "v += 0.3"), refractory=2.3 * ms
    ),
    "adaptation": Neuron(LEAK + SYNAPSE + ADAPTATION, ("I += 3",), "v > 1 + w", "v = 0; w += 0.3"),
    "euler": Neuron(LEAK + SYNAPSE + ADAPTATION, ("I += 3",), "v > 1 + w", "v = 0; w += 0.3", method="euler"),
    "subtraction": Neuron(LEAK + SYNAPSE, ("I += 3",), reset="v -= 0.8"),
    "no reset": Neuron(LEAK + SYNAPSE, ("I += 1.5",), reset=None),
    "floor": Neuron(LEAK + SYNAPSE, ("I += 5", "I += -4"), after_integration="v = clip(v, -0.1, inf)"),
    "several spikes": Neuron(LEAK + SYNAPSE, ("I += 25",), reset="v -= clip(ceil(v - 1), 1, 3)"),
    "no leak": Neuron("v : 1", ("v += 0.25",)),
    "firing at threshold": Neuron("v : 1", ("v += 0.25",), "v >= 1"),
    "leaky integrator": Neuron(LEAK + SYNAPSE, ("I += 2", "I += -1"), None, None),
}


def build(option, seed=0):
    """Return the network, with a monitor of the voltage at the end of each step."""
    model = MODELS[option]
    cells = b2.NeuronGroup(
        1,
        model.equations,
        model.method,
        threshold=model.threshold,
        reset=model.reset,
        refractory=model.refractory,
        namespace={"current": b2.TimedArray(CURRENT, DT)},
        dt=DT,
        name="cells",
    )
    if model.after_integration:
        cells.run_regularly(model.after_integration, when="after_groups")
    step, neuron = np.nonzero(np.random.default_rng(seed).random((STEPS, 2)) < 0.1)
    drive = b2.SpikeGeneratorGroup(2, neuron, step * DT, dt=DT, name="drive")
    network = b2.Network(cells, drive, b2.StateMonitor(cells, "v", True, dt=DT, when="end", name="voltage"))
    for train, on_pre in enumerate(model.on_pre):
        synapses = b2.Synapses(drive, cells, on_pre=on_pre, dt=DT, name=f"train{train}")
        synapses.connect(i=train, j=0)
        network.add(synapses)
    if model.threshold:
        network.add(b2.SpikeMonitor(cells, name="spikes"))
    return network
