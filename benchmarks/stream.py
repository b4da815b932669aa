"""Streams: a step's latency beside onnxruntime's, what early exit saves, and the memory of a long recording.

    python benchmarks/stream.py [FOLDER OF MNIST]

The network is 784-256-10, trained on MNIST with spike probability equal to intensity. The recording takes 2 GB
of the temporary folder for a while.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from stream_peer import onnxruntime, peers
from timing import machine, print_table

import eventsnn as es

IMAGES, ROUNDS = 100, 6
RECORDING_BYTES, EVENTS_A_MICROSECOND = 2 * 10**9, 10
READER = """
import sys, time, eventsnn as es
recording = es.EventRecording(sys.argv[1], downsample=20)
stream = es.Stream(es.feedforward([recording.camera.features, 64, 10]))
began, events = time.perf_counter(), 0
for chunk in recording.chunks():
    stream.run(chunk)
    events += int(chunk.count.sum())
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(events, time.perf_counter() - began, peak)
"""


def latency(network, chip, images):
    frames = es.encode(network, images).to_dense()
    runners = {"Stream, 8 bits": es.Stream(chip), "Stream, float32": es.Stream(network)}
    runners |= {f"onnxruntime, {name}": peer for name, peer in peers(network, chip).items()}
    times, clock, expected = {name: [] for name in runners}, time.perf_counter_ns, es.predict(network, images)
    for number in range(ROUNDS + 1):
        for name, runner in runners.items():
            step, answers = runner.step, []
            for sample in frames.astype(getattr(runner, "dtype", np.uint8)):
                runner.reset()
                outputs, taken = [], []
                for frame in sample:
                    began = clock()
                    output = step(frame)
                    taken.append(clock() - began)
                    outputs.append(output)
                answers.append(np.sum(outputs, axis=0).argmax())
                times[name] += taken if number else []
            assert np.mean(answers == expected) > 0.97, f"{name} must run the same network"
    found = {name: np.percentile(taken, [50, 99]) / 1000 for name, taken in times.items()}
    best = np.min([pair for name, pair in found.items() if "onnx" in name], axis=0)
    header = ["a step", "median, µs", "99th percentile, µs", "times as fast as the best graph: median, 99th"]
    rows = [
        [
            name,
            *(f"{value:.2f}" for value in pair),
            "" if "onnx" in name else "{:.1f}, {:.1f}".format(*best / pair),
        ]
        for name, pair in found.items()
    ]
    print_table(header, rows)


def early_exit(chip, data):
    margin = es.tradeoff(chip, data.validation).margin()
    found = es.tradeoff(chip, data.test, [margin])
    early = found.early[0]
    points = {
        "full length": found.fixed[-1],
        "shortest fixed length as accurate": found.shortest(early.accuracy),
    }
    points["early exit, margin from validation data"] = early
    rows = [
        [
            name,
            f"{p.accuracy:.2%}",
            f"{p.steps:.1f}",
            f"{p.operations:,.0f}",
            f"{p.operations / early.operations:.1f}",
        ]
        if p
        else [name, "none is", "", "", ""]
        for name, p in points.items()
    ]
    print_table(["8 bits, test set", "accuracy", "steps", "operations", "times those of early exit"], rows)


def long_recording():
    random, count = np.random.default_rng(0), 10**6
    events = np.empty((count, 2), "<u4")
    events[:, 0] = np.arange(count) // EVENTS_A_MICROSECOND
    x, y, on = random.integers([[1280], [720], [2]], size=(3, count))
    events[:, 1] = x | y << 14 | on << 28
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "long.dat")).open("wb") as file:
            file.write(b"% Version 2\n% Width 1280\n% Height 720\n\x0c\x08")
            for _ in range(RECORDING_BYTES // events.nbytes):
                file.write(events)
                events[:, 0] += count // EVENTS_A_MICROSECOND
        printed = subprocess.run([sys.executable, "-c", READER, path], capture_output=True, check=True).stdout
    read, seconds, peak = map(float, printed.split())
    assert read == RECORDING_BYTES // 8, "no event may be lost"
    row = [
        f"{RECORDING_BYTES / 1e9:g} GB",
        f"{read:,.0f}",
        f"{read / seconds / 1e6:.0f}",
        f"{peak / 1024:.0f}",
    ]
    print_table(["DAT file through a Stream", "events", "million events a second", "peak memory, MB"], [row])


def main(folder):
    data = es.load_dataset("mnist", folder)
    network = es.feedforward([784, 256, 10], encoder=es.Poisson(25))
    network = es.train(network, data, epochs=3, progress=False).network
    chip = es.quantize(network, data.train, bits=8)
    print(f"{machine()}, onnxruntime {onnxruntime.__version__}\n")
    latency(network, chip, data.test.x[:IMAGES])
    print()
    early_exit(chip, data)
    if sys.platform == "linux":
        print()
        long_recording()


if __name__ == "__main__":
    shared = os.environ.get("EVENTSNN_TEST_DATA")
    main(sys.argv[1] if len(sys.argv) > 1 else Path(shared, "mnist") if shared else None)
