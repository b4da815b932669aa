"""These tests run on the GPU where there is one. Elsewhere the small cases run in Numba's CUDA simulator."""

import os

import pytest


@pytest.fixture(autouse=True)
def gpu_or_simulator(request):
    pytest.importorskip("numba_cuda", reason="numba-cuda is not installed")
    if os.environ["NUMBA_ENABLE_CUDASIM"] != "0" and request.node.get_closest_marker("real_gpu"):
        pytest.skip("needs a real NVIDIA GPU")
