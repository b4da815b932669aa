"""Plastic synapses in the engine, against a plain loop and Brian2, and across cuts, threads and batches."""

import gc
import re
import tracemalloc
from math import exp

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

import eventsnn as es
from eventsnn.runtime import partitions
from eventsnn.runtime.plan import plan_for

DT, STEPS, SIZE = 0.5, 300, 70  # The neurons fill more than two tiles, and the steps more than one epoch.
NEURON = "dv/dt = (drive + g - v) / 10 : 1 (unless refractory); dg/dt = -g / 5 : 1"
TRACES = "dx/dt = -x / 20 : 1 (event-driven); dy/dt = (0.1 - y) / tau : 1 (event-driven)"
STDP = {
    "on_pre": "g_post += w; x += 1; w = clip(w - 0.02 * y, 0, 0.2)",
    "on_post": "y += 1; w = clip(w + 0.02 * x, 0, 0.2)",
}
RULES = {
    "traces of neurons": {"equations": TRACES, **STDP},
    "traces of synapses": {"equations": TRACES, **STDP, "on_pre": STDP["on_pre"] + "; x += w; y *= 0.9"},
    "clock-driven": {
        "equations": TRACES + "; dc/dt = y0 - c / 8 : 1 (clock-driven); dy0/dt = -y0 / 9 : 1 (clock-driven)",
        "on_pre": "x += 1; c += y; g_post += w * (1 + 0.01 * c)",
        "on_post": "y += 1; y0 += 0.1; w = clip(w + 0.001 * (c - x), 0, 0.2)",
    },
    "neurons' state": {
        "equations": TRACES + "; dc/dt = (v_post - v_pre - c) / 8 : 1 (clock-driven)",
        "on_pre": "x += g_pre; v_post = 0.99 * v_post + w * x; w += 0.01 * (v_post - 0.5) * c; g_pre += 0.001",
        "on_post": "g_post += 0.01; y += g_post; w = clip(w + 0.001 * y * v_pre, 0, 0.2)",
    },
}


def recurrent(rule, delays=(0, 1, 2, 5), seed=0, count=1500, **parameters):
    """Repeated pairs, simultaneous spikes, and static jumps beside the plastic ones."""
    rng = np.random.default_rng(seed)
    firing = {"threshold": "v > 1", "reset": "v = 0; g *= 0.5", "refractory": 2, "method": "euler"}
    cells = es.Neurons(SIZE, NEURON, **firing, parameters={"drive": rng.uniform(0.9, 1.6, SIZE)})
    weights = sparse.coo_array((rng.uniform(0, 0.05, count), rng.integers(0, SIZE, (2, count))), (SIZE, SIZE))
    if isinstance(rule, str):
        rule = es.Plasticity(**RULES[rule], parameters={"tau": 15} | parameters, method="euler")
    plastic = es.Projection("cells", "cells", weights, delay=DT * rng.choice(delays, count), plasticity=rule)
    static = sparse.random_array((SIZE, SIZE), density=0.02, rng=rng) * -0.2
    return es.Network(
        {"cells": cells}, [plastic, es.Projection("cells", "cells", static, receptor="v", delay=1)], dt=DT
    )


def plain_loop(network, steps=STEPS):
    """One synapse at a time, each with all its own variables. Return the spikes and those."""
    (plastic, static), drive = network.projections, network.populations["cells"].parameters["drive"]
    rule, (sources, targets) = plastic.plasticity, plastic.weights.tocoo().coords
    delays, tau = np.rint(plastic.delays / DT).astype(int), float(rule.parameters["tau"])
    s = [{"w": w, "x": 0.0, "y": 0.0, "c": 0.0, "y0": 0.0, "last": 0} for w in plastic.values]
    cells, spikes = {"v": np.zeros(SIZE), "g": np.zeros(SIZE)}, np.zeros((steps, SIZE), bool)
    v, g, wait = cells["v"], cells["g"], np.zeros(SIZE, int)
    code = {key: [compile(x.strip(), "", "exec") for x in getattr(rule, key).split(";")] for key in STDP}

    def advance(one, n):
        elapsed, one["last"] = (n - one["last"]) * DT, n
        one["x"] *= exp(-elapsed / 20)
        one["y"] = 0.1 + (one["y"] - 0.1) * exp(-elapsed / tau)

    def event(pathway, k, n):
        advance(s[k], n)
        ends = {f"{x}_{end}": (x, j) for x in cells for end, j in (("pre", sources[k]), ("post", targets[k]))}
        s[k] |= {name: cells[x][j] for name, (x, j) in ends.items()}
        for statement in code[pathway]:
            before = {name: s[k][name] for name in ends}
            exec(statement, {"clip": lambda x, low, high: min(max(x, low), high)}, s[k])
            for name, (x, j) in ends.items():
                if s[k][name] != before[name]:
                    cells[x][j] = s[k][name] = before[name] if x == "v" and wait[j] > 0 else s[k][name]

    for n in range(steps):
        wait -= 1
        v[:], g[:] = np.where(wait > 0, v, v + DT * (drive + g - v) / 10), g - DT * g / 5
        for k, one in enumerate(s) if "dc/dt" in rule.equations else ():
            rate = (
                one["y0"] - one["c"] / 8
                if "y0" in rule.equations
                else (v[targets[k]] - v[sources[k]] - one["c"]) / 8
            )
            one["c"], one["y0"] = one["c"] + DT * rate, one["y0"] - DT * one["y0"] / 9
        fired = spikes[n] = (v > 1) & (wait <= 0)
        wait[fired] = 4
        v += (spikes[n - 2] @ static.weights) * (wait <= 0) * (n >= 2)
        arriving = np.flatnonzero((delays <= n) & spikes[n - delays, sources])
        for k in arriving[np.argsort(-delays[arriving], kind="stable")]:
            event("on_pre", k, n)
        for k in sorted(np.flatnonzero(fired[targets]), key=targets.__getitem__):
            event("on_post", k, n)
        v[fired], g[fired] = 0, g[fired] / 2
    for one in s:
        advance(one, steps - 1)
    return spikes, {name: np.array([one[name] for one in s]) for name in s[0] if name in ("w", "x", "y", "c")}


def assert_same(a, b):
    for part in ("variables", "synapses", "deferred"):
        assert_equal(dict(getattr(a.state, part)), dict(getattr(b.state, part)))


def assert_same_synapses(a, b):
    assert_equal(dict(a.state.synapses), dict(b.state.synapses))


@pytest.fixture
def partitioned(monkeypatch):
    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    monkeypatch.setattr(partitions, "cores", lambda: 64)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        *((rule, {}) for rule in RULES),
        ("traces of neurons", {"delays": [3, 4, 9]}),
        ("traces of neurons", {"tau": 0.4}),
        ("traces of neurons", {"tau": 0.001}),
    ],
)
def test_spikes_and_variables_are_those_of_a_plain_loop(rule, options):
    network = recurrent(rule, **options)
    run = es.simulate(network, steps=STEPS)

    spikes, variables = plain_loop(network)
    assert spikes.sum() > 2 * SIZE
    assert_array_equal(run.output, spikes)
    assert abs(variables["w"] - network.projections[0].values).max() > 0.005
    for name, values in run.synapses.items():
        assert_allclose(values, variables.get(name.partition(".")[2], values), rtol=1e-10, atol=1e-12)


def test_spikes_and_weights_are_those_of_a_model_written_in_brian2():
    import brian2 as b2

    rule = "traces of neurons"

    def in_ms(equations):
        return re.sub(r"(/dt =)([^:]*):", r"\1 (\2) / ms :", equations).replace(";", "\n")

    network = recurrent(rule)
    b2.prefs.codegen.target, clock = "numpy", {"dt": DT * b2.ms}
    firing = {"threshold": "v > 1", "reset": "v = 0; g *= 0.5", "refractory": 2 * b2.ms}
    cells = b2.NeuronGroup(SIZE, in_ms(NEURON) + "\ndrive : 1", **firing, method="euler", name="a", **clock)
    cells.drive = network.populations["cells"].parameters["drive"]
    text = RULES[rule] | {"model": in_ms(RULES[rule]["equations"]) + "\nw : 1"}
    del text["equations"]
    synapses = [
        b2.Synapses(cells, cells, **text, method="euler", name="c", **clock),
        b2.Synapses(cells, cells, "w : 1", on_pre="v_post += w", name="b", **clock),
    ]
    for theirs, ours in zip(synapses, network.projections, strict=True):
        theirs.connect(i=ours.weights.tocoo().row, j=ours.weights.tocoo().col)
        theirs.w, theirs.delay = ours.values, ours.delays * b2.ms
    monitor = b2.SpikeMonitor(cells)
    b2.Network(cells, *synapses, monitor).run(STEPS * DT * b2.ms, namespace={"tau": 15, "ms": b2.ms})

    run = es.simulate(network, steps=STEPS)
    assert_array_equal(np.nonzero(run.output), (np.rint(monitor.t / b2.ms / DT), monitor.i))
    assert_allclose(run.network.projections[0].values, synapses[0].w[:], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("rule", RULES)
def test_neither_cuts_nor_files_nor_threads_change_a_bit(rule, tmp_path, partitioned):
    network = recurrent(rule)
    whole, run = es.simulate(network, steps=STEPS, threads=1), es.simulate(network, steps=0)

    for k, steps in enumerate([1, 100, 155, 1, 0, 43]):
        state = es.State.load(run.state.save(tmp_path / "state.esnn"))
        run = es.simulate(
            run.network if k % 3 else run.initial_network, steps=steps, state=state, threads=1 + k % 3
        )

    assert_equal(dict(run.state.variables), dict(whole.state.variables))
    assert_same_synapses(run, whole)
    assert_same(es.simulate(network, steps=STEPS, threads=3), whole)


def test_statements_see_the_same_neurons_in_a_long_step_of_a_large_population():
    """Such a step is not repeated for the reset: it is cut in two, and carries its values over."""
    small = recurrent("neurons' state")
    drive, size = small.populations["cells"].parameters["drive"], 1030
    equations = NEURON + "; du/dt = exp(-u) + tanh(v) + log(1 + u) + sin(g)"
    cells = small.populations["cells"].replace(
        size=size, equations=equations, parameters={"drive": np.resize(drive, size)}
    )

    def widened(one):
        pairs = one.weights.tocoo()
        return one.replace(
            weights=sparse.coo_array((pairs.data, pairs.coords), (size, size)), delay=one.delays
        )

    large = es.Network({"cells": cells}, list(map(widened, small.projections)), dt=DT)

    assert plan_for(large, None).cells["cells"].model.is_long
    assert_equal(dict(es.simulate(large, steps=100).synapses), dict(es.simulate(small, steps=100).synapses))


def test_a_probe_has_the_values_at_the_end_of_each_step(partitioned):
    network, chosen = recurrent("traces of neurons"), [1400, 3, 700]
    probes = [es.Probe(f"cells->cells.{name}", chosen, every=50) for name in "wx"]
    head = es.simulate(network, steps=70)

    run = es.simulate(network, steps=200, state=head.state, record=probes, threads=2)

    for row, step in enumerate(range(100, 270, 50)):
        for name, trace in run.traces.items():
            assert_allclose(
                trace[row], es.simulate(network, steps=step + 1).synapses[name][chosen], rtol=1e-12
            )
    assert run.traces["cells->cells.x"].all()
    assert_same(run, es.simulate(network, steps=270))


def layer(rule=None, seed=0):
    """Dense synapses onto a current, whose `on_pre` runs before the target does."""
    weights = np.random.default_rng(seed).uniform(0, 0.12, (12, 21))
    projection = es.Projection(
        "in", "out", weights, plasticity=rule or es.synapses.stdp(a_plus=0.002, a_minus=0.002)
    )
    return es.Network({"in": es.Input(12), "out": es.LIF(21, tau_syn=2)}, [projection])


INPUT = np.random.default_rng(1).random((3, 60, 12)) < 0.2


def weights_of(network):
    return network.projections[0].values


def changed(network, **changes):
    return network.replace(projections=[network.projections[0].replace(**changes)])


def test_dense_stdp_is_the_sum_over_all_pairs_and_transmits_at_once():
    network = layer(es.synapses.stdp(a_plus=0.002, a_minus=0.001, w_min=-9, w_max=9))
    run = es.simulate(network, INPUT[0])

    lag = np.arange(60)[None, :] - np.arange(60)[:, None]
    window = np.where(lag >= 0, 0.002, -0.001) * np.exp(-abs(lag) / 20)
    assert run.output.sum() > 21
    assert_allclose(
        weights_of(run.network), weights_of(network) + INPUT[0].T @ window @ run.output, rtol=1e-12
    )
    idle, static = layer(es.synapses.stdp(a_plus=0, a_minus=0)), changed(network, plasticity=None)
    assert_array_equal(es.simulate(idle, INPUT[0]).output, es.simulate(static, INPUT[0]).output)


def test_in_a_batch_each_sample_learns_alone():
    network, lengths = layer(), [60, 31, 0]
    inputs = es.Spikes.from_dense(INPUT * (np.arange(60) < np.c_[lengths])[..., None]).replace(
        lengths=lengths
    )
    run = es.simulate(network, inputs, threads=2)

    for sample, length in enumerate(lengths):
        alone = es.simulate(network, INPUT[sample, :length])
        assert_array_equal(weights_of(run.network_of(sample)), weights_of(alone.network))
        assert_array_equal(run.synapses["in->out.y"][sample], alone.synapses["in->out.y"])
    assert run.network is network
    assert_array_equal(es.scores(network, INPUT), es.simulate(network, INPUT).counts["out"])


def test_weights_that_were_changed_in_the_network_or_in_the_state_win():
    network = layer()
    head = es.simulate(network, INPUT[0])
    halved = weights_of(head.network) / 2

    by_network = es.simulate(changed(network, weights=halved), INPUT[1], state=head.state)
    state = head.state.replace(synapses={**head.state.synapses, "in->out.w": halved[None]})

    assert_equal(dict(es.simulate(network, INPUT[1], state=state).synapses), dict(by_network.synapses))
    assert (
        by_network.counts["out"].sum() < es.simulate(network, INPUT[1], state=head.state).counts["out"].sum()
    )
    assert_array_equal(
        es.simulate(by_network.initial_network, steps=0, state=head.state).synapses["in->out.w"], halved
    )


def test_a_trace_that_was_changed_in_the_state_holds_and_so_does_one_whose_time_constant_was():
    head = es.simulate(layer(), INPUT[0])
    state = head.state.replace(synapses={**head.state.synapses, "in->out.x": np.ones((1, 12))})

    after = es.simulate(layer(es.synapses.stdp(tau_minus=5)), steps=0, state=state)

    assert_allclose(after.synapses["in->out.x"], 1)
    assert_allclose(after.synapses["in->out.y"], head.synapses["in->out.y"])


def test_weights_that_decay_between_events_do_so_once_whichever_network_goes_on():
    rule = es.Plasticity("dw/dt = -w / 100; dz/dt = w - z", on_pre="w += 0.01; z += w")
    network, quiet = layer(rule), np.zeros((10, 12))
    head, whole = es.simulate(network, INPUT[0, :30]), es.simulate(network, INPUT[0])

    for given in (network, head.network):
        assert_same_synapses(es.simulate(given, INPUT[0, 30:], state=head.state), whole)
    ones = es.simulate(changed(network, weights=np.ones((12, 21))), quiet, state=head.state)
    assert_allclose(ones.synapses["in->out.w"], exp(-0.1))
    assert_allclose(
        ones.synapses["in->out.z"], (exp(-0.1) - exp(-10)) / 0.99 + exp(-10) * head.synapses["in->out.z"]
    )
    paused = es.simulate(changed(network, plasticity=None), quiet, state=head.state)
    assert_array_equal(weights_of(paused.network), weights_of(head.network))


def test_learning_can_pause_and_go_on():
    network = layer()
    static, head = changed(network, plasticity=None), es.simulate(network, INPUT[0])

    paused = es.simulate(static, INPUT[1], state=head.state)
    resumed = es.simulate(network, steps=0, state=es.simulate(static, steps=1, state=paused.state).state)

    expected = es.simulate(changed(head.network, plasticity=None), INPUT[1], state=head.state)
    assert_equal(dict(paused.state.variables), dict(expected.state.variables))
    for run in (paused, resumed):
        assert_array_equal(weights_of(run.network), weights_of(head.network))
    assert not resumed.synapses["in->out.x"].any()
    assert es.simulate(static, INPUT[1], state=head.state, trials=2).state.synapses["in->out.w"].shape == (
        2,
        12,
        21,
    )
    with pytest.raises(es.DataError, match="3 samples have each learned other weights"):
        es.simulate(static, INPUT, state=es.simulate(network, INPUT).state)


@pytest.mark.parametrize("learned", [False, True])
def test_a_rule_keeps_its_state_when_an_earlier_projection_between_the_same_two_goes_and_comes(learned):
    alone = layer()
    (plastic,) = alone.projections
    idle = es.Projection("in", "out", np.zeros(plastic.weights.shape), receptor=plastic.receptor)

    runs = [es.simulate(alone.replace(projections=[idle, plastic]), INPUT[0])]
    for frames, before in ((INPUT[1], []), (INPUT[2], [idle])):
        last = runs[-1].network.projections[-1] if learned else plastic
        runs.append(es.simulate(alone.replace(projections=[*before, last]), frames, state=runs[-1].state))

    whole = es.simulate(alone, np.concatenate(INPUT))
    assert_allclose(runs[-1].synapses["in->out#2.w"], whole.synapses["in->out.w"], rtol=1e-12)


def test_a_rule_that_is_added_sees_no_spike_that_was_sent_before():
    rule = es.Plasticity("n : 1", on_pre="n += 1 + w")
    before = layer().with_projection("in->out", plasticity=None, delay=5)
    after = before.with_added(before.projections[0].replace(weights=np.zeros((12, 21)), plasticity=rule))

    head = es.simulate(before, INPUT[0])
    middle = es.simulate(after, INPUT[1, :2], state=head.state)
    tail = es.simulate(after, INPUT[1, 2:], state=middle.state)

    assert head.state.in_flight["in"].step.size
    assert_array_equal(tail.synapses["in->out#2.n"][:, 0], INPUT[1, : -round(5 / before.dt)].sum(axis=0))


@pytest.mark.parametrize("learned", [False, True])
def test_synapses_keep_what_they_learned_when_an_earlier_projection_is_removed(learned):
    first, second = (layer(seed=seed).projections[0] for seed in (0, 1))
    head = es.simulate(layer().replace(projections=[first, second]), INPUT[0])
    before = head.network if learned else head.initial_network

    after = es.simulate(before.replace(projections=before.projections[1:]), steps=0, state=head.state)

    for name in "wxy":
        assert_array_equal(after.synapses[f"in->out.{name}"], head.synapses[f"in->out#2.{name}"])


def test_other_synapses_begin_anew():
    state, other = (
        es.simulate(recurrent("traces of neurons"), steps=STEPS).state,
        recurrent("traces of neurons", seed=1),
    )

    run = es.simulate(other, steps=0, state=state.replace(in_flight={}))

    assert_array_equal(weights_of(run.network), weights_of(other))
    assert not run.synapses["cells->cells.x"].any()


def test_a_stream_learns_as_a_run_does():
    network = layer()
    stream = es.Stream(network, state=es.simulate(network, INPUT[0, :20]).state)

    output = [*map(stream.step, INPUT[0, 20:40]), *stream.run(INPUT[0, 40:])]

    whole = es.simulate(network, INPUT[0])
    assert_array_equal(output, whole.output[20:])
    assert_same_synapses(stream, whole)


def test_short_term_plasticity_scales_each_event_by_its_value_and_keeps_no_weights():
    rule = es.synapses.tsodyks_markram(U=0.4, tau_rec=50)
    projection = es.Projection("in", "out", [[2.0]], delay=2, plasticity=rule)
    inputs = np.zeros((20, 1))
    inputs[[3, 13], 0] = 1, 3

    run = es.simulate(es.Network({"in": es.Input(1), "out": es.Rate(1, "linear")}, [projection]), inputs)

    assert_allclose(run.output[[5, 15], 0], [0.8, 3 * 0.8 * (1 - 0.4 * exp(-10 / 50))])
    assert np.count_nonzero(run.output) == 2
    assert list(run.state.synapses) == ["in->out.x"]


def test_a_reward_acts_in_its_own_step_and_random_numbers_are_those_of_neurons():
    rule = es.Plasticity(
        "dd/dt = r - d", on_pre="w = d * rand()", linked={"r": "reward"}, method="euler", transmit=False
    )
    projection = es.Projection(
        "in", "out", np.zeros((2, 9)), delay=np.tile([2, 1, 1], (2, 3)), plasticity=rule
    )
    network = es.Network({"in": es.Input(2), "out": es.LIF(9), "reward": es.Input(1)}, [projection])
    inputs = {"in": np.ones((4, 2)), "reward": np.array([[0], [5], [0], [2.5]])}

    run = es.simulate(network, inputs, seed=3)

    twin = es.Network({"in->out": es.Neurons(18, update="v = rand()", initial={"v": 0})})
    assert_allclose(run.synapses["in->out.w"].ravel(), 2.5 * es.simulate(twin, steps=4, seed=3).output[-1])


@pytest.mark.parametrize(
    ("entry", "values", "message"),
    [
        ("cells->cells.w", np.zeros((1, 7)), r"has shape \(1, 7\), and this network needs \(1, 1500\)"),
        ("cells->cells.x", np.full((1, 1500), np.nan), "must be finite"),
        ("cells->cells.lastupdate.step", np.full((1, 1500), 10), "no step of the run so far"),
    ],
)
def test_a_state_that_does_not_fit_the_synapses_is_refused(entry, values, message):
    network = recurrent("traces of synapses")
    state = es.simulate(network, steps=10).state

    with pytest.raises(es.DataError, match=message):
        es.simulate(network, steps=1, state=state.replace(synapses={**state.synapses, entry: values}))


def test_traces_of_sources_do_not_go_on_with_other_delays():
    state = es.simulate(recurrent("traces of neurons"), steps=STEPS).state.replace(in_flight={})

    with pytest.raises(es.DataError, match="its x is kept for each source and delay"):
        es.simulate(recurrent("traces of neurons", delays=(0, 1, 3, 5)), steps=1, state=state)


def test_weights_that_overflow_are_refused():
    with pytest.raises(es.DataError, match=r"in->out\.w overflowed float64"):
        es.simulate(layer(es.Plasticity(on_pre="w *= 1e300", transmit=False)), INPUT[0])


def test_a_synapse_with_traces_of_neurons_takes_at_most_24_bytes():
    network = recurrent("traces of neurons", count=500_000)
    es.simulate(recurrent("traces of neurons"), steps=1)
    tracemalloc.start()
    es.simulate(network, steps=1, record=[])  # The network keeps all that the next run needs.
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert 16 < held / 500_000 < 24


def test_a_variable_that_stops_being_event_driven_does_not_go_on_from_its_last_spike():
    def network(kind, initial=0):
        rule = es.Plasticity(f"dx/dt = -x / 10 ({kind})", on_pre="x += w", initial={"x": initial})
        synapse = es.Projection("in", "cell", [[0.5]], plasticity=rule)
        return es.Network({"in": es.Input(1), "cell": es.LIF(1)}, [synapse])

    run = es.simulate(network("event-driven"), np.arange(20)[:, None] == 0)
    with pytest.raises(es.DataError, match="x as of each synapse's last spike"):
        es.simulate(network("clock-driven"), steps=5, state=run.state)
    rest = run.state.replace(synapses={})
    later = es.simulate(network("clock-driven", run.synapses["in->cell.x"]), steps=5, state=rest)
    assert later.synapses["in->cell.x"].item() == pytest.approx(0.5 * np.exp(-2.4))
