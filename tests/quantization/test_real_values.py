import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_networks import random_input, random_network

import eventsnn as es
from eventsnn.quantization import cost, input_limit


def signed_chain(sender, **projection):
    """The sender feeds a linear Rate through positive weights alone, which makes that one signed too."""
    random = np.random.default_rng(0)
    populations = {
        "in": es.Input(12),
        "a": sender,
        "a+": es.Rate(6, "linear"),
        "out": es.LIF(3, v_threshold=None),
    }
    return es.Network(
        populations,
        [
            es.Projection("in", "a", random.normal(0, 0.3, (12, 8))),
            es.Projection("a", "a+", random.random((8, 6)), bias=0.5, **projection),
            es.Projection("a+", "out", random.normal(0, 1, (6, 3))),
        ],
    )


@pytest.mark.parametrize("sender", [es.LIF(8, v_threshold=None), es.Rate(8, "linear", -0.2)], ids=repr)
@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.03), (16, 0.002)])
def test_signed_values_reach_other_populations(sender, bits, tolerance, tmp_path):
    network = signed_chain(sender, delay=2)
    inputs = random_input(network, steps=20)
    run = es.simulate(network, inputs, record=["a", "a+", "out"])
    assert run.spikes["a"].count.min() < 0 < run.spikes["a"].count.max()
    assert run.spikes["a+"].count.min() < 0

    chip = es.quantize(network, inputs, bits=bits)

    found = es.simulate(chip, inputs).output * chip.populations["out"].v_scale
    assert_allclose(found, run.output, atol=tolerance * abs(run.output).max())
    assert input_limit(chip) > 0
    layers = cost(network, chip, inputs).layers
    assert list(layers) == ["a", "a+", "out"]
    assert not any(layer.saturations for layer in layers.values())
    assert max(layer.weight_error for layer in layers.values()) < tolerance / 3
    assert cost(network, chip, inputs * 8).layers["a"].saturations
    assert es.export.write(chip, tmp_path, inputs).passed


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_with_integrators_quantise_and_export(seed, tmp_path):
    network = random_network(seed, real_input=False, rate=False)
    inputs = random_input(network, seed, batch=4, steps=15)

    chip = es.quantize(network, inputs, bits=16)

    layers = cost(network, chip, inputs).layers.values()
    assert sum(layer.spikes_changed for layer in layers) <= 0.05 * sum(layer.spikes for layer in layers)
    assert es.export.write(chip, tmp_path, inputs, formats=["params"]).passed


def test_weights_on_currents_survive_beside_weights_on_spikes():
    network = es.feedforward([12, 16, 3], encoder=es.Constant(10), recurrent=True, tau_syn=3)
    data = es.Dataset(np.random.default_rng(0).random((20, 12)), np.zeros(20, int))

    layer = cost(network, es.quantize(network, data, bits=8), data).layers["hidden1"]

    assert layer.weight_error < 0.01
    assert layer.weights_zeroed < 0.03 * layer.weights
    assert layer.spikes_changed < 0.3 * layer.spikes
