"""The ready-made synapse models, against the closed forms of their papers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import eventsnn as es

STEPS = 300
PRE, POST = (np.flatnonzero(np.random.default_rng(seed).random(STEPS) < 0.08) for seed in (1, 6))
RELAY = es.Neurons(1, "g : 1", threshold="forced > 0")


def train(times, steps=STEPS):
    return np.isin(np.arange(steps), times)[:, None]


def paired(rule, pre=PRE, post=POST, reward=(), steps=STEPS, w=0.5):
    """Run one synapse between neurons that fire at these times in ms."""
    populations = {name: es.Input(1) for name in ("pre", "post", "reward")} | {"cell": RELAY}
    synapse = es.Projection("pre", "cell", [[w]], receptor="g", plasticity=rule)
    network = es.Network(populations, [synapse, es.Projection("post", "cell", [[1.0]], receptor="forced")])
    inputs = {"pre": train(pre, steps), "post": train(post, steps), "reward": train(reward, steps)}
    return es.simulate(network, inputs, record="cell.g")


def change(*arguments, **options):
    return paired(*arguments, **options).network.projections[0].values.item() - 0.5


def trace(times, spikes, tau, same_step=False):
    lags = times[:, None] - spikes
    return (np.exp(-abs(lags) / tau) * (lags >= 1 - same_step)).sum(axis=1)


def test_pair_stdp_sums_its_window_over_all_pairs():
    assert np.intersect1d(PRE, POST).size
    expected = 0.01 * trace(POST, PRE, 15, same_step=True).sum() - 0.0105 * trace(PRE, POST, 25).sum()
    assert change(es.synapses.stdp(tau_plus=15, tau_minus=25)) == pytest.approx(expected)


def test_triplet_stdp_follows_pfister_and_gerstners_equations():
    gained = trace(POST, PRE, 16.8, same_step=True) * (5e-10 + 6.2e-3 * trace(POST, POST, 125))
    lost = trace(PRE, POST, 33.7) * (7e-3 + 2.3e-4 * trace(PRE, PRE, 101))
    assert change(es.synapses.triplet_stdp(w_max=9)) == pytest.approx(gained.sum() - lost.sum())


def test_inhibitory_plasticity_has_a_symmetric_window_and_depresses_at_each_spike():
    window = np.exp(-abs(PRE[:, None] - POST) / 20).sum()
    assert change(es.synapses.inhibitory_stdp()) == pytest.approx(0.01 * (window - 0.12 * len(PRE)))


@pytest.mark.parametrize(("reward", "w_max"), [((), 1), ([500], 1), ([500], 0.501)])
def test_a_late_reward_turns_the_eligibility_trace_into_weight(reward, w_max):
    eligibility = 0.01 * np.exp(-5 / 20) * np.exp(-485 / 1000)
    expected = min(len(reward) * eligibility * 1000 / (1000 + 200), w_max - 0.5)
    found = change(es.synapses.reward_stdp("reward", w_max=w_max), [10], [15], reward, steps=3000)
    assert found == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("tau_facil", [None, 50])
def test_short_term_plasticity_follows_the_recursion_of_tsodyks_and_markram(tau_facil):
    u, x, expected = 0.2, 1.0, []
    for interval in np.diff(PRE, append=STEPS):
        expected.append(0.5 * u * x)
        x = 1 - (1 - x * (1 - u)) * np.exp(-interval / 100)
        u = 0.2 + (0.8 * u * np.exp(-interval / tau_facil) if tau_facil else 0)

    run = paired(es.synapses.tsodyks_markram(U=0.2, tau_rec=100, tau_facil=tau_facil))

    assert_allclose(np.diff(run.traces["cell.g"][:, 0], prepend=0)[PRE], expected)


def test_gap_junctions_diffuse_the_voltage():
    weights, start = np.array([[0, 0.2, 0], [0.2, 0, 0.1], [0, 0.1, 0]]), np.array([1.0, 0, -2])
    coupling = es.Projection("cells", "cells", weights, receptor="I", plasticity=es.synapses.gap_junctions())
    network = es.Network({"cells": es.Neurons(3, "dv/dt = I", initial={"v": start})}, [coupling], dt=0.01)

    found = es.simulate(network, steps=500).output[-1]

    assert_allclose(found, expm(5 * (weights - np.diag(weights.sum(axis=0)))) @ start, atol=1e-3)
