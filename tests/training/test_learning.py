import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es


@pytest.fixture(scope="module")
def digits():
    return es.load_dataset("digits")


@pytest.mark.parametrize(
    ("hidden", "network", "settings", "floor"),
    [
        ([64], {}, {}, 0.93),
        ([64], {"readout": "count"}, {}, 0.88),
        ([64], {}, {"optimizer": "sgd"}, 0.9),
        ([64], {"readout": "count", "tau_syn": 5}, {"optimizer": "sgd"}, 0.9),
        ([64], {"resistance": 1, "v_rest": -70, "v_reset": -70, "v_threshold": -50}, {}, 0.9),
        ([64] * 4, {}, {}, 0.9),
        ([], {}, {}, 0.88),
    ],
)
def test_the_defaults_learn(digits, hidden, network, settings, floor):
    fit = es.train(es.feedforward([64, *hidden, 10], encoder=es.Poisson(), **network), digits, **settings)
    assert fit.history[-1].validation_accuracy == es.evaluate(fit.network, digits.validation).accuracy > floor
    assert (fit.network.dtype, fit.network.classes) == (np.float32, digits.train.classes)


def test_the_forward_pass_is_the_engines():
    inputs = np.random.default_rng(0).random((7, 30, 20)) < 0.3
    network, seen = es.feedforward([20, 33, 3], tau_syn=4), []

    def spy(output, labels):
        seen.append(output[np.argsort(labels)])
        return 0.0, np.zeros_like(output)

    fit = es.train(network, es.Dataset(inputs, np.arange(7)), epochs=1, loss=spy)
    run = es.simulate(fit.network, inputs)
    assert_array_equal(seen[0], run.output)
    assert_allclose(fit.history[0].rates["hidden1"], run.counts["hidden1"].mean() / 30)


def test_a_short_last_batch_trains(digits):
    network, data = es.feedforward([64, 10], encoder=es.Poisson()), digits.train.take(slice(17))
    assert es.train(network, data, epochs=2, batch_size=16).history[-1].batch == 4


def test_threads_change_no_weight(digits):
    network = es.feedforward([64, 50, 10], encoder=es.Poisson())
    one, three = (es.train(network, digits.train, epochs=1, threads=threads).network for threads in (1, 3))
    assert (one.projections[0].weights != network.projections[0].weights).any()
    assert_array_equal(one.projections[0].weights, three.projections[0].weights)


@pytest.mark.parametrize("surrogate", ["sigmoid", "fast-sigmoid", "arctan", "triangle"])
def test_neurons_far_from_threshold_keep_everything_finite(digits, surrogate):
    network = es.feedforward([64, 30, 10], encoder=es.Poisson())
    hidden = es.LIF(30, bias=np.resize([-1000, 1000, 0], 30))
    network = network.replace(populations=network.populations | {"hidden1": hidden})
    fit = es.train(network, digits.train, epochs=2, surrogate=surrogate)
    assert fit.history[1].loss < fit.history[0].loss


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"learning_rate": -1}, "learning_rate is -1"),
        ({"optimizer": "Adam"}, "Did you mean 'adam'"),
    ],
)
def test_a_wrong_setting_is_named(digits, settings, message):
    with pytest.raises(es.SettingError, match=message):
        es.train(es.feedforward([64, 10], encoder=es.Poisson()), digits, **settings)


def test_a_recurrent_layer_stays_stable_on_long_sequences(digits):
    pixel_by_pixel = np.repeat(digits.train.x.reshape(-1, 64, 1), 3, axis=1).astype(np.float32)
    network, data = es.feedforward([1, 128, 10], recurrent=True), es.Dataset(pixel_by_pixel, digits.train.y)
    fit = es.train(network, data, batches=400, batch_size=16, record_every=50)
    assert not fit.problems
    assert max(record.gradient_norms["hidden1->hidden1.weights"] for record in fit.history) < 100
    assert fit.history[-1].loss < fit.history[0].loss
