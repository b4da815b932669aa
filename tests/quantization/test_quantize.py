import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import random_input, random_network

import eventsnn as es
from eventsnn.quantization import cost, input_limit

ONES = np.ones((10, 2), int)


def chain(*populations, weights=0.6, **network):
    """Two inputs, then these populations of two neurons, one after another."""
    named = {"in": es.Input(2)} | {f"p{k}": population for k, population in enumerate(populations)}
    pairs = zip(named, list(named)[1:], strict=False)
    return es.Network(named, [es.Projection(a, b, np.ones((2, 2)) * weights) for a, b in pairs], **network)


@pytest.mark.parametrize("seed", range(12))
def test_at_16_bits_a_random_network_keeps_its_spikes(seed):
    network = random_network(seed, real_input=False, integrators=False, rate=False)
    inputs = random_input(network, seed, batch=10, steps=20)

    chip = es.quantize(network, inputs, bits=16)

    layers = cost(network, chip, inputs).layers.values()
    assert sum(layer.spikes_changed for layer in layers) <= 0.01 * sum(layer.spikes for layer in layers) > 0
    assert max(layer.weight_error for layer in layers) < 1e-3
    assert not any(layer.saturations for layer in layers)


def test_every_width_fits_and_more_bits_lose_less():
    network = es.feedforward([30, 20, 4])
    inputs = random_input(network, steps=10)
    errors = []
    for bits in (2, 3, 4, 6, 8, 12, 16):
        chip = es.quantize(network, inputs, bits=bits, compensate=False)
        assert abs(chip.projections[0].values).max() == 2 ** (bits - 1) - 1 or bits == 16
        errors.append(cost(network, chip, inputs).layers["hidden1"].weight_error)

    assert errors == sorted(errors, reverse=True)
    assert errors[0] < 0.5
    assert errors[4] < 0.006


def test_neurons_of_very_different_sizes_each_get_their_own_scale():
    sizes = np.array([1e-3, 1, 1e3])
    weights = np.random.default_rng(0).normal(0.1, 0.2, (20, 1)) * sizes
    network = es.Network(
        {"in": es.Input(20), "cells": es.LIF(3, v_threshold=sizes), "out": es.LIF(1)},
        [es.Projection("in", "cells", weights)],
    )
    inputs = random_input(network, batch=None)

    counts = es.simulate(es.quantize(network, inputs), inputs).counts["cells"]

    assert counts.min() > 5
    assert_allclose(counts, es.simulate(network, inputs).counts["cells"], atol=1)


def test_the_output_shares_one_scale_and_keeps_its_ends():
    network = chain(es.LIF(2, v_threshold=None), weights=[0.01, 3], readout="peak", classes=["a", "b"])
    network = network.replace(encoder=es.Poisson(9), scaling=es.Scaling(0, 0.1))
    data = es.Dataset(np.array([[9, 2], [5, 10]]), [0, 1])

    chip = es.quantize(network, data)

    scale = chip.populations["p0"].v_scale
    assert scale.shape == ()
    assert_allclose(es.scores(chip, data.x) * scale, es.scores(network, data.x), rtol=0.01)
    assert (chip.readout, chip.classes, chip.encoder) == ("peak", ("a", "b"), es.Poisson(9))


@pytest.mark.parametrize("bits", [2, 8, 16])
@pytest.mark.parametrize("where", ["neuron", "projection"])
def test_a_large_bias_beside_a_tiny_weight_survives(bits, where):
    network = es.Network(
        {"in": es.Input(1), "cell": es.LIF(1, bias=0.9 * (where == "neuron"))},
        [es.Projection("in", "cell", [[0.001]], bias=0.9 if where == "projection" else None)],
    )
    silence = np.zeros((6, 1), int)

    chip = es.quantize(network, silence, bits=bits)

    assert_array_equal(es.simulate(chip, silence).spikes["cell"].step, [1, 3, 5])


def test_round_weights_keep_their_ties_with_the_threshold():
    network = chain(es.LIF(2, tau_mem=np.inf), weights=[0.125, 0.25])

    assert_array_equal(
        es.simulate(es.quantize(network, ONES), ONES).output, es.simulate(network, ONES).output
    )


def test_slow_time_constants_keep_their_leak():
    network = chain(es.LIF(2, tau_mem=1e5, v_threshold=None, v_init=1), weights=0.0)
    silence = np.zeros((5000, 2), int)

    chip = es.quantize(network, silence)

    assert_allclose(
        es.simulate(chip, silence).output[-1] * chip.populations["p0"].v_scale, np.exp(-0.05), 1e-3
    )


def test_long_steps_with_currents_still_fire():
    network = es.feedforward([12, 128, 7], dt=50, tau_mem=160, tau_syn=65, readout="count")
    inputs = random_input(network, steps=20)

    layers = cost(network, es.quantize(network, inputs), inputs).layers

    assert all(layer.spikes_changed < 0.2 * layer.spikes for layer in layers.values())


def test_sums_cannot_overflow_up_to_the_stated_count():
    network = es.Network(
        {"in": es.Input(70_000), "sum": es.LIF(1, v_threshold=None)},
        [es.Projection("in", "sum", np.ones((70_000, 1)))],
    )
    inputs = np.ones((1, 70_000), int)

    chip = es.quantize(network, inputs, bits=16)

    limit = input_limit(chip)
    assert limit >= 16
    assert limit * chip.projections[0].values.sum(dtype=int) < 2**31
    assert es.simulate(chip, inputs * limit).output.min() > 0
    with pytest.raises(es.DataError, match="overflow"):
        es.simulate(chip, inputs * (limit + 1))


@pytest.mark.parametrize("bits", [2, 8])
@pytest.mark.parametrize("size", [2, 3])
def test_pooling_is_exact(bits, size, tmp_path):
    pool = es.Conv.pool((6, 6, 2), size)
    pooled = pool.shape[1]
    network = es.Network(
        {"in": es.Input(72), "pool": es.Rate(pooled, "linear"), "out": es.LIF(2)},
        [es.Projection("in", "pool", pool), es.Projection("pool", "out", np.full((pooled, 2), 0.2))],
    )
    inputs = random_input(network, counts=False, steps=10)

    chip = es.quantize(network, inputs, bits=bits)

    assert_allclose(
        es.simulate(chip, inputs).spikes["pool"].to_dense(),
        es.simulate(network, inputs, record=["pool"]).spikes["pool"].to_dense() * size**2,
        atol=1e-5,
    )
    assert es.export.write(chip, tmp_path, inputs).passed


@pytest.mark.parametrize(("bits", "error"), [(8, 0.03), (16, 0.002)])
@pytest.mark.parametrize("last", ["linear", "relu"])
def test_an_ordinary_network_keeps_its_values(bits, error, last, tmp_path):
    random = np.random.default_rng(0)
    rates = {"a": es.Rate(30, bias=random.normal(size=30)), "b": es.Rate(30), "c": es.Rate(30, last, 0.5)}
    projections = [es.Projection(a, b, random.normal(0, 0.3, (30, 30))) for a, b in ("ia", "ab", "bc")]
    network = es.Network({"i": es.Input(30)} | rates, projections)
    inputs = random_input(network, steps=10)

    chip = es.quantize(network, inputs, bits=bits)

    expected = es.simulate(network, inputs).output
    found = es.simulate(chip, inputs).output * chip.populations["c"].v_scale
    assert_allclose(found, expected, atol=error * abs(expected).max())
    assert max(layer.weight_error for layer in cost(network, chip, inputs).layers.values()) < error
    assert es.export.write(chip, tmp_path, inputs).passed


def test_cost_counts_what_was_clipped_zeroed_and_saturated():
    weights = np.array([[1.0] * 30 + [3, 0.01]]).T
    network = es.Network(
        {"in": es.Input(32), "sum": es.LIF(1, tau_mem=np.inf, v_threshold=None)},
        [es.Projection("in", "sum", weights)],
    )
    chip = es.quantize(network, np.ones((2, 32), int), bits=2, compensate=False)

    found = cost(network, chip, np.ones((100, 32), int))

    layer = json.loads(json.dumps(found.summary()))["layers"]["sum"]
    assert (layer["weights"], layer["weights_clipped"], layer["weights_zeroed"]) == (32, 1, 1)
    assert 50 < layer["saturations"] < 100
    assert "sum" in str(found)


def test_cost_counts_the_predictions_that_changed():
    network = es.feedforward([10, 30, 5], encoder=es.Poisson(10))
    x = np.random.default_rng(0).random((100, 10))
    data = es.Dataset(x, np.maximum(es.predict(network, x), 0))
    chip = es.quantize(network, data, bits=2)

    found = cost(network, chip, data)

    assert found.predictions_changed == (es.predict(chip, x) != es.predict(network, x)).sum() > 0
    assert found.accuracy_integer == np.mean(es.predict(chip, x) == data.y) < found.accuracy_float
    assert json.loads(json.dumps(found.summary()))["samples"] == 100
    with pytest.raises(es.SettingError, match="float network first"):
        cost(chip, network, data)


def test_per_neuron_thresholds_and_floors_survive_a_new_process(tmp_path):
    network = chain(es.LIF(2, v_threshold=[0.7, 1.4], v_min=-0.5), weights=[[0.5], [-2]])
    inputs = random_input(network) * [2, 1]
    np.save(tmp_path / "inputs.npy", inputs)
    networks = {"float": network, "integer": es.quantize(network, inputs)}
    for name, one in networks.items():
        one.save(tmp_path / name)
    script = """
import numpy as np, eventsnn as es
for name in ("float", "integer"):
    network, inputs = es.load(name), np.load("inputs.npy")
    np.savez(name, spikes=es.simulate(network, inputs).output, answers=es.predict(network, inputs))
"""

    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    for name, one in networks.items():
        found = np.load(tmp_path / f"{name}.npz")
        assert found["spikes"].any()
        assert_array_equal(found["spikes"], es.simulate(one, inputs).output)
        assert_array_equal(found["answers"], es.predict(one, inputs))


def drowned():
    network = chain(es.LIF(2))
    return network.replace(
        projections=[*network.projections, es.Projection("p0", "p0", np.eye(2) * 1e-4, delay=1)]
    )


@pytest.mark.parametrize(
    ("network", "data", "options", "words"),
    [
        (chain(es.Rate(2, "tanh"), es.Rate(2, "softmax")), ONES, {}, "'p0' is a tanh.*'p1' is a softmax"),
        (chain(es.Rate(2, bias=-9), es.LIF(2)), ONES, {}, "'p0' sends nothing"),
        (chain(es.LIF(2), background=[es.Background("p0", 5, 1)]), ONES, {}, "Background of 'p0'"),
        (chain(es.LIF(2), scaling=es.Scaling(0, 1)), ONES, {}, "no encoder"),
        (chain(es.LIF(2)), ONES / 2, {}, "'in' carries 0.5"),
        (chain(es.LIF(2, bias=1e-12)), ONES, {}, "'p0': bias"),
        (chain(es.LIF(2, tau_mem=1e12)), ONES, {}, "'p0': tau_mem"),
        (drowned(), ONES, {}, "'p0' -> 'p0'.*rounds to 0"),
        (chain(es.LIF(2)), None, {}, "data is None"),
        (chain(es.LIF(2)), ONES * np.nan, {}, "finite"),
        (chain(es.LIF(2)), np.ones((4, 3)), {}, "2 input neurons"),
        (chain(es.LIF(2)), ONES, {"bits": 1}, "bits is 1"),
        (chain(es.LIF(2)), ONES, {"bits": 17}, "bits is 17"),
        (chain(es.LIF(2)), ONES, {"target": "genric"}, "Did you mean 'generic'"),
        (None, ONES, {}, "not a NoneType"),
    ],
)
def test_what_has_no_integer_form_is_refused_by_name(network, data, options, words):
    with pytest.raises(es.Error, match=words):
        es.quantize(network, data, **options)


def test_a_quantised_network_is_not_quantised_again():
    with pytest.raises(es.UnsupportedError, match="already"):
        es.quantize(es.quantize(chain(es.LIF(2)), ONES), ONES)


@pytest.mark.parametrize("bits", [3, 8])
def test_threads_change_no_bit(tmp_path, bits):
    network, inputs = es.feedforward([20, 30, 3]), np.random.default_rng(0).poisson(0.3, (9, 20, 20))
    one, two = (
        es.quantize(network, inputs, bits=bits, threads=n).save(tmp_path / f"{n}.esnn") for n in (1, 2)
    )
    assert one.read_bytes() == two.read_bytes()
    with pytest.raises(es.SettingError, match="threads"):
        es.quantize(network, inputs, threads=0)


def test_the_cost_matches_classes_by_name():
    edge = es.Projection("in", "out", np.eye(2))
    network = es.Network({"in": es.Input(2), "out": es.LIF(2, v_threshold=None)}, [edge], classes=["a", "b"])
    data = es.Dataset(np.eye(2)[:, None], [1, 0], classes=["b", "a"])
    found = cost(network, es.quantize(network, data), data)
    assert found.accuracy_float == found.accuracy_integer == 1


def test_a_data_set_feeds_several_inputs_side_by_side(tmp_path):
    edges = [es.Projection("a", "out", np.ones((2, 2))), es.Projection("b", "out", [[0.3, 0.6]])]
    network = es.Network({"a": es.Input(2), "b": es.Input(1), "out": es.LIF(2)}, edges)
    data = es.Dataset(np.random.default_rng(0).poisson(0.5, (4, 9, 3)), np.zeros(4))
    assert es.export.write(es.quantize(network, data), tmp_path, data, formats="params").passed
