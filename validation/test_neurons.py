"""Each option of the dynamics, on one neuron."""

import numpy as np
import pytest
from brian2 import ms
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es

from . import neurons, twins

DT = neurons.DT / ms
ADAPTIVE = {"tau_syn": 4, "adaptation": 0.3, "tau_adapt": 30}
UNLEAKY = {"tau_mem": np.inf, "resistance": None}
# The LIF's settings, and the weight and receptor of each train.
TWINS = {
    "constant current": ({"v_rest": -0.2, "v_init": 0, "resistance": 3, "bias": 0.7}, []),
    "varying current": ({}, []),
    "synaptic current": ({"tau_syn": 4}, [(2, 0), (-0.5, 0)]),
    "current of one step": ({"resistance": None}, [(15 * -np.expm1(-DT / 10), 0)]),
    "equal time constants": ({"tau_mem": 4, "tau_syn": 4}, [(2, 0)]),
    "two receptors": ({"tau_syn": (4, 15)}, [(3, 0), (-0.3, 1)]),
    "voltage jumps": ({}, [(0.7, "v"), (-0.2, "v")]),
    "refractory": ({"tau_syn": 4, "refractory": 2.3}, [(3, 0), (0.3, "v")]),
    "adaptation": (ADAPTIVE, [(3, 0)]),
    "euler": ({**ADAPTIVE, "method": "euler"}, [(3, 0)]),
    "subtraction": ({"tau_syn": 4, "reset": "subtract", "v_drop": 0.8}, [(3, 0)]),
    "no reset": ({"tau_syn": 4, "reset": "none"}, [(1.5, 0)]),
    "floor": ({"tau_syn": 4, "v_min": -0.1}, [(5, 0), (-4, 0)]),
    "several spikes": ({"tau_syn": 4, "reset": "subtract", "max_spikes": 3}, [(25, 0)]),
    "no leak": (UNLEAKY, [(0.25, "v")]),
    "firing at threshold": ({**UNLEAKY, "fire": ">="}, [(0.25, "v")]),
    "leaky integrator": ({"tau_syn": 4, "v_threshold": None}, [(2, 0), (-1, 0)]),
}


@pytest.mark.parametrize("option", neurons.MODELS)
def test_a_neuron_has_the_spikes_and_voltage_of_its_model(option):
    model, (settings, trains) = neurons.build(option), TWINS[option]
    cell = es.LIF(1, **{"resistance": 1, **settings})
    populations = {"drive": es.Input(2), "cells": cell}
    inputs = {"drive": twins.drive_of(model, neurons.STEPS)}
    projections = [
        es.Projection("drive", "cells", weight * np.eye(2)[:, [k]], delay=DT * (to != "v"), receptor=to)
        for k, (weight, to) in enumerate(trains)
    ]
    if option == "varying current":
        populations, inputs = {"drive": es.Input(1), "cells": cell}, neurons.CURRENT[:, None]
        projections = [es.Projection("drive", "cells", [[1.0]])]

    model.run(neurons.STEPS * neurons.DT, namespace={})
    network = es.Network(populations, projections, dt=DT)
    run = es.simulate(network, inputs, record=["cells", "cells.v"], dtype="float64")

    voltage = model["voltage"].v.T
    assert np.ptp(voltage) > 0.5
    assert_allclose(run.traces["cells.v"], voltage, rtol=0, atol=1e-10)
    if cell.spiking:
        assert model["spikes"].num_spikes >= 3
        assert_array_equal(run.spikes["cells"].step, np.rint(model["spikes"].t / neurons.DT))
        assert run.spikes["cells"].count.max() == cell.max_spikes
    if cell.v_min is not None:
        assert voltage.min() == cell.v_min
