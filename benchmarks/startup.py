"""How long a new process takes, with the cache of compiled kernels empty and filled."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import machine, print_table

SIMULATE = "import numpy as np, eventsnn as es; es.simulate(es.feedforward([8, 16, 4]), np.ones((10, 8)))"
JOBS = {
    "Python alone": ["-c", ""],
    "`import eventsnn`": ["-c", "import eventsnn"],
    "`eventsnn --help`": ["-m", "eventsnn", "--help"],
    "import, build a network, `simulate`": ["-c", SIMULATE],
    "`eventsnn run digits`": ["-m", "eventsnn", "run", "digits", "-o", "out"],
}
ROUNDS = 2


def seconds(arguments, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - began


def cold_and_warm(arguments):
    with tempfile.TemporaryDirectory() as folder:
        return seconds(arguments, folder), seconds(arguments, folder)


if __name__ == "__main__":
    print(f"{machine()}\n")
    rows = []
    for name, arguments in JOBS.items():
        times = zip(*(cold_and_warm(arguments) for _ in range(ROUNDS)), strict=True)
        rows.append([name, *(f"{min(column):.2f}" for column in times)])
    print_table(["from the start of the process to its end", "cold cache, s", "warm cache, s"], rows)
