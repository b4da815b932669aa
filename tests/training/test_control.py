"""Stopping, records, checkpoints and diagnosis."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es

NETWORK = es.feedforward([64, 32, 10], encoder=es.Poisson(10))
RESUMED = {
    "epochs": 3,
    "batch_size": 32,
    "record_every": 7,
    "dropout": 0.1,
    "snapshot_every": 20,
    "patience": 9,
}


@pytest.fixture(scope="module")
def digits():
    return es.load_dataset("digits")


def weights(network):
    return np.concatenate([projection.values.ravel() for projection in network.projections])


def with_hidden(**neuron):
    return NETWORK.replace(populations=NETWORK.populations | {"hidden1": es.LIF(32, **neuron)})


def test_records_validation_and_snapshots_come_when_asked(digits):
    fit = es.train(
        NETWORK, digits, batches=25, record_every=5, validate_every=10, snapshot_every=10, schedule="constant"
    )
    assert [record.batch for record in fit.history] == [5, 10, 15, 20, 25]
    assert [record.batch for record in fit.history if record.validation_accuracy] == [10, 20, 25]
    assert set(fit.history[0].gradient_norms) == {
        "input->hidden1.weights",
        "hidden1->output.weights",
        "hidden1.bias",
        "output.bias",
    }
    assert list(fit.snapshots) == [0, 10, 20]
    assert_array_equal(weights(fit.snapshots[0]), weights(NETWORK))
    assert_array_equal(
        weights(fit.snapshots[10]),
        weights(es.train(NETWORK, digits, batches=10, schedule="constant").network),
    )


@pytest.mark.parametrize(("name", "limit"), [("stop_loss", 0.6), ("stop_error", 0.2)])
def test_training_stops_at_the_first_record_that_is_good_enough(digits, name, limit):
    fit = es.train(NETWORK, digits, epochs=50, **{name: limit})
    *earlier, last = (record.loss if name == "stop_loss" else 1 - record.accuracy for record in fit.history)
    assert (fit.stopped, last <= limit < min(earlier)) == (name, True)


def test_patience_returns_the_best_network(digits):
    fit = es.train(NETWORK, digits, epochs=100, patience=3, learning_rate=0.02)
    accuracies = [record.validation_accuracy for record in fit.history]
    assert fit.stopped == "patience"
    assert es.evaluate(fit.network, digits.validation).accuracy == accuracies[-4] == max(accuracies)


def test_a_callback_sees_each_record_and_can_stop(digits):
    seen = []

    def callback(record, network):
        seen.append(network)
        return record.epoch == 2

    fit = es.train(NETWORK, digits, callbacks=[callback])
    assert (fit.stopped, len(seen)) == ("callback", 2)
    assert_array_equal(weights(seen[-1]), weights(fit.network))


def test_a_killed_run_resumes_to_the_same_bits(digits, tmp_path):
    path = tmp_path / "run.checkpoint"
    script = f"""
import os, eventsnn as es
def kill(record, network):
    if record.batch > 60:
        os._exit(9)
network = es.feedforward([64, 32, 10], encoder=es.Poisson(10))
es.train(network, es.load_dataset("digits"), checkpoint={str(path)!r}, callbacks=kill, **{RESUMED!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    batches = []
    resumed = es.train(
        NETWORK, digits, checkpoint=path, callbacks=lambda r, _: batches.append(r.batch), **RESUMED
    )
    whole = es.train(NETWORK, digits, **RESUMED)
    assert batches[0] == 63
    assert resumed.history == whole.history
    assert_array_equal(weights(resumed.network), weights(whole.network))
    assert_array_equal(weights(resumed.snapshots[20]), weights(whole.snapshots[20]))


def test_the_checkpoint_of_another_training_is_refused_and_left_whole(digits, tmp_path):
    path = tmp_path / "run.checkpoint"
    es.train(NETWORK, digits, batches=2, checkpoint=path)
    before = path.read_bytes()
    for data, batches in ((digits, 3), (digits.train, 2)):
        with pytest.raises(es.FileError, match="another training"):
            es.train(NETWORK, data, batches=batches, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("bias", "state"), [(-1000, "silent"), (1000, "saturated")])
def test_a_dead_layer_is_reported_at_the_first_batch(digits, bias, state):
    with pytest.warns(es.TrainingWarning, match=f"At batch 1: 'hidden1' is {state}.*its threshold") as caught:
        fit = es.train(with_hidden(bias=bias), digits, epochs=1)
    assert fit.problems == [str(warning.message) for warning in caught]
    assert len(caught) == 1


def test_the_weights_from_before_a_layer_died_are_kept(digits):
    network = es.feedforward([64, 32, 10], encoder=es.Poisson(10), readout="count")
    with pytest.warns(es.TrainingWarning) as caught:
        fit = es.train(network, digits, epochs=2, loss=lambda y, _: (y.mean(), np.ones_like(y) / y.size))
    assert {warning.filename for warning in caught} == {__file__}
    assert "'output' did not recover" in fit.problems[-1]
    assert es.evaluate(fit.network, digits.train).spikes["output"] > 0


@pytest.mark.parametrize("stop", [{"stop_loss": 100}, {"stop_error": 0.999}, {"callbacks": lambda *_: True}])
def test_a_layer_that_dies_just_before_an_early_stop_is_noticed(digits, stop):
    decaying = {"optimizer": "sgd", "momentum": 0, "schedule": "constant", "weight_decay": 2}
    with pytest.warns(es.TrainingWarning):
        fit = es.train(NETWORK, digits.train, batch_size=20, learn="weights", **decaying, **stop)
    assert len(fit.history) == 1
    assert "'hidden1' did not recover" in fit.problems[-1]
    assert es.evaluate(fit.network, digits.train).spikes["hidden1"] > 0


def test_an_exploding_gradient_stays_finite_and_is_reported():
    network = es.feedforward([20, 100, 2], recurrent=True, weight_std=0.6)
    data = es.Dataset(np.random.default_rng(0).random((32, 400, 20)) < 0.3, np.arange(32) % 2)
    with pytest.warns(es.TrainingWarning, match="'hidden1' is unstable"):
        fit = es.train(network, data, batches=1, batch_size=32, steepness=np.pi)
    assert np.isfinite(weights(fit.network)).all()


def test_a_loss_that_goes_nan_stops_at_once_with_the_last_good_weights(digits):
    calls = []

    def loss(output, labels):
        calls.append(len(labels))
        return (np.nan if len(calls) == 5 else output.mean()), np.ones_like(output) / output.size

    with pytest.raises(
        es.TrainingError, match=r"batch 5: The loss is no longer finite, at 'output'"
    ) as caught:
        es.train(NETWORK, digits.train, loss=loss, schedule="constant")
    calls.append(0)
    good = es.train(NETWORK, digits.train, loss=loss, batches=3, schedule="constant")
    assert_array_equal(weights(caught.value.fit.network), weights(good.network))


def test_the_validation_loss_is_the_training_loss_on_the_same_samples():
    inputs = np.random.default_rng(0).random((9, 12, 5)) < 0.4
    data, network = es.Dataset(inputs, np.arange(9) % 3), es.feedforward([5, 8, 3])
    for loss in ("cross-entropy", "squared-error"):
        options = {"loss": loss, "label_smoothing": 0.1, "class_weights": [1, 2, 5], "learning_rate": 1e-30}
        record = es.train(network, es.Splits(data, data), epochs=1, **options).history[0]
        assert_allclose(record.validation_loss, record.loss, rtol=1e-12)
