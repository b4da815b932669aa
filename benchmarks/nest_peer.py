"""One run of the microcircuit in NEST, for `microcircuit.py`, in a Python that needs no eventsnn."""

import json
import sys
import time

import nest
import numpy as np
from timing import peak_memory

NEURON = {"C_m": 250.0, "tau_m": 10.0, "tau_syn_ex": 0.5, "tau_syn_in": 0.5, "t_ref": 2.0}
VOLTAGES = {"E_L": -65.0, "V_reset": -65.0, "V_th": -50.0}
DT = 0.1


def normal(mean, std, low=-np.inf, high=np.inf):
    return nest.math.redraw(nest.random.normal(mean, std), min=low, max=high)


def build(model):
    """Return the recorder of all spikes. The neurons are made first, so that they are numbered from 1."""
    populations = [
        nest.Create("iaf_psc_exp", size, NEURON | VOLTAGES | {"I_e": current, "V_m": normal(mean, std)})
        for size, current, mean, std in zip(
            model["sizes"], model["currents"], model["v_mean"], model["v_std"], strict=True
        )
    ]
    for source, (cells, delay) in enumerate(zip(populations, model["delays"], strict=True)):
        # A thread holds at most 2^27 synapses of one model. With a single one, two threads are too few.
        nest.CopyModel("static_synapse_hpc", name := f"from_{source}")
        for target, others in enumerate(populations):
            if count := model["synapses"][target][source]:
                weight = model["weights"][target][source]
                synapses = {
                    "synapse_model": name,
                    "weight": normal(weight, abs(weight) / 10, **{"low" if weight > 0 else "high": 0.0}),
                    "delay": normal(delay, delay / 2, low=DT / 2),
                }
                nest.Connect(cells, others, {"rule": "fixed_total_number", "N": count}, synapses)
    recorder = nest.Create("spike_recorder", params={"record_to": "memory", "time_in_steps": True})
    for cells, rate in zip(populations, model["background_rates"], strict=True):
        generator = nest.Create("poisson_generator", params={"rate": rate})
        nest.Connect(generator, cells, syn_spec={"weight": model["background_weight"], "delay": DT})
        nest.Connect(cells, recorder)
    return recorder


def main(path, job):
    nest.verbosity = nest.VerbosityLevel.ERROR
    began = time.perf_counter()
    nest.set(resolution=DT, local_num_threads=job["threads"], rng_seed=job["seed"])
    recorder = build(job["model"])
    nest.Prepare()
    nest.Run(DT)
    built, times = time.perf_counter() - began, []
    nest.Run((job["warm_up"] - 1) * DT)
    for _ in range(job["seconds"]):
        began = time.perf_counter()
        nest.Run(1000.0)
        times.append(time.perf_counter() - began)
    nest.Cleanup()
    peak = peak_memory()
    events = recorder.events
    step = (
        np.asarray(events["times"], int) - 1 - job["warm_up"]
    )  # NEST stamps a spike with the end of its step.
    neuron = np.asarray(events["senders"], int) - 1
    np.savez(path, build=built, times=times, peaks=[peak], step=step[step >= 0], neuron=neuron[step >= 0])


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
