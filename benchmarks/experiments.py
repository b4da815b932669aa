"""What it costs to change a network of 10 million synapses and go on, beside the cost of 500 of its steps."""

import time

import numpy as np
from timing import machine, print_table

import eventsnn as es

SIZES = {"exc": 16_000, "inh": 4_000}
IN_DEGREES = {"exc": 400, "inh": 100}
WEIGHTS = {"exc": 0.2, "inh": -1.2}  # mV
ROUNDS, STEPS = 7, 10_000


def balanced_network():
    """After Brunel (2000), with a weight and a delay for each synapse, all stored as arrays."""
    cells = {
        name: es.LIF(size, tau_mem=20, resistance=1, v_threshold=20, v_reset=10, refractory=2)
        for name, size in SIZES.items()
    }
    projections = []
    for seed, (source, target) in enumerate((source, target) for source in SIZES for target in SIZES):
        synapses = es.connect.fixed_in_degree(
            SIZES[source],
            SIZES[target],
            IN_DEGREES[source],
            weight=es.connect.Normal(WEIGHTS[source], 0.02),
            delay=es.connect.Uniform(1, 2),
            seed=seed,
        )
        weights, delays = synapses.weights.copy(), synapses.delay.copy()
        projections.append(es.Projection(source, target, weights, delay=delays, receptor="v"))
    background = [es.Background(name, 13, 0.2, sources=400, receptor="v") for name in SIZES]
    return es.Network(cells, projections, background=background, dt=0.1)


CHANGES = {
    "none": lambda network, k: network,
    "one population's bias": lambda network, k: network.with_parameters("exc", bias=0.01 * k),
    "1,000 neurons silenced": lambda network, k: network.with_silenced("exc", slice(k, k + 1000)),
    "the weights of 400,000 synapses": lambda network, k: network.with_projection(
        "inh->inh", weights=-1 - k / 99
    ),
}


def milliseconds(network, state, change, steps):
    """The median time of a change and a run. Only the first round may compile."""
    times = []
    for k in range(ROUNDS):
        began = time.perf_counter()
        es.simulate(change(network, k), steps=steps, state=state, progress=False)
        times.append(time.perf_counter() - began)
    return 1000 * np.median(times)


def main():
    network = balanced_network()
    warm = es.simulate(network, steps=2000, progress=False)
    step = milliseconds(network, warm.state, CHANGES["none"], STEPS) / STEPS
    synapses, rate = sum(one.synapse_count for one in network.projections), es.firing_rates(warm).mean()
    print(f"{machine()}. {synapses:,} synapses at {rate:.1f} Hz: 500 steps take {500 * step:.1f} ms.\n")
    costs = {name: milliseconds(network, warm.state, change, 1) for name, change in CHANGES.items()}
    rows = [[name, f"{cost:.1f}", f"{cost / step:,.0f}"] for name, cost in costs.items()]
    print_table(["change", "it and a run of one step, ms", "in steps"], rows)


if __name__ == "__main__":
    main()
