"""Training on an NVIDIA GPU, beside jit-compiled JAX, SpikingJelly's fused kernels and compiled PyTorch.

    python benchmarks/gpu.py [FOLDER OF MNIST] [--only eventsnn]

Each contender has a process of its own. All compile at once, and then take turns on the card. eventsnn is timed
through es.train, so its time includes the copy of the data to the GPU, the set-up and the encoder.
"""

import argparse
import multiprocessing
import os
import subprocess
import time
from functools import partial

import numpy as np
from gpu_peers import jax_peer, torch_peer
from timing import print_table

import eventsnn as es

SECONDS = 0.25  # of a peer's round
# The layers, the steps, the batch size, and the batches of one call of es.train.
WORKS = [
    ([784, 256, 10], 100, 128, 20_000),
    ([784, 256, 10], 100, 1024, 6000),
    ([700, 1024, 20], 250, 128, 800),
    ([700, 1024, 20], 250, 1024, 400),
]
PEERS = {
    f"{name}, {'bfloat16' if half else 'TF32'}": partial(peer, half=half)
    for half in (False, True)
    for name, peer in {
        "JAX, unroll 10": partial(jax_peer, unroll=10),
        "JAX, unroll 50": partial(jax_peer, unroll=50),
        "PyTorch compiled": partial(torch_peer, fused=False),
        "SpikingJelly": partial(torch_peer, fused=True),
    }.items()
}


def prepare(name, work, folder):
    """Return a function that trains on a number of batches, or None where the contender cannot."""
    sizes, steps, batch, _ = work
    recurrent, random = sizes[0] == 700, np.random.default_rng(0)
    if recurrent and name.startswith("SpikingJelly"):  # Its fused kernels have no recurrence.
        return None
    network = es.feedforward(sizes, recurrent=recurrent, encoder=None if recurrent else es.Poisson(steps))
    if recurrent:
        x = (
            random.integers(20, size=(2048 if name == "eventsnn" else 2 * batch, steps, 700), dtype=np.uint8)
            == 0
        )
        data = es.Dataset(x, x.reshape(len(x), steps, 20, 35).sum(axis=(1, 3)).argmax(1))  # the busiest group
    else:
        data = es.load_dataset("mnist", folder).train.take(slice(53 * 1024))
    if name == "eventsnn":
        options = {"batch_size": batch, "device": "cuda", "progress": False}
        return lambda count: es.train(network, data, batches=count, record_every=count, **options)
    parts = [data.take(slice(k * batch, (k + 1) * batch)) for k in range(2)]
    spikes = [
        part.x if recurrent else random.random((batch, steps, 784), np.float32) < part.x[:, None]
        for part in parts
    ]
    weights = [projection.weights for projection in network.projections]
    return PEERS[name](weights, [x.swapaxes(0, 1).copy() for x in spikes], [part.y for part in parts])


def contender(name, folder, pipe):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    while (work := pipe.recv()) is not None:
        try:
            if train := prepare(name, work, folder):
                train(2)
        except Exception as error:
            print(f"{name} is left out: {error!r:.600}", flush=True)
            train = None
        pipe.send(train is not None)
        while count := pipe.recv():
            began = time.perf_counter()
            train(count)
            pipe.send((time.perf_counter() - began) / count)


def main(folder, only):
    names, context, pipes = (
        [n for n in ("eventsnn", *PEERS) if only in n],
        multiprocessing.get_context("spawn"),
        {},
    )
    for name in names:
        pipes[name], theirs = context.Pipe()
        context.Process(target=contender, args=(name, folder, theirs), daemon=True).start()

    def timed(name, count):
        pipes[name].send(count)
        return pipes[name].recv()

    columns = []
    for work in WORKS:
        for pipe in pipes.values():
            pipe.send(work)
        able = [name for name, pipe in pipes.items() if pipe.recv()]
        counts = {name: work[3] if name == "eventsnn" else int(SECONDS / timed(name, 3)) + 3 for name in able}
        rounds = [{name: timed(name, counts[name]) for name in able} for _ in range(2)]
        columns.append({name: 1e3 * min(times[name] for times in rounds) for name in able})
        print(work, columns[-1], flush=True)
        for pipe in pipes.values():
            pipe.send(0)

    print(
        subprocess.run(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True
        ).stdout
    )
    rows = [[name, *(f"{times[name]:.3f}" if name in times else "" for times in columns)] for name in names]
    for kind in ("TF32", "bfloat16") if not only else ():
        ratios = (
            min(t for name, t in times.items() if kind in name) / times["eventsnn"] for times in columns
        )
        rows.append([f"times as fast as the best in {kind}", *(f"{ratio:.1f}" for ratio in ratios)])
    print_table(
        ["ms a batch", *(f"{'-'.join(map(str, sizes))}, batch {batch}" for sizes, _, batch, _ in WORKS)], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--only", default="")
    main(**vars(parser.parse_args()))
