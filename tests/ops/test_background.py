import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import eventsnn as es
from eventsnn.ops.encoders.sources import silence
from eventsnn.runtime.plan import plan_for
from eventsnn.runtime.program import Program
from eventsnn.runtime.recording import attach_readout


def counter(mean, size, copies=1):
    """Populations that send the counts that they receive."""
    cells = {f"cells{k}": es.Rate(size) for k in range(copies)}
    noise = [es.Background(name, mean * 100, 1, sources=10) for name in cells]
    return es.Network({"in": es.Input(1), **cells}, background=noise)


@pytest.mark.parametrize("mean", [1e-4, 0.01, 0.02, 2, 30, 5000])
def test_counts_are_poisson_and_independent(mean):
    run = es.simulate(counter(mean, 1003, 2), steps=1000, record="cells0", seed=3)
    counts, other = run.spikes["cells0"].to_dense(), run.output
    edges = np.unique(stats.poisson.ppf([0.001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999], mean))
    expected = np.diff([0, *stats.poisson.cdf(edges, mean), 1]) * counts.size
    assert stats.chisquare(np.bincount(np.searchsorted(edges, counts.ravel())), expected).pvalue > 1e-3
    if mean >= 0.01:
        for axis in (0, 1):  # Any dependence between steps, or between neurons, widens their sums.
            assert counts.sum(axis).var() == pytest.approx(mean * counts.shape[axis], rel=0.2)
        for a, b in [(counts, other), (counts[1:], counts[:-1]), (counts[:, 1:], counts[:, :-1])]:
            assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.004


def test_a_rate_of_zero_is_silent_and_an_absurd_one_is_refused():
    assert not es.simulate(counter(0, 50), steps=1000).output.any()
    with pytest.raises(es.Error, match=r"Background of 'cells0'.*spikes a step"):
        counter(1e9, 5)


@pytest.mark.parametrize("mean", [0.01, 2])
def test_draws_follow_the_seed_the_sample_and_the_step_alone(mean):
    network, inputs = counter(mean, 300), np.zeros((3, 200, 1))
    whole = es.simulate(network, inputs, threads=1).output
    head = es.simulate(network, inputs[:, :77], threads=3)
    tail = es.simulate(network, inputs[:, 77:], state=head.state)
    assert_array_equal(np.concatenate([head.output, tail.output], axis=1), whole)
    assert_array_equal(es.simulate(network, inputs[0], dtype="float32").output, whole[0])
    assert_array_equal(es.scores(network, inputs), whole.mean(axis=1))
    assert (whole[0] != whole[1]).any()
    assert (es.simulate(network, inputs, seed=1).output != whole).any()


def counts_at(rate, size, dt=1.0, **options):
    noise = es.Background("cells", rate, 1, sources=10, **options)
    return es.Network({"in": es.Input(1), "cells": es.Rate(size)}, background=[noise], dt=dt)


def test_a_neuron_with_a_rate_of_its_own_draws_as_if_all_had_that_rate():
    levels = np.array([0, 2, 150, 3000, 70_000])
    rates = np.random.default_rng(0).choice(levels, 77)

    found = es.simulate(counts_at(rates, 77), steps=300, seed=2).output

    for level in levels:
        alike = es.simulate(counts_at(level, 77), steps=300, seed=2).output
        assert_array_equal(found[:, rates == level], alike[:, rates == level])
    assert_allclose(found.mean(axis=0), rates / 100, rtol=0.2, atol=0.03)


@pytest.mark.parametrize("each", [1, np.arange(1, 20)])
def test_a_rate_in_time_follows_the_clock_across_cuts_and_holds_its_last_row(each):
    on = np.array([1, 0, 0, 1, 0, 1, 0, 1])
    network = counts_at(np.multiply.outer(on, each) * 30_000, 19, dt=0.1, interval=0.3)

    whole = es.simulate(network, steps=40, trials=2, threads=1).output
    head = es.simulate(network, steps=10, trials=2, threads=2)
    tail = es.simulate(network, steps=30, state=head.state)

    expected = np.append(on.repeat(3), [1] * 16)
    assert_array_equal(whole > 0, np.broadcast_to(expected[:, None], whole.shape))
    assert_array_equal(np.concatenate([head.output, tail.output], axis=1), whole)


def test_rates_are_stored_and_a_gradient_sees_the_same_draws(tmp_path):
    for scale in (100, 300):  # The second must not run on the first one's tape.
        network = counts_at(scale * np.arange(6).reshape(2, 3), 3, interval=5)
        network = network.replace(projections=[es.Projection("in", "cells", np.ones((1, 3)))])
        loaded, inputs = es.load(network.save(tmp_path / "network.esnn")), np.ones((2, 10, 1))

        assert_array_equal(es.vjp(loaded, inputs, seed=4)[0], es.simulate(network, inputs, seed=4).output)


@pytest.mark.parametrize(
    ("rate", "interval", "message"),
    [
        ([1, 2], None, r"shape \(2,\), and there are 3 neurons"),
        ([[1, 2]], 1, r"shape \(1, 2\), and there are 3 neurons"),
        ([[1, 2, 3]], None, "with interval="),
        (5, 1, r"shape \(\)"),
        ([], 1, r"shape \(0,\)"),
        ([1, -2, 3], None, r"rate\[1\] is -2"),
        ([1, np.nan], 1, "finite"),
        ([1, 2], 0, "interval is 0"),
        ([1, 2, 70_001], None, "at most 700 if the rate is an array"),
    ],
)
def test_rates_that_fit_neither_neurons_nor_times_are_refused(rate, interval, message):
    with pytest.raises(es.ModelError, match=message):
        counts_at(rate, 3, interval=interval)


def scores_of(network, **options):
    plan = plan_for(network, None)
    program, scores = Program(plan, {"in": silence(1, 2, 20, plan.dtype)}, **options), np.zeros((2, 30))
    attach_readout(program, network, scores)
    program.load({}, np.full(2, 20), 20)(0, 40)
    return scores.tolist()


def test_samples_keep_their_numbers_across_chunks_unless_keys_replace_them():
    network = counter(2, 30)
    silent = np.zeros((3000, 20, 1))
    assert_array_equal(
        es.scores(network, silent, threads=2), es.simulate(network, silent).output.mean(axis=1)
    )
    one, other = (scores_of(network, keys=np.array(keys, np.uint32), tape=20) for keys in ([5, 6], [6, 5]))
    assert one == other[::-1] != other


def test_brian2_agrees_on_a_network_with_background():
    cells = es.LIF(40, tau_syn=(0, 5), refractory=2)
    noise = [
        es.Background("cells", 500, 0.07),
        es.Background("cells", 10, -0.3, receptor=1),
        es.Background("cells", 100, 0.11, sources=9, receptor="v"),
        es.Background("cells", np.outer([1, 0, 3], np.arange(40)), 0.2, interval=45),
    ]
    weights = np.random.default_rng(0).normal(0, 0.1, (40, 40))
    loop = es.Projection("cells", "cells", weights, receptor="v")
    network = es.Network({"in": es.Input(1), "cells": cells}, [loop], background=noise)
    result = es.validate(network, np.zeros((2, 150, 1)), seed=7)
    assert result.passed
    assert result.spikes == es.simulate(network, np.zeros((2, 150, 1)), seed=7).counts["cells"].sum() > 100


@pytest.mark.parametrize(
    ("mean", "total"), [(0.05, 25200810), (0.3, 151541447), (2, 1009887476), (9, 4547313192)]
)
def test_a_seed_gives_the_counts_that_it_gave_in_earlier_releases(mean, total):
    counts = es.simulate(counter(mean, 1003), steps=1000, seed=3).output
    assert counts.ravel() @ (np.arange(counts.size) % 1009) == total
