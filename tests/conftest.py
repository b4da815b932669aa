import os
import shutil
from pathlib import Path

import pytest

# Numba reads this once, when it is first imported.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "0" if shutil.which("nvidia-smi") else "1")
# Otherwise onnxruntime reports to its makers from every process that imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets, with one folder a set, such as mnist/."""
    folder = os.environ.get("EVENTSNN_TEST_DATA")
    if not folder:
        pytest.skip("needs public data: set EVENTSNN_TEST_DATA to the folder that holds it")
    return Path(folder).resolve()
