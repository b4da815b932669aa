"""The backward pass of each layout of synapses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine import synapses as forward
from eventsnn.engine.jit import Call, Fixed, aligned, lanes_of, register_lines
from eventsnn.engine.jit.llvm import cpu_features
from eventsnn.engine.kernels.buffers import Queue, Rows
from eventsnn.training import moves
from eventsnn.training.kernels import sources as back
from eventsnn.training.kernels import synapses as kernels
from eventsnn.training.relay import Phase


def _widest(columns: int, lines: int, dtype: Any) -> int:
    """The widest vector of at most so many cache lines that divides a padded row, and is a power of two."""
    return min(columns & -columns, lines * lanes_of(dtype))


class _Shuffled:
    """Sparse weights in slots for `shuffled_back`. Value k lies at ``places[k]``."""

    def __init__(self, sources: Array, targets: Array, shape: tuple[int, int], dtype: np.dtype[Any]) -> None:
        lanes, (height, width) = lanes_of(dtype), (forward.padded(size, dtype) for size in shape)
        blocks, (block, pick) = -(-width // (2 * lanes)), np.divmod(targets, 2 * lanes)
        # The synapses come sorted, so those of one source and block are a run.
        runs = sources.astype(np.int64) * blocks + block
        rank = np.arange(runs.size) - np.searchsorted(runs, runs)
        cell, depths = (
            block * (height // lanes) + sources // lanes,
            np.zeros(blocks * height // lanes, np.int64),
        )
        np.maximum.at(depths, cell, rank + 1)
        self.starts = np.concatenate([[0], np.cumsum(depths)]) * lanes
        self.places = self.starts[cell] + rank * lanes + sources % lanes
        self.weights, self.picks = aligned(self.starts[-1], dtype), aligned(self.starts[-1], np.uint8)
        self.picks[self.places] = pick
        self.pays = self.starts[-1] < 0.4 * height * shape[1]


class Dense:
    """Its gradient is a matrix with padded rows."""

    def __init__(self, synapses: forward.Dense, dtype: np.dtype[Any]) -> None:
        self.synapses, self.dtype = synapses, dtype
        self.stride = forward.padded(synapses.shape[1], dtype)
        self.size = synapses.shape[0] * self.stride
        self.transposed: Array | None = None
        self.shuffled = None
        if synapses.places is not None and "avx512f" in cpu_features():
            shuffled = _Shuffled(*synapses.places, synapses.shape, dtype)
            self.shuffled = shuffled if shuffled.pays else None

    def loading(self, values: Array) -> Phase:
        jobs, forth, places = [], self.synapses.packed, self.synapses.places
        for packed, turn in [(forth, 1)] + ([] if self.transposed is None else [(self.transposed, -1)]):
            if places is None:
                for pair in forward.tiles_of(packed, values if turn == 1 else values.T):
                    jobs += moves.copying(*pair)
            else:
                rows, columns = places[::turn]
                tiles, columns = np.divmod(columns, packed.shape[2])
                to = np.ravel_multi_index((tiles, rows, columns), packed.shape)
                jobs += moves.picking(packed, to, values, np.arange(to.size))
        if self.shuffled:
            jobs += moves.picking(self.shuffled.weights, self.shuffled.places, values, np.arange(values.size))
        return jobs

    def gathering(self, raw: Array, gradient: Array) -> Phase:
        matrix, places = raw.reshape(-1, self.stride), self.synapses.places
        if places is None:
            return moves.copying(gradient, matrix[:, : gradient.shape[1]])
        return moves.picking(
            gradient, np.arange(gradient.size), raw, np.ravel_multi_index(places, matrix.shape)
        )

    def pass_back(self, samples: Sequence[tuple[Rows, Rows]]) -> list[Call]:
        streams = {
            str(k): {"by_input": by_input, "by_sent": by_sent}
            for k, (by_input, by_sent) in enumerate(samples)
        }
        sources, delay = samples[0][1].stride, self.synapses.longest_delay
        common = {"streams": streams, "abreast": len(samples) > 1, "sources": sources, "delay": delay}
        if self.shuffled:
            slots = {name: getattr(self.shuffled, name) for name in ("starts", "weights", "picks")}
            lanes = Fixed(lanes_of(self.dtype))
            return [Call(back.shuffled_back, **common, **slots, targets=self.stride, width=lanes)]
        targets, width = self.synapses.shape[1], _widest(sources, register_lines() // back.ROWS, self.dtype)
        if self.transposed is None:
            self.transposed = aligned(sources * targets, self.dtype).reshape(-1, targets, width)
        return [Call(back.dense_back, **common, weights=self.transposed, targets=targets, width=Fixed(width))]

    def accumulate(self, queue: Queue, by_input: Rows, **shards: Any) -> Call:
        delay = self.synapses.longest_delay
        if self.stride <= 2 * lanes_of(self.dtype):
            return Call(
                kernels.narrow_gradient,
                queue=queue,
                by_input=by_input,
                **shards,
                width=Fixed(self.stride),
                delay=delay,
            )
        lines = min(register_lines(), 8)  # A window of wider rows would outgrow the first cache.
        sources, width = self.synapses.shape[0], _widest(self.stride, lines, self.dtype)
        return Call(
            kernels.dense_gradient,
            queue=queue,
            by_input=by_input,
            **shards,
            sources=sources,
            words=aligned(sources, np.int64),
            active=aligned(sources + 1, np.int32),
            values=aligned(sources * kernels.WINDOW * queue.graded, self.dtype),
            window=aligned((kernels.WINDOW + 1) * width, self.dtype),
            width=Fixed(width),
            delay=delay,
        )


class Sparse:
    """Its gradient has one element a synapse."""

    def __init__(self, synapses: forward.Sparse) -> None:
        self.synapses, self.size = synapses, synapses.targets.size

    def loading(self, values: Array) -> Phase:
        own, order = self.synapses.weights, self.synapses.order
        if order is None:
            return moves.copying(own, values.ravel())
        return moves.picking(own, np.arange(own.size), values, order)

    def gathering(self, raw: Array, gradient: Array) -> Phase:
        if self.synapses.order is None:
            return moves.copying(gradient.ravel(), raw)
        return moves.picking(gradient, self.synapses.order, raw, np.arange(raw.size))

    def pass_back(self, samples: Sequence[tuple[Rows, Rows]]) -> list[Call]:
        arguments = self.synapses.arguments() | {"sources": self.synapses.shape[0]}
        return [
            Call(back.sparse_back, by_input=by_input, by_sent=by_sent, **arguments)
            for by_input, by_sent in samples
        ]

    def accumulate(self, queue: Queue, by_input: Rows, **shards: Any) -> Call:
        return Call(
            kernels.sparse_gradient, queue=queue, by_input=by_input, **shards, **self.synapses.arguments()
        )
