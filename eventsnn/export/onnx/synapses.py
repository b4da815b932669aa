"""A projection's sums as ONNX nodes. Integer sums are exact for all input that the engine takes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventsnn.checks import INT32_MAX, Array
from eventsnn.compiler.backends.onnx.affine import Word
from eventsnn.compiler.backends.onnx.builder import OnnxBuilder
from eventsnn.compiler.backends.onnx.words import EXACT, Words
from eventsnn.compiler.trace import Value, clip
from eventsnn.errors import UnsupportedError
from eventsnn.model import Conv, Network, Projection
from eventsnn.model.sorting import sorted_with_order
from eventsnn.model.timing import delay_steps
from eventsnn.model.weights import l1_norms, sum_range, synapse_list, to_dense
from eventsnn.ops.neurons.lowering import checked_cast

BYTE = np.dtype(np.uint8)
# On AVX2, uint8 x int8 products are added in pairs that saturate at 16 bits. Counts up to this cannot.
SAFE_COUNT = 128
_DIGIT = 2**7  # a byte holds anything below this, with its sign
_ROWS_A_TARGET = 3  # on average, so that padding adds at most a third


@dataclass(frozen=True)
class Presynaptic:
    """A population as its synapses see it. `past` is ``[batch, steps, neurons]``, the latest step first."""

    now: str
    past: str
    dtype: np.dtype[Any]
    low: int = 0  # the range of what an integer population sends
    high: int = 0

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)


class OnnxSynapses:
    def __init__(self, graph: OnnxBuilder, network: Network, place: int, source: Presynaptic) -> None:
        self.graph, self.source, self.name = graph, source, f"projection{place}"
        self.projection: Projection = network.projections[place]
        self.delays, self.dtype = delay_steps(self.projection.delays, network.dt), network.dtype
        self.key, self.stored = f"x{self.projection.receptor}", self.dtype
        if network.arithmetic is not None:
            self.stored = np.dtype(np.int8 if network.arithmetic.weight_bits <= 8 else np.int16)
            # The engine refuses values with which a sum could leave 32 bits.
            most = INT32_MAX // int(l1_norms(self.projection).max(initial=1))
            self.source = replace(source, low=max(source.low, -most), high=min(source.high, most))

    def range(self) -> Array:
        """The least and the most that each target's integer sum, or any part of it, can be."""
        return sum_range(self.projection, self.projection.values, self.source.low, self.source.high)

    def sums(self) -> list[str]:
        """Return terms, each ``[batch, targets]``, that add up to what arrives."""
        weights = self.projection.weights
        if self.delays.ndim:
            return self._per_synapse_delays()
        sent = self._sent(int(self.delays))
        if isinstance(weights, Conv | np.ndarray):
            product = self._matmul_or_conv if self.dtype.kind == "f" else self._split_product
            return [product(replace(self.source, now=sent), self.projection.values, "")]
        listed = weights.tocoo()
        return [self._scattered(sent, listed.row, listed.col, listed.data, "")] if listed.nnz else []

    def saturated(self, ends: list[Value], gain: int, delay: int, limit: int) -> list[Value]:
        """Add the sources one by one to each of `ends`, ``[batch, targets]``, saturating after each.

        Functions of the form ``clip(i + sum, low, high)`` are closed under composition, so this is a tree reduction.
        """
        graph, matrix, sent = self.graph, to_dense(self.projection.weights), self._sent(delay)
        sent = graph.node("Unsqueeze", self._widened(sent, self.source.dtype), graph.constant([2]))
        moves = graph.node("Mul", sent, self._widened(self._weights(matrix, "_in_order"), self.stored))
        rounds = (len(matrix) - 1).bit_length()
        moves = graph.node("Pad", moves, graph.constant([0, 0, 0, 0, 2**rounds - len(matrix), 0]))

        def half(value: Any, first: int) -> Any:
            if not isinstance(value, Value):
                return value
            bounds = map(graph.constant, ([first], [2**rounds], [1], [2]))
            return Value(graph, graph.node("Slice", value.ref, *bounds), self.dtype)

        reach = 2 * limit // gain + 1
        moves = Words(graph, matrix.shape[1]).scaled(
            "Mul", clip(Value(graph, moves, self.dtype), -reach, reach).ref, gain
        )
        run: list[Any] = [Value(graph, moves, self.dtype), -limit, limit - 1]
        for _ in range(rounds):
            (before, *ours), (after, *theirs) = ([half(part, first) for part in run] for first in (0, 1))
            run = [clip(before + after, -2 * limit, 2 * limit), *(clip(after + end, *theirs) for end in ours)]
        total, *bounds = (
            Value(graph, graph.node("Squeeze", part.ref, graph.constant([1])), self.dtype)
            if isinstance(part, Value)
            else part
            for part in run
        )
        return [clip(total + end, *bounds) for end in ends]

    def _sent(self, delay: int) -> str:
        graph, source = self.graph, self.source
        return graph.node("Gather", source.past, graph.constant(delay - 1), axis=1) if delay else source.now

    def _weights(self, values: Array, suffix: str, dtype: Any = None) -> str:
        values = checked_cast(f"{self.projection.label}: weights", values, dtype or self.stored)
        return self.graph.tensor(values, f"{self.name}.weights{suffix}")

    def _widened(self, name: str, dtype: Any) -> str:
        return name if dtype == self.dtype else self.graph.cast(name, self.dtype)

    def _matmul_or_conv(self, source: Presynaptic, values: Array, suffix: str) -> str:
        if isinstance(weights := self.projection.weights, Conv):
            return self._convolved(source, weights.replace(kernel=values), suffix)
        return self._product("MatMul", source, values, suffix)

    def _split_product(self, source: Presynaptic, values: Array, suffix: str) -> str:
        """Split an integer product into 8-bit products whose sums are exact in float32, OpenVINO's accumulator."""
        graph, (sources, targets) = self.graph, self.projection.weights.shape
        largest = int(max(-1 - int(values.min()), values.max()))
        wide_source = source.dtype != BYTE and source.peak >= _DIGIT
        largest_sum = abs(sum_range(self.projection, values, source.low, source.high)).max()
        if largest < _DIGIT and not wide_source and largest_sum <= EXACT:
            # This changes no value. It keeps OpenVINO from drawing the next Mul or Add into the product.
            return graph.node(
                "Max", self._matmul_or_conv(source, values, suffix), graph.constant(-EXACT, self.dtype)
            )
        if wide_source or (largest <= 1 < source.peak):
            base = _base(source.peak)
            whole = Word(self._widened(source.now, source.dtype), source.low, source.high)
            upper, lower = (
                self._split_product(
                    Presynaptic(one.name, "", self.dtype, int(one.low), int(one.high)), values, suffix
                )
                for one in Words(graph, sources).split(whole, base)
            )
        elif largest > 1:
            rest = np.fmod(values, base := _base(largest))
            upper = self._split_product(source, (values - rest) // base, f"{suffix}_upper")
            lower = self._split_product(source, rest, f"{suffix}_lower")
        else:
            raise UnsupportedError(
                f"{self.projection.label}: a neuron has over {EXACT // 2:,} synapses, which some ONNX runtimes sum "
                "inexactly. Split the source into two populations."
            )
        return graph.node("Add", Words(graph, targets).scaled("Mul", upper, base), lower)

    def _product(
        self, operator: str, source: Presynaptic, values: Array, suffix: str, **attributes: Any
    ) -> str:
        graph, sent = self.graph, source.now
        if self.dtype.kind == "f":
            return graph.node(operator, sent, self._weights(values, suffix), **attributes)
        if source.dtype != BYTE:
            sent = graph.cast(graph.node("Sub", sent, graph.constant(source.low, self.dtype)), BYTE)
        # onnx2c reads both zero points, as arrays.
        weights, zero = self._weights(values, suffix, np.int8), graph.constant([0], np.int8)
        if source.high - source.low > SAFE_COUNT:
            # uint8 x uint8 never saturates. Runtimes fold this shift of the weights when they load the file.
            shifted = graph.node("Add", graph.cast(weights, np.int32), graph.constant(128, np.int32))
            weights, zero = graph.cast(shifted, BYTE), graph.constant([128], BYTE)
        return graph.node(
            f"{operator}Integer", sent, weights, graph.constant([-source.low], BYTE), zero, **attributes
        )

    def _per_synapse_delays(self) -> list[str]:
        """With a delay for each synapse, the source's whole past is one long sparse source."""
        sources, targets, values, _ = synapse_list(self.projection)
        delays, terms = self.delays[self.projection.values != 0].astype(np.int64), []
        if (now := delays == 0).any():
            terms.append(self._scattered(self.source.now, sources[now], targets[now], values[now], ""))
        if (late := ~now).any():
            past = self.graph.node("Flatten", self.source.past)
            places = (delays - 1) * self.projection.weights.shape[0] + sources
            terms.append(self._scattered(past, places[late], targets[late], values[late], "_delayed"))
        return terms

    def _scattered(self, sent: str, sources: Array, targets: Array, values: Array, suffix: str) -> str:
        """Runtimes scatter slowly, so a target's synapses are first summed in zero-padded rows, as in ELLPACK."""
        graph, name, size = self.graph, self.name, self.projection.weights.shape[1]
        targets, order = sorted_with_order(targets.astype(np.int64))
        degrees = np.bincount(targets, minlength=size)
        width = max(targets.size // int(np.count_nonzero(degrees)) // _ROWS_A_TARGET, 1)
        rows = -(-degrees // width)
        padding = rows * width - degrees
        slots = np.arange(targets.size) + (np.cumsum(padding) - padding)[targets]

        def in_rows(listed: Array) -> Array:
            table = np.zeros(rows.sum() * width, listed.dtype)
            table[slots] = listed[order]
            return table.reshape(-1, width).T.ravel()  # so that whole vectors are added

        def for_each_sample(places: Array, kind: str) -> str:
            return graph.batched(graph.tensor(places, f"{name}.{kind}{suffix}"), sent, 1)

        sources = checked_cast(f"{self.projection.label}: neurons times steps of delay", sources, np.int32)
        sent = self._widened(sent, self.source.dtype)
        picked = graph.node("GatherElements", sent, for_each_sample(in_rows(sources), "sources"), axis=1)
        terms = graph.node("Mul", picked, self._widened(self._weights(in_rows(values), suffix), self.stored))
        if width > 1:
            terms, largest = graph.reshape(terms, -1, width, int(rows.sum())), abs(values.astype(float)).max()
            if width * self.source.peak * largest <= EXACT:
                terms = graph.node("ReduceSum", terms, graph.constant([1]), keepdims=0)
            else:  # Some runtimes take ReduceSum through float32.
                running = graph.node("CumSum", terms, graph.constant(1))
                terms = graph.node("Gather", running, graph.constant(width - 1), axis=1)
        places = for_each_sample(np.repeat(np.arange(size, dtype=np.int32), rows), "targets")
        start = graph.batched(graph.constant(0, self.dtype), sent, size)
        return graph.node("ScatterElements", start, places, terms, axis=1, reduction="add")

    def _convolved(self, source: Presynaptic, conv: Conv, suffix: str) -> str:
        graph, image = self.graph, self.graph.reshape(source.now, -1, *conv.source_shape)
        if self.dtype != np.float64:
            maps = self._product(
                "Conv",
                replace(source, now=graph.node("Transpose", image, perm=[0, 3, 1, 2])),
                conv.kernel.transpose(3, 2, 0, 1),
                suffix,
                strides=conv.stride,
                pads=conv.padding * 2,
                group=conv.groups,
            )
            return graph.node("Flatten", graph.node("Transpose", maps, perm=[0, 2, 3, 1]))

        # ONNX runtimes do not convolve float64, so this is im2col and a matrix product.
        (tall, wide, depth, _), (rows, columns, _), groups = conv.kernel.shape, conv.target_shape, conv.groups
        padded = graph.node("Pad", image, graph.constant([0, *conv.padding, 0] * 2))
        taps = []
        for y, x in np.ndindex(tall, wide):
            ends = [y + rows * conv.stride[0], x + columns * conv.stride[1]]
            tap = graph.node("Slice", padded, *map(graph.constant, ([y, x], ends, [1, 2], list(conv.stride))))
            taps.append(graph.reshape(tap, -1, groups, depth))
        windows = graph.node("Transpose", graph.node("Concat", *taps, axis=2), perm=[1, 0, 2])
        kernel = conv.kernel.reshape(tall * wide * depth, groups, -1).transpose(1, 0, 2)
        maps = self._product("MatMul", replace(source, now=windows), kernel, suffix)
        return graph.reshape(graph.node("Transpose", maps, perm=[1, 0, 2]), -1, conv.shape[1])


def _base(peak: int) -> int:
    """Where to split numbers up to `peak`: at a byte, or else in the middle."""
    return _DIGIT if peak >= _DIGIT else int(2 ** (peak.bit_length() // 2))
