"""Plastic networks in eventsnn and in Brian2's C++ standalone mode, in float64, with the same synapses.

Both record every spike. Ours is the whole call of `simulate`; Brian2's is its simulation loop alone, at its best thread
count and compiler flags. The bytes are all that eventsnn keeps for the plastic projection, its weights included.
"""

import argparse
import gc
import tempfile
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import brian2 as b2
import brian2_peer
import numpy as np
from scipy import sparse
from timing import machine, print_table, race

import eventsnn as es
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.runtime.threads import cores

DT, SIZE = 0.1, 10_000
ALL, EXCITATORY, INHIBITORY = range(SIZE), range(8000), range(8000, SIZE)
FIRING = {"threshold": "v > -50", "reset": "v = -60", "refractory": 5, "method": "euler"}
SYNAPSES = "dge/dt = -ge / 5 : 1\ndgi/dt = -gi / 10 : 1"
TRACES = "dx/dt = -x / 20 : 1 (event-driven)\ndy/dt = -y / 20 : 1 (event-driven)"


def _random(sources, targets, weight, seed, **options):
    """2% of the pairs between two ranges of neurons."""
    pairs = es.connect.random(len(sources), len(targets), 0.02, seed=seed, weight=weight).weights.tocoo()
    weights = sparse.csr_array(
        (pairs.data, (pairs.row + sources.start, pairs.col + targets.start)), (SIZE, SIZE)
    )
    return es.Projection("cells", "cells", weights, **options)


def stdp():
    """COBA, with pair STDP on all excitatory synapses."""
    voltage = "dv/dt = (-40 - v - ge * v + gi * (-80 - v)) / 20 : 1 (unless refractory)"
    v = np.random.default_rng(0).uniform(-60, -50, SIZE)
    rule = es.Plasticity(
        TRACES,
        on_pre="ge_post += w\nx += 0.001\nw = clip(w + y, 0, 0.6)",
        on_post="y -= 0.00105\nw = clip(w + x, 0, 0.6)",
    )
    projections = [
        _random(EXCITATORY, ALL, 0.3, 0, delay=0.8, plasticity=rule),
        _random(INHIBITORY, ALL, 3, 1, delay=0.8, receptor="gi"),
    ]
    cells = es.Neurons(SIZE, f"{voltage}\n{SYNAPSES}", **FIRING, initial={"v": v})
    return es.Network({"cells": cells}, projections, dt=DT)


def vogels():
    """Brian2's example Vogels_et_al_2011, in mV, nS, pA and pF. It learns after the first second."""
    voltage = "dv/dt = (-10 * (v + 60) - (ge * v + gi * (v + 80)) + 200) / 200 : 1 (unless refractory)"
    rule = es.Plasticity(
        TRACES,
        on_pre="x += 1\nw = clip(w + (y - 0.12) * eta, 0, 100)\ngi_post += w",
        on_post="y += 1\nw = clip(w + x * eta, 0, 100)",
        parameters={"eta": 0.01},
    )
    projections = [
        _random(INHIBITORY, EXCITATORY, 1e-10, 0, plasticity=rule),
        _random(EXCITATORY, ALL, 0.3, 1, receptor="ge"),
        _random(INHIBITORY, INHIBITORY, 3, 2, receptor="gi"),
    ]
    return es.Network({"cells": es.Neurons(SIZE, f"{voltage}\n{SYNAPSES}", **FIRING)}, projections, dt=DT)


@dataclass(frozen=True)
class Model:
    title: str
    network: Callable[[], "es.Network"]
    peer_seconds: float
    learns_from: float = 0  # seconds
    flags: tuple[str, ...] = ()


MODELS = {
    "stdp": Model("STDP, 10,000", stdp, 2),
    "vogels": Model("Vogels et al. 2011, 10,000", vogels, 10, 1),
}


def ours(model):
    """Return a function that runs the model, and gives the number of spikes and the last weights."""
    network, steps = model.network(), round(1000 * model.peer_seconds / DT)
    phases = [(network, steps - (before := round(1000 * model.learns_from / DT)))]
    if before:
        plastic, *static = network.projections
        idle = plastic.replace(plasticity=plastic.plasticity.replace(parameters={"eta": 0}))
        phases.insert(0, (network.replace(projections=[idle, *static]), before))

    def run(threads=None):
        state, spikes = None, 0
        for network, steps in phases:
            done = es.simulate(network, steps=steps, state=state, threads=threads, progress=False)
            state, spikes = done.state, spikes + done.counts["cells"].sum()
        return spikes

    return run


def bytes_a_synapse(network):
    tracemalloc.start()
    rule = Plastic(network, 0, network.dtype)
    rule.table.by_target  # noqa: B018  It is made when first read.
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return (size + 8 * sum(map(rule.table.count, rule.owners.values()))) / rule.table.size


def brian2_objects(model):
    b2.prefs.codegen.cpp.extra_compile_args_gcc = list(model.flags)
    network = model.network()
    ours, in_ms = network.populations["cells"], brian2_peer.in_ms
    cells = b2.NeuronGroup(SIZE, in_ms(ours.equations), **FIRING | {"refractory": 5 * b2.ms})
    cells.set_states(dict(ours.initial), units=False)
    parts = [cells]
    for edge in network.projections:
        text = {"on_pre": f"{edge.receptor}_post += {edge.values[0]}"}
        if rule := edge.plasticity:
            text = {
                "model": f"{in_ms(rule.equations)}\nw : 1\neta : 1 (shared)",
                "on_pre": rule.on_pre,
                "on_post": rule.on_post,
            }
        parts.append(
            b2.Synapses(cells, cells, **text, delay=float(edge.delay) * b2.ms if edge.delay else None)
        )
        parts[-1].connect(i=edge.weights.tocoo().row, j=edge.weights.indices)
        if rule:
            parts[-1].w = edge.values[0]
        if model.learns_from and rule:
            parts[-1].run_regularly(
                f"eta = 0.01 * int(t > {model.learns_from / 2} * second)", dt=model.learns_from * b2.second
            )
    return parts, b2.SpikeMonitor(cells)


def brian2(name, rounds, builds):
    """Yield the result of each way to build it."""
    for tuned, flags in enumerate((brian2_peer.DEFAULT_FLAGS, brian2_peer.VECTORISING_FLAGS)):
        for threads in sorted({1, cores()}):
            (folder := builds / f"{name}-{tuned}-{threads}").mkdir(parents=True, exist_ok=True)
            model = Model(**vars(MODELS[name]) | {"flags": flags})
            yield brian2_peer.measure(brian2_objects, model, "float64", threads, folder, rounds) | {
                "threads": threads
            }


def row(name, rounds, builds):
    model = MODELS[name]
    size, run = bytes_a_synapse(model.network()), ours(model)
    best = race({"one": partial(run, 1), "any": run}, 2 * rounds)
    peer = min(brian2(name, rounds, builds), key=lambda found: found["run"])
    return [
        model.title,
        *(f"{best[threads] / model.peer_seconds:.3g}" for threads in ("any", "one")),
        f"{peer['run'] / model.peer_seconds:.3g} ({peer['threads']})",
        f"{peer['run'] / best['any']:.1f}",
        ", ".join(f"{spikes / SIZE / model.peer_seconds:.4g}" for spikes in (run(), peer["spikes"])),
        f"{size:.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--builds", type=Path, help="a folder in which to keep Brian2's builds")
    options = parser.parse_args()
    print(f"{machine()}. Seconds for each simulated second:\n")
    header = [
        "network",
        "eventsnn",
        "on one thread",
        "Brian2 (threads)",
        "times as fast",
        "rates, Hz",
        "bytes a synapse",
    ]
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            header, [row(name, options.rounds, options.builds or Path(folder)) for name in options.rows]
        )


if __name__ == "__main__":
    main()
