"""One run of the microcircuit in eventsnn, for `microcircuit.py`, alone or under mpiexec."""

import json
import sys
import time

import numpy as np
from timing import peak_memory

import eventsnn as es
from validation import microcircuit


def main(path, job):
    settings, comm = {"dtype": job["dtype"], "threads": job["threads"], "progress": False}, None
    if job["mpi"]:
        from mpi4py import MPI

        comm = settings["comm"] = MPI.COMM_WORLD
    began = time.perf_counter()
    network = microcircuit.build(*job["scale"], seed=job["seed"])
    run = es.simulate(network, steps=1, seed=job["seed"], **settings)
    built, times, seconds = time.perf_counter() - began, [], []
    run = es.simulate(network, steps=job["warm_up"] - 1, state=run.state, **settings)
    for _ in range(job["seconds"]):
        began = time.perf_counter()
        run = es.simulate(network, steps=10_000, state=run.state, **settings)
        times.append(time.perf_counter() - began)
        seconds.append(microcircuit.joined(run))
    peaks = np.array([peak_memory()])
    if comm:
        own, peaks = peaks, np.empty(comm.size, peaks.dtype)
        comm.Allgather(own, peaks)
        if comm.rank:
            return
    step = np.concatenate([spikes.step + 10_000 * k for k, spikes in enumerate(seconds)])
    neuron = np.concatenate([spikes.neuron for spikes in seconds])
    np.savez(path, build=built, times=times, peaks=peaks, step=step, neuron=neuron)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
