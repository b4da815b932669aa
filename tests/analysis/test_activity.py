import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es

DT = 0.5
COUNTS = np.random.default_rng(0).poisson(0.2, (2, 101, 6)) * [1, 1, 1, 1, 1, 0]


def replayed(spikes, record="cells"):
    """Return a run in which the cells fire just as the input does."""
    cells = es.LIF(6, tau_mem=np.inf, v_threshold=0.5, reset="subtract", v_drop=1, max_spikes=9)
    network = es.Network(
        {"in": es.Input(6), "cells": cells}, [es.Projection("in", "cells", np.eye(6))], dt=DT
    )
    return es.simulate(network, spikes, record=record)


@pytest.mark.parametrize("start", [0, 10])
def test_rates_and_variability_follow_their_definitions(start):
    run, late = replayed(COUNTS), COUNTS[:, int(start / DT) :]
    assert_allclose(es.firing_rates(run, start=start), late.mean(1) / DT * 1000)
    cv = es.interval_cv(run, start=start)
    for sample, neuron in np.ndindex(2, 5):
        intervals = np.diff(np.repeat(np.arange(late.shape[1]), late[sample, :, neuron]))
        assert cv[sample, neuron] == pytest.approx(intervals.std() / intervals.mean())
    assert np.isnan(cv[:, 5]).all()


def test_a_clock_has_no_variability_and_two_spikes_tell_nothing():
    run = replayed(es.Spikes(step=[1, 4, 7, 2, 9], neuron=[0, 0, 0, 1, 1], shape=(10, 6)))
    assert_array_equal(es.interval_cv(run, neurons=[0, 1]), [0, np.nan])


def test_a_short_last_bin_counts_by_its_own_length():
    time, rate = es.population_activity(replayed(COUNTS[0]), width=10, neurons=slice(3))
    assert_array_equal(time, [0, 10, 20, 30, 40, 50])
    assert_allclose(rate, [COUNTS[0, k : k + 20, :3].mean() / DT * 1000 for k in range(0, 101, 20)])


def test_a_short_sample_counts_by_its_own_length():
    samples = es.Spikes.stack([COUNTS[0], COUNTS[1, :40]])
    run, alone = replayed(samples), replayed(COUNTS[1, :40])
    for start in (0, 5):
        assert_allclose(es.firing_rates(run, start=start)[1], es.firing_rates(alone, start=start))
    assert np.isnan(es.population_activity(run).rate[1, 20:]).all()
    assert es.to_neo(run, sample=1)[0].t_stop.item() == 20
    assert_allclose(es.firing_rates(replayed(samples, record=[]))[1], es.firing_rates(alone))


def test_rates_need_no_recording():
    assert_allclose(es.firing_rates(replayed(COUNTS[0], record=[])), COUNTS[0].mean(0) / DT * 1000)


@pytest.mark.parametrize("measure", [es.interval_cv, es.population_activity, es.to_neo])
def test_unrecorded_neurons_do_not_pass_for_silent_ones(measure):
    part = replayed(COUNTS[0], record=es.Probe("cells", [0, 1]))
    with pytest.raises(es.SettingError, match=r"Neuron 2 .* not recorded"):
        measure(part)
    assert_array_equal(measure(part, neurons=[0, 1])[1], measure(replayed(COUNTS[0]), neurons=[0, 1])[1])


def test_bad_settings_are_refused_by_name():
    run = replayed(COUNTS)
    with pytest.raises(es.SettingError, match="whole number of steps"):
        es.population_activity(run, width=0.7)
    with pytest.raises(es.SettingError, match="from 0 to 50 ms"):
        es.firing_rates(run, start=60)
    with pytest.raises(es.SettingError, match="Did you mean 'cells'"):
        es.interval_cv(run, "cell")
    with pytest.raises(es.SettingError, match="indices below 6"):
        es.firing_rates(run, neurons=[6])


def test_the_table_holds_every_event():
    table, dense = es.to_pandas(replayed(COUNTS)), np.zeros_like(COUNTS)
    dense[table["sample"], table["step"], table["neuron"]] = table["count"]
    assert_array_equal(dense, COUNTS)
    assert_array_equal(table["time"], table["step"] * DT)
    assert set(table["population"]) == {"cells"}


def test_neo_gets_a_train_for_every_neuron():
    trains = es.to_neo(replayed(COUNTS), sample=1)
    assert [train.annotations["neuron"] for train in trains] == list(range(6))
    for train, counts in zip(trains, COUNTS[1].T, strict=True):
        assert_allclose(train.times.rescale("s").magnitude, np.repeat(np.arange(101) * DT / 1000, counts))


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "neo", None)
    with pytest.raises(es.Error, match='pip install "neo'):
        es.to_neo(replayed(COUNTS))
