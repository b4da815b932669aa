"""The large networks in Brian2's C++ standalone mode, written as its users would write them."""

import json
import subprocess
import time

import brian2 as b2
import large_networks as models
import numpy as np
from brian2 import Hz, ms, mV

CUBA = """
dv/dt = (ge + gi - (v - v_rest)) / (20 * ms) : volt (unless refractory)
dge/dt = -ge / (5 * ms) : volt
dgi/dt = -gi / (10 * ms) : volt
"""


def _objects(model):
    if model.kind == "brunel":
        equations = "dv/dt = -v / (20 * ms) : volt (unless refractory)"
        firing = {"threshold": "v > 20 * mV", "reset": "v = 10 * mV", "refractory": 2 * ms}
        effects = [f"v += {gain * models.BRUNEL_JUMP} * mV" for gain in (1, -models.BRUNEL_BALANCE)]
    else:
        equations = CUBA
        firing = {"threshold": "v > -50 * mV", "reset": "v = -60 * mV", "refractory": 5 * ms}
        effects = [f"ge += {models.EXCITATION} * mV", f"gi += {models.INHIBITION} * mV"]
    cells = b2.NeuronGroup(model.size, equations, method="exact", **firing)
    cells.v = model.v_init() * mV
    parts = [cells]
    for weights, effect in zip(model.synapses("float32"), effects, strict=True):
        delay = models.BRUNEL_DELAY * ms if model.kind == "brunel" else None
        parts.append(b2.Synapses(cells, cells, on_pre=effect, delay=delay))
        sources = np.repeat(np.arange(model.size, dtype=np.int32), np.diff(weights.indptr))
        parts[-1].connect(i=sources, j=weights.indices)
    if model.kind == "brunel":
        parts.append(b2.PoissonInput(cells, "v", 1000, models.BRUNEL_RATE * Hz, models.BRUNEL_JUMP * mV))
    if model.kind == "quiet":
        kicks = model.kicks(model.peer_seconds)
        drive = b2.SpikeGeneratorGroup(model.size, kicks.neuron, kicks.step * models.DT * ms)
        parts += [drive, b2.Synapses(drive, cells, on_pre=f"ge += {models.KICK} * mV")]
        parts[-1].connect(j="i")
    return parts, b2.SpikeMonitor(cells)


def _build(model, dtype, threads, folder):
    began = time.perf_counter()
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.device.reinit()
    b2.device.activate(build_on_run=False)
    b2.prefs.core.default_float_dtype = np.dtype(dtype).type
    b2.prefs.devices.cpp_standalone.openmp_threads = threads if threads > 1 else 0
    b2.BrianLogger.log_level_error()
    b2.defaultclock.dt = models.DT * ms
    parts, monitor = _objects(model)
    b2.Network(*parts, monitor).run(model.peer_seconds * b2.second, namespace={"v_rest": model.v_rest * mV})
    b2.device.build(directory=str(folder), run=False)
    count = b2.device.get_array_filename(monitor.variables["N"])
    (folder / "built.json").write_text(json.dumps({"compile": time.perf_counter() - began, "count": count}))


def measure(model, dtype, threads, folder, rounds):
    """Return the seconds of the simulation loop, of building and compiling, and the number of spikes."""
    if not (folder / "built.json").exists():
        _build(model, dtype, threads, folder)
    built, loops = json.loads((folder / "built.json").read_text()), []
    for _ in range(rounds):
        began = time.perf_counter()
        subprocess.run(["./main", "--results_dir", "results/"], cwd=folder, check=True, capture_output=True)
        whole = time.perf_counter() - began
        loops.append(float((folder / "results/last_run_info.txt").read_text().split()[0]))
    spikes = int(np.fromfile(folder / "results" / built["count"], np.int32)[0])
    return {"run": min(loops), "prepare": built["compile"] + whole - loops[-1], "spikes": spikes}
