"""from_brian2 for what is no LIF, against Brian2's own run of the same objects."""

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms, mV, nA, nS, pF
from numpy.testing import assert_allclose

import eventsnn as es

WAVES = b2.TimedArray(np.random.default_rng(0).random((700, 3)), dt=0.05 * ms)


@pytest.fixture(autouse=True)
def numpy_target(monkeypatch):
    monkeypatch.setitem(b2.prefs, "codegen.target", "numpy")
    b2.seed(0)


def assert_same_run(network, **namespace):
    """For 30 ms: all spikes of the group ``cells``, and all its variables and subexpressions."""
    cells, imported = network["cells"], es.from_brian2(network, namespace=namespace)
    assert isinstance(imported.network.populations["cells"], es.Neurons)
    names = [name.removeprefix("cells.") for name in imported.units if name.startswith("cells.")]
    spikes, traces = b2.SpikeMonitor(cells), b2.StateMonitor(cells, names, True, when="end")
    run = imported.run(30, record=["cells", *(f"cells.{name}" for name in names)])
    network.add(spikes, traces)
    network.run(30 * ms, namespace=namespace)
    network.remove(spikes, traces)

    step = np.rint(spikes.t / cells.dt) - imported.state.step
    assert spikes.num_spikes > 3
    assert run.spikes["cells"] == es.Spikes(step=step, neuron=spikes.i[:], shape=(300, len(cells)))
    for name in names:
        expected = getattr(traces, name + "_").T.astype(float)
        assert_allclose(run.traces[f"cells.{name}"], expected, 0, 1e-8 * abs(expected).max(), err_msg=name)
    return imported


def group(model="", slope="2 - u", size=3, flag="", **options):
    options = {"method": "euler", "threshold": "u > 1", "reset": "u = 0", "name": "cells"} | options
    cells = b2.NeuronGroup(size, f"du/dt = ({slope}) / (3*ms) : 1 {flag}\n{model}", **options)
    cells.u = "0.9 * rand()"
    return cells


CONSTANTS = {"g_L": 10 * nS, "E_L": -65 * mV, "C": 100 * pF}


def conductances(method="euler", delay="0.1*ms * int(9*rand())"):
    equations = """
    dv/dt = (g_L * (E_L - v) + g_L * 2*mV * exp((v + 50*mV) / (5*mV)) + I_syn + I - w) / C : volt (unless refractory)
    I_syn = -ge * v : amp
    dge/dt = -ge / (5*ms) : siemens
    dw/dt = (2*nS * (v - E_L) - w) / (30*ms) : amp
    I : amp
    """
    reset = "v = E_L; jump = 0.01*nA * (1 + i / N); w += jump  # x = y"
    cells = b2.NeuronGroup(
        6, equations, method, threshold="v > -40*mV", reset=reset, refractory=2 * ms, name="cells"
    )
    cells.v, cells.I = "-60*mV + 10*mV * rand()", "(0.5 + 0.1*i) * nA"
    loop = b2.Synapses(
        cells[1:], cells[:4], "g : siemens", on_pre="half = g / 2; ge += half; v -= 0.2*mV; I += 1*pA"
    )
    loop.connect(n=2)
    loop.g, loop.delay = "nS * rand()", delay
    drive = b2.SpikeGeneratorGroup(2, [0, 1], [1, 2.5] * ms, period=7 * ms)
    feed = b2.Synapses(drive, cells, on_pre="ge += 3*nS")
    feed.connect()
    return b2.Network(cells, loop, drive, feed)


@pytest.mark.parametrize(
    "method", ["euler", "exponential_euler", "rk2", b2.stateupdaters.explicit.rk4, "heun"]
)
def test_a_nonlinear_network_with_conductances(method):
    assert_same_run(conductances(method), **CONSTANTS)


def test_names_units_and_text_are_the_users(tmp_path):
    imported = es.from_brian2(conductances(), namespace=CONSTANTS)
    cells = es.load(imported.network.save(tmp_path / "model.esnn")).populations["cells"]
    assert "I_syn = -ge * v : amp" in cells.equations
    assert cells.threshold == "v > -40 * mV"
    assert cells.parameters["g_L"] == pytest.approx(10e-9)

    state = imported.state_with({"cells.ge": 4 * nS, "cells.I": 0 * nA})
    run = imported.run(0.1, state=state, record="cells.I_syn")
    current = run.traces["cells.I_syn"][0] * imported.units["cells.I_syn"]
    assert current / nA == pytest.approx(-3.92 * nS * imported.value("cells.v", run.state) / nA)


def test_a_lif_can_be_had_as_neurons():
    network = b2.Network(group())
    kinds = [type(es.from_brian2(network, lif=lif).network.populations["cells"]) for lif in (None, False)]
    assert kinds == [es.LIF, es.Neurons]


def test_alpha_synapses_are_integrated_exactly():
    cells = group("dx/dt = (y - x) / ms : 1\ndy/dt = -y / (2*ms) : 1", "2 + x - u", method=("exact", "euler"))
    loop = b2.Synapses(cells, cells, on_pre="y += 0.3", delay=1 * ms)
    loop.connect("i != j")
    assert_same_run(b2.Network(cells, loop))


@pytest.mark.parametrize("method", ["euler", "rk2", "rk4"])
def test_functions_of_time_and_timed_arrays(method):
    slope = (
        "2 - u + sin(2*pi * 100*Hz * t) + int(t >= 0.6*ms and t < 12.9*ms) + waves(t, i) * waves(t - lag, 0)"
    )
    cells = group(
        "lag : second\nage = clip(t - lastspike, 0*ms, inf*ms) / dt + t_in_timesteps : 1",
        slope,
        threshold="u > 1 + waves(t, 1)",
        refractory=1 * ms,
        method=method,
    )
    cells.lag = "i * ms"
    assert_same_run(b2.Network(cells), waves=WAVES)


def test_a_timed_array_may_follow_a_variable_that_nothing_acts_on():
    cells = group(
        "dphase/dt = (100 + 7*i) * Hz : 1\nlag = sin(phase) * ms : second", "2 + waves(t - lag, 0) - u"
    )
    imported = assert_same_run(b2.Network(cells), waves=WAVES)

    (whole,), (tail,) = imported.inputs(9).values(), imported.inputs(5, state=imported.run(4).state).values()
    assert_allclose(tail, whole[40:])
    with pytest.raises(es.UnsupportedError, match=r"follows cells\.phase"):
        imported.state_with({"cells.phase": 1})
    with pytest.raises(es.UnsupportedError, match="depends on u"):
        es.from_brian2(b2.Network(group(slope="waves(u * ms, 0)")), namespace={"waves": WAVES})


@pytest.mark.parametrize("flag", ["", "(unless refractory)"])
@pytest.mark.parametrize("rule", [0 * ms, 2.3 * ms, "period", "(1 + 2*x) * ms", "x > 0.5", "busy"], ids=str)
def test_refractory_rules_also_in_a_network_that_has_run(rule, flag):
    model = "dx/dt = -x / (2*ms) : 1\nperiod : second\nbusy = x > 0.4 : boolean"
    cells = group(model, "4 - u**2", 12, flag, refractory=rule, reset="u -= 0.9; x += 1")
    cells.period = "(1 + 0.25*i) * ms"
    loop = b2.Synapses(cells, cells, on_pre="u += 0.0113")
    loop.connect()
    network = b2.Network(cells, loop)
    assert_same_run(network)
    assert_same_run(network)


def test_a_network_with_spikes_in_flight_is_refused():
    network = conductances(delay=20 * ms)
    network.run(15 * ms, namespace=CONSTANTS)
    with pytest.raises(es.UnsupportedError, match="spikes in flight"):
        es.from_brian2(network, namespace=CONSTANTS)


def test_run_regularly_on_a_group_and_its_parts():
    model = "k : 1\ncount : integer\nlevel : 1 (shared)\nheld = u**2 : 1 (constant over dt)"
    cells = group(model, "2 + k + level - held", 5, "(unless refractory)", refractory=1 * ms, method="rk2")
    cells.run_regularly("level += 0.01\nstep = 0.1 * level; k = step + 0.01 * count", dt=4.9 * ms)
    cells[2:4].run_regularly("count += (i + N) // 2; k *= 1.5", dt=0.3 * ms, order=1)
    cells.run_regularly("u += 0.001", when="before_groups")
    network = b2.Network(cells)
    assert_same_run(network)
    cells.lastspike, cells.not_refractory = "30*ms - (8 + i) * dt", "i > 2"
    assert_same_run(network)


@pytest.mark.parametrize(("order", "threshold"), [(1, "u > 1"), (-1, "u > 1 + 0.1 * x")])
@pytest.mark.parametrize("index", [None, [1, 0, 1]])
def test_a_linked_variable_is_read_before_or_after_its_integration(order, threshold, index):
    source = b2.NeuronGroup(3, "dy/dt = -y / (9*ms) : 1\ngain : 1", "exact", order=order)
    source.y, source.gain = [1, 2, 3], [0.5, 0.7, 0.9]
    cells = group("x : 1 (linked)\nk : 1 (linked)", "2 + k * x - u", threshold=threshold)
    cells.x = b2.linked_var(source, "y") if index is None else b2.linked_var(source[1:], "y", index=index)
    cells.k = b2.linked_var(source, "gain")
    back = b2.Synapses(cells, source, on_pre="y += 0.05")
    back.connect()
    assert_same_run(b2.Network(source, cells, back))


def test_a_linked_subexpression_and_a_lif_beside_neurons():
    source = b2.NeuronGroup(
        3, "dy/dt = (1 - y) / (9*ms) : 1\nz = y * (1 + i) + t / second : 1", "exact", order=-1
    )
    cells, lif = group("x : 1 (linked)", "2 + x - u"), group(name="lif")
    cells.x = b2.linked_var(source, "z")
    there, back = (b2.Synapses(*pair, on_pre="u += 0.1") for pair in [(cells, lif), (lif, cells)])
    there.connect()
    back.connect()
    imported = assert_same_run(b2.Network(source, cells, lif, there, back, b2.NeuronGroup(1, "")))
    assert isinstance(imported.network.populations["lif"], es.LIF)


@pytest.mark.parametrize(("order", "jumps"), [(1, False), (-1, True), (-1, False)])
def test_a_subexpression_is_recorded_unless_its_linked_value_is_old(order, jumps):
    source = b2.NeuronGroup(3, "dy/dt = (1 - y) / (9*ms) : 1", "exact", order=order)
    cells = group("x : 1 (linked)\ndrive = 2 + x : 1\nnet = drive - u : 1\ntwice = 2 * u : 1", "net")
    cells.x = b2.linked_var(source, "y")
    back = b2.Synapses(cells, source, on_pre="y += 0.05")
    back.connect()
    imported = assert_same_run(b2.Network(source, cells, *[back] * jumps))

    assert "cells.twice" in imported.units
    if order > 0 or jumps:
        with pytest.raises(es.SettingError, match=r"cells\.net"):
            imported.run(1, record=["cells.net"])
    else:
        assert "cells.net" in imported.units


def test_a_link_to_a_group_that_fires_is_refused():
    source, cells = group(name="source"), group("x : 1 (linked)", "x - u")
    cells.x = b2.linked_var(source, "u")
    with pytest.raises(es.UnsupportedError, match=r"x is linked to u of 'source'.*without a threshold"):
        es.from_brian2(b2.Network(source, cells), namespace={})


def test_noise_and_poisson_sources_have_their_strength():
    model = "dx/dt = -x / (2*ms) + noise : volt\nnoise = 3*mV * sqrt(1 / ms) * xi_1 : volt/second\nk : 1\nn : 1\nm : 1"
    cells = b2.NeuronGroup(4000, model, name="cells")
    cells.run_regularly("k = 5 * randn()", dt=1 * ms)
    source = b2.PoissonGroup(4000, 0 * Hz)
    source.run_regularly("rates += 100*Hz", dt=10 * ms)
    feed = b2.Synapses(source, cells, on_pre="n += 1")
    feed.connect(j="i")
    imported = es.from_brian2(b2.Network(cells, source, feed, b2.PoissonInput(cells, "m", 10, 50 * Hz, 2)))
    state = imported.run(20, record=[]).state
    x, k, n, m = (imported.value(f"cells.{name}", state) for name in "xknm")
    assert [x.std() / mV, k.std(), n.mean(), m.mean()] == pytest.approx([3, 5, 3, 20], rel=0.05)


def test_a_refusal_lists_every_obstacle():
    cells = group("k : 1", "missing - other * u", method="gsl", reset="u = poisson(1)", refractory=1 * ms)
    pathways = {"on_pre": "w += lastspike / ms", "on_post": "w -= absent", "delay": {"post": 1 * ms}}
    loop = b2.Synapses(cells, cells, "w : 1", **pathways, name="loop")
    loop.connect()
    with pytest.raises(es.UnsupportedError, match="has 7 obstacles") as refusal:
        es.from_brian2(b2.Network(cells, loop), namespace={})
    expected = ["'missing'", "'other'", "gsl", "poisson", "lastspike", "'absent'", "has a delay"]
    assert all(sum(word in line for line in str(refusal.value).splitlines()) == 1 for word in expected)
