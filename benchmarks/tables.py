"""Tables with no option but the file, beside scikit-learn's MLP, and the time to load a million rows.

Usage: python benchmarks/tables.py FOLDER, where FOLDER holds the UCI tables. Without it, only the load is timed.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import machine, print_table

import eventsnn as es
from eventsnn.scenario import load_scenario
from eventsnn.scenario.building import build, training_keywords

SPLITS = 5
ROWS, NUMBERS = 1_000_000, 10

# A process of its own, so that the peak is the reader's. Linux counts it in kB.
LOAD = """
import sys, time, eventsnn as es
began = time.perf_counter()
es.load_dataset(sys.argv[1])
print(time.perf_counter() - began, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def accuracies(path, seed):
    """Both sides get the same columns, training rows and test rows."""
    scenario, data = load_scenario(path, {"seed": seed}), es.load_dataset(path, seed=seed)
    network = es.train(
        build(scenario, data)[0], data.train, progress=False, **training_keywords(scenario, data)
    ).network
    peer = make_pipeline(StandardScaler(), MLPClassifier(random_state=seed)).fit(data.train.x, data.train.y)
    ours = [es.evaluate(one, data.test).accuracy for one in (network, es.quantize(network, data.train))]
    return *ours, peer.score(data.test.x, data.test.y)


def compare(folder):
    warnings.simplefilter("ignore", ConvergenceWarning)
    rows = []
    for path in sorted(folder.iterdir()):
        ours, integer, peer = 100 * np.mean([accuracies(path, seed) for seed in range(SPLITS)], axis=0)
        rows.append([path.name, f"{ours:.1f}%", f"{integer:.1f}%", f"{peer:.1f}%", f"{ours - peer:+.1f}"])
    print_table(["table", "eventsnn", "8 bits", "MLPClassifier", "difference"], rows)


def load(folder):
    random = np.random.default_rng(0)
    columns = {"id": np.arange(ROWS)} | {f"x{k}": random.normal(size=ROWS).round(4) for k in range(NUMBERS)}
    table = pa.table(
        columns | {name: random.choice(["red", "green", "blue"], ROWS) for name in ("colour", "class")}
    )
    csv.write_csv(table[: ROWS // 4], folder / "quarter.csv")
    csv.write_csv(table, folder / "million.csv")
    (folder / "commas.csv").write_text(
        (folder / "million.csv").read_text().replace(",", ";").replace(".", ",")
    )
    parquet.write_table(table, folder / "million.parquet")
    rows = []
    for name, title in {
        "quarter.csv": "250,000 rows, CSV",
        "million.csv": "a million rows, CSV",
        "commas.csv": "the same with decimal commas",
        "million.parquet": "the same as Parquet",
    }.items():
        seconds, peak = map(
            float, subprocess.check_output([sys.executable, "-c", LOAD, folder / name]).split()
        )
        rows.append(
            [title, f"{(folder / name).stat().st_size / 1e6:.0f}", f"{seconds:.1f}", f"{peak / 1e3:.0f}"]
        )
    print_table(
        [f"{table.num_columns} columns", "file, MB", "load and split, s", "peak of the process, MB"], rows
    )


if __name__ == "__main__":
    print(machine(), end="\n\n")
    if len(sys.argv) > 1:
        compare(Path(sys.argv[1]))
        print()
    with tempfile.TemporaryDirectory() as scratch:
        load(Path(scratch))
