"""What docs/from-snntorch.md says of snnTorch's neurons. `make check-pytorch` runs this."""

import numpy as np
import pytest

import eventsnn as es

snn = pytest.importorskip("snntorch", reason="needs snnTorch: make check-pytorch")
torch = pytest.importorskip("torch")

ALPHA, BETA, THRESHOLD = 0.75, 0.875, 1.5
RESETS = {
    "subtract": {"reset": "subtract", "v_drop": THRESHOLD / BETA},
    "zero": {},
    "none": {"reset": "none"},
}


@pytest.mark.parametrize("mechanism", RESETS)
@pytest.mark.parametrize("kind", ["Leaky", "Synaptic", "RLeaky"])
def test_a_neuron_gives_snntorch_s_spikes(kind, mechanism):
    random = np.random.default_rng(0)
    currents, loop = random.normal(0.1, 0.6, (4, 200, 12)), random.normal(0, 0.2, (12, 12))
    theirs = {"beta": BETA, "threshold": THRESHOLD, "reset_mechanism": mechanism, "init_hidden": True}
    ours = {"tau_mem": -1 / np.log(BETA), "v_threshold": THRESHOLD, **RESETS[mechanism]}
    projections = [es.Projection("input", "cells", np.eye(12))]
    if kind == "Synaptic":
        theirs["alpha"] = ALPHA
        ours["tau_syn"] = -1 / np.log(ALPHA)
    if kind == "RLeaky":
        theirs["linear_features"] = 12
        projections.append(es.Projection("cells", "cells", loop, delay=1))
    if mechanism == "zero" and kind != "Leaky":
        ours["refractory"] = 2
    layer = getattr(snn, kind)(**theirs)

    with torch.no_grad():
        if kind == "RLeaky":
            layer.recurrent.weight[:], layer.recurrent.bias[:] = torch.tensor(loop.T), 0
        expected = torch.stack([layer(step) for step in torch.tensor(currents).float().unbind(1)], 1).numpy()
    network = es.Network({"input": es.Input(12), "cells": es.LIF(12, **ours)}, projections)

    assert 0.01 < expected.mean() < 0.9
    np.testing.assert_array_equal(es.simulate(network, currents).output, expected)
