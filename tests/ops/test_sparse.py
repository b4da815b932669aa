"""However sparse projections are merged, partitioned and cut, each input is summed in the documented order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse

import eventsnn as es
from eventsnn.model.weights import synapse_list
from eventsnn.ops.sparse import layout
from eventsnn.runtime import partitions
from eventsnn.runtime.plan import plan_for

SIZES = {"b": 150, "drive": 20, "a": 70, "c": 3}
CELLS, STEPS = ("a", "b", "c"), 90
RECORD = [*SIZES, *(f"{name}.{key}" for name in CELLS for key in "uv")]


@pytest.fixture(autouse=True)
def _any_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    monkeypatch.setattr(partitions, "cores", lambda: 64)


def listeners(size, chance):
    """They fire at random, and keep what arrived."""
    update = "u = x; v = y; spike = rand() < p"
    return es.Neurons(size, update=update, parameters={"p": chance}, initial={"u": 0, "v": 0})


def random_projection(rng, source, target, shortest, longest):
    """Onto a part of the target, with repeated pairs, and weights whose sum depends on its order."""
    shape, count = (SIZES[source], SIZES[target]), rng.integers(0, 6 * SIZES[target])
    low, high = np.sort(rng.choice(shape[1] + 1, 2, replace=False))
    ends = rng.integers(0, shape[0], count), rng.integers(low, high, count)
    weights = (rng.normal(size=count) * 10 ** rng.uniform(-3, 3, count)).astype(np.float32)
    delay = rng.integers(shortest, longest + 1, count) if rng.random() < 0.7 else shortest + rng.integers(3)
    if rng.random() < 0.1:
        weights, delay = rng.normal(size=shape).astype(np.float32), rng.integers(shortest, longest + 1, shape)
    else:
        weights = sparse.coo_array((weights, ends), shape)
    return es.Projection(source, target, weights, delay=delay, receptor=str(rng.choice(["x", "y"])))


def random_cycle(seed, chance=0.1):
    rng = np.random.default_rng(seed)
    stride, longest = rng.choice([1, 4]), rng.choice([6, 70])
    ends = [(source, target) for source in SIZES for target in CELLS] * 3
    projections = [
        # Only the forward direction may act at once.
        random_projection(rng, *pair, 0 if pair in (("drive", "a"), ("a", "c")) else stride, longest)
        for pair in (ends[k] for k in rng.permutation(len(ends)))
    ]
    projections += [
        es.Projection("drive", name, sparse.csr_array((20, SIZES[name]), dtype=np.float32), receptor=key)
        for name in CELLS
        for key in "xy"
    ]
    populations = {
        name: listeners(size, chance) if name in CELLS else es.Input(size) for name, size in SIZES.items()
    }
    return es.Network(populations, projections), (
        rng.normal(size=(STEPS, 20)) * (rng.random((STEPS, 20)) < 0.3)
    )


def assert_sums_in_order(run):
    network = run.network
    order = [*network.inputs, *(name for name in network.populations if name not in network.inputs)]
    sums = {name: np.zeros_like(trace) for name, trace in run.traces.items()}
    for projection in sorted(network.projections, key=lambda one: order.index(one.source)):
        sent = run.spikes[projection.source].to_dense().astype(np.float32)
        sources, targets, weights, delays = synapse_list(projection)
        total = sums[f"{projection.target}.{'u' if projection.receptor == 'x' else 'v'}"]
        for k in np.argsort(np.rint(delays), kind="stable"):
            delay = round(float(delays[k]))
            total[delay:, targets[k]] += (
                np.float32(weights[k]) * sent[: max(len(sent) - delay, 0), sources[k]]
            )
    assert all(trace.any() for trace in run.traces.values())
    assert_equal(dict(run.traces), sums)


@pytest.mark.parametrize("seed", range(8))
def test_merged_projections_are_summed_by_population_projection_delay_and_source(seed):
    network, drive = random_cycle(seed, chance=1 if seed == 7 else 0.1)
    assert_sums_in_order(es.simulate(network, drive, record=RECORD, threads=1 + seed % 3))
    assert max(len(group) for groups in plan_for(network, None).deliveries.values() for group in groups) > 2


@pytest.mark.parametrize("seed", range(3))
def test_spikes_that_are_partly_delivered_go_on_after_a_cut(seed):
    network, drive = random_cycle(seed)
    whole, state, pieces = es.simulate(network, drive, record=RECORD), None, []
    for k, piece in enumerate(np.split(drive, [1, 30, 33])):
        pieces.append(es.simulate(network, piece, record=RECORD, state=state, threads=1 + k % 3))
        state = pieces[-1].state
    for name, trace in whole.traces.items():
        assert_array_equal(np.concatenate([run.traces[name] for run in pieces]), trace)


def test_a_sample_leaves_no_spike_in_flight_for_the_next():
    network, drive = random_cycle(0, chance=1)
    run = es.simulate(network, np.stack([drive, drive]), record=RECORD, threads=1)
    assert_array_equal(*run.traces["b.u"])


@pytest.mark.parametrize("weight", [0.3, es.connect.Normal(0, 1)])
def test_a_rule_is_laid_out_as_its_arrays_are(weight, monkeypatch):
    monkeypatch.setattr(layout, "_LARGE", 0)
    delay, sizes = es.connect.Uniform(1, 9), {name: SIZES[name] for name in CELLS}
    projections = [
        es.connect.fixed_total(m, n, 5 * n, weight=weight, delay=delay, seed=k, dtype="float32").projection(
            source, target, receptor=receptor
        )
        for source, m in sizes.items()
        for target, n in sizes.items()
        for k, receptor in enumerate("xy")
    ]
    network = es.Network({name: listeners(size, 0.2) for name, size in sizes.items()}, projections)
    record = [name for name in RECORD if name != "drive"]
    runs = [es.simulate(network, steps=STEPS, record=record, threads=threads) for threads in (1, 3)]
    for run in runs:
        assert_sums_in_order(run)


def test_delays_and_targets_past_16_bits_do_not_wrap():
    size, delays = 2**16 + 100, np.array([70_000, 2, 300, 65_536])
    targets = np.arange(size)
    weights = sparse.coo_array((np.ones(size, np.float32), (0 * targets, targets)), (1, size))
    cells = es.LIF(size, tau_mem=np.inf, v_threshold=0.5)
    late = es.Projection("in", "cells", weights, delay=delays[targets % 4])
    run = es.simulate(
        es.Network({"in": es.Input(1), "cells": cells}, [late]),
        es.Spikes(step=[0], neuron=[0], shape=(301, 1)),
    )
    assert_array_equal(run.spikes["cells"].neuron, np.concatenate([targets[1::4], targets[2::4]]))
    assert_array_equal(run.spikes["cells"].step, np.repeat([2, 300], size // 4))


@pytest.mark.parametrize("weight", [0.25, es.connect.Uniform(0, 1)])
def test_partitions_share_a_large_matrix_whose_targets_need_32_bits(weight):
    size = 3 * 2**16 + 500
    synapses = es.connect.fixed_out_degree(20, size, 4000, weight=weight, seed=0, dtype="float32")
    cells = es.LIF(size, tau_mem=np.inf, v_threshold=100)
    network = es.Network({"in": es.Input(20), "cells": cells}, [synapses.projection("in", "cells")])
    run = es.simulate(network, np.ones((1, 20)), threads=3)
    assert_array_equal(run.state.variables["cells.v"][0], np.ones(20, np.float32) @ synapses.weights)
    tables = plan_for(network, None).synapses[0]._tables.values()
    assert [np.shares_memory(table.targets, synapses.weights.indices) for table in tables] == [True] * 3


def test_rules_that_fit_in_memory_only_one_at_a_time_are_refused_before_any_is_drawn(monkeypatch):
    monkeypatch.setattr(es.memory, "_room", lambda: 10**13)
    cells = {f"cells{k}": es.LIF(10) for k in range(6)}
    huge = es.connect.fixed_total(10, 10, 10**12, delay=1, seed=0)
    with pytest.raises(es.SettingError, match=r"synapses needs 12,000\.0 GB"):
        es.simulate(es.Network(cells, [huge.projection(name, name) for name in cells]), steps=1)


def test_partitions_go_on_with_the_programs_of_the_last_run():
    network, drive = random_cycle(1)
    whole, state, used = es.simulate(network, drive, threads=1), None, []
    for piece in np.split(drive, [20, 21, 50]):
        state = es.simulate(network, piece, state=state, threads=2).state
        used.append(es.runtime.cpu._cached[network])
    assert used[-1] is used[-2]
    assert used[-1].shared
    assert_equal(state.variables, whole.state.variables)
    assert state.in_flight == whole.state.in_flight


def test_the_least_integer_weight_may_come_in_a_wider_type():
    weights = sparse.coo_array(([-128, -128], ([0, 0], [0, 0])), (1, 1))
    populations = {"in": es.Input(1), "cell": es.IntegerLIF(1, v_decay=0, v_threshold=None)}
    network = es.Network(populations, [es.Projection("in", "cell", weights)], arithmetic=es.Arithmetic())
    dense = network.replace(projections=[es.Projection("in", "cell", np.array([[-128]]))])
    assert es.simulate(network, [[1]]).output == es.simulate(dense, [[2]]).output < 0
