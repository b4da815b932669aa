"""Values that a model takes as they were meant, or refuses as they were given."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es


@pytest.mark.parametrize("threshold", [np.inf, [np.inf, np.inf]])
def test_an_infinite_threshold_makes_a_leaky_integrator(threshold):
    cells = es.LIF(2, method="euler", v_threshold=threshold)
    network = es.Network({"in": es.Input(1), "out": cells}, [es.Projection("in", "out", [[5, 0.25]])])

    assert cells.v_threshold is None
    assert_allclose(es.simulate(network, [[1], [0], [0]]).output[:, 0], [5, 4.5, 4.05])


@pytest.mark.parametrize(
    ("threshold", "words"), [([1, np.inf], r"\[1\] is inf.*never fire"), (-np.inf, "-inf"), (np.nan, "nan")]
)
def test_any_other_threshold_that_is_not_finite_is_refused(threshold, words):
    with pytest.raises(es.ModelError, match=f"v_threshold.*{words}"):
        es.LIF(2, v_threshold=threshold)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_time_divided_by_dt_is_its_step(dtype):
    times = np.round(np.arange(1000) * 0.1, 1).astype(dtype)

    spikes = es.Spikes(step=times / dtype(0.1), neuron=np.zeros(1000), shape=(1000, 1))

    assert_array_equal(spikes.step, np.arange(1000))
    assert es.Spikes(step=[0.3 / 0.1], neuron=[0], shape=(5, 1)).step[0] == 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: es.Spikes(step=[2.9999999], neuron=[0], shape=(5, 1)), r"step\[0\] is 2\.9999999\. "),
        (lambda: es.Spikes(step=[12345678], neuron=[0], shape=(12345678, 1)), r"is 12345678\. "),
        (lambda: es.LIF(1, v_reset=1.0000001), r"v_reset is 1\.0000001\. "),
        (
            lambda: es.predict(es.feedforward([1, 2], encoder=es.Poisson()), [[1 + 1e-9]]),
            r"is 1\.000000001\. ",
        ),
        (lambda: es.feedforward([1, 2], delay=[1.0000002, 1.0000001]), r"at least 1\.0000002 "),
    ],
)
def test_a_refused_value_is_not_rounded_into_one_that_is_allowed(make, words):
    with pytest.raises(es.Error, match=words):
        make()


def test_a_refractory_period_that_rounds_to_nothing_is_refused():
    with pytest.raises(es.ModelError, match=r"refractory=0\.9 ms rounds down to 0 steps at dt=1 ms"):
        es.Network({"cells": es.LIF(2, refractory=0.9)})
    es.Network({"cells": es.LIF(2, refractory=0.3)}, dt=0.1 * 3)
    es.Network({"cells": es.LIF(2, refractory=[0.9, 2])})


def test_a_stored_network_with_such_a_period_opens_and_runs_as_it_did(tmp_path):
    network = es.Network({"cells": es.LIF(2, bias=0.7)})
    stored = es.Network({"cells": es.LIF(2, bias=0.7)})
    vars(stored.populations["cells"])["refractory"] = np.array(0.9)  # as 0.2.0 allowed

    opened = es.load(stored.save(tmp_path / "a.esnn"))

    assert es.simulate(opened, steps=9).spikes == es.simulate(network, steps=9).spikes
