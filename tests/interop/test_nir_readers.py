"""Our NIR files in NIR's own reader."""

import h5py
import nir
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import random_network

import eventsnn as es
from eventsnn.interop import nir_plan
from eventsnn.scenario import load_scenario

IN_NIR = (
    *("cycles", "skips", "shuffled", "several_inputs", "integrators", "sparse", "repeats", "conv", "delays"),
    *("synapse_delays", "projection_biases", "currents", "resistance", "euler", "offsets", "resets", "dt"),
)


def written(network, folder):
    nir.write(folder / "model.nir", es.to_nir(network))
    return folder / "model.nir"


def convolution(window, stride=1, padding=0, groups=1, shape=(7, 8, 4), maps=6):
    kernel = np.random.default_rng(0).normal(0.2, 0.4, (*window, shape[2] // groups, maps))
    conv = es.Conv(kernel, shape, stride, padding, groups)
    populations = {"in": es.Input(conv.shape[0]), "map": es.LIF(conv.shape[1]), "out": es.LIF(1)}
    last = es.Projection("map", "out", np.full((conv.shape[1], 1), 0.3))
    return es.Network(populations, [es.Projection("in", "map", conv), last])


def test_the_architecture_of_mnist_conv_opens_in_nir_and_comes_back_as_it_was(tmp_path):
    layers = load_scenario("mnist-conv").network
    network = es.feedforward([(28, 28, 1), *layers.hidden, 10], reset=layers.reset)
    pixels = np.random.default_rng(0).random((1, 4, 784), np.float32)

    path = written(network, tmp_path)

    maps = [nir.read(path).nodes[f"hidden{k}"].output_type["output"].tolist() for k in range(1, 6)]
    assert maps == [[32, 24, 24], [32, 12, 12], [64, 8, 8], [64, 4, 4], [256]]
    again = es.load(path)
    assert {part.values.shape for part in network.projections} <= {p.values.shape for p in again.projections}
    assert es.simulate(network, pixels).output.any()
    assert_allclose(es.simulate(again, pixels).output, es.simulate(network, pixels).output, atol=1e-4)


@pytest.mark.parametrize(
    ("window", "options", "kind"),
    [
        ((3, 3), {"groups": 2}, nir.Conv2d),
        ((1, 3), {}, nir.Conv2d),
        ((5, 3), {"groups": 2, "stride": (1, 2), "padding": (2, 0)}, nir.Conv2d),
        ((2, 3), {"stride": 2}, nir.Conv2d),
        ((3, 2), {"stride": 2, "padding": 1}, nir.Conv2d),
        ((1, 2), {}, nir.Affine),
    ],
)
def test_groups_and_kernels_that_are_not_square_open_in_nir(tmp_path, window, options, kind):
    network = convolution(window, **options)

    assert es.export.write(network, tmp_path, formats=["nir"]).passed

    assert isinstance(nir.read(tmp_path / "model.nir").nodes["in_to_map"], kind)
    if kind is nir.Conv2d:
        ours, again = network.projections[0].weights, es.load(tmp_path / "model.nir").projections
        assert any(np.array_equal(part.values, ours.kernel) for part in again)


def with_a_bias_each(network):
    """As training leaves it."""
    random, cells = np.random.default_rng(1), network.populations
    drawn = {name: random.normal(0.05, 0.1, one.size).astype(np.float32) for name, one in cells.items()}
    biased = {name: one.replace(bias=drawn[name]) for name, one in cells.items() if isinstance(one, es.LIF)}
    return network.replace(populations={**cells, **biased})


def test_mnist_conv_with_a_bias_for_each_neuron_stays_small(tmp_path):
    layers = load_scenario("mnist-conv").network
    network = with_a_bias_each(es.feedforward([(28, 28, 1), *layers.hidden, 10], reset=layers.reset))

    assert es.export.write(network, tmp_path, formats=["nir"]).passed

    stored = sum(
        np.size(getattr(node, "weight", ())) for node in nir.read(tmp_path / "model.nir").nodes.values()
    )
    assert stored < 2 * sum(part.values.size for part in network.projections)


@pytest.mark.parametrize("shape", [(40, 40, 2), (40, 41, 2), (70, 48, 1), (20, 61, 2), (64, 9, 8)])
@pytest.mark.parametrize("neuron", [{}, {"tau_mem": np.inf}, {"tau_syn": 3}], ids=str)
def test_a_large_map_of_any_shape_keeps_a_bias_for_each_neuron(tmp_path, shape, neuron):
    network = with_a_bias_each(es.feedforward([shape, "12c3", "2c1", 4], **neuron))

    assert es.export.write(network, tmp_path, formats=["nir"]).passed

    assert isinstance(nir.read(tmp_path / "model.nir").nodes["hidden1_to_hidden2"], nir.Conv2d)
    assert len(es.load(tmp_path / "model.nir").projections) == len(network.projections) + (shape[2] > 1)


@pytest.mark.parametrize("delay", [1, 3])
def test_a_branch_for_the_biases_goes_with_loops_and_delays(tmp_path, monkeypatch, delay):
    monkeypatch.setattr(nir_plan, "MAX_MATRIX_WEIGHTS", 0)
    conv = es.Conv(np.random.default_rng(0).normal(0.1, 0.3, (3, 3, 2, 2)), (5, 6, 2), padding=1)
    parts = [
        es.Projection("map", "map", conv, delay=delay),
        es.Projection("in", "map", conv, delay=delay - 1),
    ]
    network = with_a_bias_each(es.Network({"in": es.Input(60), "map": es.LIF(60)}, parts))

    assert es.export.write(network, tmp_path, formats=["nir"]).passed
    assert "map_bias" in nir.read(tmp_path / "model.nir").nodes


def test_a_file_with_matrices_passes_the_check_of_a_network_that_now_gets_branches(tmp_path, monkeypatch):
    network = with_a_bias_each(es.feedforward([(8, 8, 2), "3c3", "p2", 4]))
    written(network, tmp_path)
    monkeypatch.setattr(nir_plan, "MAX_MATRIX_WEIGHTS", 0)

    assert es.export.verify(network, tmp_path, formats=["nir"]).passed


def test_each_projection_comes_back_with_its_own_bias():
    parts = [es.Projection(source, "cells", np.eye(2), delay=1) for source in ("in", "cells")]
    graph = es.to_nir(es.Network({"in": es.Input(2), "cells": es.LIF(2)}, parts))
    graph.nodes["in_to_cells"].bias[:], graph.nodes["cells_to_cells"].bias[:] = 0.25, 0.5

    biases = {part.source: np.max(part.bias) for part in es.load(graph).projections}

    assert biases == {"in": 0.25, "cells": 0.5}


def test_a_small_map_with_a_bias_for_each_neuron_stays_a_chain():
    graph = es.to_nir(with_a_bias_each(es.feedforward([(8, 8, 2), "3c3", 4])))

    assert len(graph.edges) == len(graph.nodes) - 1


@pytest.mark.parametrize("target", ["speck", "spinnaker2"])
def test_a_branch_for_the_biases_fits_no_importer_of_a_chip(target):
    network = es.feedforward([(40, 40, 2), "8c3", 4])

    assert "biases" not in es.check_fit(network, target).refusal
    assert "biases that differ within a channel" in es.check_fit(with_a_bias_each(network), target).refusal


def test_weights_that_another_program_put_between_the_groups_are_read(tmp_path):
    path = written(convolution((1, 1), groups=2, shape=(1, 1, 2), maps=2), tmp_path)
    with h5py.File(path, "r+") as stored:
        stored["node/nodes/in_to_map/weight"][...] = np.reshape([[0, 2], [0, 0]], (2, 2, 1, 1))

    assert_array_equal(es.simulate(es.load(path), [[0, 1]]).counts["map"], [1, 0])


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_open_in_nir_with_all_their_populations(tmp_path, seed):
    network = random_network(seed, only=IN_NIR)

    assert set(network.populations) <= set(nir.read(written(network, tmp_path)).nodes)


def test_a_network_whose_shapes_nir_cannot_find_is_refused():
    loop = es.Network({"a": es.LIF(2, v_rest=2)}, [es.Projection("a", "a", np.eye(2), delay=1)])

    with pytest.raises(es.UnsupportedError, match=r"nir\.read would refuse.*from an Input"):
        es.to_nir(loop)


def test_the_check_fails_a_file_that_only_we_can_read(tmp_path):
    network = convolution((3, 3))
    with h5py.File(written(network, tmp_path), "r+") as stored:
        stored["node/nodes/in_to_map/input_shape"][0] = 9
    es.load(tmp_path / "model.nir")

    with pytest.raises(es.FileError, match=r"nir\.read refuses.*type mismatch"):
        es.export.verify(network, tmp_path, formats=["nir"])


@pytest.mark.parametrize(("reset", "kind"), [("value", nir.AvgPool2d), ("subtract", nir.SumPool2d)])
def test_a_mean_is_pooled_as_the_readers_with_that_reset_know_it(tmp_path, reset, kind):
    network = es.feedforward(
        [(6, 6, 2), "3c3", "p2", 4], activation=["lif", "linear"], output_activation="lif", reset=reset
    )

    assert es.export.write(network, tmp_path, formats=["nir"]).passed
    assert isinstance(nir.read(tmp_path / "model.nir").nodes["hidden2"], kind)


@pytest.mark.parametrize("layers", [["3c3"], [8]])
def test_events_that_know_their_picture_give_the_same_spikes_after_the_round_trip(tmp_path, layers):
    from eventsnn.model import ImageLayout

    network = es.feedforward([(4, 5, 2), *layers, 3], readout="count")
    events = es.Spikes.from_dense(np.random.default_rng(0).random((30, 40)) < 0.3)
    events = events.replace(layout=ImageLayout(4, 5, 2, channels_first=layers == [8]))

    assert es.export.write(network, tmp_path, events, formats=["nir"]).passed

    expected = es.simulate(network, events).output
    assert expected.any()
    assert_array_equal(es.simulate(es.load(tmp_path / "model.nir"), events).output, expected)
