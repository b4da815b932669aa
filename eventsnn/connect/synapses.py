"""What a builder returns, and how a pattern of synapses gets its weights and delays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, adopted, finite, numbers, one_of, real_number, require, whole_number
from eventsnn.errors import ModelError
from eventsnn.memory import require_memory
from eventsnn.model import Projection
from eventsnn.model.connectivity.arrays import lazy_csr
from eventsnn.model.connectivity.distributions import Distribution
from eventsnn.model.connectivity.rules import ConnectionRule, RuleValues
from eventsnn.model.csr import MAX_SYNAPSES, row_blocks, row_starts, with_pattern
from eventsnn.model.populations import MAX_NEURONS

Shape = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Synapses:
    """Read-only CSR `weights`, ``[source, target]``, and their `delay`: a number, or a CSR array like them.

    Those of a rule with repeats are drawn only when they are read.
    `names` holds each neuron's name, in index order, if the synapses came from named neurons.
    """

    weights: Any
    delay: Any = 0.0
    names: tuple[Any, ...] | None = None

    def projection(self, source: str, target: str, *, receptor: int | str = 0) -> Projection:
        """Return a projection between two populations that shares these arrays."""
        return Projection(source, target, self.weights, delay=self.delay, receptor=receptor)

    def __repr__(self) -> str:
        rows, columns = self.weights.shape
        return f"Synapses({self.weights.nnz:,} in {rows}x{columns}, {self.weights.dtype})"


def checked_shape(sources: Any, targets: Any) -> Shape:
    rows = whole_number("The number of sources", sources, 1, MAX_NEURONS)
    require_memory(f"A projection from {rows:,} neurons", 24 * rows, "Use fewer.")
    return rows, whole_number("The number of targets", targets, 1, MAX_NEURONS)


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    return np.dtype(one_of("The weights' dtype", name, ("float32", "float64")))


def generator(seed: Any, purpose: str, *keys: int) -> np.random.Generator:
    """Return a stream of its own for each purpose, so that other weights leave the pattern as it is."""
    seed = whole_number("The connections' seed", seed, 0, 2**63 - 1)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*purpose.encode(), *keys)))


def require_room(count: int) -> None:
    if count > MAX_SYNAPSES:
        raise ModelError(
            f"That makes {count:,} synapses, and a projection holds at most {MAX_SYNAPSES:,}. "
            "Connect fewer, or split the population."
        )
    require_memory(f"A projection of {count:,} synapses", 8 * count, "Connect fewer.")


def checked_row_starts(degrees: Array) -> Array:
    require_room(int(degrees.sum(dtype=np.int64)))
    return row_starts(degrees)


def rows_of(starts: Array, first: int, last: int) -> Array:
    return np.repeat(np.arange(first, last), np.diff(starts[first : last + 1]))


def from_rule(rule: ConnectionRule, weight: Any, delay: Any, dtype: Any) -> Synapses:
    """Hold the rule in place of the synapses, unless a function or an array gives their values."""
    dtype = checked_dtype(dtype).name

    def lazy(quantity: str, value: Any, dtype: str) -> Any:
        if not isinstance(value, Distribution):
            if callable(value) or (value := numbers(f"The synapses' {quantity}", value)).ndim:
                return None
            value = float(value)
        return lazy_csr(RuleValues(rule, quantity, value, dtype))

    weights, delays = lazy("weight", weight, dtype), lazy("delay", delay, "float64")
    if weights is None or delays is None:
        pattern = lazy("weight", 0, "float32") if weights is None else weights
        weight = weight if weights is None else weights.data
        delay = delays.data if isinstance(delay, Distribution) else delay
        return assemble(
            pattern.shape, pattern.indptr, pattern.indices, weight, delay, dtype, rule.seed, rule.start
        )
    return Synapses(weights, delays if isinstance(delay, Distribution) else delays.values.value)


def assemble(
    shape: Shape,
    starts: Array,
    targets: Array,
    weight: Any,
    delay: Any,
    dtype: Any,
    seed: Any,
    *keys: int,
    per_pair: Any = 1,
) -> Synapses:
    """Give values to a CSR pattern with sorted rows, whose arrays the result takes over."""
    if (per_pair := whole_number("The number of synapses per_pair", per_pair, 1)) > 1:
        require_room(targets.size * per_pair)
        starts, targets = starts * per_pair, targets.repeat(per_pair)
    pattern = adopted(targets), adopted(starts)

    def matrix(name: str, value: Any, dtype: np.dtype[Any]) -> sparse.csr_array:
        data, rng = np.empty(targets.size, dtype), generator(seed, name, *shape, *keys)
        with np.errstate(over="ignore"):
            _fill(data, f"The synapses' {name}", value, shape, starts, targets, rng)
        finite(f"The synapses' {dtype} {name}", data)
        return with_pattern(adopted(data), sparse.csr_array((data, *pattern), shape=shape))

    weights = matrix("weight", weight, checked_dtype(dtype))
    if not callable(delay) and not (delay := numbers("The synapses' delay", delay)).ndim:
        return Synapses(weights, real_number("The synapses' delay", delay.item(), 0))
    # Delays stay in float64, so that the weights' dtype cannot move one to another step.
    delays = matrix("delay", delay, np.dtype(float))
    require("The synapses' delay", delays.data, delays.data >= 0, "A delay must be at least 0 ms.")
    return Synapses(weights, delays)


def _fill(
    data: Array, what: str, value: Any, shape: Shape, starts: Array, targets: Array, rng: np.random.Generator
) -> None:
    if not callable(value):
        value = numbers(what, value)
        if value.shape in ((), data.shape):
            data[:] = value
            return
        value = _lookup(what, value, shape, data.size)
    for first, last in row_blocks(starts):
        span = slice(starts[first], starts[last])
        values = numbers(what, value(rows_of(starts, first, last), targets[span].astype(np.int64), rng))
        # One number is refused too: rng.normal() without a size would give a whole block the same value.
        if values.shape != data[span].shape:
            raise ModelError(
                f"{what} function returned shape {values.shape} for {data[span].size:,} synapses. "
                "It must return one value for each, as rng.normal(0, 1, i.size) does."
            )
        data[span] = values


def _lookup(what: str, table: Array, shape: Shape, count: int) -> Callable[..., Any]:
    if table.ndim != 2 or any(n not in (1, size) for n, size in zip(table.shape, shape, strict=True)):
        raise ModelError(
            f"{what} has shape {table.shape}. Give a number, one value for each of the {count:,} synapses, "
            f"an array of shape {shape}, {(shape[0], 1)} or {(1, shape[1])}, or a function f(i, j, rng)."
        )
    return lambda i, j, rng: np.broadcast_to(table, shape)[i, j]
