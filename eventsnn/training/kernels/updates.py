"""Kernels over parameters, whose range is of elements instead of steps."""

from typing import Any

from eventsnn.engine.jit import Arguments, traced
from eventsnn.engine.kernels.buffers import each_neuron, load, store, zeros
from eventsnn.engine.trace import Value, flush, maximum, minimum


def reduce_shards(a: Arguments, start: int, stop: int) -> None:
    """Sum the shards in order, and clear them."""
    nothing = zeros(a.shards, a.lanes)
    for first in range(start, stop, a.lanes):
        total = nothing
        for shard in range(a.count):
            total += load(a.shards, shard * a.shard_size + first, a.lanes)
            store(a.shards, shard * a.shard_size + first, nothing)
        store(a.total, first, total * a.scale)


def sum_squares(a: Arguments, start: int, stop: int) -> None:
    totals = zeros(a.values, a.lanes)
    for first in range(start, stop, a.lanes):
        values = load(a.values, first, a.lanes)
        totals += values * values
    store(a.totals, 0, totals)


def _root(x: Value) -> Value:
    return x.tracer.apply("sqrt", (x,), x.dtype)


def descend(
    rule: str, h: Any, value: Value, gradient: Value, mean: Value, square: Value
) -> tuple[Value, ...]:
    """One step of an optimiser on one parameter. Returns it and its two running moments."""
    gradient = minimum(maximum(gradient * h.shrink, -h.clip), h.clip)
    if rule == "adamw":
        value = value * (1 - h.rate * h.decay)
    else:
        gradient = gradient + h.decay * value
    if rule != "sgd":
        square = flush(h.beta2 * square + (1 - h.beta2) * gradient * gradient)
    if rule in ("adam", "adamw"):
        mean = flush(h.beta1 * mean + (1 - h.beta1) * gradient)
        change = h.mean_scale * mean / (_root(h.square_scale * square) + 1e-8)
    else:
        change = mean = flush(
            h.beta1 * mean + (gradient if rule == "sgd" else gradient / (_root(square) + 1e-8))
        )
    return value - h.rate * change, mean, square


@traced
def _update(a: Arguments, first: Any) -> None:
    arrays = a.values, a.gradient, a.mean, a.square
    value, mean, square = descend(a.rule, a.hyper, *(array.load(first, a.lanes) for array in arrays))
    a.values.store(
        first,
        minimum(maximum(value, each_neuron(a.low, first, a.lanes)), each_neuron(a.high, first, a.lanes)),
    )
    a.mean.store(first, mean)
    a.square.store(first, square)


def update(a: Arguments, start: int, stop: int) -> None:
    for first in range(start, stop, a.lanes):
        _update(a, first)
