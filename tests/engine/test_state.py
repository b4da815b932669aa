"""What a continued run takes from its state."""

import pytest
from numpy.testing import assert_equal

import eventsnn as es

NETWORK = es.Network({"cells": es.LIF(50)}, [], background=[es.Background("cells", 1000, 0.11, receptor="v")])


def test_a_continued_run_keeps_its_seed_unless_it_is_given_another(tmp_path):
    whole = es.simulate(NETWORK, steps=100, seed=7).state
    half = es.State.load(es.simulate(NETWORK, steps=50, seed=7).state.save(tmp_path / "state"))
    assert_equal(es.simulate(NETWORK, steps=50, state=half).state.variables, whole.variables)
    other = es.simulate(NETWORK, steps=50, state=half, seed=0).state
    assert (other.variables["cells.v"] != whole.variables["cells.v"]).any()


@pytest.mark.parametrize("part", ["variables", "in_flight", "deferred", "seed"])
def test_a_part_of_the_wrong_kind_is_refused_by_name(part):
    with pytest.raises(es.DataError, match=part):
        es.simulate(NETWORK, steps=1).state.replace(**{part: [3]})


@pytest.mark.parametrize("neurons", [slice(2.5), slice(0, 5, 0)])
def test_a_probe_with_a_bad_slice_is_refused_by_name(neurons):
    with pytest.raises(es.SettingError, match="'cells': neurons"):
        es.simulate(NETWORK, steps=1, record=es.Probe("cells", neurons))
