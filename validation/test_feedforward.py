"""The engine against a model that shares no code with it, nor with `es.to_brian2`."""

import numpy as np
import pytest
from brian2 import Mohm, ms, mV
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es

from . import feedforward as model


def in_eventsnn(weights, thresholds, method, reset):
    """The same network in ms, mV, nA and MOhm."""
    names = ["input", "hidden", "output"]
    populations = {"input": es.Input(model.SIZES[0])}
    for name, v_threshold in zip(names[1:], thresholds, strict=True):
        populations[name] = es.LIF(
            len(v_threshold),
            tau_mem=model.TAU_M / ms,
            tau_syn=model.TAU_S / ms,
            resistance=model.R / Mohm,
            v_rest=model.E_L / mV,
            v_threshold=v_threshold,
            v_reset=model.V_RESET / mV,
            refractory=model.REFRACTORY / ms,
            method=method,
            reset=reset,
        )
    # Brian2 delivers after it integrates, so its current acts one step after its delay.
    delay = (model.DELAY + model.DT) / ms
    projections = [es.Projection(*names[k : k + 2], matrix, delay=delay) for k, matrix in enumerate(weights)]
    return es.Network(populations, projections, dt=model.DT / ms)


@pytest.mark.parametrize(("method", "reset"), [("exact", "value"), ("exact", "subtract"), ("euler", "value")])
def test_the_engine_gives_the_spikes_and_voltages_of_the_model(method, reset):
    (neuron, step), weights, thresholds = drawn = model.draw(seed=0)
    monitors = model.run(*drawn, method, reset)

    spikes = es.Spikes(step=step, neuron=neuron, shape=(round(model.DURATION / model.DT), model.SIZES[0]))
    network = in_eventsnn(weights, thresholds, method, reset)
    run = es.simulate(network, spikes, record=["hidden", "hidden.v", "output", "output.v"], dtype="float64")

    for name, (fired, voltage) in zip(["hidden", "output"], monitors, strict=True):
        assert fired.num_spikes > 20
        assert_array_equal(run.spikes[name].step, np.rint(fired.t / model.DT))
        assert_array_equal(run.spikes[name].neuron, fired.i[:])
        assert_allclose(run.traces[f"{name}.v"], voltage.v.T / mV, rtol=0, atol=1e-9)
