"""The elementary functions: within their stated errors, and with the same bits in every back end."""

import itertools
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from backends import on_c, on_cuda, on_llvm, on_onnx
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtri

from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.derivative import adjoint, cotangent
from eventsnn.compiler.elementary import LARGEST_ANGLE
from eventsnn.compiler.operations import OPERATIONS
from eventsnn.compiler.passes import trace
from eventsnn.compiler.random import normal

NAMES = [name for name, operation in OPERATIONS.items() if operation.ulps]
DTYPES = ["float32", "float64"]


def graph_of(names, dtype):
    def functions(values):
        x, y = values["x"], values["y"]
        return {name: x.tracer.apply(name, [x, y] if name == "pow" else [x]) for name in names}

    return trace(functions, {"x": dtype, "y": dtype})


def operands(dtype, size):
    """Every pair of special values, and `size` of each kind of ordinary one."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    top = float(np.log(info.max))
    ends = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, top - 0.01, top + 0.5, info.max, np.inf]
    special = np.array(list(itertools.product([*ends, *-np.array(ends), np.nan], repeat=2))).T
    sign, even = random.choice([-1, 1], size), random.uniform(-1, 1, size)
    x = [
        sign * 2 ** random.uniform(info.minexp - info.nmant, info.maxexp, size),
        sign * 2 ** random.uniform(-50, 50, size),
        sign * (1 + even * 2 ** random.uniform(-info.nmant, 0, size)),
        np.rint(sign * 2 ** random.uniform(0, 45, size)) * (np.pi / 2),
        *(even * scale for scale in (1, 3, 30, 1.2 * top)),
    ]
    x = np.concatenate(x).astype(dtype)
    with np.errstate(all="ignore"):  # The powers span the dtype's range.
        y = random.uniform(-1.2, 1.2, x.size) * top / np.log(abs(x))
    y = np.where(random.random(x.size) < 0.5, np.rint(y), y)
    both = np.concatenate([special, [x, y]], axis=1).astype(dtype)
    return dict(zip("xy", np.pad(both, [(0, 0), (0, -both.shape[1] % 16)]), strict=True))


@np.errstate(all="ignore")
def in_long_double(name, x, y):
    """The sum with 0 drops the sign of a zero."""
    largest, x, y = np.finfo(x.dtype).max, x.astype(np.longdouble) + 0, y.astype(np.longdouble)
    if name in ("exprel", "exprelr"):
        ratio = np.select([x == 0, np.expm1(x) > largest], [1, np.inf], np.expm1(x) / x)
        return ratio if name == "exprel" else 1 / ratio
    if name in ("sin", "cos", "tan"):
        x = np.where(abs(x) < LARGEST_ANGLE, x, np.nan)
    return np.power(x, y) if name == "pow" else getattr(np, name)(x)


@np.errstate(all="ignore")
def errors_in_ulp(name, dtype, size):
    inputs = operands(dtype, size)
    found, expected = evaluate(graph_of([name], dtype), inputs)[name], in_long_double(name, **inputs)
    rounded = expected.astype(dtype)
    finite = np.isfinite(rounded)
    assert_array_equal(found[~finite], rounded[~finite])
    below = np.where(abs(rounded) > abs(expected), np.nextafter(rounded, 0), rounded)
    return (abs(found - expected) / np.spacing(abs(below)))[finite]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is no longer than double here")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_a_function_is_within_its_stated_error(name, dtype):
    errors = errors_in_ulp(name, dtype, 10_000)

    assert errors.size > 20_000
    assert errors.max() <= OPERATIONS[name].ulps


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of the CUDA simulator
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("backend", [on_llvm, partial(on_llvm, lanes=2), on_cuda, on_c, on_onnx])
def test_every_back_end_gives_the_same_bits(backend, dtype, tmp_path):
    graph, inputs = graph_of(NAMES, dtype), operands(dtype, 20 if backend is on_cuda else 2000)

    found = backend(graph, inputs, tmp_path)

    for name, expected in evaluate(graph, inputs).items():
        assert_array_equal(found[name], expected, name)


@pytest.mark.parametrize(
    ("runtime", "settings"), [("tract", {}), ("openvino", {"INFERENCE_PRECISION_HINT": "f32"})]
)
def test_onnx_runtimes_that_rewrite_arithmetic_stay_close(runtime, settings, tmp_path):
    graph = graph_of(NAMES, "float32")
    inputs = dict(zip("xy", np.random.default_rng(0).uniform(0, 4, (2, 256)).astype(np.float32), strict=True))

    found = on_onnx(graph, inputs, tmp_path, runtime, **settings)

    for name, expected in evaluate(graph, inputs).items():
        assert_allclose(found[name], expected, 1e-4, 1e-6, err_msg=name)


def test_a_processor_without_wide_vectors_or_fma_gives_the_same_bits():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", __file__, "-k", "every_back_end and on_llvm"],
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
        capture_output=True,
        text=True,
    )

    assert "2 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("dtype", DTYPES)
def test_whole_powers_and_their_logarithms_are_exact(dtype):
    pairs = [(x, y) for x in range(-40, 41) for y in range(60) if abs(x**y) < 2 ** np.finfo(dtype).nmant]
    tens = np.arange(11)

    powers = evaluate(graph_of(["pow"], dtype), dict(zip("xy", np.transpose(pairs), strict=True)))

    assert_array_equal(powers["pow"], [x**y for x, y in pairs])
    assert_array_equal(evaluate(graph_of(["log10"], dtype), {"x": 10**tens})["log10"], tens)


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("exprel", 0, 0, {"x": 0.5}),
        ("exprel", -1e3, 0, {"x": 1e-6}),
        ("exprelr", 0, 0, {"x": -0.5}),
        ("exprelr", 1e3, 0, {"x": 0}),
        ("pow", 0, 2, {"x": 0, "y": 0}),
        ("pow", 0, 0, {"x": 0, "y": 0}),
        ("pow", -2, 3, {"x": 12, "y": np.nan}),
    ],
)
def test_a_derivative_is_right_where_its_plain_formula_fails(name, x, y, expected):
    backward = adjoint(graph_of([name], "float64"), [name], "xy")

    found = evaluate(backward, {"x": x, "y": y, cotangent(name): 1})

    assert_allclose([found[key] for key in expected], list(expected.values()), 1e-14)


def test_a_normal_draw_inverts_the_distribution_function_to_six_digits():
    steps = np.r_[:10_000, : 2**24 : 61, 2**24 - 10_000 : 2**24]
    graph = trace(lambda x: {"draw": normal(x["word"])}, {"word": "uint32"})

    assert_allclose(evaluate(graph, {"word": steps << 8})["draw"], ndtri((steps + 0.5) / 2**24), 1e-6)
