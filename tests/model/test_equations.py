"""`Neurons`: the meaning of its text, its integration methods and its noise."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import eventsnn as es


def alone(cells, steps, dt=0.1, **options):
    return es.simulate(es.Network({"cells": cells}, dt=dt), steps=steps, **options)


def final(cells, steps, dt, *names):
    state = alone(cells, steps, dt, record=[]).state
    return np.array([state.variables[f"cells.{name}"] for name in names]).squeeze()


# Each equation is linear in its own variable, as exponential Euler needs.
OSCILLATOR = "dx/dt = y - x * y**2; dy/dt = -x - y * x**2 + 1 / (1 + t)"


@pytest.mark.parametrize(
    ("method", "order"), [("euler", 1), ("exponential_euler", 1), ("rk2", 2), ("rk4", 4)]
)
def test_a_method_converges_at_its_order(method, order):
    def rates(t, state):
        x, y = state
        return y - x * y**2, -x - y * x**2 + 1 / (1 + t)

    expected = solve_ivp(rates, (0, 2), (1, 0.5), method="DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    cells = es.Neurons(1, OSCILLATOR, method=method, initial={"x": 1, "y": 0.5})

    errors = [np.linalg.norm(final(cells, steps, 2 / steps, "x", "y") - expected) for steps in (50, 100, 200)]

    assert_allclose(-np.diff(np.log2(errors)), order, atol=0.1)


@pytest.mark.parametrize("tau", [5, 10, 10 + 1e-9, 1e-3, 1e9])
@pytest.mark.parametrize("dt", [0.1, 4])
def test_the_exact_method_is_the_matrix_exponential_for_any_time_constants(tau, dt):
    text = "dv/dt = (g - v + 2) / 10 - w; dw/dt = 0.3 * v - w / 7; dg/dt = (h - g) / tau; dh/dt = -h / tau"
    cells = es.Neurons(1, text, parameters={"tau": tau}, initial={"h": 3, "v": -1})
    a = np.zeros((5, 5))
    a[0], a[1, :2], a[2, 2:4], a[3, 3] = (-0.1, -1, 0.1, 0, 0.2), (0.3, -1 / 7), (-1 / tau, 1 / tau), -1 / tau

    assert cells.chosen_method == "exact"
    assert_allclose(final(cells, 5, dt, *"vwgh"), (expm(a * 5 * dt) @ [-1, 0, 0, 3, 1])[:4], 1e-10, 1e-13)


@pytest.mark.parametrize("dt", [0.05, 0.5])
@pytest.mark.parametrize("method", ["euler", "heun"])
def test_white_noise_has_its_variance_at_any_step(method, dt):
    cells = es.Neurons(40_000, "dx/dt = 3 * xi_a; dy/dt = xi_a + xi_b", method=method)

    x, y = final(cells, round(5 / dt), dt, "x", "y")

    assert_allclose(np.cov(x, y), 5 * np.array([[9, 3], [3, 2]]), 0.04)
    assert stats.kstest(x / (3 * 5**0.5), "norm").pvalue > 0.001


def test_heun_takes_multiplicative_noise_in_the_sense_of_stratonovich():
    cells = es.Neurons(40_000, "dx/dt = 0.5 * x * xi", initial={"x": 1})

    logarithms = np.log(final(cells, 200, 0.01, "x"))

    assert cells.chosen_method == "heun"
    assert abs(logarithms.mean()) < 0.015  # In Itô's sense it would be -0.25.
    assert_allclose(logarithms.var(), 0.5, 0.03)


def test_each_call_draws_its_own_numbers():
    cells = es.Neurons(500, update="a = rand(); b = rand(); c = randn()")

    traces = alone(cells, 100, record=["cells.a", "cells.b", "cells.c"]).traces

    a, b, c = (traces[f"cells.{name}"] for name in "abc")
    assert stats.kstest(a.ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(c.ravel(), "norm").pvalue > 0.001
    series = [a[1:, 1:], a[:-1, 1:], a[1:, :-1], b[1:, 1:], c[1:, 1:]]
    assert abs(np.corrcoef([one.ravel() for one in series]) - np.eye(5)).max() < 0.02


def test_two_statements_on_a_line_draw_apart():
    cells = es.Neurons(50, update="a = rand(); b = a; a = rand(); b -= a", sends="b")

    assert alone(cells, 1).output.all()


def test_a_bracket_at_the_end_of_an_equation_is_no_flag():
    cells = es.Neurons(1, "dv/dt = 2 * (w - v); w = 1 + (not v)", method="euler")

    assert alone(cells, 1).output.all()


@pytest.fixture(scope="module")
def noisy():
    cells = es.Neurons(
        300,
        "dv/dt = (1.1 - v - g * v) / 10 + 0.1 * xi + t / 1e4 : 1 (unless refractory)\ndg/dt = -g / 5\nleak = g * v",
        threshold="v > 1",
        reset="v = rand() / 2",
        refractory=2,
    )
    weights = np.random.default_rng(0).random((300, 300)) * 0.01
    return es.Network({"cells": cells}, [es.Projection("cells", "cells", weights, receptor="g")], dt=0.5)


def test_a_noisy_run_depends_on_its_seed_and_not_on_where_it_is_cut(noisy):
    whole = es.simulate(noisy, steps=300, seed=3)
    head = es.simulate(noisy, steps=77, seed=3)
    tail = es.simulate(noisy, steps=223, state=head.state)

    assert tail.output.sum() > 100
    assert_array_equal(np.concatenate([head.output, tail.output]), whole.output)
    assert (es.simulate(noisy, steps=300, seed=4).output != whole.output).any()


def test_a_subexpression_is_recorded_under_its_name(noisy):
    traces = es.simulate(noisy, steps=300, record=["cells.v", "cells.g", "cells.leak"]).traces

    assert traces["cells.leak"].any()
    assert_array_equal(traces["cells.leak"], traces["cells.g"] * traces["cells.v"])


def test_a_stored_model_runs_without_brian2(noisy, tmp_path):
    path = noisy.save(tmp_path / "noisy.esnn")
    code = f"import sys, eventsnn as es; print(es.simulate(es.load({str(path)!r}), steps=300).output.sum())"
    code += "; print({'brian2', 'sympy'} & set(sys.modules))"

    said = subprocess.check_output([sys.executable, "-c", code], text=True)

    assert said.split() == [str(es.simulate(noisy, steps=300).output.sum()), "set()"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_lif_written_as_equations_gives_its_spikes(dtype):
    random = np.random.default_rng(0)
    tau, forward, back = (
        random.uniform(5, 20, 50),
        random.normal(1, 1, (20, 50)),
        random.normal(0, 0.1, (50, 50)),
    )
    lif = es.LIF(
        50, tau_mem=tau, tau_syn=5, resistance=1, refractory=3, adaptation=0.2, tau_adapt=30, v_reset=-0.1
    )
    written = es.Neurons(
        50,
        "dv/dt = (g - v) / tau : 1 (unless refractory); dg/dt = -g / 5; dw/dt = -w / 30",
        threshold="v > 1 + w",
        reset="v = -0.1; w += 0.2",
        refractory=3,
        parameters={"tau": tau},
    )

    def run(cells, receptor, delay):
        edges = [es.Projection("in", "cells", forward, receptor=receptor, delay=delay)]
        edges += [es.Projection("cells", "cells", back, receptor="v")]
        spikes = np.random.default_rng(1).random((500, 20)) < 0.05
        return es.simulate(
            es.Network({"in": es.Input(20), "cells": cells}, edges), spikes, dtype=dtype
        ).output

    # A LIF's current acts in the step in which it arrives, and a state variable in the next.
    expected = run(lif, 0, 1)

    assert expected.sum() > 1000
    assert_array_equal(run(written, "g", 0), expected)


def test_update_statements_run_in_order_and_an_input_acts_at_once():
    omega, b, x = np.linspace(3, 5, 6), -0.5, np.random.default_rng(0).normal(0, 30, (200, 6))
    update = """
        du = 0.01 * ((b - q)*u - omega*v + x)
        v = v + 0.01 * (omega*u + (b - q)*v)
        u = u + du
        spike = u > 1 + q
        q = 0.9*q + spike
        """
    cells = es.Neurons(
        6, update=update, parameters={"omega": omega, "b": b}, initial={"u": 0, "v": 0, "q": 0}
    )
    network = es.Network(
        {"in": es.Input(6), "cells": cells}, [es.Projection("in", "cells", np.eye(6), receptor="x")]
    )
    u, v, q, expected = 0, 0, 0, []
    for now in x:
        u, v = u + 0.01 * ((b - q) * u - omega * v + now), v + 0.01 * (omega * u + (b - q) * v)
        expected.append(u > 1 + q)
        q = 0.9 * q + expected[-1]

    assert np.sum(expected) > 10
    assert_array_equal(es.simulate(network, x).output, expected)


def test_a_projection_onto_a_parameter_adds_to_it():
    cells = es.Neurons(2, update="v = I * 2", parameters={"I": [1, 2]})
    network = es.Network(
        {"in": es.Input(2), "cells": cells}, [es.Projection("in", "cells", np.eye(2), receptor="I")]
    )

    assert_array_equal(es.simulate(network, [[0, 0], [1, 3]]).output, [[2, 4], [4, 10]])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"equations": "dv/dt = -v\na = b + 1\nb = a * v"},
            r"line [23], .*circular: (a -> b -> a|b -> a -> b)",
        ),
        ({"equations": "dv/dt = -v\ndw/dt = (v - w"}, "line 2, .*no expression"),
        ({"equations": "dv/dt = -v ^ 2"}, r"line 1, .*written '\*\*'"),
        ({"equations": "dv/dt = exq(v)"}, "line 1, .*no function 'exq'"),
        ({"equations": "dv/dt = exp(v, 2)"}, "exp takes 1 argument"),
        ({"equations": "dv/dt = __import__('os').getpid()"}, "not allowed"),
        ({"equations": "dv/dt = v.real"}, "not allowed"),
        ({"equations": "dv/dt = -v; dv/dt = 1"}, "defined twice"),
        ({"equations": "dv/dt = -v : 1 (event-driven)"}, "flag 'event-driven'"),
        ({"equations": "dv/dt = " + "(" * 500 + "v" + ")" * 500}, "no expression|too deeply"),
        ({"equations": "dv/dt = " + "v + " * 5000 + "v"}, "too deeply"),
        (
            {"equations": "dv/dt = -v / tau", "parameters": {"tau": [1, 2]}},
            r"parameters\['tau'\] has shape \(2,\)",
        ),
        (
            {"equations": "dv/dt = -v / tau", "parameters": {"tua": 1}},
            "'tua', which .* never mention. They read tau",
        ),
        ({"equations": "dv/dt = -v", "parameters": {"v": 1}}, "first value in initial"),
        ({"equations": "dv/dt = v**2", "method": "exact"}, "line 1, .*linear"),
        ({"equations": "dv/dt = v * xi", "method": "euler"}, "Use 'heun'"),
        ({"equations": "dv/dt = v * xi_1; dw/dt = xi_1", "method": "milstein"}, "in no other"),
        ({"equations": "dv/dt = xi", "method": "rk4"}, "takes no noise"),
        ({"equations": "dv/dt = xi**2"}, "only be added"),
        (
            {"equations": "dv/dt = 1", "threshold": "v > 1", "reset": "V = 0"},
            "reset, line 1, .*V is no state variable",
        ),
        ({"equations": "dv/dt = 1", "reset": "v = 0"}, "no threshold"),
        ({"update": "u = 0.9 * u + 1"}, "update, line 1, .*put it in initial"),
        ({"update": "i = 0.9 * i + 1"}, "i is read before it is assigned"),
        ({"update": "e = 0.9 * e + 1"}, "e is read before it is assigned"),
        ({"equations": "v : 1; s = 2 * a", "update": "v = s; a = 3"}, "update, line 1, .*a is read before"),
        ({"equations": "s = a (constant over dt)", "update": "a = 3"}, "a is read before"),
        ({"equations": "dv/dt = u", "update": "u = 3", "threshold": "v > 1", "reset": "u = 0"}, "no state"),
        ({"equations": "dv/dt = i", "threshold": "v > 1", "reset": "v = 0; i = 0"}, "i is no state"),
        ({"equations": "dv/dt = -v : 1 (unless_refractory)"}, "Only a unit may follow"),
        ({"equations": "dv/dt = -v : 1 Unless Refractory"}, "Only a unit may follow"),
        ({"equations": "dv/dt = w : 1, dw/dt = -w : 1"}, "Only a unit may follow"),
        ({"equations": "dv/dt = w : 1\n5 * dw/dt = v - w : 1"}, "line 2, .*Write 'dx/dt"),
        ({"equations": "dv/dt = -v : 1\n / 20"}, "line 2, .*Write 'dx/dt"),
        ({"equations": "dv/dt = -v " + ":" * 90_000 + "+ (a)"}, "Only a unit may follow"),
        ({"update": "v = 1;" * 501}, "501 lines"),
        ({"equations": "s = " + "1" * 2000, "update": "v = s;" * 400}, "too many statements"),
        ({"equations": "dhoisted4/dt = 1"}, "meaning of its own"),
        ({"equations": "dv/dt = a", "parameters": {"a": 1}, "bounds": {"a": (0, (1, 2))}}, "Give the least"),
        ({"update": "t = 1"}, "meaning of its own"),
        ({"equations": "dv/dt = a", "parameters": {"a": 3}, "bounds": {"a": (0, 1)}}, "within its bounds"),
        ({}, "no equations"),
    ],
)
def test_a_wrong_model_is_refused_with_its_line(keywords, message):
    with pytest.raises(es.ModelError, match=message):
        es.Neurons(3, **keywords)


@pytest.mark.parametrize("flag", ["( unless refractory )", "\n(unless refractory)"])
def test_a_flag_may_be_spaced_out(flag):
    assert es.Neurons(1, f"dv/dt = 1 : volt {flag}", threshold="v > 1", refractory=2).definition.held == (
        "v",
    )


def firing_whenever_it_can(name, refractory, delay=0, **parameters):
    """In steps of 1 ms."""
    cells = es.Neurons(
        2, f"{name} : 1", threshold=f"{name} > -1", refractory=refractory, parameters=parameters
    )
    edge = es.Projection("input", "cells", np.ones((1, 2)), receptor=name, delay=delay)
    return es.Network({"input": es.Input(1), "cells": cells}, [edge], dt=1)


def spike_steps_after(before, after):
    """Of the last neuron, in the 10 steps that follow the first 4."""
    state = es.simulate(before, np.zeros((4, 1), int)).state
    spikes = es.simulate(after, np.zeros((10, 1), int), state=state, record=["cells"]).spikes["cells"]
    return list(4 + spikes.step[spikes.neuron == 1])


@pytest.mark.parametrize(
    ("before", "after", "steps"),
    [(9, 6, [6, 12]), (6, 9, [9]), ([6, 9], [6, 5], [5, 10]), (9, "6", [6, 12]), (9, 0, [*range(4, 14)])],
)
def test_a_changed_refractory_period_counts_from_the_last_spike(before, after, steps):
    assert spike_steps_after(*(firing_whenever_it_can("u", one) for one in (before, after))) == steps


def test_a_refractory_period_changes_with_its_parameter():
    networks = (firing_whenever_it_can("u", "2 * half", half=half) for half in (4.5, 3))
    assert spike_steps_after(*networks) == [6, 12]


def test_a_longer_refractory_period_is_refused_once_the_last_spike_is_forgotten():
    with pytest.raises(es.DataError, match="does not tell when that neuron last fired"):
        spike_steps_after(firing_whenever_it_can("u", 2), firing_whenever_it_can("u", 9))


@pytest.mark.parametrize("refractory", [6, "t - lastspike < 6"])
def test_neurons_stay_refractory_when_a_delay_changes(refractory):
    networks = (firing_whenever_it_can("v", refractory, delay) for delay in (0, 2))
    assert spike_steps_after(*networks) == [6, 12]


def test_a_name_that_nothing_defines_or_feeds_is_refused_with_its_line():
    cells = es.Neurons(3, "dv/dt = -v\ndw/dt = v - 3 * mV")

    with pytest.raises(
        es.ModelError, match=r"'cells': equations, line 2, .* reads 'mV', which nothing defines"
    ):
        es.Network({"cells": cells})


def test_exponential_euler_holds_the_arguments_of_functions():
    cells = es.Neurons(1, "dv/dt = 1 - g*v; g = exp(v)", method="exponential_euler", initial={"v": 2})
    v = es.simulate(es.Network({"cells": cells}), steps=1).state.variables["cells.v"]
    g = np.exp(2)
    assert v.item() == pytest.approx(1 / g + (2 - 1 / g) * np.exp(-g), rel=1e-12)


def test_a_whole_quotient_is_not_floored_to_less():
    cells = es.Neurons(1, update="v = t % 49; u = int(t / 49)", initial={"v": 0, "u": 0})
    end = es.simulate(es.Network({"cells": cells}), steps=50).state.variables
    assert (end["cells.v"].item(), end["cells.u"].item()) == (0, 1)


def test_a_random_refractory_period_is_drawn_in_each_step_as_in_brian2():
    cells = es.Neurons(500, threshold="True", refractory="1 + 100 * rand()")
    counts = es.simulate(es.Network({"cells": cells}), steps=1000).counts["cells"]
    # The hazard after k steps is k / 100, so the mean interval is 12.2, where one draw a spike would give 50.5.
    assert 1000 / counts.mean() == pytest.approx(12.2, abs=0.3)


def test_a_period_that_may_vary_keeps_its_steps_late_in_a_float32_run():
    cells = es.Neurons(1, "period : 1", threshold="True", refractory="period", initial={"period": 2.3})
    run = es.simulate(es.Network({"cells": cells}, dt=0.1), steps=300_000, dtype="float32", record=["cells"])
    assert set(np.diff(run.spikes["cells"].step)) == {23}
