"""Settings that must hold in each other's company, and settings of the wrong kind."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eventsnn as es
from eventsnn.training.settings import Settings

NETWORK = es.feedforward([64, 32, 10], encoder=es.Poisson(10))
DATA = es.Dataset(np.random.default_rng(0).random((80, 64)), np.arange(80) % 10)


def weights(fit):
    return np.concatenate([projection.values.ravel() for projection in fit.network.projections])


def test_a_callback_stops_with_a_numpy_comparison():
    fit = es.train(NETWORK, DATA, epochs=3, callbacks=lambda record, _: np.isfinite(record.loss))
    assert (fit.stopped, len(fit.history)) == ("callback", 1)


def test_a_run_that_a_callback_stopped_goes_on_once_none_objects(tmp_path):
    options = {"epochs": 3, "checkpoint": tmp_path / "run"}
    for _ in range(2):
        fit = es.train(NETWORK, DATA, callbacks=lambda record, _: record.epoch == 1, **options)
        assert (fit.stopped, len(fit.history)) == ("callback", 1)
    assert_array_equal(
        weights(es.train(NETWORK, DATA, **options)), weights(es.train(NETWORK, DATA, epochs=3))
    )


def test_shrinking_keeps_weights_in_their_bounds():
    fit = es.train(NETWORK, DATA, epochs=1, epoch_shrink=0.5, weight_bounds=(2**-6, 2**-4))
    assert weights(fit).min() == 2**-6


def test_frequent_records_and_a_resumption_do_not_hide_a_silent_layer(tmp_path):
    network = NETWORK.replace(populations=NETWORK.populations | {"hidden1": es.LIF(32, bias=-1000)})
    options = {"batches": 6, "batch_size": 8, "record_every": 1, "checkpoint": tmp_path / "run"}
    es.train(network, DATA, callbacks=lambda record, _: record.batch == 2, **options)
    with pytest.warns(es.TrainingWarning, match="At batch 4: 'hidden1' is silent"):
        es.train(network, DATA, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("checkpoint", True),
        ("freeze", "input"),
        ("input_shape", 64),
        ("input_shape", ("8", "8")),
        ("clip_norm", np.ones(2)),
        ("loss", np.ones(2)),
        ("loss", lambda output, _: (None, output)),
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused_by_name(name, value):
    with pytest.raises(es.SettingError, match=name):
        es.train(NETWORK, DATA, batches=1, **{name: value})


def test_any_infinity_turns_clipping_off():
    assert Settings(clip_norm=np.float32("inf")) == Settings(clip_norm=None)
