"""How the quiet network's cost grows with its synapses and its duration, each case in a process of its own."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from large_networks import MODELS
from timing import machine, print_table

import eventsnn as es


def measure(size, dtype, seconds):
    began, model = time.perf_counter(), replace(MODELS["quiet"], size=size)
    network = model.network(dtype)
    times = [time.perf_counter() - began]
    es.simulate(network, **model.drive(0.01))
    for duration in (seconds, 10 * seconds):
        drive, began = model.drive(duration), time.perf_counter()
        run = es.simulate(network, **drive, progress=False)
        times.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    alone = es.simulate(network.replace(projections=network.projections[:1]), **drive, progress=False)
    changed = run.counts["cells"] != alone.counts["cells"]
    return [*(f"{spent:.3g}" for spent in times), f"{peak / 1e9:.2f}", f"{changed.sum():,}"]


def main():
    rows = []
    for dtype, seconds in (("float32", 0.05), ("float64", 0.5)):
        for size in (10**5, 10**6):
            with ProcessPoolExecutor(1) as process:
                found = process.submit(measure, size, dtype, seconds).result()
            rows.append([f"{100 * size:,}", dtype, seconds, *found])
    print(f"{machine()}. Times are in seconds.\n")
    header = ["synapses", "dtype", "model time", "building", "running", "ten times as long", "peak GB"]
    print_table([*header, "neurons whose count the recurrent synapses change"], rows)


if __name__ == "__main__":
    main()
