"""Networks in Brian2's C++ standalone mode, written as its users would write them."""

import json
import re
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
DEFAULT_FLAGS = list(b2.prefs.codegen.cpp.extra_compile_args_gcc)
# With these, GCC calls glibc's vector exp, and gives up infinities and NaN.
VECTORISING_FLAGS = [*DEFAULT_FLAGS, "-ffinite-math-only", "--param=vect-max-version-for-alias-checks=100"]


def lif_objects(model):
    if model.kind == "brunel":
        equations = "dv/dt = -v / (20 * ms) : volt (unless refractory)"
        firing = {"threshold": "v > 20 * mV", "reset": "v = 10 * mV", "refractory": 2 * ms}
        effects = [f"v += {gain * models.BRUNEL_JUMP} * mV" for gain in (1, -models.BRUNEL_BALANCE)]
    else:
        equations = CUBA
        firing = {"threshold": "v > -50 * mV", "reset": "v = -60 * mV", "refractory": 5 * ms}
        effects = [f"ge += {models.EXCITATION} * mV", f"gi += {models.INHIBITION} * mV"]
    cells = b2.NeuronGroup(
        model.size, equations, method="exact", namespace={"v_rest": model.v_rest * mV}, **firing
    )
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


def in_ms(equations):
    return re.sub(r"(/dt =)(.*):", r"\1 (\2) / ms :", equations)


def equation_objects(model):
    """A network of `neuron_networks`. Its text only needs a unit of time, and equal weights become a constant."""
    network = model.network()
    ours = network.populations["cells"]
    equations = in_ms(ours.equations).replace("xi", "xi * ms**0.5")
    b2.prefs.codegen.cpp.extra_compile_args_gcc = VECTORISING_FLAGS if model.tuned else DEFAULT_FLAGS
    if model.tuned:  # Brian2's exprel has branches, which keep GCC from vectorising the loop.
        equations = re.sub(r"exprel(\(.*\)) :", r"((exp\1 - 1) / \1) :", equations)
    refractory = ours.refractory is not None and float(ours.refractory) * ms
    firing = {"threshold": ours.threshold, "reset": ours.reset or None, "refractory": refractory}
    groups = {"cells": (cells := b2.NeuronGroup(ours.size, equations, method=ours.method, **firing))}
    cells.set_states(dict(ours.initial), units=False)
    for name in network.inputs:
        steps, neurons = np.nonzero(model.drive()["inputs"])
        groups[name] = b2.SpikeGeneratorGroup(
            network.populations[name].size, neurons, steps * network.dt * ms
        )
    parts = list(groups.values())
    for edge in network.projections:
        weights, equal = edge.weights, np.ptp(edge.values) == 0
        effect = f"{edge.receptor}_post += {edge.values[0] if equal else 'weight'}"
        delay = float(edge.delay) * ms if edge.delay else None
        parts.append(b2.Synapses(groups[edge.source], cells, "weight : 1" * (not equal), effect, delay=delay))
        sources = np.repeat(np.arange(weights.shape[0], dtype=np.int32), np.diff(weights.indptr))
        parts[-1].connect(i=sources, j=weights.indices)
        if not equal:
            parts[-1].weight = weights.data
    return parts, b2.SpikeMonitor(cells)


def _build(objects, model, dtype, threads, folder):
    began = time.perf_counter()
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.device.reinit()
    b2.device.activate(build_on_run=False)
    b2.prefs.core.default_float_dtype = np.dtype(dtype).type
    b2.prefs.devices.cpp_standalone.openmp_threads = threads if threads > 1 else 0
    b2.BrianLogger.log_level_error()
    b2.defaultclock.dt = models.DT * ms
    parts, monitor = objects(model)
    b2.Network(*parts, monitor).run(model.peer_seconds * b2.second)
    b2.device.build(directory=str(folder), run=False)
    files = {name: b2.device.get_array_filename(monitor.variables[name]) for name in "Nit"}
    (folder / "built.json").write_text(json.dumps({"compile": time.perf_counter() - began, **files}))


def measure(objects, model, dtype, threads, folder, rounds):
    """Return the seconds of the simulation loop, of compiling, of that and loading, and the number of spikes."""
    if not (folder / "built.json").exists():
        _build(objects, model, dtype, threads, folder)
    built, loops = json.loads((folder / "built.json").read_text()), []
    for _ in range(rounds):
        began = time.perf_counter()
        subprocess.run(["./main", "--results_dir", "results/"], cwd=folder, check=True, capture_output=True)
        whole = time.perf_counter() - began
        loops.append(float((folder / "results/last_run_info.txt").read_text().split()[0]))
    spikes = int(np.fromfile(folder / "results" / built["N"], np.int32)[0])
    prepare = built["compile"] + whole - loops[-1]
    return {"run": min(loops), "compile": built["compile"], "prepare": prepare, "spikes": spikes}


def recorded_spikes(folder):
    """Return the steps and neurons of the last run's spikes."""
    built = json.loads((folder / "built.json").read_text())
    seconds = np.fromfile(folder / "results" / built["t"])
    return np.rint(seconds * 1000 / models.DT), np.fromfile(folder / "results" / built["i"], np.int32)
