"""Several synapses on one pair of neurons, on their way to integers and to a chip."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import eventsnn as es
from eventsnn.export import reader

SPIKES = (np.random.default_rng(0).random((2, 40, 12)) < 0.3).astype(np.uint8)
CHIPS = {"generic": {}, "loihi": {}, "xylo-audio2": {"reset": "subtract", "max_spikes": 31}}


def whole(target="generic"):
    return es.feedforward([12, 20, 4], tau_syn=3, **CHIPS[target])


def in_halves(network, delays=(0, 0)):
    """Each synapse of the first projection as two."""
    first, *others = network.projections
    entries = sparse.coo_array(first.weights)
    values = np.concatenate(
        [entries.data - entries.data // 2, entries.data // 2]
        if network.arithmetic
        else [entries.data / 2] * 2
    )
    weights = sparse.coo_array((values, np.tile(entries.coords, 2)), shape=entries.shape)
    delay = first.delay_range[0] + np.repeat(delays, entries.nnz)
    return network.replace(projections=[first.replace(weights=weights, delay=delay), *others])


@pytest.mark.parametrize("target", CHIPS)
def test_synapses_with_one_delay_are_added_up_before_rounding(target):
    network = in_halves(whole(target))

    found, expected = (es.quantize(one, SPIKES, target=target) for one in (network, whole(target)))

    assert not found.projections[0].has_repeats
    assert_array_equal(found.projections[0].weights.toarray(), expected.projections[0].weights)
    assert str(es.check_fit(network, target)) == str(es.check_fit(whole(target), target))
    assert es.quantization.cost(network, found, SPIKES).layers["hidden1"].weights == 12 * 20


def test_synapses_with_two_delays_count_twice_and_lavas_file_refuses_them(tmp_path):
    chip = es.quantize(in_halves(whole(), (0, 2)), SPIKES, target="loihi")

    assert {limit.what: limit.needs for limit in es.check_fit(chip, "loihi").limits}["fan-in"] == 2 * 12
    assert es.export.write(chip, tmp_path / "params", SPIKES, formats=["params"]).passed
    with pytest.raises(es.UnsupportedError, match="'input' -> 'hidden1' has several synapses on one pair"):
        es.export.write(chip, tmp_path / "netx", SPIKES, formats=["netx"])


def test_integer_synapses_are_never_added_up_past_their_width(tmp_path):
    weights = sparse.coo_array((np.full(24, 100, np.int8), (np.arange(24) // 2, np.zeros(24, int))))
    network = es.Network(
        {"in": es.Input(12), "out": es.IntegerLIF(1, v_decay=0, v_threshold=None)},
        [es.Projection("in", "out", weights)],
        arithmetic=es.Arithmetic(weight_bits=8),
    )

    assert_array_equal(es.simulate(network, SPIKES).output[..., 0], 200 * SPIKES.sum(axis=2))
    result = es.export.write(network, tmp_path, SPIKES, formats=["params", "onnx", "c", "fpga"])
    assert result.passed, str(result)


def test_xylos_rule_refuses_integer_repeats(tmp_path):
    chip = es.quantize(in_halves(whole("xylo-audio2")), SPIKES, target="xylo-audio2")
    es.export.write(chip, tmp_path, SPIKES, formats=["params"])
    file = json.loads((tmp_path / "params.json").read_text())
    file["projections"][0]["targets"][:2] = 0, 0

    with pytest.raises(es.UnsupportedError, match="several synapses on a pair"):
        es.simulate(in_halves(chip), SPIKES)
    with pytest.raises(reader.FormatError, match="one synapse for a pair"):
        reader.Model(file)


def test_operations_count_synapses_and_sparsity_counts_pairs():
    once, twice = (es.cost(one, SPIKES) for one in (whole(), in_halves(whole())))

    assert twice.connection_sparsity == 0
    assert twice.operations.projections[0].acs == 2 * once.operations.projections[0].acs
