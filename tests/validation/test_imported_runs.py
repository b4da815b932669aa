"""Running an imported model on, and its variables, against Brian2's own runs and monitors."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms, mV, pA
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es

# `w` is a current here, and the threshold's variable in the engine.
EQUATIONS = """
du/dt = (10*nS * (-65*mV - u) + gain * Isyn - w + Ihold + {extra}) / (200*pF) : volt (unless refractory)
dIsyn/dt = (20*pA - Isyn) / (5*ms) : amp
dw/dt = -w / (30*ms) : amp
dIhold/dt = (300*pA - Ihold) / (8*ms) : amp
dtheta/dt = (-58*mV - theta) / (20*ms) : volt
gain : 1
"""
UNITS = {"u": mV, "Isyn": pA, "w": pA, "Ihold": pA, "theta": mV}
NAMES = [f"cells.{name}" for name in UNITS]
WAVES = np.random.default_rng(0).random((9, 6))
NAMESPACE = {
    "wave": b2.TimedArray(WAVES[:, 0] * 400 * pA, dt=3 * ms),
    "waves": b2.TimedArray(WAVES * 400 * pA, dt=3 * ms),
    # A chance of 0 or 1 in each step, so that the draws decide nothing.
    "bursts": b2.TimedArray((np.random.default_rng(1).random(400) < 0.1) * 20_000 * Hz, dt=0.1 * ms),
}


@pytest.fixture(autouse=True)
def numpy_target(monkeypatch):
    monkeypatch.setitem(b2.prefs, "codegen.target", "numpy")


def model(stimulus="generator", method="exact"):
    extra = {"array": "wave(t)", "array for each neuron": "waves(t, i)"}.get(stimulus, "0*pA")
    cells = b2.NeuronGroup(
        6,
        EQUATIONS.format(extra=extra),
        method,
        threshold="u > theta",
        reset="u = -65*mV; w += 15*pA; theta += 0.5*mV",
        refractory=1.5 * ms,
        name="cells",
    )
    cells.u, cells.theta, cells.gain = "(-65 + i)*mV", -57 * mV, "1 + 0.3*i"
    cells.Isyn, cells.Ihold = 50 * pA, 300 * pA
    loop = b2.Synapses(cells, cells, on_pre="Isyn += 9*pA; u += 0.1*mV")
    loop.connect()
    loop.delay = "0.4*ms * i"
    network = b2.Network(cells, loop)

    if stimulus in ("poisson input", "random input"):
        rate = 10_000 * Hz if stimulus == "poisson input" else 3000 * Hz
        network.add(b2.PoissonInput(cells[1:], "Isyn", 2, rate, 1 * pA))
    elif extra == "0*pA":
        source = {
            "generator": lambda: b2.SpikeGeneratorGroup(2, [0, 1, 0, 1, 0], [1, 9.9, 10, 10.7, 24] * ms),
            "periodic generator": lambda: b2.SpikeGeneratorGroup(2, [0, 1], [0, 2.9] * ms, period=7 * ms),
            "poisson group": lambda: b2.PoissonGroup(2, "bursts(t)"),
            "random group": lambda: b2.PoissonGroup(700, 2 * Hz),
        }[stimulus]()
        feed = b2.Synapses(source, cells, on_pre="Isyn += 40*pA")
        feed.connect()
        feed.delay = "0.3*ms * j"
        network.add(source, feed)
    return network, cells


def watch(network, cells, **options):
    monitor = b2.StateMonitor(cells, list(UNITS), True, **options)
    network.add(monitor)
    return monitor


def assert_same(ours, theirs, name):
    assert_allclose(
        np.asarray(ours), np.asarray(theirs), rtol=0, atol=1e-8 * float(UNITS[name]), err_msg=name
    )


@pytest.mark.parametrize(
    "stimulus",
    ["generator", "periodic generator", "array", "array for each neuron", "poisson group", "poisson input"],
)
def test_a_run_goes_on_from_a_state_as_brian2s_next_run_does(stimulus):
    network, cells = model(stimulus, "euler")
    spikes, monitor = b2.SpikeMonitor(cells), watch(network, cells, when="end")
    network.add(spikes)
    imported = es.from_brian2(network, namespace=NAMESPACE)

    state, runs = imported.state, []
    for duration in [10, 0.8, 0, 22.2] * ms:
        runs.append(imported.run(duration, state=state, record=["cells", "cells.v"]))
        state = runs[-1].state
        network.run(duration, namespace=NAMESPACE)

    assert runs[-1].counts["cells"].all()
    assert_same(np.concatenate([run.traces["cells.v"] for run in runs]), monitor.u.T, "u")
    step, neuron = np.concatenate([run.spikes["cells"].to_dense() for run in runs]).nonzero()
    assert_array_equal(step, np.rint(spikes.t / cells.dt))
    assert_array_equal(neuron, spikes.i)


@pytest.mark.parametrize("stimulus", ["random group", "random input"])
def test_random_input_does_not_depend_on_where_a_run_is_cut(stimulus, tmp_path):
    imported = es.from_brian2(model(stimulus)[0], namespace={})
    (whole,), (other,) = imported.inputs(40, seed=3).values(), imported.inputs(40, seed=4).values()

    head = imported.run(13, seed=3)
    state = es.State.load(head.state.save(tmp_path / "state.esnn"))
    (tail,) = imported.inputs(27, state=state).values()

    whole, other, tail = (x.to_dense() if isinstance(x, es.Spikes) else x for x in (whole, other, tail))
    assert_array_equal(tail, whole[130:])
    assert len(np.unique(whole.reshape(8, -1), axis=0)) == 8
    assert (whole != other).any()
    ends = imported.run(27, state=state).state, imported.run(40, seed=3).state
    assert_array_equal(*(end.variables["cells.v"] for end in ends))


@pytest.mark.parametrize("method", ["exact", "euler", "exponential_euler"])
def test_traces_have_the_users_names_and_the_monitors_values(method):
    network, cells = model("periodic generator", method)
    at_end, at_start = watch(network, cells, when="end"), watch(network, cells)
    run = es.from_brian2(network, namespace={}).run(21.1, record=NAMES)  # a spike arrives in the last step
    network.run(21.1 * ms, namespace={})

    assert run.counts["cells"].all()
    for name in UNITS:
        assert_same(run.traces[f"cells.{name}"], getattr(at_end, name).T, name)
        assert_same(run.traces[f"cells.{name}"][:-1], getattr(at_start, name).T[1:], name)


def test_a_probe_keeps_the_moments_of_a_slower_monitor_across_runs():
    network, cells = model()
    monitor = watch(network, cells, when="end", dt=0.5 * ms)
    imported, probes = es.from_brian2(network, namespace={}), [es.Probe(n, [4, 1], every=5) for n in NAMES]
    head = imported.run(10.1, record=probes)
    tail = imported.run(9.3, state=head.state, record=probes)
    network.run(19.4 * ms, namespace={})

    for name in UNITS:
        ours = np.concatenate([run.traces[f"cells.{name}"] for run in (head, tail)])
        assert_same(ours, getattr(monitor, name)[[4, 1]].T, name)
    line = es.plot.voltage(tail, "cells.Isyn", neurons=[1]).lines[0]
    assert_same(line.get_ydata(), monitor.Isyn[1, 21:], "Isyn")


@pytest.mark.parametrize("method", ["exact", "euler", "exponential_euler"])
def test_variables_are_read_and_set_between_runs_as_in_brian2(method):
    network, cells = model("generator", method)
    imported = es.from_brian2(network, namespace={})
    assert imported.value("cells.Isyn") / pA == pytest.approx(np.full(6, 50))

    state = imported.state
    changes = {"u": -61 * mV, "Isyn": np.arange(6) * 30 * pA, "w": 0, "Ihold": 450 * pA, "theta": -59 * mV}
    for change in [{"Isyn": 80 * pA}, changes, {}]:
        state = imported.state_with({f"cells.{name}": value for name, value in change.items()}, state)
        cells.set_states(change)
        # The first run ends as one spike arrives, and with others on their way.
        state = imported.run(10.1, state=state).state
        network.run(10.1 * ms, namespace={})
        for name in UNITS:
            assert b2.have_same_dimensions(imported.value(f"cells.{name}", state), UNITS[name])
            assert_same(imported.value(f"cells.{name}", state), getattr(cells, name)[:], name)


def test_a_state_is_carried_over_to_a_model_with_another_parameter():
    network, cells = model("generator", "euler")
    old = es.from_brian2(network, namespace={})
    cells.gain = 3
    new = es.from_brian2(network, namespace={})

    state = old.run(10.1).state
    state = new.state_with({name: old.value(name, state) for name in old.variables}, state)
    cells.gain = "1 + 0.3*i"
    network.run(10.1 * ms, namespace={})
    cells.gain = 3
    network.run(5 * ms, namespace={})

    assert_same(new.value("cells.u", new.run(5, state=state).state), cells.u[:], "u")


def test_the_engines_own_current_is_that_of_a_monitor_at_the_start_of_the_step():
    equations = "dv/dt = (ge - v) / (20*ms) : 1\ndge/dt = -ge / (5*ms) : 1"
    cell, source = b2.NeuronGroup(1, equations, "exact"), b2.SpikeGeneratorGroup(1, [0], [1] * ms)
    feed, monitor = b2.Synapses(source, cell, on_pre="ge += 2"), b2.StateMonitor(cell, ["v", "ge"], 0)
    feed.connect()
    b2.Network(cell, source, feed, monitor).run(5 * ms, namespace={})

    lif = es.LIF(1, tau_mem=20, tau_syn=5, resistance=1, v_threshold=None)
    feed = es.Projection("in", "cell", [[2.0]], delay=0.1)
    network = es.Network({"in": es.Input(1), "cell": lif}, [feed], dt=0.1)
    spike = es.Spikes(step=[10], neuron=[0], shape=(50, 1))
    traces = es.simulate(network, spike, record=["cell.v", "cell.i0"], dtype="float64").traces

    assert_allclose(traces["cell.i0"], monitor.ge.T, atol=1e-12)
    assert_allclose(traces["cell.v"][:-1], monitor.v.T[1:], atol=1e-12)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.value("cells.isyn"), "Did you mean 'cells.Isyn'"),
        (lambda m: m.value("cells.gain"), "variable that changes"),
        (lambda m: m.run(1, record="cells.isyn"), "Did you mean 'cells.Isyn'"),
        (lambda m: m.run(1, record=es.Probe("cells.Isyn", every=0)), "'cells.Isyn': every"),
        (lambda m: m.run(1, state=m.run(1)), "state is a Run"),
        (lambda m: m.run(1 * mV), "duration"),
        (lambda m: m.state_with({"cells.Isyn": 50}), "set to 50. Give values in amp"),
        (lambda m: m.state_with({"cells.Isyn": 50 * mV}), "values in amp"),
        (lambda m: m.state_with({"cells.Isyn": "50*pA"}), "values in amp"),
        (lambda m: m.state_with({"cells.Isyn": [1, 2] * pA}), "each of the 6 neurons"),
        (lambda m: m.state_with({"cells.Isyn": np.nan * pA}), "finite"),
    ],
)
def test_a_wrong_name_unit_or_state_is_refused(use, message):
    with pytest.raises(es.Error, match=message):
        use(es.from_brian2(model(method="euler")[0], namespace={}))


@pytest.mark.parametrize(("name", "reason"), [("idle", "no effect"), ("brief", "within a step")])
def test_a_variable_that_the_engine_does_not_keep_is_refused_by_name(name, reason):
    equations = """
    du/dt = (brief + i * idle - u) / ms : 1
    didle/dt = -idle / ms : 1
    dbrief/dt = -brief / (0.1*ms) : 1
    """
    cells = b2.NeuronGroup(2, equations, "euler", name="cells")
    imported = es.from_brian2(b2.Network(cells), namespace={})
    with pytest.raises(es.UnsupportedError, match=f"cells.{name} is not kept.*{reason}"):
        imported.run(1, record=f"cells.{name}")
