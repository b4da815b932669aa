"""Several synapses on one pair of neurons, in a projection's arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import eventsnn as es

SHAPE = (7, 5)


def entries(count=60, shape=SHAPE):
    """Sources, targets, weights and delays, in no order."""
    random = np.random.default_rng(0)
    i, j = (random.integers(size, size=count) for size in shape)
    return i, j, random.normal(size=count), random.integers(1, 9, count).astype(float)


def stored(form, values, i, j, shape=SHAPE):
    """An array whose pairs keep the order of their entries."""
    if form == "coo":
        return sparse.coo_array((values, (i, j)), shape=shape)
    major, minor, lines = (i, j, shape[0]) if "csr" in form else (j, i, shape[1])
    order = np.argsort(major, kind="stable")
    starts = np.searchsorted(major[order], np.arange(lines + 1))
    return getattr(sparse, form)((values[order], minor[order], starts), shape=shape)


def pair(values):
    return sparse.coo_array((values, ([0] * len(values), [1] * len(values))), shape=(2, 2))


@pytest.mark.parametrize("form", ["coo", "csr_array", "csc_array", "csr_matrix"])
@pytest.mark.parametrize("delay_form", ["flat", "coo", "csr_array"])
@pytest.mark.parametrize(("count", "shape"), [(0, SHAPE), (60, SHAPE), (70_000, (9, 4000))])
def test_every_entry_is_a_synapse_and_repeats_keep_their_order(form, delay_form, count, shape):
    i, j, w, d = entries(count, shape)
    weights = stored(form, w, i, j, shape)
    delay = stored(form, d, i, j, shape).data if delay_form == "flat" else stored(delay_form, d, i, j, shape)

    projection = es.Projection("a", "b", weights, delay=delay)

    order = np.lexsort((j, i))
    assert_array_equal(projection.weights.tocoo().coords, [i[order], j[order]])
    assert_array_equal([projection.weights.data, projection.delay.data], [w[order], d[order]])
    assert (projection.has_repeats, projection.synapse_count) == (count > 0, count)
    assert projection.delay_range == ((1, 8) if count else (0, 0))
    assert_array_equal(weights.data, stored(form, w, i, j, shape).data)
    assert weights.data.flags.writeable


def test_each_synapse_of_a_pair_arrives_at_its_own_time():
    projection = es.Projection("a", "b", pair([0.25, 0.5, 2.0]), delay=[4, 2, 4])
    network = es.Network({"a": es.Input(2), "b": es.Rate(2, "linear")}, [projection])

    run = es.simulate(network, es.Spikes(step=[0], neuron=[0], shape=(6, 2)))

    assert_array_equal(run.output[:, 1], [0, 0, 0.5, 0, 2.25, 0])


@pytest.mark.parametrize("delay", [3, pair([3.0]), pair([3.0] * 3), [[1, 3], [1, 1]]])
def test_one_delay_for_a_pair_serves_all_its_synapses(delay):
    projection = es.Projection("a", "b", pair([0.25, 0.5]), delay=delay)
    network = es.Network({"a": es.Input(2), "b": es.Rate(2, "linear")}, [projection])

    assert_array_equal(es.simulate(network, [[1, 0], *[[0, 0]] * 3]).output[:, 1], [0, 0, 0, 0.75])


def test_delays_are_matched_pair_by_pair():
    weights = sparse.coo_array((np.ones(6), ([1, 0, 1, 0, 1, 0], [0, 1, 0, 1, 1, 0])))
    delay = sparse.coo_array(([5, 2, 4], ([1, 0, 1], [0, 1, 0])), shape=(2, 2))

    assert_array_equal(es.Projection("a", "b", weights, delay=delay).delay.data, [0, 2, 2, 5, 4, 0])


@pytest.mark.parametrize("weights", [pair([1.0] * 3), pair([1.0, 1.0]).tocsr(), np.ones((2, 2))])
def test_delays_that_differ_and_match_no_synapses_are_refused(weights):
    with pytest.raises(es.ModelError, match=r"'a' -> 'b': delay\[0, 1\] has 2 entries that differ"):
        es.Projection("a", "b", weights, delay=pair([1.0, 2.0]))


def test_a_flat_delay_of_another_length_is_refused():
    with pytest.raises(es.ModelError, match=r"delay has shape \(3,\).*each of their 2 entries"):
        es.Projection("a", "b", pair([1.0, 1.0]), delay=[1, 2, 3])


@pytest.mark.parametrize(("values", "total"), [(np.ones(2, bool), 2), (np.full(2, 100, np.int8), 200)])
def test_repeated_weights_add_up_past_the_range_of_their_type(values, total):
    assert es.Projection("a", "b", pair(values)).weights[0, 1] == total
