"""Run the GPU's host code with no card, and compile each kernel that it launches to machine code for sm_90.

Nothing is executed, so every array reads as zeros. This is a program because Numba chooses between its simulator
and its compiler once a process. It prints each case's launches as JSON, with the functions that wrote them.
"""

import gc
import inspect
import json
import re
import sys
import warnings
from functools import cache
from traceback import walk_stack
from unittest.mock import MagicMock

import numpy as np
import pytest
import random_chips
from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda.typing.typeof import typeof
from scipy import sparse

import eventsnn as es
from eventsnn.compiler import gpu
from eventsnn.compiler.backends.cuda import CudaKernel
from eventsnn.compiler.operations import OPERATIONS

ARCHITECTURE = 9, 0
kernels = []


def assemble(ptx):
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*ARCHITECTURE)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel")
        nvjitlink.complete(linker)
        return nvjitlink.get_linked_cubin_size(linker)
    finally:
        nvjitlink.destroy(linker)


@cache
def compiled(kernel, types):
    try:
        ptx, _ = cuda.compile_ptx(kernel.py_func, types, cc=ARCHITECTURE)
        return {"bytes": assemble(ptx), "fusible": bool(re.search(r"\b(fma\.|mul\.f\d)", ptx))}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def remove_the_card(patch):
    """Replace the driver and cuBLAS, and nothing above them but the launch itself."""
    for name in ("is_available", "stream", "event", "defer_cleanup"):
        patch.setattr(cuda, name, MagicMock())
    for name in ("_driver", "_blas", "_address"):
        patch.setattr(gpu, name, MagicMock(return_value=0))
    patch.setattr(cuda, "device_array", lambda size, dtype, stream: np.zeros(size, dtype))
    patch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: MagicMock(compute_capability=ARCHITECTURE)
    )
    patch.setattr(gpu.Device, "free_bytes", lambda self: np.inf)
    patch.setattr(gpu.Device, "read", lambda self, array, first=0, size=None: array[first:][:size].copy())
    line = CudaKernel.line

    def noting_authors(self, *arguments):
        authors = vars(self).setdefault("authors", set())
        authors.update(
            f"{frame.f_globals['__name__']}.{frame.f_code.co_name}"
            for frame, _ in walk_stack(inspect.currentframe())
        )
        line(self, *arguments)

    def launching(self, kernel, blocks, *arguments):
        authors = sorted(inspect.currentframe().f_back.f_locals["self"].authors)
        return lambda: kernels.append({**compiled(kernel, tuple(map(typeof, arguments))), "authors": authors})

    patch.setattr(CudaKernel, "line", noting_authors)
    patch.setattr(gpu.Device, "launching", launching)
    patch.setattr("eventsnn.runtime.cuda.program._LANES_FROM", 0)
    # Numba's time goes by the line, and two copies of an unrolled line show all that more would.
    patch.setattr("eventsnn.runtime.cuda.program._LANES", 2)
    patch.setattr("eventsnn.runtime.cuda.program._CHUNKS", (2,))
    patch.setattr("eventsnn.ops.encoders.cuda._STEPS", 2)


def train(network, x, y=(0, 1, 0, 1), **settings):
    es.train(network, es.Dataset(x, np.array(y)), epochs=2, device="cuda", **settings)


def in_bfloat16():
    network = es.feedforward([3, 3, 2], encoder=es.Poisson(5), recurrent=True)
    train(network, np.ones((4, 3)))


def every_option_in_float64():
    cells = es.LIF(3, tau_syn=2, refractory=2, adaptation=0.1, v_min=-1, reset="subtract", max_spikes=2)
    delays = sparse.csr_array(np.diag([1.0, 2, 3]))
    network = es.Network(
        {"input": es.Input(3), "cells": cells, "rates": es.Rate(3, "sigmoid"), "output": es.Rate(30, "tanh")},
        [
            es.Projection("input", "cells", np.ones((3, 3)), bias=np.ones(3)),
            es.Projection("cells", "rates", delays, delay=delays),
            es.Projection("rates", "output", np.ones((3, 30))),
        ],
        readout="peak",
    )
    events = es.Spikes.from_dense(np.ones((4, 2, 3), int))
    settings = {"dropout": 0.2, "rate_penalty": 1, "keep_signs": True, "surrogate": "sigmoid"}
    train(network, events, loss="squared-error", optimizer="rmsprop", dtype="float64", **settings)


def other_optimizers_and_surrogates():
    for optimizer, surrogate, readout in ("sgd", "arctan", "final"), ("adamw", "triangle", "count"):
        network = es.Network(
            {"input": es.Input(3), "output": es.LIF(2)},
            [es.Projection("input", "output", np.ones((3, 2)))],
            readout=readout,
        )
        events = es.Spikes.from_dense(np.ones((4, 2, 3), int))
        train(network, events, optimizer=optimizer, surrogate=surrogate, batch_size=3, clip_norm=1)


def equations():
    cells = es.Neurons(
        3,
        "dv/dt = (g * (1 - v) + exp(v) + wave) / tau + 0.1 * xi (unless refractory); dg/dt = -g / 5; wave = sin(t)",
        threshold="v > 1",
        reset="v = rand()",
        refractory=2,
        parameters={"tau": 5},
        bounds={"tau": (1, 9)},
    )
    jumps = es.Projection("input", "output", np.ones((3, 3)), receptor="g", delay=1)
    network, spikes = es.Network({"input": es.Input(3), "output": cells}, [jumps]), np.ones((4, 2, 3), int)
    es.simulate(network, spikes, record=["output.wave", "output.threshold.refractory"], device="cuda")
    train(network, es.Spikes.from_dense(spikes), shared="tau", surrogate="exp(-z**2)")


def other_encoders():
    for encoder in es.Latency(2), es.Constant(2):
        es.predict(es.feedforward([3, 3, 2], encoder=encoder), np.ones((1, 3)), device="cuda")


def integers():
    chip, spikes = random_chips.loihi(3, loud=True)
    es.simulate(chip, spikes[:1, :2], record="layer0.v", device="cuda")
    spikes = np.ones((1, 2, 3), int)
    es.simulate(es.quantize(es.feedforward([3, 3, 2]), spikes), spikes, device="cuda")


def elementary_functions():
    for dtype in (np.float32, np.float64):
        kernel = CudaKernel(gpu.Device())
        x = kernel.array(np.zeros(len(OPERATIONS), dtype))
        for k, name in enumerate(name for name, operation in OPERATIONS.items() if operation.ulps):
            x[k] = kernel.apply(name, [x[k], x[k + 1]] if name == "pow" else [x[k]])
        kernel.launch()()


def mistyped():
    kernel = CudaKernel(gpu.Device())
    kernel.new("{0} << {0}", np.float32, kernel.lift(1, np.dtype(np.float32)))
    kernel.launch()()


def too_much_shared_memory():
    """Numba and NVVM take this. Only the assembler knows the card's limit."""
    kernel = CudaKernel(gpu.Device())
    kernel.line("shared = cuda.shared.array(2**20, np.float32)")
    kernel.line("shared[start] = 1")
    kernel.line("cuda.syncthreads()")
    kernel.array(np.zeros(1))[0] = kernel.new("shared[stop]", np.float32)
    kernel.launch()()


if __name__ == "__main__":
    gc.set_threshold(100_000)
    warnings.simplefilter("ignore", es.TrainingWarning)
    remove_the_card(pytest.MonkeyPatch())
    cases = {}
    for name in sys.argv[1:]:
        globals()[name]()
        cases[name] = kernels.copy()
        kernels.clear()
    print(json.dumps(cases))
