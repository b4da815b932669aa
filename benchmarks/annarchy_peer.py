"""CUBA in ANNarchy. `recurrent.py` runs this in ANNarchy's own environment, on the arrays in a folder."""

import json
import sys
import time
from pathlib import Path

import ANNarchy as ann
import numpy as np
from scipy import sparse

NEURON = ann.Neuron(
    equations="""
        20.0 * dv/dt = (-49.0 - v) + g_exc + g_inh
        5.0 * dg_exc/dt = -g_exc
        10.0 * dg_inh/dt = -g_inh
    """,
    spike="v > -50.0",
    reset="v = -60.0",
    refractory=5.0,
)


def measure(folder, dtype, threads, seconds, rounds):
    began, v_init = time.perf_counter(), np.load(folder / "v_init.npy")
    network = ann.Network(dt=0.1)
    network.config(num_threads=threads, dtype=getattr(ann, dtype))
    cells = network.create(v_init.size, NEURON)
    cells.v = v_init
    for target in ("exc", "inh"):
        weights = sparse.csr_matrix(sparse.load_npz(folder / f"{target}.npz"))
        synapse = ann.Synapse(pre_spike=f"g_target += {weights.data[0]}")
        network.connect(cells, cells, target, synapse).from_sparse(weights)
    monitor = network.monitor(cells, "spike")
    network.compile(directory=str(folder / "build"), silent=True)
    prepare, times = time.perf_counter() - began, []
    for _ in range(rounds):
        began = time.perf_counter()
        network.simulate(1000 * seconds)
        times.append(time.perf_counter() - began)
        spikes = sum(map(len, monitor.get("spike").values()))
    return {"run": min(times), "prepare": prepare, "spikes": spikes}


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), *json.loads(sys.argv[2]))))
