"""from_brian2 for synapses with a model of their own, against Brian2's own run of the same objects."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms, mV
from numpy.testing import assert_allclose

import eventsnn as es


@pytest.fixture(autouse=True)
def numpy_target(monkeypatch):
    monkeypatch.setitem(b2.prefs, "codegen.target", "numpy")
    b2.seed(0)


def assert_same_run(network, duration=20 * ms, **namespace):
    """All variables in each step, but for event-driven ones, which Brian2 does not keep up to date."""
    imported = es.from_brian2(network, namespace=namespace)
    lazy = {
        f"{part.name}.{name}"
        for part in network.objects
        if getattr(part, "event_driven", None)
        for name in part.event_driven.diff_eq_names
    }
    monitors = {
        name: b2.StateMonitor(network[name.split(".")[0]], name.split(".")[1], True, when="end")
        for name in imported.variables.keys() - lazy
    }
    run = imported.run(duration, record=list(monitors))
    network.add(*monitors.values())
    network.run(duration, namespace=namespace)
    network.remove(*monitors.values())

    for name, monitor in monitors.items():
        expected = getattr(monitor, name.split(".")[1] + "_").T
        assert np.ptp(expected, axis=0).any(), name
        assert_allclose(run.traces[name], expected, 0, 1e-9 * abs(expected).max(), err_msg=name)
        assert_allclose(np.asarray(imported.value(name, run.state)), run.traces[name][-1], 1e-12, 1e-30)
    return imported


def group(model="", slope="0", name="cells", size=5, **options):
    equations = f"du/dt = (2 + 0.3*i - u + {slope}) / (3*ms) : 1 (unless refractory)\n{model}"
    options = {"threshold": "u > 1", "reset": "u = 0", "refractory": 0.5 * ms} | options
    cells = b2.NeuronGroup(size, equations, "euler", name=name, **options)
    cells.u = "0.9 * rand()"
    return cells


def shuffled(synapses, count=12):
    """In no order, and with repeated pairs."""
    random = np.random.default_rng(1)
    synapses.connect(
        i=random.integers(len(synapses.source), size=count),
        j=random.integers(len(synapses.target), size=count),
    )
    return synapses


def stdp(delay=0 * ms):
    cells = group("dg/dt = -g / (2*ms) : volt", "g / mV")
    model = """
    w : volt
    tau : second (constant)
    dA/dt = -A / tau : volt (event-driven)
    dB/dt = (0.01*mV - B) / (5*ms) : volt (event-driven)
    """
    rule = {
        "on_pre": "g += w; A += C_post; w = clip(w + B, 0*mV, mV)",
        "on_post": "B -= C_post; w += A * (1 + j)",
    }
    loop = shuffled(b2.Synapses(cells[1:], cells[2:], model, **rule, name="loop"))
    loop.w, loop.tau, loop.A, loop.delay = "0.3*mV * rand()", "(2 + i) * ms", "0.1*mV * rand()", delay
    return b2.Network(cells, loop)


def test_stdp_with_units_subgroups_and_a_delay_for_each_synapse():
    assert_same_run(stdp("0.1*ms * int(9 * rand())"), C_post=0.02 * mV)


def test_a_network_that_has_learned_is_imported_as_it_stands():
    network = stdp()
    network.run(7 * ms, namespace={"C_post": 0.02 * mV})
    assert_same_run(network, C_post=0.01 * mV)


def test_synaptic_variables_are_read_set_and_recorded_in_brian2s_order():
    network = stdp()
    imported = es.from_brian2(network, namespace={"C_post": 0.02 * mV})
    assert_allclose(imported.value("loop.w") / mV, network["loop"].w / mV)

    network["loop"].w = weights = np.linspace(0, 0.4, 12) * mV
    state = imported.state_with({"loop.w": weights})
    run = imported.run(10, state=state, record=es.Probe("loop.w", [7, 2]))
    network.run(10 * ms, namespace={"C_post": 0.02 * mV})
    assert_allclose(imported.value("loop.w", run.state) / mV, network["loop"].w / mV)
    assert_allclose(run.traces["loop.w"][-1], network["loop"].w_[[7, 2]])
    with pytest.raises(es.UnsupportedError, match=r"loop\.A is event-driven"):
        imported.state_with({"loop.A": 1 * mV})


def test_static_synapses_stay_static_unless_they_must_wait_for_a_plastic_one():
    cells, lif = group("dg/dt = -g / ms : 1", "g"), group(name="lif")
    codes = ["u += 0.05", "u += 0.2 * (0.5 - u); g += 0.01 * u", "u -= 0.03", "g += 0.1"]
    feeds = [shuffled(b2.Synapses(lif, cells, on_pre=code, name=f"feed{k}")) for k, code in enumerate(codes)]
    network = assert_same_run(b2.Network(cells, lif, feeds)).network
    assert [one.plasticity is None for one in network.projections] == [True, False, False, True]
    assert isinstance(network.populations["lif"], es.LIF)


def test_sums_over_gap_junctions_and_clock_driven_synapses():
    cells = group("gap : 1\nI : 1\nF = u**2 * gain : 1\ngain : 1", "gap + I")
    cells.gain, cells.I = "1 + rand()", 0.1
    gaps = shuffled(
        b2.Synapses(cells, cells, "k : 1\ngap_post = k * (F_pre - u_post) / N_incoming : 1 (summed)")
    )
    gaps.k = "rand()"
    model = """
    dx/dt = z / (4*ms) + u_post / (50*ms) : 1 (clock-driven)
    dy/dt = -y / ms : 1 (clock-driven)
    z = 1 - x - y : 1
    I_post = 0.3 * y : 1 (summed)
    """
    depressing = b2.Synapses(cells, cells[1:4], model, on_pre="w = x / 2; y += w; x -= w", method="euler")
    network = b2.Network(cells, gaps, shuffled(depressing))
    with pytest.raises(es.UnsupportedError, match=r"Lower the order of summed_updaters\['I_post'\]"):
        es.from_brian2(network)
    depressing.summed_updaters["I_post"].order = -1
    assert_same_run(network)


def test_statements_that_read_and_write_both_neurons():
    cells = group("dtrace/dt = (u - trace) / (4*ms) : 1\ncount : 1")
    pre, post = (
        "u += w * trace_post; count_pre += 1",
        "w += 0.01 * trace_pre * trace; trace += 0.01",
    )
    loop = b2.Synapses(cells[:2], cells[2:], "w : 1", on_pre=pre, on_post=post, delay=0.3 * ms)
    loop.connect()
    assert_same_run(b2.Network(cells, loop))


def test_a_write_does_not_show_under_a_second_name_as_in_brian2s_compiled_code():
    cell = b2.NeuronGroup(1, "k : 1\ntwice = 2 * k : 1", threshold="t < dt / 2")
    loop = b2.Synapses(cell, cell, "w : 1", on_post="k += 1; w = k + 10 * k_post + 100 * twice", name="loop")
    loop.connect(n=2)
    imported = es.from_brian2(b2.Network(cell, loop))
    assert list(imported.value("loop.w", imported.run(1).state)) == [1, 212]


def test_a_reward_linked_to_a_third_group_between_two_generators():
    cells, dopamine = group(), b2.NeuronGroup(1, "dD/dt = -D / (3*ms) : 1\nexcess = D - 0.1 : 1", "exact")
    release = b2.Synapses(cells, dopamine, on_pre="D += 0.1")
    release.connect()
    ends = [b2.SpikeGeneratorGroup(2, [0, 1], [0, 0.1 * k] * ms, period=0.3 * ms) for k in (1, 2)]
    learning = b2.Synapses(
        *ends, "reward : 1 (linked)\nw : 1", on_pre="w += reward", on_post="w -= reward**2"
    )
    learning.connect()
    learning.reward = b2.linked_var(dopamine, "excess")
    assert_same_run(b2.Network(cells, dopamine, release, ends, learning))


def test_synapses_onto_and_from_synapses():
    cells, glia = group("dg/dt = -g / ms : 1", "g"), group("Y : 1", "Y", "glia", 2)
    model = """
    dA/dt = (0.1 - A) / (5*ms) : 1 (event-driven)
    dd/dt = -d / (2*ms) : 1 (clock-driven)
    dw/dt = (d + G - w) / (9*ms) : 1 (clock-driven)
    G : 1
    """
    rule = {"on_pre": "g += w * A; A += 0.1 * (1 + i)", "on_post": "w += A / 9", "delay": 0.2 * ms}
    loop = shuffled(b2.Synapses(cells[1:], cells, model, **rule, method="euler"))
    others = [
        b2.Synapses(glia, loop, "G_post = u_pre : 1 (summed)", on_pre="d_post += 0.2"),
        b2.Synapses(loop, glia, "Y_post = w_pre / 9 : 1 (summed)"),
    ]
    for one in others:
        one.connect()
    assert_same_run(b2.Network(cells, glia, loop, others))


def test_a_shared_random_number_and_poisson_input_of_varying_weight():
    cells = b2.NeuronGroup(300, "chosen : 1 (shared)\nn : 1", name="cells")
    cells.run_regularly("chosen = rand()", dt=0.2 * ms)
    noise = b2.PoissonInput(cells, "n", 100, 1000 * Hz, "gate(t)")
    namespace = {"gate": b2.TimedArray([0, 2], dt=10 * ms)}
    run = es.from_brian2(b2.Network(cells, noise), namespace=namespace).run(
        20, record=["cells.chosen", "cells.n"]
    )
    chosen, n = run.traces["cells.chosen"], run.traces["cells.n"]
    assert not np.ptp(chosen, axis=1).any()
    assert (len(set(chosen[:, 0])), chosen.mean()) == (100, pytest.approx(0.5, abs=0.1))
    assert (n[99].max(), n[-1].mean()) == (0, pytest.approx(2000, rel=0.01))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"on_post": "w += 1", "delay": {"post": 1 * ms}}, "on_post has a delay"),
        ({"on_pre": {"a": "w += 1", "b": "w *= 2"}}, "several on_pre"),
        ({"on_pre": "w += (t - lastspike_post) / ms"}, "reads lastspike_post"),
        ({"on_pre": "w += waves(t)"}, "the function waves"),
        ({"on_post": "k += w; w = k"}, "in the order of i"),
        (
            {"model": "dw/dt = u_post / ms : 1 (clock-driven)", "name": "a"},
            "reads u before NeuronGroup 'cells'",
        ),
        ({"model": "k_post = level_pre : 1 (summed)"}, "reads level after NeuronGroup 'cells'"),
        ({"on_pre": "w += 1", "on_post": "w *= 2", "post_first": True}, "its on_post uses w before"),
        ({"on_pre": "w += 1; u += w", "regularly": "w *= 0.9"}, "'u += w' must be an addition"),
        ({"model": "dw/dt = -w / ms : 1 (event-driven)", "regularly": "w = 1"}, "uses it between events"),
        ({"model": "dw/dt = (u - w) / ms : 1 (event-driven)", "on_pre": "k += w"}, "reads u, which changes"),
        ({"on_pre": "w += u", "regularly": "w *= 0.9"}, "reads u, which changes"),
    ],
)
def test_what_has_no_counterpart_is_refused_by_name(options, reason):
    options, cells = (
        {"model": "w : 1", "name": "loop", "method": "euler"} | options,
        group("k : 1\nlevel : 1"),
    )
    cells.run_regularly("level += 1")
    post_first, regularly = options.pop("post_first", False), options.pop("regularly", None)
    loop = shuffled(b2.Synapses(cells, cells, **options))
    if post_first:
        loop.post.order = -2
    if regularly:
        loop.run_regularly(regularly)
    with pytest.raises(es.UnsupportedError, match=f"Synapses '{loop.name}'") as refusal:
        es.from_brian2(b2.Network(cells, loop), namespace={"waves": b2.TimedArray([1], dt=ms)})
    assert reason in str(refusal.value)
