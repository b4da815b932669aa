"""Single neurons whose behaviour is known from the equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import eventsnn as es


def driven(cells, weight=1.0, dt=1.0, **projection):
    edge = es.Projection("in", "cells", np.array([[weight]]), **projection)
    return es.Network({"in": es.Input(1), "cells": cells}, [edge], dt=dt)


def pulses(steps, *at):
    return es.Spikes(step=at, neuron=[0] * len(at), shape=(steps, 1))


def firing_steps(network, *args, **options):
    return es.simulate(network, *args, **options).spikes["cells"].step.tolist()


@pytest.mark.parametrize(("refractory", "interval"), [(1, 10), (0.3, 3)])
def test_a_refractory_period_never_drifts(refractory, interval):
    network = es.Network({"cells": es.LIF(1, bias=2, refractory=refractory)}, dt=0.1)
    assert firing_steps(network, steps=100_000) == list(range(0, 100_000, interval))


@pytest.mark.parametrize(("receptor", "fired"), [(0, [0, 1, 2]), ("v", [1, 3])])
def test_a_jump_in_voltage_comes_after_the_threshold(receptor, fired):
    network = driven(es.LIF(1, tau_mem=np.inf), 1.1, receptor=receptor)
    assert firing_steps(network, pulses(6, 0, 1, 2)) == fired


@pytest.mark.parametrize("tau_syn", [10, 10 + 1e-9, 10 - 1e-9])
def test_equal_time_constants_give_an_alpha_function(tau_syn):
    cells = es.LIF(1, tau_mem=10, tau_syn=tau_syn, resistance=1, v_threshold=None)
    time = np.arange(1, 41) / 10
    assert_allclose(es.simulate(driven(cells), pulses(40, 0)).output[:, 0], time * np.exp(-time), rtol=1e-8)


@pytest.mark.parametrize("twice", [np.array([[2]]), pulses(1, 0, 0)])
def test_a_count_of_two_is_two_spikes(twice):
    assert firing_steps(driven(es.LIF(1), 0.6), twice) == [0]
    assert firing_steps(driven(es.LIF(1), 0.6), pulses(1, 0)) == []


@pytest.mark.parametrize(
    ("options", "sent", "left"),
    [
        ({}, 1, 0),
        ({"v_reset": -0.5}, 1, -0.5),
        ({"reset": "subtract"}, 1, 2),
        ({"reset": "subtract", "v_drop": 0.25}, 1, 2.75),
        ({"reset": "none"}, 1, 3),
        ({"reset": "subtract", "max_spikes": 9}, 2, 1),
        ({"reset": "subtract", "max_spikes": 9, "fire": ">="}, 3, 0),
        ({"reset": "subtract", "max_spikes": 2, "fire": ">="}, 2, 1),
    ],
)
def test_each_reset(options, sent, left):
    run = es.simulate(driven(es.LIF(1, **options), 3.0), pulses(1, 0), record="cells.v")
    assert (run.output.item(), run.traces["cells.v"].item(), run.counts["cells"].item()) == (sent, left, sent)


@pytest.mark.parametrize(("delay", "steps"), [(0, 0), (0.1, 1), (0.3, 3), (0.26, 3), (20, 200)])
def test_a_delay_rounds_to_the_nearest_step(delay, steps):
    assert firing_steps(driven(es.LIF(1), 2.0, dt=0.1, delay=delay), pulses(400, 5, 150)) == [
        5 + steps,
        150 + steps,
    ]


@pytest.mark.parametrize("density", [0.01, 0.3])
@pytest.mark.parametrize("size", [1, 17, 65, 300])
def test_sparse_and_dense_weights_give_the_same_bits(size, density):
    random = np.random.default_rng(size)
    weights = (random.normal(size=(400, size)) * (random.random((400, size)) < density)).astype(np.float32)
    inputs, cells = random.random((50, 400)) < 0.2, es.LIF(size, v_threshold=None)
    dense, thin = (
        es.simulate(
            es.Network({"in": es.Input(400), "cells": cells}, [es.Projection("in", "cells", w)]), inputs
        )
        for w in (weights, sparse.coo_matrix(weights))
    )
    assert_array_equal(dense.output, thin.output)
    assert_allclose(dense.output[0], inputs[0] @ weights, atol=1e-5)
    assert dense.output.any()


@pytest.mark.parametrize(("dtype", "least"), [("float32", 2.0**-100), ("float64", 2.0**-895)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_decaying_voltage_reaches_zero_without_denormals(dtype, least, sign):
    sizes = abs(es.simulate(driven(es.LIF(1, v_threshold=None), sign), pulses(8000, 0), dtype=dtype).output)
    assert sizes[-1] == 0
    assert least <= sizes[sizes > 0].min() < 1.2 * least


def test_a_dense_input_is_a_time_varying_current():
    dt, tau, omega = 0.01, 20, 0.3
    cells = es.LIF(1, tau_mem=tau, resistance=2, v_threshold=None)
    network = es.Network(
        {"current": es.Input(1), "cell": cells}, [es.Projection("current", "cell", [[1.0]])], dt=dt
    )
    t = dt * np.arange(1, 5001)
    v = es.simulate(network, np.sin(omega * (t - dt / 2))[:, None]).output[:, 0]
    lag = omega * tau
    solution = 2 * (np.sin(omega * t) - lag * (np.cos(omega * t) - np.exp(-t / tau))) / (1 + lag**2)
    assert v == pytest.approx(solution, abs=1e-6)
