"""The generator behind the rules that a network holds in place of its synapses."""

import hashlib
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import eventsnn as es
from eventsnn.connect import Exponential, LogNormal, Normal, Uniform, fixed_in_degree, fixed_total
from eventsnn.model.weights import drawn_blocks

VALUES = {"weight": Normal(1, 2, low=0), "delay": Uniform(1, 3)}
DISTRIBUTIONS = {
    Normal(1, 2): (stats.norm(1, 2), "9fb544cf8fa9"),
    Normal(1.5, 0.75, low=0.05): (stats.truncnorm(-1.45 / 0.75, np.inf, 1.5, 0.75), "65713efd4c0a"),
    Normal(0, 1, low=2, high=2.5): (stats.truncnorm(2, 2.5), "d675adb406e4"),
    LogNormal(0.5, 0.8): (stats.lognorm(0.8, scale=np.exp(0.5)), "e17dc064bfa8"),
    Exponential(2, low=1, high=9): (stats.truncexpon(4, 1, 2), "5479c5b88563"),
    Uniform(-1, 3): (stats.uniform(-1, 4), "7c126eb9a109"),
}


def listed(synapses, targets):
    """The source, target, weight and delay of each synapse onto the targets, as they are drawn."""
    columns, following = [np.zeros((4, 0))], targets.start
    for first, indptr, sources, weights, delays in drawn_blocks(synapses.projection("a", "b"), targets, True):
        assert first == following
        following += indptr.size - 1
        rows = np.arange(first, following).repeat(np.diff(indptr))
        columns.append(np.array(np.broadcast_arrays(sources, rows, weights, delays)))
    assert following == targets.stop
    return np.hstack(columns)


def splitmix(key, n):
    x = (key + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_the_page_on_formats_describes_the_generator():
    assert splitmix(1234567, 0) == 6457827717110365317  # from Vigna's C code

    def key(purpose):
        return int.from_bytes(
            hashlib.sha256(f"fixed_total 9 8 11 2 {purpose}".encode()).digest()[:8], "little"
        )

    def pick(purpose, j, k, n):
        return splitmix(splitmix(key(purpose), j), k) * n >> 64

    def degrees(low, high, count):
        if high - low == 1 or not count:
            return [count] * (high - low)
        middle, successes, undecided, used = (low + high) // 2, 0, count, 0
        p = Fraction(sum(map(len, allowed[low:middle])), sum(map(len, allowed[low:high])))
        while undecided and 0 < p < 1:
            words = [splitmix(splitmix(key("degree"), middle), used + n) for n in range(undecided // 64 + 1)]
            bits = [words[n // 64] >> n % 64 & 1 for n in range(undecided)]
            digit, p = divmod(2 * p, 1)
            successes += sum(bit < digit for bit in bits)
            undecided, used = bits.count(digit), used + len(words)
        successes = count if p == 1 else successes
        return degrees(low, middle, successes) + degrees(middle, high, count - successes)

    allowed = [[i for i in range(2, 7) if i != j] for j in range(11)]
    expected = [
        (
            allowed[j][pick("source", j, k // 2, len(allowed[j]))],
            j,
            stats.norm.ppf((2**23 + pick("weight", j, k, 2**23) + 0.5) / 2**24),
            1 + 2 * (pick("delay", j, k, 2**24) + 0.5) / 2**24,
        )
        for j, degree in enumerate(degrees(0, 16, 500))
        for k in range(2 * degree)
    ]
    options = {"part": slice(2, 7), "self_connections": False, "per_pair": 2, "seed": 9}
    built = fixed_total(8, 11, 500, weight=Normal(0, 1, low=0), delay=Uniform(1, 3), **options)
    assert_allclose(listed(built, range(11)).T, expected, rtol=2e-6)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS, ids=repr)
def test_values_follow_their_distribution_and_keep_the_bits_of_version_1(distribution):
    reference, digest = DISTRIBUTIONS[distribution]
    values = fixed_total(70, 50, 100_000, weight=distribution, seed=0).weights.data
    assert stats.kstest(values, reference.cdf).pvalue > 0.001
    assert reference.support()[0] < values.min() < values.max() <= reference.support()[1]
    assert hashlib.sha256(values).hexdigest()[:12] == digest


@pytest.mark.parametrize(
    "builder", [fixed_total, lambda *args, **more: fixed_in_degree(*args[:2], 150, repeats=True, **more)]
)
def test_any_division_of_the_targets_gives_the_synapses_of_the_arrays(builder):
    built = builder(40, 1000, 150_000, part=slice(3, 33), self_connections=False, seed=1, **VALUES)
    edges = built.weights.tocoo()
    for cuts in (
        [],
        [0, 1, 511, 512, 512, 999],
        *np.sort(np.random.default_rng(0).integers(1000, size=(3, 4))),
    ):
        found = np.hstack(
            [listed(built, range(*ends)) for ends in zip([0, *cuts], [*cuts, 1000], strict=True)]
        )
        found = found[:, np.argsort(found[0], kind="stable")]
        assert_array_equal(found, [edges.row, edges.col, edges.data, built.delay.data])


@pytest.mark.parametrize("count", [300, 10**5])
def test_every_allowed_pair_is_equally_likely(count):
    allowed = ~np.eye(5, 7, dtype=bool) & (np.arange(5) >= 2)[:, None]
    options = {"part": slice(2, 5), "self_connections": False}
    counts = np.array(
        [fixed_total(5, 7, count, seed=seed, **options).weights.toarray() for seed in range(100)]
    )
    assert_array_equal(counts[:, allowed].sum(1), count)
    assert stats.chisquare(counts[:, allowed].sum(0)).pvalue > 0.001
    assert stats.kstest(stats.chisquare(counts[:, allowed], axis=1).pvalue, "uniform").pvalue > 0.001


def test_a_few_targets_of_a_huge_rule_have_independent_binomial_degrees_and_uniform_sources():
    built = fixed_total(10**7, 10**8, 10**10, seed=2, **VALUES)
    sources, targets, weights, delays = listed(built, range(54_321_000, 54_326_000))
    degrees = np.unique(targets, return_counts=True)[1]
    assert (degrees.mean(), degrees.var()) == (pytest.approx(100, abs=0.5), pytest.approx(100, rel=0.07))
    assert abs(np.corrcoef(degrees[1:], degrees[:-1])[0, 1]) < 0.05
    assert stats.kstest(sources / 10**7, "uniform").pvalue > 0.001
    streams = [sources, sources % 2, weights, delays]
    shifted = [np.roll(stream, lag) for stream in streams for lag in (0, 1, 32)]
    assert abs(np.corrcoef(shifted) - np.eye(12)).max() < 4 / np.sqrt(sources.size)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Normal(0, 1, low=4), r"low=4.0.*3e-05 of its mass"),
        (lambda: Normal(0, 1, low=1, high=-1), "0 of its mass"),
        (lambda: Normal(0, -1), "Normal std is -1"),
        (lambda: Normal(0, 1, low=np.nan), "Normal low is nan"),
        (lambda: LogNormal(0, 200), "no float holds"),
        (lambda: Exponential(0), "above 0"),
        (lambda: Uniform(2, 1), "Uniform high is 1"),
        (lambda: fixed_total(3, 3, 1e3, seed=0), "number of synapses is 1000.0"),
        (lambda: fixed_total(3, 3, 2**40, per_pair=2, seed=0), "a rule holds at most"),
        (lambda: fixed_total(3, 3, 5, seed=None), "seed is None"),
        (lambda: fixed_total(1, 1, 5, self_connections=False, seed=0), "target 0 has no source"),
        (
            lambda: fixed_in_degree(1, 3, 5, repeats=True, self_connections=False, seed=0),
            "target 0 has no source",
        ),
        (
            lambda: fixed_total(3, 3, 5, weight=Normal(0, 1e38), dtype="float32", seed=0),
            "float32 does not hold",
        ),
        (lambda: fixed_total(3, 3, 5, weight=np.nan, seed=0), "weight is nan"),
        (
            lambda: fixed_total(3, 3, 5, delay=Normal(1.5, 0.75), seed=0),
            "at least 0 ms. Give the distribution",
        ),
        (lambda: fixed_total(3, 3, 10**11, seed=0).weights.data, "100,000,000,000 synapses is too large"),
    ],
)
def test_what_cannot_be_drawn_is_refused_by_name(build, message):
    with pytest.raises(es.Error, match=message):
        build()
