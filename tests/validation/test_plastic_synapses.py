"""`Plasticity` against Brian2, which is given the same text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_synapses import random_events, random_synapses
from scipy import sparse

import eventsnn as es
from eventsnn.model.projections import projection_names
from eventsnn.validation import lockstep, plasticity
from eventsnn.validation.runtime import b2, runtime_target

RANDOM = np.random.default_rng(0)
INPUTS = {"in": RANDOM.random((2, 60, 6)) < 0.3}
WEIGHTS, DELAYS = RANDOM.uniform(0.1, 0.3, (6, 4)), RANDOM.integers(0, 4, (6, 4)) / 2
CELLS = es.Neurons(
    4,
    "dv/dt = (g + I - v) / 3 : 1 (unless refractory); dg/dt = -g / 2; dw/dt = -w / 9; level = 2 * v + t / 99 + i",
    threshold="v > 1",
    reset="v = 0",
    refractory=1,
    parameters={"I": [1.0, 1.1, 1.2, 1.3]},
    method="euler",
)
RULE = es.Plasticity(
    "dx/dt = -x / 5; dy/dt = -y / 6", on_pre="x += 1; w -= 0.001 * y", on_post="y += 1; w += 0.001 * x"
)


def driven(*rules, cells=CELLS, weights=WEIGHTS, **options):
    options = {"receptor": "g", "delay": DELAYS} | options
    projections = [es.Projection("in", "cells", weights, plasticity=rule, **options) for rule in rules]
    return es.Network({"in": es.Input(6), "cells": cells}, projections, dt=0.5)


def assert_passes(network, inputs=INPUTS, **settings):
    result = es.validate(network, inputs, **settings)
    assert result.passed, result
    return result


# Together these have every one of the FEATURES.
@pytest.mark.parametrize("seed", [0, 2, 17])
def test_random_synapse_models_give_the_spikes_and_weights_of_brian2_running_freely(seed):
    network = random_synapses(seed)
    inputs = {name: events[0] for name, events in random_events(network, seed).items()}
    run = es.simulate(network, inputs, seed=seed, record=["a", "b"])
    model = es.to_brian2(network, inputs, seed=seed)
    sent = []
    model.every_step(lambda: sent.append(np.concatenate([model.cells[name].sent() for name in "ab"])))
    model.run()

    assert run.counts["b"].any()
    assert np.array_equal(np.hstack([run.spikes[name].to_dense() for name in "ab"]), sent)
    for name, before, after in zip(
        projection_names(network.projections), network.projections, run.network.projections, strict=True
    ):
        if before.plasticity:
            assert not np.allclose(before.values, after.values)
            assert_allclose(after.values.ravel(), model.values(name, model.name(name, "w"))[0], atol=1e-11)


def test_every_variable_of_a_random_synapse_model_agrees():
    network = random_synapses(0)
    assert assert_passes(network, random_events(network, 1), seed=1).voltage_error < 1e-11


CASES = {
    "names that Brian2 reserves": [
        es.Plasticity(
            "ddelay/dt = -delay / tau_pre; dw/dt = -w / 50; lastupdate : 1; v : 1",
            on_pre="delay += ms + e; N = t - lastupdate; lastupdate = t; v += N + g_post",
            parameters={"tau_pre": 4, "ms": 2, "e": 3},
        )
    ],
    "event-driven equations that Brian2 cannot solve": [
        es.Plasticity(
            "dx/dt = -y - x / 9; dy/dt = x; dz/dt = 1", on_pre="x += 1; w += 0.001 * (y + z); z = 0"
        )
    ],
    "each synapse sees what the earlier ones wrote": [
        es.Plasticity(on_pre="v += w; w += 0.001 * level", on_post="w_post += 0.1; w -= 0.001 * w_post"),
        es.Plasticity(on_pre="g = 0.5 * g + w", on_post="w_post *= 0.9; w += 0.01 * g"),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_a_rule_means_what_it_does_in_brian2(name):
    transmits = "receptor_post" in CASES[name][0].definition.neuron_writes
    assert_passes(driven(*CASES[name], receptor="g" if transmits else 0))


def test_each_end_ignores_writes_while_it_is_refractory():
    rule = es.Plasticity(on_pre="v_post += w; v_pre -= w")
    cells = es.LIF(4, bias=[0.2, 0.3, 0.4, 0.5], refractory=2)
    network = es.Network(
        {"a": cells, "b": cells},
        [es.Projection("a", "b", WEIGHTS[:4], delay=2 * DELAYS[:4], plasticity=rule)],
    )
    assert_passes(network, None, steps=60)


def test_gap_junctions_between_leaky_neurons():
    coupling = es.Projection("cells", "cells", WEIGHTS[:4] / 2, plasticity=es.synapses.gap_junctions())
    assert_passes(es.Network({"cells": es.LIF(4, bias=[0.1, 0.2, 0.3, 0.4])}, [coupling]), None, steps=60)


def test_samples_of_unequal_length_in_several_windows_beside_an_empty_projection(monkeypatch):
    monkeypatch.setattr(lockstep, "batch_size", lambda *_: 2)
    monkeypatch.setattr(lockstep, "WINDOW_VALUES", 2000)
    network = driven(RULE)
    empty = network.projections[0].replace(weights=sparse.csr_array((6, 4)), delay=0)
    spikes = es.Spikes.from_dense(INPUTS["in"] * (np.arange(60)[:, None] < 25)).replace(lengths=[60, 25])
    assert_passes(network.replace(projections=[*network.projections, empty]), {"in": spikes})


def test_a_monitor_of_brian2_records_what_a_probe_does():
    network, spikes = driven(RULE), {"in": INPUTS["in"][0]}
    model = es.to_brian2(network, spikes)
    with runtime_target():
        monitor = b2.StateMonitor(model.synapses[0], model.name("in->cells", "w"), [3, 7], when="end")
    model.network.add(monitor)
    model.run()

    run = es.simulate(network, spikes, record=es.Probe("in->cells.w", [3, 7]))
    weights = monitor.get_states()[model.name("in->cells", "w")]
    assert np.ptp(weights, axis=0).all()
    assert_allclose(run.traces["in->cells.w"], weights)


def rule(**changes):
    return lambda projection: projection.replace(plasticity=RULE.replace(**changes))


MISTAKES = {
    "on_post before on_pre": rule(
        initial={"last": -1},
        on_pre=f"{RULE.on_pre}; last = t",
        on_post="y += 1; w += 0.001 * (x - 2 * int(last == t))",
    ),
    "transmission after on_pre": rule(on_pre=f"{RULE.on_pre}; receptor_post += w"),
    "one synapse late": lambda projection: projection.replace(delay=DELAYS + np.eye(6, 4, 3) / 2),
    "a time constant off by a millionth": rule(equations="dx/dt = -x / 5.000005; dy/dt = -y / 6"),
}


@pytest.mark.parametrize("name", [None, *MISTAKES])
def test_a_mistake_seeded_into_the_engines_side_is_caught(monkeypatch, name):
    network = driven(RULE)
    mistaken = network.replace(projections=[MISTAKES.get(name, rule())(network.projections[0])])
    monkeypatch.setattr(lockstep, "simulate", lambda _, *args, **kw: es.simulate(mistaken, *args, **kw))

    result = es.validate(network, INPUTS)

    assert result.spikes
    assert result.passed == (name is None)


def test_a_random_synapse_model_tells_which_of_on_pre_and_on_post_runs_first(monkeypatch):
    schedule = plasticity._PlasticTranslation._schedule

    def swapped(self, group, delays):
        schedule(self, group, delays)
        group.pre.order, group.post.order = group.post.order, group.pre.order

    monkeypatch.setattr(plasticity._PlasticTranslation, "_schedule", swapped)
    network = random_synapses(0, only=["synapse_delays", "recurrent"])

    first = es.validate(network, random_events(network, 0)).first

    assert (first.population, first.variable) in {("input->a", "w"), ("a->b", "w")}
    assert "synapse" in str(first)
