"""Training through short-term plasticity and gap junctions. runtime/test_vjp_of_equations.py checks the gradients."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eventsnn as es


def bursts(samples):
    """Each of four inputs fires five times, and the class is the one that does so in a burst."""
    random = np.random.default_rng(samples)
    labels, x = random.integers(4, size=samples), np.zeros((samples, 40, 4), bool)
    for sample, channel in np.ndindex(samples, 4):
        x[sample, random.integers(5) + np.arange(5) * (1 if channel == labels[sample] else 8), channel] = True
    return es.Dataset(es.Spikes.stack(list(x)), labels)


def relayed(rule):
    """The hidden layer repeats its input, and the output adds up what arrives."""
    populations = {
        "input": es.Input(4),
        "hidden": es.Neurons(4, update="spike = x > 0.5"),
        "output": es.Rate(4, "linear"),
    }
    projections = [
        es.Projection("input", "hidden", np.eye(4), receptor="x"),
        es.Projection("hidden", "output", np.zeros((4, 4)), plasticity=rule),
    ]
    return es.Network(populations, projections, readout="count")


def test_depressing_synapses_learn_to_tell_bursts_that_static_ones_cannot():
    data, rule = es.Splits(bursts(128), bursts(64)), es.synapses.tsodyks_markram(tau_rec=10)
    options = {"epochs": 20, "learning_rate": 0.1, "freeze": ["input->hidden"]}

    fit = es.train(relayed(rule), data, **options)
    with pytest.warns(es.TrainingWarning, match="no better"):
        static = es.train(relayed(None), data, **options)

    assert fit.network.projections[1].plasticity == rule
    assert es.evaluate(fit.network, data.validation).accuracy == 1
    assert es.evaluate(static.network, data.validation).accuracy < 0.5


def coupled():
    """All that reaches the output goes through gap junctions, and through depressing synapses before them."""
    network = es.feedforward([64, 32, 10], encoder=es.Poisson(steps=20), seed=0)
    first, last = network.projections
    first = first.replace(weights=2 * first.weights, plasticity=es.synapses.tsodyks_markram(tau_rec=3))
    last = last.replace(weights=abs(last.weights) / 30, plasticity=es.synapses.gap_junctions())
    return network.replace(projections=[first, last])


def test_digits_are_learned_through_gap_junctions_on_any_number_of_threads():
    data, network = es.load_dataset("digits"), coupled()
    options = {
        "epochs": 8,
        "keep_signs": ["hidden1->output"],
        "dropout": 0.05,
        "learn": ["weights", "tau_mem"],
    }

    one, two = (es.train(network, data, threads=threads, **options) for threads in (1, 2))

    assert es.evaluate(one.network, data.test).accuracy > 0.8
    assert one.history[-1].rates.keys() == {"hidden1"}
    assert one.network.projections[1].weights.min() == 0
    for ours, theirs in zip(one.network.projections, two.network.projections, strict=True):
        assert_array_equal(ours.weights, theirs.weights)


@pytest.mark.parametrize(
    ("options", "user"),
    [
        ({"bits": 8}, "training with a target"),
        ({"sparsity": 0.5}, "training with pruning"),
        ({"rule": "perceptron"}, "training with the perceptron"),
    ],
)
def test_what_needs_static_synapses_is_refused_by_name(options, user):
    with pytest.raises(
        es.UnsupportedError, match=f"'hidden' -> 'output' has plasticity, and {user} takes only"
    ):
        es.train(relayed(es.synapses.tsodyks_markram()), bursts(8), **options)
