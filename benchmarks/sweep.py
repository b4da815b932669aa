"""How a sweep scales from one worker to two, each on one thread, and how much of its time lies outside its runs.

python benchmarks/sweep.py [--dask]
"""

import sys
import tempfile
import time
from pathlib import Path

from timing import machine, print_table

import eventsnn as es

# A small run: a 64-128-10 network learns the digits, is quantised, and is evaluated in floats and in integers.
SMALL = {"network.hidden": 128, "encoder.steps": 25, "train.epochs": 6}
RUNS = 200


def timed(runs, workers, client=None):
    """Return the seconds of the whole call, and the mean over the workers of those spent within runs."""
    where = {"client": client} if client else {"workers": workers}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        result = es.sweep("digits", SMALL, folder, seeds=runs, threads=1, progress=False, **where)
        seconds = time.perf_counter() - began
    assert not result.failed
    return seconds, result.runs["seconds"].sum() / workers


def on_this_machine():
    timed(1, 1)  # compiles the kernels
    return [timed(RUNS, workers) for workers in (1, 2)]


def on_dask():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from dask_cluster import DaskCluster

    found = []
    with tempfile.TemporaryDirectory() as folder, DaskCluster(Path(folder)) as cluster:
        for workers in (1, 2):
            cluster.add_workers(1)
            timed(4 * workers, workers, cluster.client)  # a cluster's workers are running already
            found.append(timed(RUNS, workers, cluster.client))
    return found


if __name__ == "__main__":
    dask = "--dask" in sys.argv
    found = on_dask() if dask else on_this_machine()
    print(f"{machine()}. {RUNS} runs on {'Dask workers' if dask else 'local processes'}.\n")
    print_table(
        ["workers", "seconds", "speed-up", "seconds a run", "outside the runs"],
        [
            [
                workers,
                f"{whole:.1f}",
                f"{found[0][0] / whole:.2f}",
                f"{within * workers / RUNS:.3f}",
                f"{1 - within / whole:.1%}",
            ]
            for workers, (whole, within) in enumerate(found, 1)
        ],
    )
