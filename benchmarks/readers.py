"""Reading files and building networks, each beside the plainest library call that does the same or less.

Usage: python benchmarks/readers.py [WORD], which times only the rows whose name holds WORD.

Each time is the best of a few turns, with the imports done and the file in the system's cache.
"""

import gzip
import json
import os
import struct
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

import faery
import h5py
import nir
import numpy as np
import pandas as pd
import safetensors.numpy
import soundfile
from PIL import Image
from scipy import sparse
from sklearn.model_selection import train_test_split
from timing import machine, print_table

import eventsnn as es
from eventsnn.export import params, reader
from eventsnn.scenario import load_scenario
from eventsnn.scenario.loading import built_in

RANDOM = np.random.default_rng(0)
SPLIT = "and scikit-learn's stratified splits"


def split(x, y):
    x, _, y, _ = train_test_split(x, y, test_size=0.2, stratify=y)
    return train_test_split(x, y, test_size=0.1, stratify=y)


def tables(folder):
    def prepared(frame):
        y = frame.pop("kind").factorize()[0]
        return split(pd.get_dummies(frame).to_numpy(float), y)

    shapes = [("csv", 150, 5), ("csv", 200_000, 13), ("csv", 300, 2000), ("parquet", 200_000, 13)]
    for kind, rows, columns in [*shapes, ("xlsx", 150, 5), ("xlsx", 10_000, 13)]:
        path = folder / f"table.{kind}"
        frame = pd.DataFrame(RANDOM.normal(size=(rows, columns - 2)).round(4)).add_prefix("x")
        frame = frame.assign(
            **{name: RANDOM.choice(["red", "green", "blue"], rows) for name in ("hue", "kind")}
        )
        getattr(frame, "to_excel" if kind == "xlsx" else f"to_{kind}")(path, index=False)
        read = partial(pd.read_excel, engine="calamine") if kind == "xlsx" else getattr(pd, f"read_{kind}")
        yield (
            f"table, .{kind}, {rows:,} x {columns:,}",
            lambda path=path: es.load_dataset(path),
            f"pandas {SPLIT}",
            lambda path=path, read=read: prepared(read(path)),
        )


def arrays(folder):
    def plain_npz():
        with np.load(folder / "a.npz") as stored:
            return split(stored["x"], stored["y"])

    def plain_idx():
        x, y = (np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8) for name in names)
        return split(x[16:].reshape(-1, 784) / np.float32(255), y[8:])

    names = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
    for count in (200, 30_000):
        x = RANDOM.integers(256, size=(count, 28, 28), dtype=np.uint8) * (RANDOM.random((count, 28, 1)) < 0.2)
        y = np.arange(count, dtype=np.uint8) % 10
        np.savez(folder / "a.npz", x=x / np.float32(255), y=y)
        for name, array in zip(names, (x, y), strict=True):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / name).write_bytes(gzip.compress(header + array.tobytes(), 1))
        yield f".npz, {count:,} x 784", lambda: es.load_dataset(folder / "a.npz"), f"NumPy {SPLIT}", plain_npz
        yield f"IDX, {count:,} x 784", lambda: es.load_dataset(folder), f"gzip {SPLIT}", plain_idx


def media(folder):
    def image(path):
        with Image.open(path) as found:
            return np.asarray(found.resize((min(found.width, 64), min(found.height, 48)), Image.BILINEAR))

    def sound(path):
        return soundfile.read(path, dtype="int16")[0]

    def plainly(place, read):
        paths = sorted(place.glob("*/*"))
        return split(np.stack(list(map(read, paths))), [path.parent.name for path in paths])

    for suffix, count, shape in [("png", 2000, (28, 28)), ("jpg", 60, (480, 640, 3)), ("wav", 1000, (8000,))]:
        place, values = folder / suffix, RANDOM.integers(64, size=shape, dtype=np.uint8)
        for k in range(count):
            (path := place / str(k % 3) / f"{k}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, values / 64, 8000) if suffix == "wav" else Image.fromarray(values).save(
                path
            )
        yield (
            f"folder of {count:,} .{suffix}, {' x '.join(map(str, shape))}",
            lambda place=place: es.load_dataset(place),
            f"{'soundfile' if suffix == 'wav' else 'Pillow'} {SPLIT}",
            lambda place=place, read=sound if suffix == "wav" else image: plainly(place, read),
        )


def events(folder):
    def counted(path):
        found = faery.events_stream_from_file(path).to_array()
        place = ((found["t"] // 1000 * 260 + found["y"]) * 346 + found["x"]) * 2 + found["on"]
        return np.unique(place, return_counts=True)

    def plain_heidelberg():
        with h5py.File(folder / "a.h5") as file:
            pairs = zip(file["spikes/times"][:], file["spikes/units"][:], strict=True)
            return [
                np.unique((t.astype(float) * 1000).astype(int) * 700 + i, return_counts=True)
                for t, i in pairs
            ]

    for count, suffix in [(2000, "dat"), (2_000_000, "dat"), (2_000_000, "raw"), (2_000_000, "aedat4")]:
        found, path = np.zeros(count, faery.EVENTS_DTYPE), folder / f"a.{suffix}"
        for name, limit in {"t": count, "x": 346, "y": 260, "on": 2}.items():
            found[name] = RANDOM.integers(limit, size=count)
        found["t"].sort()
        faery.events_stream_from_array(found, (346, 260)).to_file(path)
        yield (
            f"events, .{suffix}, {count:,}",
            lambda path=path: es.EventRecording(path).read(),
            "faery and np.unique",
            lambda path=path: counted(path),
        )
    with h5py.File(folder / "a.h5", "w") as file:
        for name, top, kind in (("times", 1, "f2"), ("units", 700, "u2")):
            lists = file.create_dataset(f"spikes/{name}", (500,), h5py.vlen_dtype(kind))
            for k in range(500):
                lists[k] = RANDOM.uniform(0, top, 4000 + k).astype(kind)
        file["labels"] = np.arange(500) % 20
    yield (
        "events, Heidelberg, 500 samples",
        lambda: es.read_heidelberg(folder / "a.h5"),
        "h5py and np.unique",
        plain_heidelberg,
    )


def models(folder):
    def plain_save(tensors):
        safetensors.numpy.save_file(tensors, folder / "plain")
        with (folder / "plain").open() as file:
            os.fsync(file.fileno())

    for sizes in ([37, 21, 5], [3001, 2003, 2003, 100]):
        network, name = es.feedforward(sizes), "-".join(map(str, sizes))
        tensors = {str(k): one.weights for k, one in enumerate(network.projections)}
        network.save(folder / "a.esnn"), plain_save(tensors)
        yield (
            f"save, {name}",
            lambda n=network: n.save(folder / "a.esnn"),
            "safetensors and fsync",
            lambda t=tensors: plain_save(t),
        )
        yield (
            f"load, {name}",
            lambda: es.load(folder / "a.esnn"),
            "safetensors",
            lambda: safetensors.numpy.load_file(folder / "plain"),
        )
        yield (
            f"feedforward, {name}",
            lambda sizes=sizes: es.feedforward(sizes),
            "drawing the weights in NumPy",
            lambda t=tensors: [RANDOM.standard_normal(one.shape, np.float32) * 0.1 for one in t.values()],
        )
    for sizes in ([37, 21, 5], [1001, 503, 100]):
        network, name = es.feedforward(sizes), "-".join(map(str, sizes))
        nir.write(folder / "a.nir", es.to_nir(network))
        (folder / "a.json").write_text(
            params.render(es.quantize(network, np.ones((1, 2, sizes[0]))))[params.FILE]
        )
        yield (
            f"load NIR, {name}",
            lambda: es.load(folder / "a.nir"),
            "nir.read",
            lambda: nir.read(folder / "a.nir"),
        )
        yield (
            f"read params.json, {name}",
            lambda: reader.read(folder / "a.json"),
            "json and np.array",
            lambda: [
                np.array(one["weights"])
                for one in json.loads((folder / "a.json").read_bytes())["projections"]
            ],
        )
    path = built_in()["mnist"]
    yield "scenario", lambda: load_scenario(path), "tomllib", lambda: tomllib.loads(path.read_text())


def graphs(folder):
    def chain(count):
        cells, weights = {str(k): es.LIF(7) for k in range(count)}, np.ones((7, 7))
        return es.Network(cells, [es.Projection(str(k - 1), str(k), weights) for k in range(1, count)])

    def nir_chain(count):
        ones, linear = np.ones(7), np.ones((7, 7))
        pairs = [(nir.Linear(linear), nir.LIF(ones, ones, 0 * ones, ones)) for _ in range(count)]
        return nir.NIRGraph.from_list(*(node for pair in pairs for node in pair))

    yield "network of 500 populations", lambda: chain(500), "nir.NIRGraph", lambda: nir_chain(500)
    size, count = 100_003, 5_000_000
    weights = sparse.csr_array((RANDOM.random(count), RANDOM.integers(size, size=(2, count), dtype=np.int32)))

    def recurrent():
        return es.Network({"a": es.LIF(size)}, [es.Projection("a", "a", weights, delay=1)])

    recurrent().save(folder / "a.esnn"), sparse.save_npz(folder / "a.npz", weights, compressed=False)
    yield (
        "network of 5,000,000 synapses",
        recurrent,
        "SciPy's copy and check_format",
        lambda: weights.copy().check_format(),
    )
    yield (
        "load, 5,000,000 synapses",
        lambda: es.load(folder / "a.esnn"),
        "scipy.sparse.load_npz",
        lambda: sparse.load_npz(folder / "a.npz"),
    )
    for count in (300, 500_000):
        ends = RANDOM.integers(count // 20, size=(2, count))
        frame = pd.DataFrame({"source": ends[0], "target": ends[1], "weight": RANDOM.random(count).round(3)})
        frame.to_csv(folder / "edges.csv", index=False)

        def plain_edges():
            found = pd.read_csv(folder / "edges.csv")
            return sparse.csr_array((found["weight"], (found["source"], found["target"])))

        yield (
            f"edge list, {count:,}",
            lambda: es.connect.from_edges(folder / "edges.csv"),
            "pandas and SciPy",
            plain_edges,
        )


def spikes(_):
    for count in (100, 3_000_000):
        shape = (count // 50, 1009)
        ends = [RANDOM.integers(side, size=count) for side in shape]
        made = es.Spikes(step=ends[0], neuron=ends[1], shape=shape)
        for order, (step, neuron) in {
            "in any order": ends,
            "in order": (made.step.copy(), made.neuron.copy()),
        }.items():
            yield (
                f"Spikes, {count:,} events {order}",
                lambda i=step, j=neuron, shape=shape: es.Spikes(step=i, neuron=j, shape=shape),
                "scipy.sparse.csr_array",
                lambda i=step, j=neuron, shape=shape: sparse.csr_array(
                    (np.ones(len(i), np.int32), (i, j)), shape
                ),
            )
    for share in (0.001, 0.5):
        dense = (RANDOM.random((101, 99, 503)) < share).astype(np.uint8)
        made, matrix = es.Spikes.from_dense(dense), sparse.csr_array(dense.reshape(101, -1), dtype=np.int32)
        chosen = RANDOM.permutation(101)[:32]
        yield (
            f"Spikes.from_dense, {share:.1%} active",
            lambda x=dense: es.Spikes.from_dense(x),
            "np.nonzero",
            lambda x=dense: x[np.nonzero(x)],
        )
        yield (
            f"Spikes.take, {share:.1%} active",
            lambda x=made, k=chosen: x.take(k),
            "SciPy's rows, as coordinates",
            lambda x=matrix, k=chosen: x[k].tocoo(),
        )
        yield f"Spikes.to_dense, {share:.1%} active", made.to_dense, "SciPy's toarray", matrix.toarray


def best(jobs, clock):
    """The jobs take turns, for at least three rounds and a fifth of a second."""
    times, began = [[] for _ in jobs], clock()
    while len(times[0]) < 3 or clock() - began < 0.2:
        for job, own in zip(jobs, times, strict=True):
            start = clock()
            job()
            own.append(clock() - start)
    return map(min, times)


def rows(word, clock=time.perf_counter):
    for group in (tables, arrays, media, events, models, graphs, spikes):
        with tempfile.TemporaryDirectory() as scratch:
            for work, job, peer, other in group(Path(scratch)):
                if word in work:
                    ours, theirs = best([job, other], clock)
                    yield (
                        work,
                        f"{1000 * ours:,.2f} ms",
                        peer,
                        f"{1000 * theirs:,.2f} ms",
                        f"{theirs / ours:.2f}",
                    )


if __name__ == "__main__":
    print(machine(), end="\n\n")
    print_table(
        ["work", "eventsnn", "peer or baseline", "its time", "times as fast"], rows("".join(sys.argv[1:]))
    )
