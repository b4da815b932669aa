"""Timing contenders side by side, and printing the result."""

import hashlib
import os
import platform
import time
from pathlib import Path


def race(contenders, rounds=5):
    """Return each contender's best time in seconds. They take turns, after a first round that compiles."""
    best = dict.fromkeys(contenders, float("inf"))
    for number in range(rounds + 1):
        for name, job in contenders.items():
            time.sleep(0.1)  # A peer's threads spin for a while after their work.
            began = time.perf_counter()
            job()
            if number:
                best[name] = min(best[name], time.perf_counter() - began)
    return best


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor()
    )
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def peak_memory():
    """This process's, in bytes, on Linux. `getrusage` would count that of its parent too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def digest_of(*buffers):
    return hashlib.sha256(b"".join(buffers)).hexdigest()[:8]


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
