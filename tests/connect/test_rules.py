import hashlib
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import eventsnn as es
from eventsnn import connect

RULES = {
    "sparse": lambda **options: connect.random(300, 300, 0.1, **options),
    "dense": lambda **options: connect.random(300, 300, 0.9, **options),
    "in": lambda **options: connect.fixed_in_degree(300, 300, 20, **options),
    "out": lambda **options: connect.fixed_out_degree(300, 300, 20, **options),
    "distance": lambda **options: connect.distance(range(300), range(300), 90, probability=0.5, **options),
}


@pytest.fixture(params=RULES)
def rule(request):
    return RULES[request.param]


def test_a_projection_shares_the_canonical_arrays(rule):
    built = rule(seed=0, dtype=np.float32, delay=lambda i, j, rng: 1 + rng.random(i.size))
    projection = built.projection("a", "b")
    assert built.weights.has_canonical_format
    assert (built.weights.indices.dtype, built.weights.dtype) == (np.int32, np.float32)
    for name in ("data", "indices", "indptr"):
        assert np.shares_memory(getattr(projection.weights, name), getattr(built.weights, name))
    assert np.shares_memory(projection.delays, built.delay.data)


def test_the_seed_alone_sets_the_pattern(rule):
    plain, other = rule(seed=1).weights, rule(seed=2).weights
    weighted = rule(seed=1, weight=lambda i, j, rng: rng.normal(size=i.size), dtype="float32").weights
    assert_array_equal(weighted.indices, plain.indices)
    assert (plain != other).nnz > 1000


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("sparse", "493e57c5c4cb"),
        ("dense", "3846784bda32"),
        ("in", "ff4adb14c91c"),
        ("out", "4c94bf4b400e"),
        ("distance", "a1320a1162ed"),
    ],
)
def test_a_seed_gives_the_synapses_that_it_gave_in_release_0_2(name, digest):
    values = dict.fromkeys(("weight", "delay"), lambda i, j, rng: rng.random(i.size))
    built = RULES[name](seed=5, part=slice(20, 280), self_connections=False, **values)
    arrays = built.weights.indptr, built.weights.indices, built.weights.data, built.delay.data
    assert hashlib.sha256(b"".join(arrays)).hexdigest().startswith(digest)


def test_a_connection_makes_several_synapses_with_their_own_values(rule):
    single, triple = rule(seed=0).weights, rule(seed=0, per_pair=3, delay=connect.Uniform(1, 2))
    assert_array_equal(triple.weights.indices, single.indices.repeat(3))
    assert_array_equal(triple.projection("a", "b").weights.toarray(), 3 * single.toarray())
    assert np.ptp(triple.delay.data.reshape(-1, 3), axis=1).all()
    assert stats.kstest(triple.delay.data, stats.uniform(1, 1).cdf).pvalue > 0.001


@pytest.mark.parametrize(("builder", "axis"), [(connect.fixed_in_degree, 0), (connect.fixed_out_degree, 1)])
def test_with_repeats_a_degree_is_drawn_evenly_with_replacement(builder, axis):
    weights = builder(20, 20, 500, repeats=True, self_connections=False, seed=0).weights
    counts = weights.toarray()
    assert weights.has_sorted_indices
    assert_array_equal(counts.sum(axis), 500)
    assert not counts.diagonal().any()
    assert 0.001 < stats.chisquare(counts[~np.eye(20, dtype=bool)], ddof=19).pvalue < 0.999


def test_only_the_part_connects_and_never_to_itself(rule):
    assert rule(seed=0).weights.diagonal().any()
    weights = rule(seed=0, part=slice(100, 200), self_connections=False).weights
    assert_array_equal(np.flatnonzero(weights.sum(1)), np.arange(100, 200))
    assert not weights.diagonal().any()


def test_every_form_of_weight_reaches_its_synapse(rule):
    table = np.random.default_rng(0).normal(size=(300, 300))
    pattern = rule(seed=0).weights.toarray()
    for weight in (table, lambda i, j, rng: table[i, j], table[pattern != 0]):
        assert_array_equal(rule(seed=0, weight=weight).weights.toarray(), table * pattern)
    for weight in (-2, table[:, :1], table[:1]):
        assert_array_equal(rule(seed=0, weight=weight).weights.toarray(), weight * pattern)


@pytest.mark.parametrize("degree", [0, 1, 9, 30, 49])
def test_degrees_are_exact(degree):
    options = {"seed": 0, "self_connections": False}
    assert_array_equal(connect.fixed_in_degree(50, 70, degree, **options).weights.sum(0), degree)
    assert_array_equal(connect.fixed_out_degree(70, 50, degree, **options).weights.sum(1), degree)


@pytest.mark.parametrize(("choices", "degree"), [(12, 2), (6, 3)])
def test_every_set_of_targets_is_equally_likely(choices, degree):
    sets = connect.fixed_out_degree(40_000, choices, degree, seed=0).weights @ 2.0 ** np.arange(choices)
    counts = np.unique(sets, return_counts=True)[1]
    assert counts.size == {12: 66, 6: 20}[choices]
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("p", [0, 0.02, 0.6, 1])
def test_degrees_by_probability_are_binomial(p):
    weights = connect.random(1000, 1000, p, seed=0).weights
    for degrees in (weights.sum(0), weights.sum(1)):
        assert degrees.mean() == pytest.approx(1000 * p, rel=0.03)
        assert degrees.var() == pytest.approx(1000 * p * (1 - p), rel=0.15)


def test_a_million_neurons_cost_only_their_synapses():
    tracemalloc.start()
    built = connect.random(10**6, 10**6, 5e-6, seed=0, dtype="float32")
    built.projection("a", "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert built.weights.nnz == pytest.approx(5e6, rel=0.01)
    assert built.weights.has_canonical_format
    assert peak < 16 * built.weights.nnz


@pytest.mark.parametrize("period", [None, (1, 2)])
def test_distance_finds_the_pairs_within_the_radius(period):
    here, there = np.random.default_rng(0).random((2, 500, 2)) - 0.5
    apart = abs(here[:, None] - there)
    apart = np.linalg.norm(apart if period is None else np.minimum(apart, period - apart), axis=2)
    built = connect.distance(here, there, 0.4, probability=lambda d: d > 0.1, period=period, seed=0)
    assert_array_equal(built.weights.toarray(), (apart <= 0.4) & (apart > 0.1))


def test_neighbours_on_a_grid_are_all_within_their_spacing():
    ring = np.arange(50) * 0.1
    assert_array_equal(connect.distance(ring, ring, 0.1, period=5, seed=0).weights.sum(1), 3)


def test_one_to_one_is_a_diagonal():
    built = connect.one_to_one(4, weight=[2, 3], part=range(1, 3))
    assert_array_equal(built.weights.toarray(), np.diag([0, 2, 3, 0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 11}, "out-degree is 11"),
        ({"degree": 10, "self_connections": False}, "from 0 to 9"),
        ({"weight": np.nan}, "weight.* is nan"),
        ({"weight": 1e39, "dtype": "float32"}, "float32 weight.* is inf"),
        ({"weight": np.ones(10)}, "each of the 30 synapses"),
        ({"weight": lambda i, j, rng: rng.normal()}, "one value for each"),
        ({"delay": -1}, "delay is -1"),
        ({"delay": lambda i, j, rng: i - 5}, "delay.* is -5"),
        ({"part": slice(5, 11)}, "part is 11"),
        ({"part": slice(0, 8, 2)}, "consecutive"),
        ({"dtype": "int8"}, "'float32', 'float64'"),
        ({"per_pair": 0}, "per_pair is 0"),
        ({"per_pair": 2**30}, "32,212,254,720 synapses"),
        ({"targets": 1, "repeats": True, "self_connections": False}, "from 0 to 0"),
        ({"seed": -1}, "seed is -1"),
        ({"sources": 10**5, "targets": 10**5, "degree": 10**5}, "10,000,000,000 synapses"),
    ],
)
def test_an_impossible_rule_is_refused_by_name(options, message):
    with pytest.raises(es.Error, match=message):
        connect.fixed_out_degree(**{"sources": 10, "targets": 10, "degree": 3, "seed": 0, **options})
