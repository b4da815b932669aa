"""Protocols: changing a network between runs, trials, weighted probes, and the clock of a run that went on."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import eventsnn as es
from eventsnn.model import network as network_module
from eventsnn.ops.dense.forward import Dense
from eventsnn.ops.neurons.lazy.propagator import SMALLEST
from eventsnn.ops.sparse.layout import Sparse
from eventsnn.runtime import cpu, partitions, threads
from eventsnn.runtime.plan import plan_for

PHASE = 300  # steps


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    for module in (partitions, threads):
        monkeypatch.setattr(module, "cores", lambda: 5)


def pathway(seed, sources, targets, weight):
    """Sources, targets, weights, and delays in ms."""
    rng = np.random.default_rng(seed)
    i, j = np.nonzero(rng.random((sources, targets)) < 0.2)
    return i, j, weight * rng.uniform(0.5, 1, i.size), rng.integers(1, 40, i.size) / 10


SIZES = {"exc": 80, "inh": 20}
PATHWAYS = {
    ("exc", "exc", "ge"): pathway(0, 80, 80, 0.1),
    ("exc", "inh", "ge"): pathway(1, 80, 20, 0.2),
    ("inh", "exc", "gi"): pathway(2, 20, 80, 0.8),
    ("inh", "inh", "gi"): pathway(3, 20, 20, 0.2),
}
GRAFT = ("exc", "inh", "gi"), pathway(4, 80, 20, 0.3)
CURRENTS = {name: np.random.default_rng(size).uniform(12, 40, size) for name, size in SIZES.items()}


def projection(ends, synapses):
    (source, target, receptor), (i, j, weights, delays) = ends, synapses
    matrix = sparse.coo_array((weights, (i, j)), (SIZES[source], SIZES[target]))
    return es.Projection(source, target, matrix, delay=delays, receptor=receptor)


def our_protocol():
    cells = {name: es.neurons.conductance_lif(size, I=CURRENTS[name]) for name, size in SIZES.items()}
    intact = es.Network(cells, [projection(*one) for one in PATHWAYS.items()], dt=0.1)
    phases = [
        intact,
        intact.with_parameters("exc", slice(30), I=60),
        intact.without("inh->exc").with_silenced("exc", slice(60, None)),
        intact,
        intact.with_added(projection(*GRAFT)).with_projection("exc->exc", weights=0.02),
    ]
    runs = []
    for network in phases:
        runs.append(es.simulate(network, steps=PHASE, state=runs[-1].state if runs else None))
    return runs


def brian2_s_protocol():
    from eventsnn.validation.runtime import b2

    made = {"dt": 0.1 * b2.ms, "codeobj_class": b2.NumpyCodeObject}
    model = """
        dv/dt = (-60 - v + ge * (0 - v) + gi * (-80 - v) + I) / (20*ms) : 1 (unless refractory)
        dge/dt = -ge / (5*ms) : 1
        dgi/dt = -gi / (10*ms) : 1
        I : 1
        theta : 1
        """
    firing = {"threshold": "v > theta", "reset": "v = -60", "refractory": 5 * b2.ms, "method": "euler"}
    groups = {name: b2.NeuronGroup(size, model, **firing, **made) for name, size in SIZES.items()}
    monitors = {name: b2.SpikeMonitor(one, codeobj_class=b2.NumpyCodeObject) for name, one in groups.items()}
    whole, exc = b2.Network(*groups.values(), *monitors.values()), groups["exc"]
    for name, group in groups.items():
        group.v, group.theta, group.I = -60, -50, CURRENTS[name]

    def add(ends, synapses):
        (source, target, receptor), (i, j, weights, delays) = ends, synapses
        new = b2.Synapses(groups[source], groups[target], "w : 1", on_pre=f"{receptor} += w", **made)
        new.connect(i=i, j=j)
        new.w, new.delay = weights, delays * b2.ms
        whole.add(new)
        return new

    def run():
        whole.run(PHASE * 0.1 * b2.ms, namespace={})

    recurrent, _, inhibition, _ = (add(*one) for one in PATHWAYS.items())
    run()
    exc.I[:30] = 60
    run()
    exc.I, exc.theta[60:] = CURRENTS["exc"], np.inf
    whole.remove(inhibition)
    run()
    exc.theta = -50
    add(*list(PATHWAYS.items())[2])
    run()
    add(*GRAFT)
    recurrent.w = 0.02
    run()
    return {name: (np.rint(one.t / b2.ms * 10), one.i[:]) for name, one in monitors.items()}


def test_stimulation_lesion_and_recovery_give_brian2_s_spikes():
    runs = our_protocol()

    for name, (steps, neurons) in brian2_s_protocol().items():
        table = np.concatenate([es.to_pandas(run, name)[["step", "neuron"]] for run in runs])
        assert_array_equal(table, np.column_stack([steps, neurons]))
    assert all(run.counts["exc"].sum() > 20 and run.state.in_flight["inh"].step.size for run in runs[1:4])
    assert not runs[2].counts["exc"][60:].any()


@pytest.mark.parametrize(
    "cells",
    [
        es.LIF(4, bias=0.7, reset="subtract", max_spikes=3),
        es.neurons.izhikevich(4, I=30),
        es.neurons.adaptive_lif(4, x=9),
        es.Neurons(4, "dv/dt = 0.3", threshold="v > 1 or v < -1  # both ways", reset="v = 0"),
    ],
)
def test_silenced_neurons_do_not_fire_and_the_others_fire_as_before(cells):
    network = es.Network({"cells": cells})
    before = es.simulate(network, steps=30).output

    after = es.simulate(network.with_silenced("cells", [0]).with_silenced("cells", [2]), steps=30).output

    assert before.any(axis=0).all()
    assert_array_equal(after, before * [0, 1, 0, 1])


def layered():
    """It has dense tiles, a sparse table, a merged one and one that a rule draws."""
    rng, cells = np.random.default_rng(0), es.LIF(700, bias=0.15)
    projections = [
        es.Projection("in", "a", rng.uniform(0, 0.1, (5, 700))),
        es.Projection("a", "a", sparse.random_array((700, 700), density=0.01, rng=rng) / 9, delay=2),
        es.Projection("a", "b", sparse.random_array((700, 700), density=0.01, rng=rng) / 9, delay=3),
        es.Projection("b", "a", sparse.eye_array(700) / 9, delay=rng.integers(1, 4, (700, 700))),
        es.Projection("b", "out", es.connect.fixed_total(700, 700, 900, weight=0.1, seed=0).weights),
    ]
    background = [es.Background("a", 100, 0.1)]
    return es.Network(
        {"in": es.Input(5), "a": cells, "b": cells, "out": cells}, projections, background=background
    )


@pytest.fixture
def prepared(monkeypatch):
    """The work on synapses, as it is done."""
    done = []

    def watch(owner, name, label):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: done.append(label(given[0])) or function(*given))

    watch(Dense, "load", lambda _: "tiles")
    watch(Sparse, "_built", lambda table: " ".join(f"{p.source}->{p.target}" for p in table.projections))
    watch(network_module, "_check_delays", lambda _: "check")
    return done


def test_only_what_changed_is_prepared_again(prepared):
    def work(change):
        nonlocal network
        prepared.clear()
        network = change(network)
        es.simulate(network, steps=5, threads=1)
        return sorted(prepared)

    network = layered()
    assert work(lambda one: one) == ["a->a a->b", "b->a", "b->out", "tiles"]
    assert work(lambda one: one.with_parameters("a", bias=0.2).with_silenced("b", [3])) == []
    assert work(lambda one: one.with_projection("b->a", bias=0.2)) == ["check"]
    assert work(lambda one: one.with_projection("in->a", weights=0.1)) == ["check", "tiles"]
    assert work(lambda one: one.with_projection("b->out", delay=2)) == ["b->out", "check"]
    assert work(lambda one: one.with_projection("a->b", weights=0.1)) == ["a->a a->b", "check"]
    assert work(lambda one: one.without("in->a", "b->out")) == []


def test_layouts_are_freed_with_their_arrays_and_a_series_of_changes_keeps_only_the_last():
    def layouts(network):
        es.simulate(network, steps=1, threads=1)
        return [weakref.ref(getattr(one, "_tables", one)) for one in plan_for(network, None).synapses]

    base = layered()
    changed = [layouts(base.with_projection("a->b", weights=k))[1] for k in (0.1, 0.2, 0.3)]
    gc.collect()
    assert [one() is not None for one in changed] == [False, False, True]

    every = layouts(base)
    del base
    gc.collect()
    assert [one() for one in every + changed] == [None] * 8


def test_a_large_network_is_divided_alike_for_short_and_long_runs(many_cores, prepared, monkeypatch):
    monkeypatch.setattr("eventsnn.runtime.plan._LARGE_TABLES", 1000)
    monkeypatch.setattr(threads, "_NANOSECONDS_WORTH_A_THREAD", 5000)
    network = layered()
    state = es.simulate(network, steps=1).state
    prepared.clear()

    es.simulate(network, steps=50, state=state)

    assert prepared == []


def test_trials_are_the_samples_of_a_batch_from_one_warm_state():
    network, frames = layered(), np.random.default_rng(0).random((40, 5)) < 0.2
    warm = es.simulate(network, frames[:20], seed=3).state

    trials = es.simulate(network, frames[20:], state=warm, trials=3, record="a.v")

    alone = es.simulate(network, frames[20:], state=warm, record="a.v")
    voltages = trials.traces["a.v"]
    assert warm.in_flight["a"].step.size
    assert_array_equal(voltages[0], alone.traces["a.v"])
    assert np.mean(voltages[1] != voltages[2]) > 0.5
    calm = es.simulate(network.replace(background=[]), es.Spikes.from_dense(frames), state=warm, trials=2)
    assert calm.spikes["b"].take(0) == calm.spikes["b"].take(1)
    for state, count in ((trials.state, 3), (warm, 1), (None, 2)):
        assert es.simulate(network, steps=4, state=state, trials=count).output.shape == (count, 4, 700)


def quiet():
    cells = es.LIF(SMALLEST, tau_syn=5)
    return es.Network({"a": cells}, background=[es.Background("a", 1, 0.3)])


def test_trials_go_on_from_a_state_whose_neurons_are_updated_lazily():
    warm = es.simulate(network := quiet(), steps=100).state

    trials, alone = (es.simulate(network, steps=40, state=warm, trials=count) for count in (2, None))

    assert "a.records" in warm.deferred
    assert_array_equal(trials.state.variables["a.v"][:1], alone.state.variables["a.v"])


@pytest.mark.parametrize("make", [layered, quiet])
def test_weighted_sums_are_those_of_the_trace_and_have_the_same_bits_on_any_threads(make, many_cores):
    network, rng = make(), np.random.default_rng(0)
    chosen = rng.integers(0, network.populations["a"].size, 500)
    weights = rng.normal(size=(500, 3))
    probes = [es.Probe("a.v", chosen, every=3), es.Probe("a.v", chosen, every=3, weights=weights)]

    one, *others = (es.simulate(network, steps=100, record=probes, threads=count) for count in (1, 2, 3, 5))

    assert one.traces["a.v.sum"][-1].all()
    assert_allclose(one.traces["a.v.sum"], one.traces["a.v"] @ weights, rtol=0, atol=1e-12)
    for run in others:
        assert_array_equal(run.traces["a.v.sum"], one.traces["a.v.sum"])


def test_a_short_run_that_reuses_its_program_takes_the_new_weights():
    network = es.Network({"a": es.LIF(3, bias=[0.01, 0.02, 0.03])})
    whole = es.simulate(network, steps=9, trials=2, record="a.v").traces["a.v"]

    for weights in (1, [1, 0, -2], np.eye(3)):
        found = es.simulate(network, steps=9, trials=2, record=es.Probe("a.v", weights=weights))
        assert network in cpu._cached
        assert_allclose(
            found.traces["a.v.sum"], whole @ (np.ones(3) * np.transpose(weights)).T.reshape(3, -1)
        )


def test_tables_and_statistics_of_a_run_that_went_on_keep_the_clock():
    network = es.Network({"cells": es.LIF(1, bias=20, refractory=1)}, dt=0.1)
    run = es.simulate(network, steps=30, state=es.simulate(network, steps=25).state)

    table, (train,) = es.to_pandas(run), es.to_neo(run)

    assert (run.first_step, run.spikes["cells"].step.tolist()) == (25, [5, 15, 25])
    assert table.step.tolist() == [30, 40, 50]
    for times in (table.time, train.magnitude, run.time[run.spikes["cells"].step]):
        assert_allclose(times, [3, 4, 5])
    assert_allclose([train.t_start, train.t_stop], [2.5, 5.5])
    assert_allclose(es.population_activity(run).time, [2.5, 3.5, 4.5])
    assert_allclose(es.firing_rates(run, start=5), [2000])
    with pytest.raises(es.SettingError, match=r"from 2\.5 to 5\.4 ms"):
        es.firing_rates(run, start=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda one: one.without("a->c"), "The projection is 'a->c'"),
        (lambda one: one.with_projection("a->b", weights=[1, 2]), r"weights have shape \(2,\)"),
        (lambda one: one.with_projection("a->b", weight=1), "Did you mean 'weights'"),
        (lambda one: one.with_parameters("a", bais=1), "Did you mean 'bias'"),
        (lambda one: one.with_parameters("a", [0, 1], bias=[1, 2, 3]), "each of the 2 neurons"),
        (lambda one: one.with_parameters("a", [700], bias=1), "indices below 700"),
        (lambda one: one.with_silenced("in"), "'in' has no threshold"),
        (lambda one: one.with_added(es.LIF(1)), "list of es.Projection"),
        (lambda one: es.simulate(one, steps=1, trials=0), "trials is 0"),
        (lambda one: es.simulate(one, np.zeros((2, 1, 5)), trials=3), "batch of 2, and trials is 3"),
        (lambda one: es.simulate(one, steps=1, trials=10**9), "memory|GB|TB"),
        (
            lambda one: es.simulate(one, steps=1, state=es.simulate(one, steps=0, trials=2).state, trials=3),
            "state has a batch of 2",
        ),
        (lambda one: es.simulate(one, steps=1, record=es.Probe("a", weights=1)), "for variables only"),
        (lambda one: es.simulate(one, steps=1, record=es.Probe("a.v", weights=[1])), "for 700 neurons"),
        (lambda one: es.simulate(one, steps=1, record=[es.Probe("a.v", weights=k) for k in (1, 2)]), "twice"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(es.Error, match=message):
        mistake(layered())
