"""Several synapses on one pair of neurons, in a projection's arrays."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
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


def repeated():
    i, j, w, d = entries()
    return es.Projection("a", "b", stored("coo", w / 20, i, j), delay=d)


def dense(result):
    return result.toarray() if sparse.issparse(result) else result


USES = """w; w[2,3]; w[[1,2],[3,0]]; w[1:4]; w[w>0]; w.sum(); w.sum(axis=0); w.sum(axis=1); w.mean(axis=0); w.max();
    w.min(axis=1); w.argmax(); abs(w); abs(w.T); np.abs(w); round(w,1); w*2; w/2; w**2; w+w; w*w; w@w.T; w@np.ones(5);
    np.ones(7)@w; w>0; w<=-0.01; w!=0; w.copy(); w.astype("f4"); w.diagonal(); abs(copy.copy(w));
    abs(copy.deepcopy(w)); abs(pickle.loads(pickle.dumps(w,5)))"""


@pytest.mark.parametrize("use", [use.strip() for use in USES.split(";")])
def test_the_weights_act_as_the_matrix_of_each_pairs_sum(use):
    weights, modules = repeated().weights, {"np": np, "copy": copy, "pickle": pickle}
    summed = sparse.csr_array(weights.toarray())

    found, expected = (dense(eval(use, modules | {"w": w})) for w in (weights, summed))

    assert_allclose(found, expected, atol=1e-7)
    assert_array_equal(weights.data, repeated().weights.data)


@pytest.mark.filterwarnings("ignore")
def test_no_method_of_scipys_fails_on_repeats():
    weights = repeated().weights
    in_place = {"eliminate_zeros", "sum_duplicates"}
    for name in {name for name in dir(weights) if name[0] != "_"} - in_place:
        try:
            getattr(weights.copy(), name)()
        except TypeError:  # It needs arguments, or is no method.
            continue
        getattr(weights, name)()
    with pytest.raises(ValueError, match=r"Change a \.copy\(\)"):
        weights.sum_duplicates()


@pytest.mark.parametrize("change", [lambda w: w * 2, lambda w: w / 0.5, lambda w: 2 * w.astype("f4")])
def test_scaled_weights_keep_their_delays(change):
    projection = repeated()

    doubled = projection.replace(weights=change(projection.weights))

    assert_allclose([doubled.values, doubled.delays], [2 * projection.values, projection.delays], rtol=1e-6)


def test_weights_that_scipy_has_added_up_no_longer_fit_their_delays():
    projection = repeated()
    with pytest.raises(es.ModelError, match=r"entries that differ, and the weights have 1 there.*shaped"):
        projection.replace(weights=abs(projection.weights))
    assert_array_equal(
        projection.replace(weights=projection.shaped(abs(projection.values))).delays, projection.delays
    )


def test_repeats_are_saved_and_copied(tmp_path):
    network = es.Network({"a": es.Input(7), "b": es.LIF(5)}, [projection := repeated()])
    network.save(tmp_path / "model.esnn")

    for other in (
        es.load(tmp_path / "model.esnn"),
        copy.deepcopy(network),
        pickle.loads(pickle.dumps(network)),
    ):
        (found,) = other.projections
        assert_array_equal([found.values, found.delays], [projection.values, projection.delays])
        assert_array_equal(found.weights.indices, projection.weights.indices)
