"""Summed variables and gap junctions, against models that are written in Brian2 itself."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

import eventsnn as es
from eventsnn.ops.neurons.lazy.propagator import SMALLEST
from eventsnn.runtime import partitions
from eventsnn.validation.runtime import b2, runtime_target

DT = 0.1


def brian2_traces(steps, *objects, **watched):
    """Each group's `v` after every step."""
    monitors = {name: b2.StateMonitor(group, "v", True, when="end") for name, group in watched.items()}
    b2.Network(*watched.values(), *objects, *monitors.values()).run(steps * DT * b2.ms, namespace={})
    return {f"{name}.v": monitor.v[:].T for name, monitor in monitors.items()}


def assert_same_voltages(network, expected):
    steps = len(next(iter(expected.values())))
    run = es.simulate(network, steps=steps, record=list(expected))
    for name, voltages in expected.items():
        assert_allclose(run.traces[name], voltages, rtol=1e-9, atol=1e-11, err_msg=name)
    return run


def test_the_example_on_gap_junctions_gives_the_voltages_of_brian2():
    with runtime_target():
        equations = "dv/dt = (1.05 - v + Igap) / (10*ms) : 1\nIgap : 1"
        group = b2.NeuronGroup(10, equations, threshold="v > 1", reset="v = 0", method="exact")
        group.v = "i * 1.0 / 9"
        junctions = b2.Synapses(group, group, "w : 1\nIgap_post = w * (v_pre - v_post) : 1 (summed)")
        junctions.connect()
        junctions.w = 0.02
        expected = brian2_traces(1000, junctions, cells=group)
    cells = es.Neurons(
        10,
        "dv/dt = (1.05 - v + Igap) / 10",
        threshold="v > 1",
        reset="v = 0",
        initial={"v": np.arange(10) / 9},
    )
    rule = es.synapses.gap_junctions()
    coupling = es.Projection("cells", "cells", np.full((10, 10), 0.02), receptor="Igap", plasticity=rule)

    run = assert_same_voltages(es.Network({"cells": cells}, [coupling], dt=DT), expected)

    assert run.counts["cells"].min() >= 2


GATE = "dx/dt = -x / (2*ms) : 1 (clock-driven)\nds/dt = (x * (1 - s) - s / 30) / ms : 1 (clock-driven)\n"
NMDA = GATE + "I_post = w * s * (E_post - v_post) / (1 + exp(-3 * v_post)) : 1 (summed)"


class Rule(NamedTuple):
    equations: str
    on_pre: str = ""
    on_post: str = ""
    longest_delay: int = 0  # in steps


RULES = {
    "a gate for each source": Rule(NMDA, "x += 1"),
    "a gate for each source and delay": Rule(NMDA, "x += 1", longest_delay=9),
    "a gate for each synapse": Rule(NMDA, "x += p", longest_delay=9),
    "a gate for each target": Rule(NMDA, on_post="x += 1"),
    "weights that learn": Rule("I_post = w * v_pre : 1 (summed)", "w += 0.01; v_post += w", "w *= 0.9", 3),
    "a term that does not factorise": Rule("I_post = w * sin(3 * (v_pre - v_post) + p + t/ms) : 1 (summed)"),
    "subexpressions and counts": Rule(
        "I_post = w * F_pre * (E_pre + i / N_outgoing) / N_incoming : 1 (summed)\n"
        "J_post = F_pre * F_post / 9 : 1 (summed)"
    ),
    "both ends": Rule(
        GATE + "I_post = w * (v_pre - v_post) : 1 (summed)\nJ_pre = p * s * v_post : 1 (summed)", "x += w"
    ),
}
NEURON = "dv/dt = (E - v + I + J) / (4*ms) : 1\nF = tanh(E * v) : 1"
FIRING = {"threshold": "v > 1", "reset": "v = 0", "method": "euler"}


def plain(text):
    return text.replace("*ms", "").replace(" / ms", "").replace("/ms", "")


def circuit(case, sizes=(13, 21), each=4):
    """Two populations, with repeated pairs and neurons that have no synapse between them."""
    (equations, on_pre, on_post, longest), random = RULES[case], np.random.default_rng(0)
    count = each * sizes[1]
    pairs = random.integers(np.subtract(sizes, 1), size=(count, 2)).T
    weights = sparse.coo_array((random.uniform(0, 0.3, count), tuple(pairs)), shape=sizes)
    populations = {
        name: es.Neurons(
            size, plain(NEURON), parameters={"E": random.uniform(1.1, 1.8, size), "I": 0, "J": 0}, **FIRING
        )
        for name, size in zip("ab", sizes, strict=True)
    }
    own = {"p": random.random(count)} if " p" in equations + on_pre else {}
    rule = es.Plasticity(plain(equations), on_pre=on_pre, on_post=on_post, parameters=own, method="euler")
    delay = DT * random.integers(longest + 1, size=count)
    return es.Network(populations, [es.Projection("a", "b", weights, delay=delay, plasticity=rule)], dt=DT)


@pytest.mark.parametrize("case", RULES)
def test_sums_give_the_voltages_of_brian2(case):
    (equations, on_pre, on_post, _), network = RULES[case], circuit(case)
    (edge,), groups = network.projections, {}
    with runtime_target():
        for name, cells in network.populations.items():
            groups[name] = b2.NeuronGroup(cells.size, f"{NEURON}\nE : 1\nI : 1\nJ : 1", **FIRING)
            groups[name].E = cells.parameters["E"]
        pathways = {"on_pre": on_pre or None, "on_post": on_post or None}
        synapses = b2.Synapses(*groups.values(), f"{equations}\nw : 1\np : 1", method="euler", **pathways)
        synapses.connect(i=edge.weights.tocoo().row, j=edge.weights.tocoo().col)
        synapses.w, synapses.p = edge.values, edge.plasticity.parameters.get("p", 0)
        if on_pre:
            synapses.delay = edge.delays * b2.ms
        expected = brian2_traces(200, synapses, **groups)

    run = assert_same_voltages(network, expected)

    alone = es.simulate(network.replace(projections=[]), steps=200, record="b.v")
    assert abs(run.traces["b.v"] - alone.traces["b.v"]).max() > 0.1


@pytest.mark.parametrize("case", ["a gate for each synapse", "subexpressions and counts", "both ends"])
def test_threads_and_cuts_change_no_bit(case, monkeypatch):
    network, record = circuit(case, (150, 203)), ["a.v", "b.v"]
    whole = es.simulate(network, steps=200, record=record, threads=1)
    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    monkeypatch.setattr(partitions, "cores", lambda: 64)

    head = es.simulate(network, steps=77, record=record, threads=3)
    tail = es.simulate(network, steps=123, record=record, state=head.state, threads=2)

    assert whole.counts["b"].any()
    for name in record:
        assert_array_equal(np.concatenate([head.traces[name], tail.traces[name]]), whole.traces[name])
    assert_equal(tail.state.synapses, whole.state.synapses)


def coupled_lif(weights, dtype="float64"):
    size = weights.shape[0]
    projections = [
        es.Projection("in", "cells", sparse.eye_array(5, size, dtype=dtype)),
        es.Projection("cells", "cells", weights.astype(dtype), plasticity=es.synapses.gap_junctions()),
    ]
    return es.Network({"in": es.Input(5), "cells": es.LIF(size)}, projections)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_batch_a_stream_and_a_dense_matrix_change_no_bit(dtype):
    random = np.random.default_rng(0)
    weights, inputs = (
        random.uniform(0, 0.02, (37, 37)) * (random.random((37, 37)) < 0.5),
        random.random((3, 50, 5)),
    )
    dense, thin = coupled_lif(weights, dtype), coupled_lif(sparse.csr_array(weights), dtype)

    batch = es.simulate(dense, inputs, record="cells.v")

    assert batch.traces["cells.v"][..., 5:].any()
    assert_array_equal(
        es.simulate(thin, inputs[2], record="cells.v").traces["cells.v"], batch.traces["cells.v"][2]
    )
    assert_array_equal(es.Stream(thin).run(inputs[1]), batch.output[1])


def test_a_large_quiet_population_is_not_updated_lazily_past_its_gap_junctions():
    inputs = 0.3 * (np.arange(200)[:, None] % 90 == np.arange(5))
    large, small = (
        es.simulate(coupled_lif(0.1 * sparse.eye_array(size, k=1)), inputs).state.variables["cells.v"][0, :30]
        for size in (SMALLEST, 30)
    )
    assert small[29] != 0
    assert_array_equal(large, small)


def test_a_projection_without_synapses_adds_nothing():
    network, inputs = coupled_lif(sparse.csr_array((9, 9))), np.ones((20, 5))
    alone = network.replace(projections=network.projections[:1])
    assert_array_equal(es.simulate(network, inputs).output, es.simulate(alone, inputs).output)


def test_junctions_that_are_too_strong_for_the_step_stop_the_run():
    with pytest.raises(es.DataError, match=r"Population 'cells': v of neuron .* became NaN or infinite"):
        es.simulate(coupled_lif(np.full((9, 9), -1e9)), np.ones((300, 5)))
