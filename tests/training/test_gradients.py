"""The trainer's gradients against JAX's differentiation of an independent model, in float64."""

import jax
import jax_reference as reference
import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_networks import random_input, random_network

import eventsnn as es

EVERYTHING = ("weights", "bias", "tau_mem", "tau_syn", "tau_adapt", "v_threshold", "adaptation")
RATE = 1e-4


def check(
    network,
    inputs,
    targets,
    expected_loss,
    *,
    learn=("weights", "bias"),
    surrogate="arctan",
    steepness=3.0,
    **settings,
):
    """One step of plain SGD shows the gradient through the public interface."""
    before = reference.parameters(network)
    value, wanted = jax.jit(
        jax.value_and_grad(
            lambda values: expected_loss(reference.run(network, values, inputs, surrogate, steepness))
        )
    )(before)
    fit = es.train(
        network,
        es.Dataset(inputs, targets),
        epochs=1,
        optimizer="sgd",
        learning_rate=RATE,
        learn=learn,
        surrogate=surrogate,
        steepness=steepness,
        dtype="float64",
        clip_norm=None,
        normalize=False,
        **settings,
    )
    after = reference.parameters(fit.network)
    assert_allclose(fit.history[-1].loss, value, rtol=1e-11)
    largest = max(np.abs(wanted[key]).max() for key in before if key[1] == "weights")
    assert largest > 1e-3
    for key, start in before.items():
        found, expected = np.zeros(start.shape), np.array(wanted[key])
        if key[1].startswith("tau"):  # learned as logarithms, where they are neither 0 nor inf
            free = np.isfinite(start) & (start > 0)
            found[free], expected = (
                np.log(start[free] / after[key][free]),
                np.where(free, start, 0) * expected,
            )
        else:
            found = start - after[key]
        expected = expected * (key[1].rstrip("0123456789") in learn)
        assert_allclose(found / RATE, expected, rtol=1e-9, atol=1e-10 * max(largest, 1), err_msg=str(key))


def classification(network, inputs):
    labels = np.random.default_rng(0).integers(network.populations[network.output].size, size=len(inputs))
    return network, inputs, labels, lambda sent: reference.cross_entropy(network, sent, labels)


def layered(readout="mean", steps=70, **neuron):
    inputs = np.random.default_rng(0).random((5, steps, 37)) < np.linspace(0, 1, 37)
    return es.feedforward([37, 70, 21, 4], readout=readout, seed=1, **neuron), inputs


@pytest.mark.parametrize("readout", ["count", "mean", "peak", "final"])
def test_cross_entropy_on_each_readout(readout):
    check(*classification(*layered(readout)))


@pytest.mark.parametrize("surrogate", ["sigmoid", "fast-sigmoid", "triangle"])
def test_each_surrogate(surrogate):
    check(*classification(*layered(tau_syn=3, reset="subtract", steps=20)), surrogate=surrogate)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_that_mix_every_structure(seed):
    # The reference's formula for the gain cancels where time constants are equal.
    network = random_network(seed, several_inputs=False, equal_taus=False)
    check(*classification(network, random_input(network, seed, steps=30)), learn=EVERYTHING)


def test_more_steps_than_a_block_through_a_delayed_cycle():
    network, inputs = layered(steps=300)
    weights = np.random.default_rng(0).normal(0, 0.05, (21, 70))
    back = es.Projection("hidden2", "hidden1", weights, delay=7)
    check(*classification(network.replace(projections=[*network.projections, back]), inputs))


@pytest.mark.parametrize("density", [0.03, 0.1])
def test_sparse_recurrent_layers(density):
    check(*classification(*layered(steps=20, recurrent=True, density=density)))


@pytest.mark.parametrize("density", [1, 0.1])
def test_recurrent_layers_whose_samples_go_back_abreast(density):
    inputs = np.random.default_rng(0).random((11, 9, 12)) < 0.5
    network = es.feedforward([12, 130, 4], recurrent=True, density=density)
    check(*classification(network, inputs), batch_size=11)


def test_squared_error_on_counts_with_a_rate_penalty():
    network, inputs = layered("count")
    labels = np.array([0, 1, 2, 3, 1])

    def loss(sent):
        rates = sum(((sent[name].mean(1) - 0.05) ** 2).mean() for name in ("hidden1", "hidden2"))
        return ((sent["output"].sum(1) - 9 * np.eye(4)[labels]) ** 2).mean() + 2 * rates

    check(
        network, inputs, labels, loss, loss="squared-error", target_score=9, rate_penalty=2, target_rate=0.05
    )


def test_regression_on_a_trace():
    network, inputs = layered()
    trace = np.random.default_rng(0).normal(size=(5, 70, 4))
    check(network, inputs, trace, lambda sent: ((sent["output"] - trace) ** 2).mean(), loss="squared-error")


def test_a_loss_of_the_users_own():
    network, inputs = layered()

    def own(output, labels):
        factor = (labels + 1.0)[:, None, None]
        return (factor * np.sin(output)).mean(), factor * np.cos(output) / output.size

    factor = np.arange(1.0, 6)[:, None, None]
    check(
        network, inputs, np.arange(5), lambda sent: (factor * jax.numpy.sin(sent["output"])).mean(), loss=own
    )
