import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import eventsnn as es
from eventsnn.data.splitting import hold_out

X = np.zeros((3, 2))


@pytest.mark.parametrize(
    ("x", "y", "classes", "message"),
    [
        ([[0, 1], [np.nan, 0]], [0, 1], None, r"Dataset x\[1, 0\] is nan"),
        (X, [0, np.nan, 1], None, r"Dataset y\[1\] is nan"),
        (X, [0, 1], None, r"3 samples, but y has shape \(2,\)"),
        (X, None, None, "Dataset y holds object"),
        (X, [0, -1, 1], None, r"y\[1\] is -1"),
        (X, [0, 0.5, 1], None, r"y\[1\] is 0.5.*real targets"),
        (X, [0, 1, 2], "ab", r"y\[2\] is 2.*0 to 1"),
        (X, ["a", "b", "a"], None, "classes=sorted"),
        (X, ["a", "c", "a"], "ab", "is 'c'"),
        (X, [0, 1, 0], "aa", "twice"),
        ([1, 2, 3], [0, 1, 0], None, r"shape \(3,\)"),
        ([[1], [1, 2]], [0, 1], None, "not an array of numbers"),
        (es.Spikes.from_dense(np.eye(2)), [0], None, "one sample"),
    ],
)
def test_impossible_data_is_refused_by_name(x, y, classes, message):
    with pytest.raises(es.DataError, match=message):
        es.Dataset(x, y, classes)


def test_samples_are_not_copied_and_names_become_indices():
    data = es.Dataset(X, ["dog", "cat", "dog"], classes=["dog", "cat"])

    assert data.x is X
    assert data.y.tolist() == [0, 1, 0]


def test_samples_may_differ_in_length_and_targets_may_be_traces():
    targets = np.linspace(0, 1, 10).reshape(2, 5, 1)

    second = es.Dataset([np.ones((5, 3)), np.ones((2, 3))], targets).take([1])

    assert (len(second), second.x.lengths.tolist(), second.x.step.size) == (1, [2], 6)
    assert not second.labelled
    assert_array_equal(second.y, targets[1:])


def test_splits_refuse_parts_that_number_their_classes_differently():
    with pytest.raises(es.DataError, match="test has other classes"):
        es.Splits(es.Dataset(X, [0, 1, 0], "ab"), test=es.Dataset(X, [0, 1, 0], "ba"))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.floats(0, 0.5), st.integers(0, 9))
def test_a_split_loses_no_sample_and_keeps_the_classes_in_proportion(sizes, share, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)

    rest, held = hold_out(es.Dataset(np.arange(y.size)[:, None], y), share, seed, "share")

    parts = [part for part in (rest, held) if part]
    assert sorted(np.concatenate([part.x[:, 0] for part in parts])) == list(range(y.size))
    assert all((y[part.x[:, 0]] == part.y).all() for part in parts)
    assert np.bincount(rest.y, minlength=len(sizes)).all()
    assert np.abs(np.bincount(rest.y) - (1 - share) * np.array(sizes)).max() <= 0.5 + len(sizes) / 2


@pytest.mark.parametrize("chosen", [[3], [0.5], [True, False], "a"])
def test_taking_samples_that_are_not_there_is_refused(chosen):
    with pytest.raises(es.DataError, match=r"below 3|must hold real"):
        es.Dataset(np.ones((3, 2)), [0, 1, 0]).take(chosen)
