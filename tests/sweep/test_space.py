import math

import numpy as np
import pytest

import eventsnn as es
from eventsnn.scenario.sweep.space import alternatives, parse_values, settings
from eventsnn.scenario.sweep.table import undominated


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k=2,4,8", [2, 4, 8]),
        (" k = 2, 4, ", [2, 4]),
        ("k=[64,32],[16]", [[64, 32], [16]]),
        ("k=[64,32]", [[64, 32]]),
        ("k=adam, sgd", ["adam", "sgd"]),
        ("k=none,0.5,true", ["none", 0.5, True]),
        ('k="a,b","c"', ["a,b", "c"]),
        ("k=../a.csv", ["../a.csv"]),
        ("k=16..64", es.Range(16, 64)),
        ("k=-0.5..1", es.Range(-0.5, 1)),
        ("k=LOG:1e-4 .. 1E-2", es.Range(1e-4, 1e-2, log=True)),
    ],
)
def test_values_are_read_as_typed(text, expected):
    assert parse_values([text]) == {"k": expected}


def test_a_grid_holds_each_combination_once():
    found = settings(alternatives({"a": np.array([1, 2, 1]), "b": [(3,), [4]], "c": "x"}), None, 1, 0)

    assert found == [{"a": a, "b": [b], "c": "x"} for a in (1, 2) for b in (3, 4)]


def test_draws_fill_their_ranges_and_more_samples_keep_the_earlier_ones():
    space = {"rate": es.Range(1e-4, 1.0, log=True), "size": es.Range(1, 4), "near": es.Range(1000.0, 1000.1)}

    few, many = (settings(space, count, 1, 0) for count in (5, 1000))

    assert many[:5] == few
    assert np.bincount([one["size"] for one in many])[1:] == pytest.approx([250] * 4, abs=50)
    assert np.histogram([math.log10(one["rate"]) for one in many], range(-4, 1))[0] == pytest.approx(
        250, abs=50
    )
    assert len({one["near"] for one in many}) > 500


def test_the_front_keeps_ties_and_drops_what_is_beaten():
    costs = np.array([[1, 5], [2, 2], [2, 2], [2, 3], [5, 1], [6, 1]])

    assert undominated(costs).tolist() == [True, True, True, False, True, False]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (
            {"train.epochs": range(1, 101), "network.hidden": range(1, 52)},
            {"seeds": 2},
            "10,200 runs.*10,000",
        ),
        ({"train.epochs": range(10**12)}, {}, "from 1 to 10,000"),
        ({"train.epochs": []}, {}, "number of values of train.epochs is 0"),
        ({"train.epoch": [1, 2]}, {}, "Did you mean 'epochs'"),
        ({"quantize.bits": [8, 99]}, {}, "99"),
        ({"train.epochs": es.Range(1, 5)}, {}, "--samples N"),
        ({"train.epochs": [1, 5]}, {"samples": 3}, "there is none"),
        ({"seed": [1, 2]}, {}, "--seeds N"),
        ({"export.samples": [1, 2]}, {}, "only trains"),
        ({"data.fraction": es.Range(0.1, 0.9)}, {"samples": 50}, "at most 32"),
        ({}, {"seeds": 0}, "number of seeds is 0"),
        ({}, {"workers": 0}, "workers is 0"),
        ({}, {"client": ""}, "Give a Dask Client"),
    ],
)
def test_a_wrong_sweep_is_refused_before_it_starts(tmp_path, values, options, message):
    with pytest.raises(es.SettingError, match=message):
        es.sweep("digits", values, tmp_path / "out", **options)

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("texts", [["k=5..1"], ["k=log:0..1"], ["k"], ["k=1", "k=2"]])
def test_wrong_values_are_refused(texts):
    with pytest.raises(es.SettingError):
        parse_values(texts)
