"""Teams of threads, the quiet strategy and the compact layouts each give what the plain sweep gives."""

import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from random_networks import random_input, random_network
from scipy import sparse

import eventsnn as es
from eventsnn.ops.neurons.lazy import propagator
from eventsnn.ops.neurons.lazy.propagator import SMALLEST
from eventsnn.runtime import partitions
from eventsnn.runtime.plan import plan_for
from eventsnn.runtime.program import Program

SIZE, STEPS = SMALLEST + 77, 700


@pytest.fixture
def crowded(monkeypatch):
    """Split any network among as many threads as are asked for, however few the cores."""
    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    monkeypatch.setattr(partitions, "cores", lambda: 64)


def scattered(rng, sources, targets, each, weight):
    places = np.repeat(np.arange(sources), each), rng.integers(0, targets, sources * each)
    return sparse.csr_array((weight * rng.uniform(0.5, 1, sources * each), places), (sources, targets))


def quiet_network(adaptation=-0.5):
    rng = np.random.default_rng(0)
    cells = es.LIF(
        SIZE,
        tau_mem=20,
        tau_syn=(5, 10),
        resistance=1,
        v_rest=-60,
        v_threshold=rng.uniform(-52, -50, SIZE),
        v_reset=-62,
        refractory=3,
        adaptation=adaptation,
    )
    projections = [
        es.Projection("drive", "cells", scattered(rng, 2000, SIZE, 3, 80)),
        es.Projection("cells", "cells", scattered(rng, SIZE, SIZE, 6, 6), delay=1),
        es.Projection("cells", "cells", scattered(rng, SIZE, SIZE, 3, -9), delay=3, receptor=1),
    ]
    noise = es.Background("cells", 0.2, 5, receptor="v")
    return es.Network({"drive": es.Input(2000), "cells": cells}, projections, background=[noise])


def bursts():
    chances = np.where((np.arange(STEPS) // 50 == 5)[:, None], 0.3, 0.001)
    return np.random.default_rng(1).random((STEPS, 2000)) < chances


RECORD = ["cells", es.Probe("cells.v", slice(None, None, 97), every=3)]


@pytest.fixture(scope="module")
def whole():
    return es.simulate(quiet_network(), bursts(), record=RECORD, threads=1)


def test_the_quiet_strategy_gives_the_spikes_of_the_sweep(whole, monkeypatch):
    monkeypatch.setattr(propagator, "SMALLEST", 10**9)
    swept = es.simulate(quiet_network(), bursts(), record=RECORD, threads=1)
    assert "cells.records" in whole.state.deferred
    assert not swept.state.deferred
    assert whole.counts["cells"].sum() > 10_000
    assert whole.spikes == swept.spikes
    assert_allclose(whole.traces["cells.v"], swept.traces["cells.v"], rtol=1e-12)
    for name, values in swept.state.variables.items():
        assert_allclose(whole.state.variables[name], values, rtol=1e-10, atol=1e-12)


def test_a_quiet_float32_run_has_every_bit_of_the_sweep(crowded, monkeypatch):
    inputs = np.concatenate([bursts(), np.zeros((1500, 2000), bool)])
    network, options = quiet_network(0), {"record": RECORD, "dtype": "float32"}
    head = es.simulate(network, inputs[:150], **options, threads=1)
    tail = es.simulate(network, inputs[150:], **options, state=head.state, threads=2)
    monkeypatch.setattr(propagator, "SMALLEST", 10**9)
    swept = es.simulate(quiet_network(0), inputs, **options, threads=1)
    assert [len(run.state.deferred) for run in (head, tail, swept)] == [2, 2, 0]
    assert_array_equal(head.counts["cells"] + tail.counts["cells"], swept.counts["cells"])
    assert_array_equal(tail.traces["cells.v"], swept.traces["cells.v"][50:])
    assert_equal(tail.state.variables, swept.state.variables)


def test_cuts_probes_and_threads_change_no_bit_of_a_quiet_run(whole, crowded, tmp_path):
    state, counts, quiet = None, 0, []
    for k, piece in enumerate(np.split(bursts(), [5, 64, 101, 101, 295, 600])):
        run = es.simulate(whole.network, piece, state=state, record=[], threads=1 + k % 3)
        state, counts = es.State.load(run.state.save(tmp_path / "state")), counts + run.counts["cells"]
        quiet.append("cells.records" in state.deferred)
    assert quiet == [False, True, True, True, False, True, True]
    assert_array_equal(counts, whole.counts["cells"])
    assert_equal(state.variables, whole.state.variables)
    shared = es.simulate(whole.network, bursts(), record=RECORD, threads=2)
    assert shared.spikes == whole.spikes
    assert_equal(shared.traces, whole.traces)


def test_a_quiet_sample_runs_in_a_batch_as_it_does_alone(whole):
    batch = es.simulate(whole.network, np.stack([bursts(), bursts()[::-1]]), record=[], threads=1)
    assert_array_equal(batch.state.variables["cells.v"][:1], whole.state.variables["cells.v"])


def test_a_change_to_a_quiet_state_counts(whole):
    raised = {**whole.state.variables, "cells.v": np.full((1, SIZE), -40.0)}
    run = es.simulate(whole.network, steps=1, state=whole.state.replace(variables=raised))
    assert_array_equal(run.counts["cells"], raised["cells.wait"][0] == 0)


def driven(value):
    return np.where(np.arange(SIZE) % 1000 == 7, value, 0)


FIRING = {"threshold": "u > 1", "reset": "u = 0"}
FLY = """
    dv/dt = (-52 - v + g) / 20 : 1 (unless refractory)
    dg/dt = -g / 5 : 1 (unless refractory)
    """
RINGING = "du/dt = -y\ndy/dt = u - 0.05 * y"
# Each with its receptor, and a weight that makes it fire.
LINEAR = {
    "alpha": lambda: (es.neurons.alpha_lif(SIZE), "h", 70),
    "a few are driven": lambda: (es.neurons.alpha_lif(SIZE, I=driven(40)), "I", 2000),
    "fly": lambda: (
        es.Neurons(
            SIZE, FLY, threshold="v > -45", reset="v = -52; g = 0", refractory=2.2, initial={"v": -52}
        ),
        "g",
        70,
    ),
    "rebound": lambda: (
        es.Neurons(SIZE, RINGING, method="rk2", threshold="u > 1", reset="u = 0; y = 0"),
        "u",
        -1.6,
    ),
    "from above": lambda: (
        es.Neurons(SIZE, "dx/dt = (3 - x) / 4", threshold="x < 1", reset="x = 5"),
        "x",
        -3,
    ),
    "update": lambda: (es.neurons.adaptive_lif(SIZE), "x", 22),
}


def quiet_network_of(cells, receptor, weight):
    rng = np.random.default_rng(0)
    projections = [
        es.Projection("drive", "cells", scattered(rng, 2000, SIZE, 3, weight), receptor=receptor),
        es.Projection(
            "cells", "cells", scattered(rng, SIZE, SIZE, 3, weight / 3), delay=1, receptor=receptor
        ),
    ]
    return es.Network({"drive": es.Input(2000), "cells": cells}, projections, dt=0.1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("model", LINEAR)
def test_any_linear_model_is_updated_lazily_with_the_spikes_of_the_sweep(model, dtype, monkeypatch):
    inputs = np.random.default_rng(1).random((2500, 2000)) < 0.001
    inputs[500:2000] = False
    network = quiet_network_of(*LINEAR[model]())
    head = es.simulate(network, inputs[:300], dtype=dtype)
    tail = es.simulate(network, inputs[300:], dtype=dtype, state=head.state)
    monkeypatch.setattr(propagator, "SMALLEST", 10**9)
    swept = es.simulate(quiet_network_of(*LINEAR[model]()), inputs, dtype=dtype)
    assert ["cells.records" in run.state.deferred for run in (head, tail, swept)] == [True, True, False]
    spikes, later = swept.spikes["cells"], swept.spikes["cells"].step >= 300
    assert np.count_nonzero(spikes.step > 2000) > 300
    assert_array_equal(tail.spikes["cells"].step + 300, spikes.step[later])
    assert_array_equal(tail.spikes["cells"].neuron, spikes.neuron[later])
    for name, values in swept.state.variables.items():
        assert_allclose(tail.state.variables[name], values, atol=1e-9 * (dtype == "float64"), rtol=0)


@pytest.mark.parametrize(
    ("equations", "parameters"),
    [
        ("du/dt = -u + t / 1000", {}),
        ("du/dt = -u + 0.01 * xi", {}),
        ("du/dt = -u - u**3", {}),
        ("du/dt = u / 100", {}),
        ("du/dt = -u / tau", {"tau": 5 + driven(1)}),
        ("du/dt = 1.1 - u", {}),
    ],
)
def test_what_does_not_come_to_rest_in_one_linear_way_is_swept(equations, parameters):
    def is_lazy(equations, parameters):
        network = quiet_network_of(es.Neurons(SIZE, equations, parameters=parameters, **FIRING), "u", 1)
        return bool(es.runtime.plan.plan_for(network, None).propagators)

    assert is_lazy("du/dt = -u", {})
    assert not is_lazy(equations, parameters)


@pytest.mark.parametrize("seed", range(6))
def test_a_team_changes_no_bit(seed, crowded, monkeypatch):
    monkeypatch.setattr(
        partitions, "_LOST_SECONDS", -1 if seed % 3 else 10**9
    )  # Always side by side, or by turns.
    monkeypatch.setattr(partitions, "_LOST_SHARE", -1)
    network = random_network(seed, several_inputs=False)
    inputs, record = random_input(network, seed, batch=1, steps=150), ["layer0", "layer0.v"]
    alone = es.simulate(network, inputs, record=record, threads=1)
    monkeypatch.setattr(
        es.runtime.plan.plan_for(network, None), "step_nanoseconds", 10**5
    )  # Slices of a few steps.
    shared = es.simulate(network, inputs, record=record, threads=2 + seed % 2)
    assert alone.counts["layer0"].any()
    assert (shared.spikes, shared.state.in_flight) == (alone.spikes, alone.state.in_flight)
    assert_equal((shared.traces, shared.state.variables), (alone.traces, alone.state.variables))


def busy_network(weights, delay):
    loop = es.Projection("cells", "cells", weights, delay=delay, receptor="v")
    noise = es.Background("cells", 1000, 0.11, receptor="v")
    return es.Network({"cells": es.LIF(weights.shape[0], refractory=2)}, [loop], background=[noise])


@pytest.mark.parametrize("delay", [0, 4])
def test_compact_lines_on_a_team_sum_as_a_dense_matrix_does(delay, crowded):
    rng = np.random.default_rng(0)
    weights = (rng.random((1500, 1500)) < 0.04) * rng.normal(0, 0.05, (1500, 1))
    weights[::7] = 0
    dense = es.simulate(busy_network(weights, delay), steps=1500, threads=1)
    assert dense.counts["cells"].sum() > 2**16  # More than a log holds.
    for form in (weights, sparse.csr_array(weights)):
        run = es.simulate(busy_network(form, delay), steps=1500, threads=3)
        assert run.spikes == dense.spikes
        assert_equal(run.state.variables, dense.state.variables)


def test_many_distinct_delays_cost_memory_by_the_synapse(crowded):
    rng, sources = np.random.default_rng(0), 20_000
    weights = scattered(rng, sources, 200, 2, 1)
    delays = weights.copy()
    delays.data = rng.integers(0, 500, weights.nnz).astype(float)
    edge = es.Projection("in", "out", weights, delay=delays)
    network = es.Network({"in": es.Input(sources), "out": es.Rate(200)}, [edge])
    sent = es.Spikes(step=np.arange(sources) % 7, neuron=np.arange(sources), shape=(510, sources))
    expected, synapses = np.zeros((510, 200)), weights.tocoo()
    np.add.at(expected, (synapses.row % 7 + delays.data.astype(int), synapses.col), synapses.data)
    tracemalloc.start()
    es.runtime.plan.plan_for(network, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * weights.nnz
    assert_allclose(es.simulate(network, sent, threads=2).output, expected)


@pytest.mark.parametrize("threads", [1, 5])
def test_ctrl_c_stops_a_run_that_would_last_for_hours(threads, crowded):
    network = busy_network(sparse.eye_array(1500, format="csr") / 10, 1)
    es.simulate(network, steps=5, record=[], threads=threads)
    previous, before = signal.signal(signal.SIGINT, signal.default_int_handler), threading.active_count()
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        es.simulate(network, steps=2 * 10**9, record=[], threads=threads, progress=False)
    timer.join()
    signal.signal(signal.SIGINT, previous)
    assert threading.active_count() == before


def test_a_long_run_takes_memory_for_what_it_records_alone():
    network = es.Network({"cells": es.LIF(2, bias=[0.09517, 0])}, dt=1)
    record = ["cells", es.Probe("cells.v", [0], every=1000)]
    es.simulate(network, steps=1, record=record)
    tracemalloc.start()
    run = es.simulate(network, steps=3_600_000, record=record)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.spikes["cells"].step[-1] > 3_599_000
    assert run.traces["cells.v"].shape == (3600, 1)
    assert peak < 8e6


def test_a_long_delay_does_not_make_a_probe_keep_more_steps():
    size = 2**16
    loop = es.connect.one_to_one(size, delay=100, dtype="float32").projection("cells", "cells")
    network = es.Network({"cells": es.LIF(size, v_rest=2)}, [loop])
    program = Program(plan_for(network, None), {}, probed=[("cells", "v")])
    assert program.plan.block == 100
    assert len(program.state["cells"]["v"].matrix) == 2
