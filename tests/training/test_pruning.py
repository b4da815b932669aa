"""Pruning to a sparsity or a fan-out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import eventsnn as es

NETWORK = es.feedforward([64, 32, 10], encoder=es.Poisson(10))


@pytest.fixture(scope="module")
def digits():
    return es.load_dataset("digits")


def synapses(network):
    return sum(edge.values.size for edge in network.projections)


def test_gradual_pruning_reaches_its_sparsity_and_beats_one_cut(digits):
    trained = es.train(NETWORK, digits, epochs=10).network
    fit = es.train(trained, digits, sparsity=0.85, batches=600, snapshot_every=60, learning_rate=0.01)
    cut = es.train(trained, digits, sparsity=0.85, epochs=0).network

    counts = [synapses(network) for network in fit.snapshots.values()]
    assert counts[0] == 2368
    assert (np.diff(counts[:7]) < 0).all()
    assert counts[6:] == [synapses(cut)] * 5 == [355] * 5
    assert all(sparse.issparse(edge.weights) for edge in fit.network.projections)
    accuracy = es.evaluate(fit.network, digits.validation).accuracy
    assert accuracy == fit.history[-1].validation_accuracy
    assert accuracy > es.evaluate(cut, digits.validation).accuracy + 0.1


def test_the_largest_weights_stay_with_their_delays(digits):
    random = np.random.default_rng(0)
    first = NETWORK.projections[0].replace(delay=random.integers(0, 4, (64, 32)))
    network = NETWORK.replace(projections=[first, NETWORK.projections[1]])
    pruned = es.train(network, digits, fan_out=10, epochs=0).network.projections[0]

    kept = abs(first.weights) >= np.sort(abs(first.weights))[:, [-10]]
    assert_array_equal(pruned.weights.toarray(), first.weights * kept)
    assert_array_equal(pruned.delay.toarray(), first.delay * kept)


def test_a_fan_out_counts_all_of_a_neurons_projections_and_spares_frozen_ones(digits):
    network = es.feedforward([64, 32, 10], encoder=es.Poisson(10), recurrent=True, density=0.5)
    incoming, loop, outgoing = es.train(
        network, digits, fan_out=14, freeze="hidden1->output", batches=20
    ).network.projections

    assert np.diff(incoming.weights.indptr).max() == 14
    assert set(np.diff(loop.weights.indptr)) == {4}
    assert_array_equal(outgoing.weights, network.projections[2].weights)
    with pytest.raises(es.SettingError, match="'hidden1' allows 10 synapses, but 10 are frozen"):
        es.train(network, digits, fan_out=10, freeze="hidden1->output")


def test_large_weights_from_silent_inputs_go_first(digits):
    silent = ~digits.train.x.reshape(-1, 64).any(axis=0)
    first, second = NETWORK.projections
    network = NETWORK.replace(projections=[first.replace(weights=first.weights + silent[:, None]), second])
    pruned = es.train(network, digits, sparsity=0.5, batches=100).network.projections[0]
    assert silent.any()
    assert not np.diff(pruned.weights.indptr)[silent].any()


def test_a_layer_of_small_weights_is_not_pruned_away(digits):
    first, second = NETWORK.projections
    network = NETWORK.replace(projections=[first, second.replace(weights=second.weights * 1e-4)])
    assert es.train(network, digits, sparsity=0.95, epochs=0).network.projections[1].values.size > 20


@pytest.mark.parametrize("early", [{"stop_loss": 100}, {"patience": 1}])
def test_training_does_not_stop_before_the_network_is_sparse(digits, early):
    fit = es.train(NETWORK, digits, sparsity=0.9, batches=200, validate_every=10, **early)
    assert synapses(fit.network) == 236


@pytest.mark.parametrize(
    "setting", [{"sparsity": 1}, {"sparsity": 90}, {"fan_out": 0}, {"fan_out": "target"}]
)
def test_an_impossible_amount_is_named(digits, setting):
    with pytest.raises(es.SettingError, match=next(iter(setting))):
        es.train(NETWORK, digits, **setting)
