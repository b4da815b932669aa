"""from_brian2, against Brian2's own run of the same objects."""

import re

import brian2 as b2
import numpy as np
import pytest
from brian2 import Hz, ms, mV, nA, nS, pF
from numpy.testing import assert_allclose

import eventsnn as es


@pytest.fixture(autouse=True)
def numpy_target(monkeypatch):
    monkeypatch.setitem(b2.prefs, "codegen.target", "numpy")
    b2.seed(0)


def assert_same_run(cells, *others, **namespace):
    spikes, voltages = b2.SpikeMonitor(cells), b2.StateMonitor(cells, "u", True, when="end")
    model = b2.Network(cells, spikes, voltages, *others)
    run = es.from_brian2(model, namespace=namespace, lif=True).run(50, record=[cells.name, f"{cells.name}.v"])
    model.run(50 * ms, namespace=namespace)
    assert spikes.num_spikes > 10
    assert_allclose(run.traces[f"{cells.name}.v"], voltages.u_.T, rtol=0, atol=1e-11)
    step = np.rint(spikes.t / cells.dt)
    assert run.spikes[cells.name] == es.Spikes(step=step, neuron=spikes.i[:], shape=(500, len(cells)))


@pytest.mark.parametrize("method", [("exact", "euler"), "euler", "exponential_euler"], ids=str)
def test_a_model_in_physical_units_with_every_feature(method):
    cells = b2.NeuronGroup(
        8,
        """
        du/dt = (leak + I_in - brake + gain * stimulus(t, i % 2) + steady) / C : volt (unless refractory)
        leak = -g_L * (u - E_L) : amp
        dI_in/dt = (0.01*nA - I_in) / tau : amp
        dbrake/dt = -brake / (30*ms) : amp
        dlevel/dt = (-50*mV - level) / (20*ms) : volt
        tau : second (constant)
        rest : second (constant)
        gain : 1
        steady : amp
        """,
        threshold="level <= u",
        reset="u = E_L + i*mV; level += 2*mV\nbrake = brake + 0.02*nA",
        refractory="rest",
        method=method,
    )
    cells.u, cells.level, cells.I_in = "-60*mV + 5*mV*rand()", "-50*mV + mV*rand()", "0.2*nA*rand()"
    cells.tau, cells.rest, cells.gain, cells.steady = "(2 + i)*ms", "0.35*i*ms", "1 + rand()", 0.2 * nA
    drive = b2.SpikeGeneratorGroup(3, [0, 1, 2, 2], [0, 1.26, 3, 4.5] * ms, period=7 * ms)
    feed = b2.Synapses(drive, cells[2:7], "w : amp", on_pre="I_in_post += w * gain_post; u -= 0.5*mV")
    feed.connect(n=2)
    feed.w, feed.delay = "0.1*nA*rand()", "0.05*ms * int(8*rand())"
    loop = b2.Synapses(cells[4:], cells[:5], on_pre="u += 1*mV", delay=0.15 * ms)
    loop.connect("i != j")
    stimulus = b2.TimedArray(np.random.default_rng(0).random((8, 2)) * 0.3 * nA, dt=5 * ms)
    assert_same_run(cells, drive, feed, loop, stimulus=stimulus, g_L=10 * nS, C=200 * pF, E_L=-65 * mV)


@pytest.mark.parametrize(
    ("flag", "refractory"), [("", False), ("", 0.1 * ms), ("(unless refractory)", 0 * ms)]
)
def test_a_perfect_integrator_that_subtracts(flag, refractory):
    equations = f"du/dt = (g + 0.31 + wave(t)) / ms : 1 {flag}\ndg/dt = -g / (3*ms) : 1"
    cells = b2.NeuronGroup(
        4, equations, "euler", threshold="2*u > 2.001", reset="u -= 0.9", refractory=refractory
    )
    cells.g = "rand()"
    loop = b2.Synapses(cells, cells, on_pre="u += 0.0713")
    loop.connect()
    assert_same_run(cells, loop, wave=b2.TimedArray([0.1, 0.7, 0.2], dt=10 * ms))


def test_time_constants_far_below_the_step_are_imported():
    equations = "du/dt = (g - u) / (1e-4*ms) : 1\ndg/dt = -g / (1e-5*ms) : 1"
    cells = b2.NeuronGroup(1, equations, "exponential_euler", threshold="u > 1", reset="u -= 1")
    drive = b2.SpikeGeneratorGroup(1, [0], [1] * ms, period=2 * ms)
    feed = b2.Synapses(drive, cells, on_pre="g += 1.5")
    feed.connect()
    assert_same_run(cells, drive, feed)


def test_poisson_sources_keep_their_rates_and_binomial_counts():
    rates = b2.TimedArray([0, 1000] * Hz, dt=50 * ms)
    group = b2.PoissonGroup(20, "rates_of(t) * (i % 2)", name="group", namespace={"rates_of": rates})
    jump = 0.5  # noqa: F841
    cells = b2.NeuronGroup(40, "du/dt = 0 / ms : 1", "euler", name="cells")
    noise = b2.PoissonInput(cells[10:], "u", 2, 5000 * Hz, "jump")
    imported = es.from_brian2(b2.Network(group, cells, noise))
    inputs = imported.inputs(100 * ms)
    inputs["group"] = inputs["group"].to_dense()
    assert not inputs["group"][:500].any()
    assert not inputs["group"][:, ::2].any()
    assert inputs["group"][500:, 1::2].mean() == pytest.approx(0.1, abs=0.015)
    assert (inputs[noise.name].mean(), inputs[noise.name].var()) == pytest.approx((1, 0.5), abs=0.02)
    assert_allclose(
        imported.run(100).state.variables["cells.v"][0], np.r_[[0] * 10, inputs[noise.name].sum(0) / 2]
    )


LEAKY = "du/dt = (g - u) / ms : 1\ndg/dt = -g / (2*ms) : 1\nk : 1"
CABLE = "Im = -v * siemens / meter**2 : amp / meter**2"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": LEAKY.replace("g - u", "g * (1 - u)")}, r"g\*u/ms is not linear"),
        ({"model": LEAKY.replace("g - u", "exp(u) - u")}, r"exp\(u\)"),
        ({"model": LEAKY.replace("g - u", "sin(t / ms) - u")}, "changes with t"),
        ({"model": LEAKY.replace("g - u", "xi * ms**0.5 - u")}, "xi is noise"),
        ({"model": LEAKY.replace("g - u", "u")}, "grow"),
        ({"model": LEAKY.replace("-g /", "(u - g) /")}, "dg/dt has a term in u"),
        ({"model": LEAKY.replace("g - u", "missing - u")}, "'missing', which is not defined"),
        ({"model": LEAKY.replace("(g - u) / ms", "g - u")}, "units"),
        ({"threshold": "u > 10*mV"}, "units"),
        ({"reset": "u = -10*mV"}, "units"),
        ({"on_pre": "g += w*mV"}, "units"),
        ({"threshold": "True"}, "not one comparison"),
        ({"refractory": 2 * ms}, "goes on integrating"),
        ({"refractory": "u > 0"}, "a condition"),
        ({"refractory": "0.1*mV"}, "not a period in units of time"),
        ({"method": "rk4"}, "rk4"),
        ({"threshold": "u > 1 and g > 0"}, "not one comparison"),
        ({"threshold": "u > rand()"}, "rand"),
        ({"reset": "u = 0; g = 0"}, "reset of g"),
        ({"reset": "u = 0; k += 1"}, "parameter k"),
        ({"on_pre": "g += w * (1 - u)"}, "uses g for more than adding a constant"),
        ({"on_pre": "k += w"}, "write k"),
        ({"dt": 1 * ms}, "its dt"),
        ({"regularly": "k += 1"}, "run_regularly"),
    ],
    ids=str,
)
def test_what_is_no_lif_is_refused_by_name_if_one_is_asked_for(changes, message):
    options = {
        "model": LEAKY,
        "method": "euler",
        "threshold": "u > 1",
        "reset": "u = 0",
        "on_pre": "g += w",
    } | changes
    pathways = {key: options.pop(key) for key in ("on_pre", "on_post", "dt") if key in options}
    regularly = options.pop("regularly", None)
    cells = b2.NeuronGroup(2, **options)
    if regularly:
        cells.run_regularly(regularly)
    loop = b2.Synapses(cells, cells, "w : 1", **pathways)
    loop.connect(i=0, j=1)
    with pytest.raises(es.Error, match=message):
        es.from_brian2(b2.Network(cells, loop), namespace={}, lif=True)


def built(model=LEAKY, then=lambda *_: None, **changes):
    options = {"method": "euler", "threshold": "u > 1", "reset": "u = 0"} | changes
    cells = b2.NeuronGroup(2, model, name="cells", **options)
    loop = b2.Synapses(cells, cells, "w : 1", on_pre="g += w", name="loop")
    loop.connect(i=0, j=1)
    return b2.Network(cells, loop, then(cells, loop) or [])


@pytest.mark.parametrize(
    ("changes", "owner", "reason"),
    [
        ({"then": lambda _, loop: setattr(loop.pre, "when", "end")}, "Synapses 'loop'", "on_pre"),
        ({"then": lambda c, _: c.run_regularly("k += 1", when="end")}, "NeuronGroup 'cells'", "slot 'end'"),
        (
            {"then": lambda c, _: c.run_regularly("k += 1", dt=0.25 * ms)},
            "NeuronGroup 'cells'",
            "no multiple",
        ),
        ({"events": {"burst": "u > 2"}}, "NeuronGroup 'cells'", "custom event 'burst'"),
        ({"method": "gsl"}, "NeuronGroup 'cells'", "its method is 'gsl'"),
        ({"reset": "u = poisson(2)"}, "NeuronGroup 'cells'", "the function poisson"),
        ({"then": lambda *_: b2.NetworkOperation(lambda: None)}, "NetworkOperation", "Python code"),
        ({"then": lambda c, _: b2.PoissonInput(c[1:], "g", 1, Hz, "u")}, "PoissonInput", "its weight"),
        ({"then": lambda *_: b2.SpatialNeuron(b2.Soma(b2.um), CABLE)}, "SpatialNeuron", "compartments"),
    ],
)
def test_a_refusal_names_what_the_user_made_and_wrote(changes, owner, reason):
    with pytest.raises(es.UnsupportedError) as refusal:
        es.from_brian2(built(**changes), namespace={})
    message = str(refusal.value)
    assert any(line.lstrip("- ").startswith(owner) and reason in line for line in message.splitlines())
    assert not re.search(r"Proxy|Updater|Runner|LIF|\b_\w|_\b|__", message)


@pytest.mark.parametrize(
    "level", ["int(i < 3) + int(i < 5)", "-int(i < 3)", "sqrt(i) / 2", "exprel(-1.0 * i)"], ids=str
)
def test_functions_of_parameters_have_brian2s_values(level):
    cells = b2.NeuronGroup(
        6, "du/dt = (4 - u) / (2*ms) : 1", "euler", threshold="u > 3", reset=f"u = {level}"
    )
    assert_same_run(cells)


def test_a_weight_may_use_a_subgroups_indices_and_subexpressions():
    equations = "du/dt = (2 - u) / (2*ms) : 1\nboost = scale * (1 + i) : 1"
    cells = b2.NeuronGroup(6, equations, "euler", threshold="u > 1 + boost", reset="u = boost")
    loop = b2.Synapses(cells[1:], cells[2:], on_pre="u += boost_post * int(i != j) / N_incoming")
    loop.connect()
    assert_same_run(cells, loop, scale=0.013)


def test_several_synapses_on_a_pair_come_as_one_projection_and_go_back():
    cells = b2.NeuronGroup(6, "du/dt = (1.2 - u) / (5*ms) : 1", "exact", threshold="u > 1", reset="u = 0")
    cells.u = "rand()"
    loop = b2.Synapses(cells, cells, "w : 1", on_pre="u += w", multisynaptic_index="k")
    loop.connect(p=0.7, n=3)
    loop.w, loop.delay = "0.1 * randn()", "(1 + int(3*rand())) * ms"

    network = es.from_brian2(b2.Network(cells, loop), lif=True).network

    (projection,) = network.projections
    assert_allclose([projection.values, projection.delays], [loop.w[:], loop.delay / ms])
    assert es.validate(network, steps=300).passed
    assert_same_run(cells, loop)
