"""The microcircuit from arrays that NumPy draws, beside Brian2's C++ standalone mode.

speed: ours is the whole call of `simulate`, and Brian2's is its simulation loop alone. spikes: both get the same
background as input. cuts: eventsnn alone, with the same synapses in 1, 8 and 64 populations.
"""

import argparse
import inspect
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import brian2 as b2
import brian2_peer
import numpy as np
import pooch
from scipy.stats import poisson
from timing import digest_of, machine, print_table, race

import eventsnn as es
from eventsnn.runtime.threads import cores
from validation import microcircuit
from validation import microcircuit_arrays as arrays

THREADS = sorted({1, cores()})
ON_THREADS = " and ".join(map(str, THREADS)) + " threads"
STEPS, REPLAYED_STEPS = 10_000, 3000


def with_background(circuit):
    """One uniform number and a sum of comparisons is nearly twice as fast as Brian2's PoissonInput."""
    b2.prefs.codegen.cpp.extra_compile_args_gcc = brian2_peer.VECTORISING_FLAGS
    cells, synapses = arrays.in_brian2(circuit)
    groups = [cells[first:last] for first, last in pairwise(circuit.edges)]
    for group in groups:
        mean = circuit.background_sources[group.start] * microcircuit.BACKGROUND_RATE * microcircuit.DT / 1000
        count = " + ".join(f"int(u > {p})" for p in poisson.cdf(np.arange(poisson.isf(1e-7, mean)), mean))
        group.run_regularly(f"u = rand(); I += {circuit.background_weight} * ({count})", when="before_groups")
    return [cells, synapses, *groups], b2.SpikeMonitor(cells)


def with_replay(circuit):
    cells, synapses = arrays.in_brian2(circuit)
    arrays.replay_in_brian2(circuit, cells, arrays.background_counts(circuit, REPLAYED_STEPS))
    return [cells, synapses], b2.SpikeMonitor(cells)


def brian2(objects, circuit, steps, dtype, threads, options, rounds):
    """A build is kept for as long as its code and the arrays stay the same."""
    sources = [inspect.getsource(code).encode() for code in (objects, brian2_peer, arrays)]
    digest = digest_of(*sources, circuit.weight, circuit.currents)
    folder = options.cache / f"brian2-microcircuit-{objects.__name__}-{dtype}-{threads}-{digest}"
    duration = SimpleNamespace(peer_seconds=steps * microcircuit.DT / 1000)
    return brian2_peer.measure(lambda _: objects(circuit), duration, dtype, threads, folder, rounds), folder


def ours(circuit, dtype, rounds):
    """Return the seconds up to the first step, those of a run on each number of threads, and that run."""
    began = time.perf_counter()
    run = partial(es.simulate, arrays.in_eventsnn(circuit), dtype=dtype, progress=False)
    run(steps=1)
    built = time.perf_counter() - began
    times = [race({"run": partial(run, steps=STEPS, threads=count)}, rounds)["run"] for count in THREADS]
    return built, times, run(steps=STEPS)


def fired(run):
    return sum(counts.sum() for counts in run.counts.values())


def speed(circuit, options):
    rows = []
    for dtype in options.dtypes:
        built, times, run = ours(circuit, dtype, options.rounds)
        peers = [
            brian2(with_background, circuit, STEPS, dtype, n, options, options.rounds)[0] for n in THREADS
        ]
        paces = [peer["run"] for peer in peers]
        rows.append(
            [
                dtype,
                *(", ".join(f"{pace:.3g}" for pace in side) for side in (times, paces)),
                f"{min(paces) / min(times):.1f}",
                f"{paces[0] / times[0]:.1f}",
                f"{fired(run):,}; {peers[0]['spikes']:,}",
                f"{built:.1f}, {peers[0]['prepare']:.0f}",
            ]
        )
    print(f"Seconds for a simulated second on {ON_THREADS}:\n")
    header = ["state", "eventsnn", "Brian2", "times as fast", "on one thread"]
    print_table([*header, "spikes: ours; Brian2", "build, s: ours, Brian2"], rows)


def spikes(circuit, options):
    counts = arrays.background_counts(circuit, REPLAYED_STEPS)
    _, folder = brian2(with_replay, circuit, REPLAYED_STEPS, "float64", 1, options, 1)
    step, neuron = brian2_peer.recorded_spikes(folder)
    theirs = es.Spikes(step=step, neuron=neuron, shape=counts.shape)
    print(f"Brian2 fires {step.size:,} spikes in {REPLAYED_STEPS * microcircuit.DT:g} ms, in float64.")
    network = arrays.replay_in_eventsnn(circuit, counts)
    double, single = (es.simulate(network, counts, dtype=d, progress=False) for d in ("float64", "float32"))
    if microcircuit.joined(double) != theirs:
        sys.exit("In float64, eventsnn fires other spikes.")
    print("In float64, eventsnn fires the same.")
    if (found := es.compare(double, single, inputs=counts)).equal:
        print("So it does in float32.")
    else:
        when = found.first.step * microcircuit.DT
        print(f"In float32 it parts at {when:g} ms, on a voltage {abs(found.margin):.0e} mV from threshold.")


def cuts(circuit, options):
    """A population has one rate of background, so all neurons get the mean, and a current for the rest."""
    sources = np.full_like(circuit.background_sources, circuit.background_sources.mean())
    charge = circuit.background_weight * microcircuit.TAU_SYN * microcircuit.BACKGROUND_RATE / 1000
    currents = circuit.currents + (circuit.background_sources - sources) * charge
    circuit, rows = circuit._replace(background_sources=sources, currents=currents), []
    eighths = np.unique([np.linspace(*ends, 9).astype(int) for ends in pairwise(circuit.edges)])
    for edges in (circuit.edges[[0, -1]], circuit.edges, eighths):
        built, times, run = ours(circuit._replace(edges=edges), "float32", options.rounds)
        paces = ", ".join(f"{pace:.3g}" for pace in times)
        rows.append([edges.size - 1, len(run.network.projections), paces, f"{fired(run):,}", f"{built:.1f}"])
    print(f"Seconds for a simulated second on {ON_THREADS}:\n")
    print_table(["populations", "projections", "eventsnn", "spikes", "build, s"], rows)


def main():
    parts = {"speed": speed, "spikes": spikes, "cuts": cuts}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "float64"], default=["float32", "float64"])
    parser.add_argument("--scale", type=float, default=0.2, help="of the neurons and in-degrees")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, default=pooch.os_cache("eventsnn") / "peers")
    options = parser.parse_args()
    circuit = arrays.draw(options.scale, options.scale)
    print(f"{machine()}. {circuit.edges[-1]:,} neurons, {circuit.source.size:,} synapses.")
    for name in options.parts:
        print()
        parts[name](circuit, options)


if __name__ == "__main__":
    main()
