"""What each of four processes runs for runtime/test_processes.py: ``mpiexec -n 4 python -m mpi4py mpi_job.py FOLDER``.

Starting them is slow, so one launch makes all checks, on communicators of every size.
"""

import os
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy import sparse

import eventsnn as es
from eventsnn.ops.neurons.lazy.propagator import SMALLEST
from eventsnn.runtime import cpu, partitions, processes

RECORD = ["cells", "noisy", "rates", es.Probe("cells.v", [650, 3, 333], every=3), "noisy.x"]
RECORD += [es.Probe("cells.v", weights=np.random.default_rng(0).normal(size=(700, 2)), every=2)]


def scattered(rng, sources, targets, each, weight):
    places = np.repeat(np.arange(sources), each), rng.integers(0, targets, sources * each)
    return sparse.csr_array((weight * rng.uniform(0.5, 1, sources * each), places), (sources, targets))


def mixed_network(seed=0, growth=-0.2):
    """Cycles with and without delay, noise, a background, graded events, and a population of one tile."""
    rng = np.random.default_rng(seed)
    loop = scattered(rng, 700, 700, 10, -0.05)
    delays = loop.copy()
    delays.data = rng.integers(3, 9, loop.nnz).astype(float)
    g = np.append(np.full(299, -0.1), growth)
    noisy = es.Neurons(
        300, "dx/dt = g * x + 0.2 * xi", threshold="x > 1 and g < 0", reset="x = 0", parameters={"g": g}
    )
    populations = {"in": es.Input(20), "cells": es.LIF(700), "noisy": noisy, "rates": es.Rate(90)}
    projections = [
        es.Projection("in", "cells", rng.uniform(0, 0.2, (20, 700))),
        es.Projection("cells", "cells", loop, delay=delays, receptor="v"),
        es.Projection("cells", "noisy", scattered(rng, 700, 300, 2, 0.2), receptor="x"),
        es.Projection("noisy", "noisy", scattered(rng, 300, 300, 2, 0.1), receptor="x"),
        es.Projection("noisy", "rates", rng.normal(0.1, 0.3, (300, 90))),
        es.Projection("rates", "out", rng.normal(0, 1, (90, 3)), delay=2),
    ]
    background = [
        es.Background("cells", 500, 0.1, receptor="v"),
        es.Background("cells", rng.uniform(0, 100, (4, 700)), 0.02, interval=30),
    ]
    return es.Network(populations | {"out": es.Rate(3, "softmax")}, projections, background=background)


def quiet_network():
    rng = np.random.default_rng(0)
    loop = es.Projection("cells", "cells", scattered(rng, SMALLEST, SMALLEST, 2, 0.5), delay=2, receptor="v")
    background = [es.Background("cells", 1, 1.1, receptor="v")]
    return es.Network({"cells": es.LIF(SMALLEST)}, [loop], background=background)


def plastic_network():
    """Variables of sources, targets and synapses, and statements that add to a target once it has fired."""
    rng = np.random.default_rng(0)
    loop = scattered(rng, 150, 150, 10, 0.02)
    rule = es.synapses.stdp(a_plus=0.002).replace(on_post="y += 1; w += a_plus * x * rand(); v_post -= 0.001")
    delays = rng.integers(0, 4, loop.nnz)
    projection = es.Projection("cells", "cells", loop, delay=delays, receptor="v", plasticity=rule)
    return es.Network(
        {"cells": es.LIF(150)}, [projection], background=[es.Background("cells", 500, 0.3, receptor="v")]
    )


def coupled_network():
    """Gap junctions, and a sum into their sources."""
    rng = np.random.default_rng(0)
    rule = es.Plasticity("I_post = w * (v_pre - v_post) (summed); I_pre = w * tanh(v_post) (summed)")
    drive = {"I": rng.uniform(0.5, 1.5, 300)}
    cells = es.Neurons(300, "dv/dt = (I - v) / 5", threshold="v > 1", reset="v = 0", parameters=drive)
    junctions = es.Projection("cells", "cells", scattered(rng, 300, 300, 5, 0.05), plasticity=rule)
    return es.Network({"cells": cells}, [junctions])


def jobs():
    network, frames = mixed_network(), np.random.default_rng(1).random((3, 100, 20)) < 0.1
    ragged = es.Spikes.stack([frames[0], frames[1, :7], frames[2, :93]])
    return {
        "one sample": {"network": network, "inputs": frames[0], "record": RECORD, "seed": 5},
        "a batch": {"network": network, "inputs": ragged, "record": RECORD},
        "all fire, and logs fill": {"network": network, "inputs": np.full((120, 20), 99.0), "record": RECORD},
        "summed": {"network": coupled_network(), "steps": 50, "record": "cells"},
        "no step": {"network": network, "steps": 0, "record": RECORD},
        "no sample": {"network": network, "inputs": frames[:0], "record": RECORD},
        "plastic": {
            "network": plastic_network(),
            "steps": 60,
            "trials": 2,
            "record": es.Probe("cells->cells.w", [900, 2, 77]),
        },
        "lazy": {
            "network": quiet_network(),
            "steps": 100,
            "record": es.Probe("cells.v", slice(0, None, 999)),
        },
    }


def assert_same_state(ours, theirs):
    assert (ours.step, ours.in_flight) == (theirs.step, theirs.in_flight)
    assert_equal(*((state.variables, state.deferred, state.synapses) for state in (ours, theirs)))


def assert_same(ours, theirs):
    assert ours.spikes == theirs.spikes
    assert_equal((ours.traces, ours.counts), (theirs.traces, theirs.counts))
    assert_same_state(ours.state, theirs.state)


def any_division_gives_the_same_bits(world, folder):
    given = jobs()
    alone = {name: es.simulate(**job, threads=1) for name, job in given.items()}
    assert all(sent.count.size for sent in alone["one sample"].spikes.values())
    assert (alone["all fire, and logs fill"].counts["cells"] == 120).all()
    assert "cells.records" in alone["lazy"].state.deferred
    with (
        mock.patch.multiple(partitions, _NANOSECONDS_WORTH_AN_EXCHANGE=1e-9, cores=lambda: 64),
        mock.patch.object(processes, "_GATHER_BYTES", 50_000),
    ):
        for size, threads in [(4, 1), (3, 1), (2, 1), (2, 2 + world.rank % 2)]:
            comm = world.Split(world.rank // size)
            for name, job in given.items():
                assert_same(es.simulate(**job, comm=comm, threads=threads), alone[name])


def a_state_saved_by_four_goes_on_in_three_and_in_one(world, folder):
    fewer = world.Split(world.rank // 3)
    for name, network in {
        "mixed": mixed_network(),
        "quiet": quiet_network(),
        "plastic": plastic_network(),
    }.items():
        path = es.simulate(network, steps=77, seed=3, comm=world).state.save(folder / f"{name}.esnn")
        tail = es.simulate(network, steps=50, state=es.State.load(path), comm=fewer)
        assert_same_state(tail.state, es.simulate(network, steps=127, seed=3).state)


def different_jobs_are_refused(world, folder):
    network, odd = mixed_network(), world.rank == 2
    state = es.simulate(network, steps=10).state
    for what, ours, theirs in [
        ("the network", {}, {"network": mixed_network(1)}),
        (r"steps \(10 and 11\)", {}, {"steps": 11}),
        (r"seed \(0 and 7\)", {}, {"seed": 7}),
        ("the state", {}, {"state": state}),
        ("record", {}, {"record": "cells.v"}),
        ("the input", {"inputs": np.eye(10, 20)}, {"inputs": np.eye(10, 20, 1)}),
    ]:
        with pytest.raises(es.SettingError, match=f"Processes 0 and 2 differ in {what}"):
            es.simulate(**{"network": network, "steps": 10} | (theirs if odd else ours), comm=world)


def what_cannot_be_divided_is_refused(world, folder):
    conv = es.Projection("in", "out", es.Conv(np.ones((1, 1, 1, 1)), (2, 2, 1)))
    with pytest.raises(es.UnsupportedError, match="'in' -> 'out' is a convolution"):
        es.simulate(es.Network({"in": es.Input(4), "out": es.LIF(4)}, [conv]), steps=1, comm=world)
    reading = es.Projection(
        "out", "out", np.eye(4), receptor="v", plasticity=es.Plasticity(on_pre="w = v_pre")
    )
    with pytest.raises(es.UnsupportedError, match="'out' -> 'out' has a rule that needs more"):
        es.simulate(es.Network({"out": es.LIF(4)}, [reading]), steps=1, comm=world)
    with pytest.raises(es.UnsupportedError, match="device='cuda'"):
        es.simulate(mixed_network(), steps=1, device="cuda", comm=world)
    with pytest.raises(es.SettingError, match="intracommunicator"):
        es.simulate(mixed_network(), steps=1, comm=type(world)())


def an_error_in_one_is_raised_in_all(world, folder):
    network, odd, hours = mixed_network(), world.rank == 2, {"steps": 10**9, "record": [], "comm": world}
    said = "^" if odd else "^Process 2 of 4: "
    with pytest.raises(es.DataError, match=said + "The input of 'in' has shape"):
        es.simulate(network, np.zeros((5, 20 + odd)), comm=world)
    with (
        mock.patch.object(
            cpu, "Program", **{"side_effect": OSError("no luck")} if odd else {"wraps": cpu.Program}
        ),
        pytest.raises(OSError if odd else es.ClusterError, match="no luck"),
    ):
        es.simulate(network, **hours)
    with pytest.raises(es.DataError, match="'noisy': x of neuron 299 became NaN"):
        es.simulate(mixed_network(growth=50), **hours)

    def interrupt(*arguments):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        return run(*arguments)

    run = partitions.PartitionedRun.run
    with (
        mock.patch.object(partitions.PartitionedRun, "run", interrupt if odd else run),
        pytest.raises(KeyboardInterrupt),
    ):
        es.simulate(network, **hours)
    assert_same(es.simulate(network, steps=20, comm=world), es.simulate(network, steps=20))


CHECKS = [
    any_division_gives_the_same_bits,
    a_state_saved_by_four_goes_on_in_three_and_in_one,
    different_jobs_are_refused,
    what_cannot_be_divided_is_refused,
    an_error_in_one_is_raised_in_all,
]

if __name__ == "__main__":
    from mpi4py import MPI

    for check in CHECKS:
        check(MPI.COMM_WORLD, folder := Path(sys.argv[1]))
        (folder / f"{check.__name__}.{MPI.COMM_WORLD.rank}").touch()
