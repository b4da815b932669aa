"""What Numba has no name for in a kernel: prefetches, bit scans, loops in traced code, atomics and C functions."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from eventsnn.compiler.backends.llvm import I32, I64, Span, llvm_type
from eventsnn.compiler.jit.traced import traced
from eventsnn.compiler.trace import Value, differs, where


@traced
def prefetch(span: Any, offset: Any) -> None:
    """Start to load a cache line. It may lie outside the array."""
    build = span.tracer.builder
    place = build.gep(build.extract_value(span.ref, 0), [span.tracer.index(offset).ref])
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(build.module, signature, "llvm.prefetch.p0")
    for_reading, into_every_cache, as_data = I32(0), I32(3), I32(1)
    build.call(function, [build.bitcast(place, cgutils.voidptr_t), for_reading, into_every_cache, as_data])


@traced
def lowest_bit(word: Any) -> Any:
    return Value(word.tracer, word.tracer.builder.cttz(word.ref, cgutils.true_bit), np.int64)


@traced
def count_ones(word: Any) -> Any:
    return Value(word.tracer, word.tracer.builder.ctpop(word.ref), np.int64)


@traced
def lane_bits(mask: Any) -> Any:
    """One bit for each lane of a vector of booleans."""
    return Value(mask.tracer, mask.tracer.bits(mask), np.int64)


@traced
def any_lane(mask: Any) -> Any:
    return differs(lane_bits(mask), 0)


def fori_loop(
    start: Any, stop: Any, body: Callable[[Value, list[Value]], Any], carry: Sequence[Value] = ()
) -> list[Value]:
    """Emit ``for k in range(start, stop): carry = body(k, carry)`` inside a traced function, and return the carry."""
    tracer, build = stop.tracer, stop.tracer.builder
    slots = [cgutils.alloca_once_value(build, value.ref) for value in carry]

    def loaded() -> list[Value]:
        return [
            Value(tracer, build.load(slot), value.dtype) for slot, value in zip(slots, carry, strict=True)
        ]

    with cgutils.for_range(build, tracer.index(stop).ref, tracer.index(start).ref) as loop:
        for slot, value in zip(slots, body(Value(tracer, loop.index, np.int64), loaded()) or (), strict=True):
            build.store(value.ref, slot)
    return loaded()


def rarely(condition: Any) -> AbstractContextManager[None]:
    """Inside a traced function, emit the body of a ``with`` as a branch that is seldom taken."""
    return cast(AbstractContextManager[None], condition.tracer.builder.if_then(condition.ref, likely=False))


def gather(span: Any, indices: Any, first: Any, count: int) -> Value:
    """The vector ``span[indices[first : first + count]]``, by scalar loads, which few processors' gathers beat."""
    tracer, vector = span.tracer, ir.Constant(llvm_type(span.dtype, count), None)
    for lane in range(count):
        vector = tracer.builder.insert_element(vector, span[indices[first + lane]].ref, I32(lane))
    return Value(tracer, vector, span.dtype)


def scatter_add(span: Any, indices: Any, first: Any, vector: Any) -> None:
    """Add each lane to its element of ``span[indices[first:]]``, in order."""
    for lane in range(vector.ref.type.count):
        place, value = indices[first + lane], span.tracer.builder.extract_element(vector.ref, I32(lane))
        span[place] = span[place] + Value(span.tracer, value, vector.dtype)


def scatter(span: Any, indices: Any, first: Any, vector: Any) -> None:
    """Store each lane in its element of ``span[indices[first:]]``."""
    for lane in range(vector.ref.type.count):
        value = span.tracer.builder.extract_element(vector.ref, I32(lane))
        span[indices[first + lane]] = Value(span.tracer, value, vector.dtype)


def call_llvm(name: str, first: Any, *others: Value) -> Value:
    """Call a processor's own intrinsic, whose result has the type of its first operand."""
    build, refs = first.tracer.builder, [operand.ref for operand in (first, *others)]
    signature = ir.FunctionType(first.ref.type, [ref.type for ref in refs])
    function = cgutils.get_or_insert_function(build.module, signature, name)
    return Value(first.tracer, build.call(function, refs), first.dtype)


@traced
def lower_bound(span: Any, low: Any, high: Any, value: Any) -> Any:
    """Binary search: the first index from `low` to `high` of a sorted array that holds `value` or more, or `high`."""
    tracer, build = span.tracer, span.tracer.builder
    slots = [cgutils.alloca_once_value(build, tracer.index(end).ref) for end in (low, high)]
    test, body, done = (build.append_basic_block() for _ in range(3))
    build.branch(test)
    build.position_at_end(test)
    low, high = (Value(tracer, build.load(slot), np.int64) for slot in slots)
    build.cbranch((low < high).ref, body, done)
    build.position_at_end(body)
    middle = (low + high) >> 1
    above = tracer.index(span[middle]) < tracer.index(value)
    for slot, end in zip(slots, (where(above, middle + 1, low), where(above, high, middle)), strict=True):
        build.store(end.ref, slot)
    build.branch(test)
    build.position_at_end(done)
    return low


@traced
def store_release(span: Any, offset: Any, value: Any) -> None:
    """A thread that acquires this word also sees all that this one stored before."""
    span.tracer.builder.store_atomic(span.tracer.index(value).ref, span.address(offset), "release", 8)


@traced
def load_acquire(span: Any, offset: Any) -> Any:
    return Value(span.tracer, span.tracer.builder.load_atomic(span.address(offset), "acquire", 8), np.int64)


@traced
def atomic_increment(span: Any, offset: Any) -> Any:
    """Add 1 to a word, with acquire-release ordering, and return what it held."""
    return Value(
        span.tracer, span.tracer.builder.atomic_rmw("add", span.address(offset), I64(1), "acq_rel"), np.int64
    )


@traced
def atomic_max(span: Any, offset: Any, least: Any) -> Any:
    """Return what the word held."""
    tracer, least = span.tracer, span.tracer.index(least).ref
    return Value(tracer, tracer.builder.atomic_rmw("max", span.address(offset), least, "acq_rel"), np.int64)


@cache
def yield_address() -> int:
    """The address of the system's function that offers this thread's core to another."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@traced
def call_c(address: Any, *arguments: Any) -> Any:
    """Call a C function that returns an int. An array is passed as a pointer, and an integer as one word."""
    tracer, build = address.tracer, address.tracer.builder
    refs = [one.address(0) if isinstance(one, Span) else tracer.index(one).ref for one in arguments]
    pointer = ir.FunctionType(I32, [ref.type for ref in refs]).as_pointer()
    return Value(tracer, build.call(build.inttoptr(address.ref, pointer), refs), np.int32)


@traced
def yield_core(address: Any) -> None:
    call_c(address)
