import gc
import os
import shutil
from importlib.metadata import distributions
from pathlib import Path

import pytest

# Numba reads this once, when it is first imported.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "0" if shutil.which("nvidia-smi") else "1")
# Otherwise onnxruntime reports to its makers from every process that imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# JAX runs each reference once, on a small case, so optimising it takes longer than it saves.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# XLA aborts at a flag that it does not know.
if any(jax.version.startswith("0.10.") for jax in distributions(name="jax")):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# At the default of 700, the garbage collector takes a quarter of the time of importing the libraries.
gc.set_threshold(50_000)


def pytest_runtest_setup():
    """Hide the libraries' millions of objects from the collector, which Brian2 calls at every run."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets, with one folder a set, such as mnist/."""
    folder = os.environ.get("EVENTSNN_TEST_DATA")
    if not folder:
        pytest.skip("needs public data: set EVENTSNN_TEST_DATA to the folder that holds it")
    return Path(folder).resolve()
