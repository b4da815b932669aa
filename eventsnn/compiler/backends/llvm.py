"""The tracer that emits LLVM, and memory as it sees it.

Vectors are sized in cache lines, not registers. LLVM splits them to fit whatever the machine has.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config

from eventsnn.checks import Array
from eventsnn.compiler.backends.bounds_checks import require_inside
from eventsnn.compiler.operations import OPERATIONS
from eventsnn.compiler.trace import BOOL, Tracer, Value

LINE = 64
INDEX = np.dtype(np.int64)
I32, I64 = ir.IntType(32), ir.IntType(64)


@cache
def cpu_features() -> frozenset[str]:
    features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return frozenset(feature[1:] for feature in features.split(",") if feature.startswith("+"))


def register_lines() -> int:
    """How many cache lines of running sums fit in half of the vector registers."""
    return 16 if "avx512f" in cpu_features() else 4


def lanes_of(dtype: Any) -> int:
    return LINE // int(np.dtype(dtype).itemsize)


def address(array: Any) -> int:
    # `array.ctypes` takes a microsecond, which adds up in a small call.
    quick = array.flags.writeable and array.size
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if quick else int(array.ctypes.data)


def aligned(size: int, dtype: Any) -> Array:
    """Return zeros that start on a cache line and share none with other data. Untouched pages cost nothing."""
    length = size * np.dtype(dtype).itemsize
    raw: Array = np.zeros(length + 2 * LINE, np.uint8)
    start = -address(raw) % LINE
    return np.asarray(raw[start : start + length].view(dtype))


def llvm_type(dtype: np.dtype[Any], lanes: int | None = None) -> Any:
    if not dtype.isnative or (dtype.kind not in "biu" and dtype not in (np.float32, np.float64)):
        raise TypeError(f"A kernel would misread {dtype.str}: convert it first.")
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def lanes(value: Value) -> int | None:
    return getattr(value.ref.type, "count", None)


class Llvm(Tracer):
    """Emits scalar or vector instructions, with no fast-math: each float operation rounds as written."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def constant(self, number: float, dtype: np.dtype[Any]) -> Any:
        return ir.Constant(llvm_type(dtype), float(number) if dtype.kind == "f" else int(number))

    def index(self, number: Value | int) -> Value:
        return number.astype(INDEX) if isinstance(number, Value) else self.lift(number, INDEX)

    def splat(self, value: Value, count: int | None) -> Value:
        """Repeat a scalar in every lane."""
        if lanes(value) == count:
            return value
        empty = ir.Constant(llvm_type(value.dtype, count), None)
        first = self.builder.insert_element(empty, value.ref, I32(0))
        everywhere = ir.Constant(ir.VectorType(I32, count), None)
        return Value(self, self.builder.shuffle_vector(first, empty, everywhere), value.dtype)

    def part(self, vector: Value, first: int, count: int) -> Value:
        order = ir.Constant(ir.VectorType(I32, count), list(range(first, first + count)))
        return Value(self, self.builder.shuffle_vector(vector.ref, vector.ref, order), vector.dtype)

    def ramp(self, count: int) -> Value:
        return Value(self, ir.Constant(ir.VectorType(I32, count), list(range(count))), np.int32)

    def intrinsic(self, name: str, result: Any, *operands: Any) -> Any:
        """Call ``llvm.<name>``, overloaded on the type of its first operand."""
        kind = operands[0].type
        suffix = (
            f"v{kind.count}{kind.element.intrinsic_name}" if hasattr(kind, "count") else kind.intrinsic_name
        )
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.{suffix}")
        return self.builder.call(function, operands)

    def emit(self, operation: str, operands: tuple[Value, ...], dtype: np.dtype[Any]) -> Any:
        count = next(filter(None, map(lanes, operands)), None)
        if operation == "flush":
            return self._flush(*operands)
        operands = tuple(self.splat(operand, count) for operand in operands)
        refs, spelling = [x.ref for x in operands], OPERATIONS[operation].spelling("llvm", operands[-1].dtype)
        if spelling == "cast":
            return self._cast(operands[0], dtype)
        if spelling == "bitcast":
            return self.builder.bitcast(refs[0], llvm_type(dtype, count))
        if spelling.startswith("llvm."):
            return self.intrinsic(spelling.removeprefix("llvm."), refs[0].type, *refs)
        if not spelling:
            return self.expand(operation, operands)
        method, *predicate = spelling.split()
        return getattr(self.builder, method)(*predicate, *refs)

    def _flush(self, value: Value, tiny: Value) -> Any:
        """Floats compare as their bits do, so where those of `tiny` are a power of two, one bit test will do."""
        word = np.dtype(f"u{value.dtype.itemsize}")
        bits = int(np.array(getattr(tiny.ref, "constant", 0), value.dtype).view(word))
        if bits.bit_count() != 1:
            return self.expand("flush", (value, tiny))
        build, kind = self.builder, llvm_type(word, lanes(value))
        high = build.and_(
            build.bitcast(value.ref, kind), ir.Constant(kind, 2 ** (8 * word.itemsize - 1) - bits)
        )
        return build.select(build.icmp_unsigned("==", high, kind(None)), value.ref.type(None), value.ref)

    def _cast(self, value: Value, dtype: np.dtype[Any]) -> Any:
        source, build, wider = value.dtype, self.builder, dtype.itemsize > value.dtype.itemsize
        if source.kind == "f":
            method = (build.fpext if wider else build.fptrunc) if dtype.kind == "f" else build.fptosi
        elif dtype.kind == "f":
            method = build.sitofp if source.kind == "i" else build.uitofp
        else:
            method = (
                (build.sext if source.kind == "i" else build.zext) if wider or source == BOOL else build.trunc
            )
        target = llvm_type(dtype, lanes(value))
        return value.ref if target == value.ref.type else method(value.ref, target)

    def bits(self, mask: Value) -> Any:
        """One bit a lane, as an i64."""
        return self.builder.zext(self.builder.bitcast(mask.ref, ir.IntType(lanes(mask))), I64)


class Span:
    """An array inside a traced function. Nothing checks its indices unless NUMBA_BOUNDSCHECK is set."""

    def __init__(self, tracer: Llvm, ref: Any, dtype: np.dtype[Any]) -> None:
        self.tracer, self.ref, self.dtype = tracer, ref, dtype

    def address(self, offset: Value | int, count: int | None = None) -> Any:
        build, place = self.tracer.builder, self.tracer.index(offset)
        if config.BOUNDSCHECK:
            require_inside(build, place.ref, I64(count or 1), build.extract_value(self.ref, 1))
        pointer = build.gep(build.extract_value(self.ref, 0), [place.ref], inbounds=True)
        return build.bitcast(pointer, llvm_type(self.dtype, count).as_pointer())

    def load(self, offset: Value | int, count: int | None = None) -> Value:
        loaded = self.tracer.builder.load(self.address(offset, count), align=self.dtype.itemsize)
        return Value(self.tracer, loaded, self.dtype)

    def store(self, offset: Value | int, value: Value | float, count: int | None = None) -> None:
        value = value.astype(self.dtype) if isinstance(value, Value) else self.tracer.lift(value, self.dtype)
        value = self.tracer.splat(value, count or lanes(value))
        self.tracer.builder.store(value.ref, self.address(offset, lanes(value)), align=self.dtype.itemsize)

    __getitem__, __setitem__ = load, store

    def starting_at(self, offset: Value) -> "Span":
        build = self.tracer.builder
        rest = build.insert_value(self.ref, self.address(offset), 0)
        size = build.sub(build.extract_value(self.ref, 1), self.tracer.index(offset).ref)
        return Span(self.tracer, build.insert_value(rest, size, 1), self.dtype)


def compress_store(mask: Value, end: Value | int, *columns: tuple[Any, Value]) -> Value:
    """Write each vector's lanes where `mask` holds to its span from `end` on, and return the new end.

    Up to a whole vector past the new end is overwritten.
    """
    tracer, count = mask.tracer, lanes(mask)
    assert isinstance(tracer, Llvm)
    assert count is not None
    build, end, bits = tracer.builder, tracer.index(end), tracer.bits(mask)
    if "avx512vl" in cpu_features():
        for span, values in columns:
            kind = values.ref.type
            packed = tracer.intrinsic(
                "x86.avx512.mask.compress", kind, values.ref, ir.Constant(kind, None), mask.ref
            )
            span.store(end, Value(tracer, packed, values.dtype))
    else:
        with build.if_then(build.icmp_unsigned("!=", bits, I64(0))):
            place = end
            for lane in range(count):
                for span, values in columns:
                    span.store(
                        place, Value(tracer, build.extract_element(values.ref, I32(lane)), values.dtype)
                    )
                place = place + (Value(tracer, bits, INDEX) >> lane & 1)
    return end + Value(tracer, tracer.intrinsic("ctpop", I64, bits), INDEX)
