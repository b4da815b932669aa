"""`Neurons` against Brian2, which is given the same text."""

import ast

import numpy as np
import pytest
from random_equations import random_equations
from random_networks import random_input

import eventsnn as es
from eventsnn.model.equations import expressions, neurons, step
from eventsnn.validation import lockstep, rounding, synapses
from eventsnn.validation.runtime import b2, runtime_target

SPIKES = np.random.default_rng(1).random((2, 60, 6)) < 0.3
FIRING = {"threshold": "v > 1", "reset": "v = 0"}
HELD = "dv/dt = (I + 0.7 - v) / 3 : 1 (unless refractory)"


def driven(cells, *receptors, weight=0.5, dt=0.5, delay=0):
    random = np.random.default_rng(0)
    projections = [
        es.Projection("in", "cells", weight * random.random((6, cells.size)), receptor=name, delay=delay)
        for name in receptors or ["I"]
    ]
    return es.Network({"in": es.Input(6), "cells": cells}, projections, dt=dt)


def assert_passes(network, inputs=SPIKES, **settings):
    result = es.validate(network, inputs, **settings)
    assert result.passed, result
    return result


@pytest.mark.parametrize("seed", range(24))
def test_the_spikes_of_random_equations_equal_those_of_brian2_running_freely(seed):
    network = random_equations(seed)
    inputs = random_input(network, seed, batch=2)
    run = es.simulate(network, inputs, seed=seed)
    model = es.to_brian2(network, inputs, seed=seed)
    with runtime_target():
        monitors = {name: b2.SpikeMonitor(model.groups[name]) for name in run.counts}
    model.network.add(*monitors.values())
    model.run()
    assert run.counts["layer0"].any()
    assert es.compare(run, monitors).equal


@pytest.mark.parametrize("seed", range(24, 36))
def test_every_variable_of_random_equations_agrees(seed):
    network = random_equations(seed)
    assert assert_passes(network, random_input(network, seed, batch=2), seed=seed).voltage_error < 1e-11


READY_MADE = {
    "conductance_lif": ("ge", 0.5),
    "alpha_lif": ("h", 10),
    "adex": ("I", 4000),
    "izhikevich": ("I", 30),
    "hodgkin_huxley": ("ge", 6),
    "ornstein_uhlenbeck": ("mean", 1),
    "adaptive_lif": ("x", 10),
    "resonate_and_fire": ("x", 30),
}


@pytest.mark.parametrize("name", es.neurons.MODELS)
def test_a_ready_made_model_validates(name):
    receptor, weight = READY_MADE[name]
    assert_passes(
        driven(es.neurons.MODELS[name](4), receptor, weight=weight, dt=0.1), np.tile(SPIKES, (1, 4, 1))
    )


CASES = {
    "an update writes a held variable": {
        "equations": HELD,
        "update": "v += 0.1",
        "refractory": [0, 0.5, 1, 2],
    },
    "not_refractory at each point of a step": {
        "equations": f"{HELD}; dw/dt = not_refractory - w; awake = not_refractory; a : 1; b : 1",
        "update": "a += not_refractory",
        "reset": "v = 0; b += not_refractory + 1",
        "refractory": 1.5,
    },
    "a condition that the update changes": {
        "equations": HELD,
        "update": "q *= 0.5",
        "reset": "v = 0; q = 1",
        "refractory": "q > 0.2",
        "initial": {"q": 0},
    },
    "a random period": {"equations": HELD, "refractory": "1 + 3 * rand()"},
    "a period from an input": {"equations": HELD, "refractory": "1 + 3 * I"},
    "a period from the last spike": {"equations": HELD, "refractory": "1 + int(lastspike > 10)"},
    "two noises that multiply": {
        "equations": "dv/dt = (I + 1 - v) / 3 + 0.2 * v * w * xi_a + 0.1 * v * xi_b\n"
        "dw/dt = 1 - w + 0.2 * v * xi_b"
    },
    "Milstein's method": {
        "equations": "dv/dt = (I + 1 - v + u) / 3 + 0.2 * v * w * u * xi_a (unless refractory)\n"
        "dw/dt = 1 - w + 0.02 * (t + v) * w * xi_b; du/dt = 1 - u",
        "method": "milstein",
        "refractory": 1,
    },
    "noise that grows in time": {"equations": "dv/dt = (I + 1 - v) / 3 + 0.01 * t * xi"},
    "one noise in two equations": {"equations": "dv/dt = (I + w + 1 - v) / 3 + 0.1 * xi; dw/dt = xi - w"},
    "a function of the variable in exponential Euler": {
        "equations": "dv/dt = I + 0.5 - 0.2 * exp(v) * v",
        "method": "exponential_euler",
    },
    "equal time constants": {
        "equations": "dv/dt = (g + 1 - v) / 4 (unless refractory); dg/dt = (I - g) / tau",
        "parameters": {"tau": [4, 4 + 1e-12, 4 + 1e-6, 1e-3]},
        "refractory": 1,
        "method": "exact",
    },
    "an exact oscillator": {"equations": "dv/dt = I - 0.1 * v - w; dw/dt = v - 0.1 * w", "method": "exact"},
    "an exact sum": {"equations": "dv/dt = w; dw/dt = 0.1 * I", "method": "exact"},
    "an exact conductance that may be 0": {"equations": "dv/dt = I * (2 - v)", "method": "exact"},
    "names that Brian2 reserves": {
        "equations": "dv/dt = (I + volt + _x + exp + N * w_post + sent - v) / ms; dsent/dt = -sent; name = 2 * v\n"
        "dstate/dt = e + es_t - state; didx/dt = i - idx",
        "parameters": {
            "volt": 0.1,
            "_x": 0.1,
            "exp": 0.2,
            "N": 0.5,
            "w_post": 0.4,
            "ms": 3,
            "e": 1,
            "es_t": 2,
        },
        "initial": {"sent": 1},
    },
    "conditions as numbers, and numbers as conditions": {
        "equations": f"{HELD}; a = (v > 0.2) + (0.1 < v < 0.6) - (not I) + True; b = v % 0.3 + v // 0.3",
        "threshold": "I and v > 1",
    },
    "a subexpression between statements": {
        "equations": "s = 0.5 * v; a : 1",
        "update": "v = s + I; a = s; old = v; v += 0.1; a += old",
        "initial": {"v": 0},
    },
    "a subexpression, a copy and a temporary in the reset": {
        "equations": f"{HELD}; s = 0.5 * v; w : 1",
        "update": "a = v",
        "reset": "a = v; v = 0.3 * s; w = s; old = v; v += 0.1; b = 2; w += old + a * b",
    },
    "a subexpression that is undefined at times": {"equations": f"{HELD}; a = log(v - 0.5); b = 1 / v"},
    "a variable that is 0 but for cancellation": {
        "equations": f"{HELD}; du/dt = (0.3 - u) / 7; dw/dt = (0.7 * (u - 0.3) - w) / 3",
        "initial": {"u": 0.3},
        "method": "exponential_euler",
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_corner_of_the_language_means_what_it_does_in_brian2(name):
    assert_passes(driven(es.Neurons(4, **FIRING | CASES[name])))


def test_every_function_is_brian2s():
    names = "abs arccos arcsin arctan ceil cos cosh exp expm1 exprel floor int log log10 log1p sign sin sinh sqrt tan"
    lines = [f"y{k} = {name}(0.1 + 0.8 * tanh(v))" for k, name in enumerate(names.split())]
    lines += ["a = clip(v, 0.2, 0.5) + timestep(v, 0.1) + v**1.5 + pi + e", HELD]
    assert_passes(driven(es.Neurons(4, "\n".join(lines), **FIRING)))


@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_an_edge_in_time_falls_in_the_same_step(method):
    edges = " + ".join(f"int(t > {k / 10}) + int(t >= {k / 10})" for k in (3, 6, 7, 12, 29))
    cells = es.Neurons(4, f"dv/dt = I + {edges}", method=method, refractory="t - lastspike < 0.3", **FIRING)
    assert_passes(driven(cells, dt=0.1))


def test_samples_of_unequal_length_in_several_windows_with_shared_weights(monkeypatch):
    monkeypatch.setattr(lockstep, "batch_size", lambda *_: 2)
    monkeypatch.setattr(lockstep, "WINDOW_VALUES", 100)
    monkeypatch.setattr(synapses, "MAX_COPIED_SYNAPSES", 0)
    spikes = es.Spikes.from_dense(SPIKES * (np.arange(60)[:, None] < 25)).replace(lengths=[60, 25])
    cells = es.Neurons(4, HELD.replace(":", "+ 0.2 * xi :"), refractory=1, **FIRING)
    assert_passes(driven(cells, "I", "v", delay=1), spikes)


def test_chaos_is_no_fault(monkeypatch):
    lorenz = "dx/dt = 10 * (y - x); dy/dt = x * (rho - z) - y; dz/dt = x * y - 8 / 3 * z"
    cells = es.Neurons(
        1,
        lorenz,
        threshold="x > 10",
        parameters={"rho": 28},
        initial={"x": 1},
        method="rk4",
        refractory="x > 10",
    )
    network = es.Network({"cells": cells}, dt=0.02)
    model = es.to_brian2(network, steps=3000)
    model.run()
    assert (
        abs(model.values("cells", "x") - es.simulate(network, steps=3000).state.variables["cells.x"]) > 1e-3
    )
    assert assert_passes(network, None, steps=3000).voltage_error < 1e-13

    plant(monkeypatch, changed(parameters={"rho": 28.0001}))
    assert es.validate(network, steps=3000).first.step == 0


@pytest.mark.parametrize(
    "cells",
    [
        es.Neurons(2, "dv/dt = (-60 - v) / 10", initial={"v": -60}),
        es.Neurons(2, "dv/dt = (0.5 - v) / 10", **FIRING),
    ],
)
def test_a_run_in_which_nothing_happens_does_not_pass(cells):
    result = es.validate(es.Network({"cells": cells}), steps=20)
    assert not result.passed
    assert not result.mismatches


def test_a_model_that_overflows_only_in_float32_is_still_checked():
    cells = es.Neurons(4, f"{HELD}; dw/dt = 5 * w", initial={"w": 1}, **FIRING)
    assert assert_passes(driven(cells)).float32_spikes is None


def plant(monkeypatch, fault):
    for module in (lockstep, rounding):
        monkeypatch.setattr(module, "simulate", lambda n, *args, **kw: es.simulate(fault(n), *args, **kw))


def changed(**changes):
    return lambda n: n.replace(
        populations={
            name: cells.replace(**changes) if name == "cells" else cells
            for name, cells in n.populations.items()
        }
    )


EQUATIONS = (
    "dv/dt = (g - w + 0.8 - v) / 3 : 1 (unless refractory)\ndg/dt = -g / 2\ndw/dt = -w / 9\nlevel = 2 * v"
)
FAULTS = {
    "the method": changed(method="rk4"),
    "a sign": changed(equations=EQUATIONS.replace("- w", "+ w")),
    "a delay": lambda n: n.replace(projections=[part.replace(delay=1.5) for part in n.projections]),
    "a refractory step more": changed(refractory=2),
    "a refractory step fewer": changed(refractory=1),
    "the order of the reset": changed(reset="v = 0; w += 0.1 * v"),
    "a variable that is not held": changed(equations=EQUATIONS.replace("(unless refractory)", "")),
    "a threshold off by 1%": changed(threshold="v > 1.01"),
    "a time constant off by a millionth": changed(equations=EQUATIONS.replace("/ 9", "/ 9.00001")),
    "a subexpression": changed(equations=EQUATIONS.replace("2 * v", "2.001 * v")),
}


@pytest.mark.parametrize("name", [None, *FAULTS])
def test_a_planted_fault_fails(monkeypatch, name):
    cells = es.Neurons(
        4, EQUATIONS, threshold="v > 1", reset="w += 0.1 * v; v = 0", refractory=1.5, method="rk2"
    )
    plant(monkeypatch, FAULTS.get(name, lambda n: n))
    result = es.validate(driven(cells, "g", delay=1), SPIKES)
    assert result.spikes
    assert result.passed == (name is None)


def test_noise_of_the_wrong_size_fails(monkeypatch):
    plant(monkeypatch, changed(equations="dv/dt = I - v + 0.1 * xi * sqrt(dt)"))
    assert es.validate(driven(es.Neurons(4, "dv/dt = I - v + 0.1 * xi", **FIRING)), SPIKES).mismatches


def on_the_threshold(rule):
    """Brian2 divides and the engine multiplies by the reciprocal, which gives 1 or just less."""
    update = f"v = (v + I) / tau; spike = v {rule} 1; v *= 0"
    tau = np.arange(41.0, 105)
    cells = es.Neurons(64, update=update, parameters={"tau": tau}, initial={"v": 0})
    return es.Network(
        {"in": es.Input(1), "cells": cells}, [es.Projection("in", "cells", [tau], receptor="I")]
    )


def test_a_rounding_at_the_threshold_is_counted_and_is_no_mismatch():
    assert assert_passes(on_the_threshold(">="), np.ones((3, 1))).roundings


def test_a_wrong_comparison_does_not_pass_for_a_rounding(monkeypatch):
    monkeypatch.setitem(expressions._COMPARISONS, ast.Gt, expressions._COMPARISONS[ast.GtE])
    monkeypatch.setattr(neurons, "traced", step.traced.__wrapped__)
    assert es.validate(on_the_threshold(">"), np.ones((3, 1))).mismatches
