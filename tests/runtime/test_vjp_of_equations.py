"""`es.vjp` of `es.Neurons`, against JAX's gradients of an independent model."""

import jax
import jax.numpy as jnp
import jax_equations as reference
import numpy as np
import pytest
from jax_reference import SMOOTH
from numpy.testing import assert_allclose
from random_equations import random_equations
from random_networks import random_input
from scipy import sparse

import eventsnn as es
from eventsnn.runtime import backprop

RANDOM = np.random.default_rng(0)
SPIKES = RANDOM.random((3, 30, 8)) < 0.4


def check_against_jax(network, inputs, surrogate="arctan", smooth=SMOOTH["arctan"], rounding=0):
    options = {"dtype": "float64", "seed": 5}
    output, backward = es.vjp(network, inputs, surrogate=surrogate, steepness=3, normalize=False, **options)
    assert_allclose(output, es.simulate(network, inputs, **options).output, 0, rounding, strict=True)
    d_output = np.random.default_rng(0).normal(size=output.shape)
    found = backward(d_output)

    def loss(values):
        sent = reference.run(network, values, lambda distance: smooth(3 * distance), seed=5)
        return (sent * d_output).sum(), sent

    expected, sent = jax.jit(jax.grad(loss, has_aux=True))(reference.differentiable(network, inputs))
    assert_allclose(output, sent, rtol=1e-9, atol=1e-12)
    assert found.keys() <= expected.keys()
    assert abs(expected[network.inputs[0]]).max() > 1e-8
    largest = max(abs(gradient).max() for gradient in expected.values())
    for name, gradient in expected.items():
        ours = found.get(name, 0)  # A parameter that the step does not depend on has no entry.
        ours = ours.data if sparse.issparse(ours) else ours
        assert_allclose(ours, gradient, rtol=1e-7, atol=1e-10 * largest, err_msg=name)
    return found


@pytest.mark.parametrize("seed", range(12))
def test_gradients_equal_those_of_jax_for_random_equations(seed):
    network = random_equations(seed, mixed=False, background=False)
    check_against_jax(network, random_input(network, seed, batch=2, steps=40))


@pytest.mark.parametrize("name", ["adaptive_lif", "resonate_and_fire", "conductance_lif", "alpha_lif"])
def test_gradients_equal_those_of_jax_for_ready_made_models(name):
    check_against_jax(es.feedforward([8, 9, 4], neuron=name, readout="count", recurrent=True), SPIKES)


@pytest.mark.parametrize("saves", [True, False])
def test_jumps_onto_several_variables_go_round_cycles_without_delay(saves, monkeypatch):
    monkeypatch.setattr(backprop, "can_spare", lambda size: saves)
    cells = es.neurons.conductance_lif(5 + saves, refractory=2, I=12)
    cells = cells.replace(equations=cells.equations.replace("/ tau_mem", "/ tau_mem + sin(t) + xi"))
    cells = cells.replace(reset="v = v_reset; ge *= 0.5")
    ends = [
        ("a", "b", "ge"),
        ("b", "a", "gi"),
        ("b", "a", "v"),
        ("a", "a", "ge"),
        ("b", "b", "v"),
        ("a", "b", "I"),
    ]
    projections = [es.Projection("in", "a", RANDOM.random((8, cells.size)) / 8, receptor="ge")] + [
        es.Projection(source, target, RANDOM.random((cells.size,) * 2) / 5, receptor=receptor)
        for source, target, receptor in ends
    ]
    network = es.Network({"in": es.Input(8), "a": cells, "b": cells}, projections, output="b")
    found = check_against_jax(network, SPIKES)
    assert all(found[label].any() for label in reference.labels(network))


def test_a_surrogate_of_ones_own_is_an_expression():
    network = es.feedforward([8, 9, 4], neuron="adaptive_lif", readout="count")
    check_against_jax(network, SPIKES, "exp(-z**2 / 2) / sqrt(2 * pi)", jax.scipy.special.ndtr)
    check_against_jax(network, SPIKES, "abs(z) < 0.5", lambda z: jnp.clip(z, -0.5, 0.5))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_own_surrogate_serves_lif_and_may_overflow_far_from_the_threshold(dtype):
    network, d_output = es.feedforward([8, 9, 4]), RANDOM.normal(size=(3, 30, 4))
    own, built_in = (
        es.vjp(network, SPIKES, surrogate=kind, steepness=400, dtype=dtype)[1](d_output)["input->hidden1"]
        for kind in ("exp(-z) / (1 + exp(-z)) / (1 + exp(-z))", "sigmoid")
    )
    assert_allclose(own, built_in, atol=1e-5 * abs(built_in).max())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 / (1 + x**2)", "The surrogate, .* must read z"),
        ("1 / (1 + z^2)", "A power is written"),
        ("__import__('os').getcwd(z)", "is not allowed"),
        (abs, "if it is no expression in z"),
    ],
)
def test_a_bad_surrogate_is_refused(text, message):
    with pytest.raises(es.SettingError, match=message):
        es.vjp(es.feedforward([8, 9, 4]), SPIKES, surrogate=text)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_overflow_that_a_reset_wipes_leaves_the_gradient_finite(dtype):
    cells = es.neurons.adex(2, I=700)
    kick = es.Projection("in", "cells", np.array([[2000.0, 1.0]]), receptor="v")
    network, inputs = es.Network({"in": es.Input(1), "cells": cells}, [kick]), np.eye(40)[:, 20:21]
    assert np.isinf(
        es.simulate(network, inputs, record="cells.threshold.distance", dtype=dtype).traces[
            "cells.threshold.distance"
        ]
    ).any()
    output, backward = es.vjp(network, inputs, dtype=dtype)
    found = backward(np.ones(output.shape))
    assert all(np.isfinite(gradient).all() for gradient in found.values())
    assert found["cells.gL"].all()


def test_a_root_that_is_not_read_at_zero_leaves_the_gradient_finite():
    cells = es.Neurons(4, update="v = 0.9 * v + x; y = sqrt(clip(v, 0, inf))", initial={"v": 0}, sends="y")
    edge = es.Projection("in", "cells", RANDOM.random((8, 4)), receptor="x")
    inputs = SPIKES * (np.arange(30) > 5)[:, None]
    output, backward = es.vjp(es.Network({"in": es.Input(8), "cells": cells}, [edge]), inputs)
    assert np.isfinite(backward(1.0 * (output > 0))["in"]).all()


def coupled_layers(*plastic):
    """Each of `plastic` is a source, a target, a rule, whether it is sparse, and the projection's keywords."""
    random = np.random.default_rng(1)
    equations = "dv/dt = (g + I - v) / 3\ndg/dt = -g / 2"
    cells = es.Neurons(11, equations, threshold="v > 1", reset="v = 0", parameters={"I": 0.6}, method="euler")
    out = es.Neurons(11, equations, parameters={"I": 0.1}, method="euler")
    populations = {"in": es.Input(8), "a": cells, "b": cells, "out": out}
    projections = [
        es.Projection(source, target, random.random((populations[source].size, 11)) / 4, receptor="g")
        for source, target in [("in", "a"), ("a", "b"), ("b", "out")]
    ]
    for source, target, rule, is_sparse, keywords in plastic:
        shape = populations[source].size, 11
        pairs = tuple(random.integers(shape, size=(40, 2)).T)
        weights = sparse.coo_array((random.random(40), pairs), shape) if is_sparse else random.random(shape)
        projections.append(es.Projection(source, target, weights / 9, plasticity=rule, **keywords))
    return es.Network(populations, projections)


GAP = es.synapses.gap_junctions()
FACILITATION = es.synapses.tsodyks_markram(U=0.3, tau_rec=8, tau_facil=5)


@pytest.mark.parametrize("saves", [True, False])
def test_gradients_pass_through_summed_terms(saves, monkeypatch):
    monkeypatch.setattr(backprop, "can_spare", lambda size: saves)
    term = "I_post = w * k * tanh(v_pre * g_pre) * sin(g_pre - v_post + t) (summed)"
    network = coupled_layers(
        ("a", "a", GAP, False, {"receptor": "I", "bias": 0.1}),
        ("b", "a", GAP, True, {"receptor": "I"}),
        ("b", "b", GAP, True, {"receptor": "I"}),
        ("b", "out", es.Plasticity(term, parameters={"k": RANDOM.random(40)}), True, {}),
        ("a", "b", None, False, {"receptor": "I"}),
        ("a", "a", None, False, {"receptor": "v"}),
    )
    found = check_against_jax(network, SPIKES[: 2 + saves])
    assert all(abs(found[label]).max() > 1e-3 for label in reference.labels(network))


def test_gradients_pass_through_short_term_plasticity():
    depression = es.Plasticity(
        "dx/dt = (1 - x) / 9", on_pre="g_post += 2 * w * x; x *= 0.6", initial={"x": 0.5}
    )
    network = coupled_layers(
        ("in", "a", FACILITATION, False, {"receptor": "I", "bias": 0.1}),
        ("a", "a", FACILITATION, True, {"receptor": "v", "delay": RANDOM.integers(4, size=40)}),
        ("a", "b", FACILITATION, True, {"receptor": "I", "delay": 2}),
        ("b", "out", depression, False, {}),
        ("b", "b", GAP, False, {"receptor": "I"}),
    )
    found = check_against_jax(network, SPIKES, rounding=1e-12)
    assert all(abs(found[label]).max() > 1e-3 for label in reference.labels(network))


def test_a_later_call_takes_its_own_weights_and_parameters_of_a_rule():
    def network(k, tau, scale):
        term = es.Plasticity("I_post = k * w * (v_pre - v_post) (summed)", parameters={"k": k})
        rule = es.synapses.tsodyks_markram(tau_rec=tau)
        given = coupled_layers(("b", "b", term, False, {}), ("b", "out", rule, False, {"receptor": "g"}))
        return given.replace(
            projections=[one.replace(weights=scale * one.weights) for one in given.projections]
        )

    for changed in map(network, (1, 1, 1, 0.5), (5, 5, 9, 9), (1, 1.2, 1.2, 1.2)):
        assert_allclose(es.vjp(changed, SPIKES)[0], es.simulate(changed, SPIKES).output, atol=1e-12)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (es.synapses.stdp(), "changes w"),
        (es.synapses.tsodyks_markram(U=np.full((11, 11), 0.5)), "a value of [Ux] for each synapse"),
        (es.Plasticity(on_pre="receptor_post += w * v_post"), "more than the source's spikes"),
        (es.Plasticity(on_pre="receptor_post += w * rand()"), "more than the source's spikes"),
        (es.Plasticity(on_pre="receptor_post += w * w"), "a multiple of w"),
        (es.Plasticity(on_pre="receptor_post += w + 1"), "a multiple of w"),
        (es.Plasticity(on_pre="receptor_post += w; v_post += w"), "exactly one receptor"),
        (es.Plasticity(on_pre="receptor_post += w; v_pre += w"), r"writes to the source \(v_pre\)"),
        (FACILITATION.replace(initial={"x": 0.5}), "has a delay and does not start at rest"),
        (es.Plasticity(on_pre="receptor_post += w * I_pre"), "the parameter 'I' of 'a'"),
        (es.Plasticity("I_post = w * v_pre (summed)", transmit=True), "beside its summed terms"),
    ],
)
def test_a_rule_without_a_gradient_is_refused_by_name(rule, message):
    network = coupled_layers(("a", "b", rule, False, {"receptor": "g", "delay": 1}))
    with pytest.raises(es.UnsupportedError, match=f"Projection 'a' -> 'b' has plasticity that .*{message}"):
        es.vjp(network, SPIKES)
