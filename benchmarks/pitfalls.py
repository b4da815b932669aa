"""Two costs that often grow faster than they need to: a wider recurrent layer, and a long, quiet recording."""

import tracemalloc

import numpy as np
from timing import machine, print_table, race

import eventsnn as es

SAMPLES, STEPS, INPUTS, CLASSES = 256, 100, 64, 10


def recurrent_training():
    random = np.random.default_rng(0)
    data = es.Dataset(random.random((SAMPLES, STEPS, INPUTS)) < 0.1, random.integers(CLASSES, size=SAMPLES))
    networks = {size: es.feedforward([INPUTS, size, CLASSES], recurrent=True) for size in (128, 256)}

    def epoch(size):
        # So small a rate keeps the firing as it began.
        return es.train(networks[size], data, epochs=1, learning_rate=1e-6, threads=1, progress=False)

    seconds = race({size: lambda size=size: epoch(size) for size in networks})
    rows = [
        [
            size,
            f"{epoch(size).history[0].rates['hidden1']:.3f}",
            f"{1e3 * took:.1f}",
            f"{took / seconds[128]:.2f}",
        ]
        for size, took in seconds.items()
    ]
    print_table(["recurrent neurons", "spikes a neuron and step", "ms an epoch", "times as long"], rows)


def quiet_recording(neurons=10_000, steps=100_000):
    rows = []
    for firing in (1, 10, 100):
        bias = np.where(np.arange(neurons) < firing, 0.0952, 0)
        network = es.Network({"cells": es.LIF(neurons, bias=bias)})
        es.simulate(network, steps=100, record="cells")
        tracemalloc.start()
        run = es.simulate(network, steps=steps, record="cells", progress=False)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        rows.append([f"{run.spikes['cells'].step.size:,}", f"{held / 1e6:.1f}", f"{peak / 1e6:.1f}"])
    print_table([f"spikes of {neurons:,} neurons in {steps:,} steps", "MB held", "MB at the peak"], rows)


if __name__ == "__main__":
    print(f"{machine()}\n")
    recurrent_training()
    print()
    quiet_recording()
