"""eventsnn beside jit-compiled JAX on MNIST: 784-256-10, 100 steps, batch 128.

    python benchmarks/mnist_jax.py [FOLDER OF MNIST]

JAX is handed ready-made spikes in its own layout, and runs at the best of several ways to write it. eventsnn is
timed through es.train and es.predict, so its time includes the encoder, the checks and the set-up.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax_peer import adam_step, cross_entropy, leaky_mean, lif_layer
from timing import machine, print_table, race

import eventsnn as es

STEPS, BATCH, BATCHES = 100, 128, 32
MEMORY = """
import sys, eventsnn as es
data = es.load_dataset("mnist", sys.argv[1] or None)
es.train(es.feedforward([784, 256, 10], encoder=es.Poisson(100)), data, epochs=1, progress=False)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def scores(unroll, parameters, spikes):
    w1, b1, w2, b2 = parameters
    return leaky_mean(lif_layer(spikes @ w1 + b1, unroll=unroll) @ w2 + b2, unroll)


def main(folder):
    data = es.load_dataset("mnist", folder).train.take(slice(BATCH * BATCHES))
    network = es.feedforward([784, 256, 10], encoder=es.Poisson(STEPS))
    first, second = (jnp.asarray(projection.weights) for projection in network.projections)
    parameters = first, jnp.zeros(256), second, jnp.zeros(10)
    batches = [
        (jnp.asarray(es.encode(network, part.x).to_dense().swapaxes(0, 1), jnp.float32), jnp.asarray(part.y))
        for part in (data.take(slice(k * BATCH, (k + 1) * BATCH)) for k in range(BATCHES))
    ]
    same = np.argmax(scores(1, parameters, batches[0][0]), 1) == es.predict(network, data.x[:BATCH])
    assert same.mean() > 0.95, "JAX must run the same network"

    def train(step):
        state = parameters, *[jax.tree.map(jnp.zeros_like, parameters)] * 2, 0
        for spikes, labels in batches:
            state = step(state, spikes, labels)
        jax.block_until_ready(state)

    def predict(forward):
        jax.block_until_ready([forward(parameters, spikes) for spikes, _ in batches])

    training = {"eventsnn": lambda: es.train(network, data, epochs=1, batch_size=BATCH, progress=False)}
    inference = {"eventsnn": lambda: es.predict(network, data.x)}
    for unroll in (1, 4):
        forward = partial(scores, unroll)
        training[unroll] = partial(train, jax.jit(partial(adam_step, partial(cross_entropy, forward))))
        inference[unroll] = partial(predict, jax.jit(forward))

    rows = []
    for work, contenders in (("training", training), ("inference", inference)):
        times = {name: seconds / len(data) * 1e6 for name, seconds in race(contenders).items()}
        ours, peer = times.pop("eventsnn"), min(times.values())
        rows.append([work, f"{peer:.0f}", f"{ours:.1f}", f"{peer / ours:.1f}"])
    print(f"{machine()}, JAX {jax.__version__}\n")
    print_table(["work", "JAX, µs a sample", "eventsnn, µs a sample", "times as fast"], rows)
    if sys.platform == "linux":
        peak = subprocess.run(
            [sys.executable, "-c", MEMORY, str(folder or "")], capture_output=True, check=True
        )
        print(f"\nPeak memory of a process that trains on all of MNIST: {int(peak.stdout) / 1024:.0f} MB")


if __name__ == "__main__":
    shared = os.environ.get("EVENTSNN_TEST_DATA")
    main(sys.argv[1] if len(sys.argv) > 1 else Path(shared, "mnist") if shared else None)
