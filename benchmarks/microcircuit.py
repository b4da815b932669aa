"""The cortical microcircuit beside NEST, and on several processes. Each run is a process of its own.

nest: speed, memory and rates. statistics: distributions of rates and of interval variability, beside those of
five of NEST's seeds. processes: two threads beside 1, 2 and 4 MPI processes.

NEST's results are saved. Without --nest they are read back, so that eventsnn's side can be repeated alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch
from scipy.stats import ks_2samp
from timing import digest_of, machine, print_table

import eventsnn as es
from eventsnn.runtime.threads import cores
from validation import microcircuit

HERE = Path(__file__).parent
WARM_UP = 5000  # steps
NEST_ENVIRONMENT = {
    "PYNEST_QUIET": "1",
    "OMP_WAIT_POLICY": "active",
    # Huge pages, which eventsnn has too. The padding extends them to the heaps of further threads.
    "GLIBC_TUNABLES": f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={2**26}",
}


class Result(NamedTuple):
    build: float  # seconds, up to the end of the first step
    pace: float  # the fastest simulated second
    peaks: np.ndarray  # each process's memory
    spikes: es.Spikes  # of all neurons, after the warm-up

    @classmethod
    def load(cls, path, scale):
        with np.load(path) as saved:
            shape = 10_000 * saved["times"].size, microcircuit.scaled(*scale).sizes.sum()
            spikes = es.Spikes(step=saved["step"], neuron=saved["neuron"], shape=shape)
            return cls(float(saved["build"]), saved["times"].min(), saved["peaks"], spikes)

    def cells(self):
        return [f"{self.build:.1f}", f"{self.pace:.3g}", f"{self.peaks.max() / 1e9:.2f}"]


def ours(options, dtype, threads, processes=0):
    job = {"scale": options.scale, "warm_up": WARM_UP, "seconds": options.seconds, "seed": 1}
    job |= {"dtype": dtype, "threads": threads, "mpi": bool(processes)}
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(processes)] if processes else []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.npz")
        command = [*launcher, sys.executable, HERE / "microcircuit_run.py", path, json.dumps(job)]
        subprocess.run(command, check=True)
        return Result.load(path, options.scale)


def theirs(options, threads, seed=1):
    scaled = microcircuit.scaled(*options.scale)
    model = {name: np.asarray(value).tolist() for name, value in scaled._asdict().items()}
    model["background_rates"] = (scaled.background_sources * microcircuit.BACKGROUND_RATE).tolist()
    model |= {"v_mean": microcircuit.V_MEAN, "v_std": microcircuit.V_STD, "delays": microcircuit.DELAYS}
    job = {"model": model, "warm_up": WARM_UP, "seconds": options.seconds, "seed": seed, "threads": threads}
    path = options.cache / "nest-{:g}-{:g}-{seconds}s-seed{seed}-{threads}.npz".format(*options.scale, **job)
    if options.nest:
        options.cache.mkdir(parents=True, exist_ok=True)
        environment = os.environ | NEST_ENVIRONMENT | {"OMP_PROC_BIND": str(threads > 1)}
        subprocess.run(
            [options.nest, HERE / "nest_peer.py", path, json.dumps(job)], env=environment, check=True
        )
    elif path.exists():
        print(f"NEST's figures are those of an earlier run: {path}", file=sys.stderr)
    else:
        sys.exit(
            f"NEST has not run with these settings: {path} is missing. Name a Python that has it with --nest."
        )
    return Result.load(path, options.scale)


def by_population(measure, result, scale):
    """Replay the spikes, so that both simulators get the same analysis."""
    replay = es.Network({"cells": es.Input(result.spikes.neurons)}, dt=microcircuit.DT)
    values = measure(es.simulate(replay, result.spikes, record="cells", progress=False), "cells")
    return [
        part[~np.isnan(part)] for part in np.split(values, microcircuit.scaled(*scale).sizes.cumsum()[:-1])
    ]


def nest(options):
    results = {"NEST": theirs(options, cores())}
    results |= {f"eventsnn, {dtype} state": ours(options, dtype, cores()) for dtype in ("float32", "float64")}
    peer = results["NEST"]
    print_table(
        ["", "build, s", "a simulated second, s", "peak, GB", "times as fast", "share of NEST's build"],
        [
            [name, *one.cells(), f"{peer.pace / one.pace:.1f}", f"{one.build / peer.build:.0%}"]
            for name, one in results.items()
        ],
    )
    rates = {
        name: np.array([part.mean() for part in by_population(es.firing_rates, one, options.scale)])
        for name, one in results.items()
    }
    print()
    print_table(
        ["rate, Hz", *microcircuit.NAMES, "furthest from NEST"],
        [
            [name, *(f"{rate:.3f}" for rate in found), f"{abs(found / rates['NEST'] - 1).max():.1%}"]
            for name, found in (rates | {"published": microcircuit.RATES}).items()
        ],
    )


def statistics(options):
    results = [*(theirs(options, 1, seed) for seed in range(1, 6)), ours(options, "float32", 1)]
    rows, worst = [], 0
    for name, measure in {"rates": es.firing_rates, "CV": es.interval_cv}.items():
        among, mean, largest = np.transpose(
            [
                distances(*runs)
                for runs in zip(*(by_population(measure, r, options.scale) for r in results), strict=True)
            ]
        )
        worst = max(worst, *mean / among)
        lines = {"largest among NEST's": among, "eventsnn to NEST, mean": mean, "and largest": largest}
        rows += [[f"{name}: {label}", *(f"{d:.3f}" for d in found)] for label, found in lines.items()]
    print_table(["Kolmogorov-Smirnov distance", *microcircuit.NAMES], rows)
    print(
        f"\nThe mean distance is at most {worst:.2f} times the largest among NEST's seeds. The limit is 1.5."
    )


def distances(*runs):
    """Return the largest distance among all runs but the last, and the last one's mean and largest from those."""
    *peers, last = runs
    across = [ks_2samp(last, peer, method="asymp").statistic for peer in peers]
    among = [ks_2samp(*pair, method="asymp").statistic for pair in combinations(peers, 2)]
    return max(among), np.mean(across), max(across)


def processes(options):
    results = {"2 threads": ours(options, "float32", 2)}
    results |= {f"mpiexec -n {count}": ours(options, "float32", 1, count) for count in (1, 2, 4)}
    rows = []
    for name, one in results.items():
        digest = digest_of(one.spikes.step, one.spikes.neuron)
        time, memory = (
            one.pace / results["2 threads"].pace,
            one.peaks.max() / results["mpiexec -n 1"].peaks[0],
        )
        rows.append([name, *one.cells(), f"{time:.2f}", f"{memory:.0%}", f"{one.spikes.step.size:,}", digest])
    header = ["build, s", "a simulated second, s", "peak of a process, GB", "time over two threads'"]
    print_table(["", *header, "peak over one process's", "spikes", "their SHA-256"], rows)
    if any(one.spikes != results["2 threads"].spikes for one in results.values()):
        sys.exit("The spikes differ.")


def main():
    parts = {"nest": (nest, 1.0, 3), "statistics": (statistics, 0.1, 10), "processes": (processes, 1.0, 3)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--nest", metavar="PYTHON", help="a Python that has NEST")
    parser.add_argument(
        "--scale", type=float, nargs=2, metavar=("NEURONS", "IN_DEGREES"), help="as fractions"
    )
    parser.add_argument("--seconds", type=int, help="to simulate after the warm-up")
    parser.add_argument("--cache", type=Path, default=pooch.os_cache("eventsnn") / "peers")
    options = parser.parse_args()
    part, scale, seconds = parts[options.part]
    options.scale, options.seconds = options.scale or [scale, scale], options.seconds or seconds
    scaled = microcircuit.scaled(*options.scale)
    print(f"{machine()}. {scaled.sizes.sum():,} neurons, {scaled.synapses.sum():,} synapses.\n", flush=True)
    part(options)


if __name__ == "__main__":
    main()
