import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")
HERE = Path(__file__).parent

FAULTS = """
import os, sys, numpy as np, fuzz
from subjects import Subject

def spoilt(fault):
    return Subject("edges.csv", lambda path: path.read_bytes() != SOUND and fault())

def spin():
    while True:
        pass

SOUND, fuzz.SECONDS["read"] = b"sound,file", 1
fuzz.write_samples = lambda place: (place / "edges.csv").write_bytes(SOUND)
faults = [{}.popitem, os.abort, spin, lambda: np.ones(2**32), lambda: np.ones(2**25 + 2**21)]
fuzz.SUBJECTS = {str(k): spoilt(fault) for k, fault in enumerate(faults)}
sys.exit(fuzz.main())
"""


def fuzzed(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=HERE, capture_output=True, text=True, check=False)


def test_each_damaged_file_gives_a_result_or_an_error_of_ours():
    pytest.importorskip("faery")
    result = fuzzed("fuzz.py", "--inputs", "40")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_harness_notices_each_kind_of_fault():
    pytest.importorskip("faery")
    result = fuzzed("-c", FAULTS, "--inputs", "1")
    assert result.returncode == 1
    for fault in ("KeyError", "crashed", "hung", "MemoryError", "took memory"):
        assert fault in result.stdout
