"""The backward pass of a convolution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine import convolution as forward
from eventsnn.engine.jit import Call, Fixed, aligned, lanes_of, register_lines
from eventsnn.engine.kernels.buffers import Queue, Rows
from eventsnn.engine.synapses import pack_tiles
from eventsnn.training import moves
from eventsnn.training.kernels import convolution as kernels
from eventsnn.training.relay import Phase


class Convolution:
    """Its gradient is shaped like the kernel."""

    def __init__(self, synapses: forward.Convolution, dtype: np.dtype[Any]) -> None:
        self.synapses, self.conv, self.dtype = synapses, synapses.conv, dtype
        self.size = synapses.weights.size
        self.transposed: Array | None = None

    def loading(self, values: Array) -> Phase:
        jobs = moves.copying(self.synapses.weights, values.ravel())
        if self.transposed is not None:
            numbers = np.zeros(self.transposed.shape, np.int64)
            kernel = self._ungrouped(np.arange(1, values.size + 1).reshape(values.shape))
            for packed, taps in zip(numbers, kernel, strict=True):
                pack_tiles(packed, taps.reshape(-1, taps.shape[-1]).T)
            to = np.flatnonzero(numbers)
            jobs += moves.picking(self.transposed, to, values, numbers.ravel()[to] - 1)
        return jobs

    def _ungrouped(self, kernel: Array) -> Array:
        """The kernel with all source channels: zeros between those of different groups."""
        groups, (tall, wide, depth, maps) = self.conv.groups, kernel.shape
        joined = np.arange(groups)[:, None, None] == np.arange(maps) // (maps // groups)
        return np.where(joined, kernel[:, :, None], 0).reshape(tall, wide, groups * depth, maps)

    def gathering(self, raw: Array, gradient: Array) -> Phase:
        return moves.copying(gradient.ravel(), raw)

    def accumulate(self, queue: Queue, by_input: Rows, **shards: Any) -> Call:
        return Call(
            kernels.convolution_gradient,
            queue=queue,
            by_input=by_input,
            **shards,
            **self.synapses.arguments(),
        )

    def pass_back(self, samples: Sequence[tuple[Rows, Rows]]) -> list[Call]:
        return [self._back(*sample) for sample in samples]

    def _back(self, by_input: Rows, by_sent: Rows) -> Call:
        conv, synapses = self.conv, self.synapses
        common = {"by_input": by_input, "by_sent": by_sent, "delay": synapses.longest_delay}
        if conv.kernel.shape[2:] != (1, conv.groups):
            return Call(kernels.convolution_back, **common, **self._product())
        return Call(
            kernels.channelwise_back,
            **common,
            reach=synapses.reach,
            weights=synapses.weights,
            sources=conv.shape[0],
            width=forward.vector_width(conv.groups, self.dtype),
        )

    def _product(self) -> dict[str, Any]:
        """The weights and the geometry of `convolution_back`, with a canvas of the caller's own."""
        conv, lanes = self.conv, lanes_of(self.dtype)
        (height, across, channels), (tall, wide, _, maps) = conv.source_shape, conv.kernel.shape
        lines = -(-wide * channels // lanes)
        # The running sums may take three quarters of the registers.
        tiles = -(-lines // (register_lines() * 3 // 2 // kernels.PLACES))
        width = -(-lines // tiles) * lanes
        if self.transposed is None:
            self.transposed = aligned(tall * tiles * maps * width, self.dtype).reshape(
                tall, tiles, maps, width
            )

        canvas_row = (across + 2 * conv.padding[1]) * channels
        canvas_size = (height + 2 * conv.padding[0]) * canvas_row
        y, x = np.ogrid[: conv.target_shape[0], : conv.target_shape[1]]
        corners = (y * conv.stride[0] * canvas_row + x * conv.stride[1] * channels).ravel()
        # Places that only fill up the last four read the first target, and write past the canvas.
        spare = 0, -corners.size % kernels.PLACES
        return {
            "weights": self.transposed,
            "tall": tall,
            "tiles": tiles,
            "maps": maps,
            "width": Fixed(width),
            "places": corners.size,
            "targets": np.pad(np.arange(corners.size) * maps, spare),
            "corners": np.pad(corners, spare, constant_values=canvas_size),
            "canvas": aligned(canvas_size + tall * canvas_row + tiles * width, self.dtype),
            "canvas_size": canvas_size,
            "canvas_row": canvas_row,
            "margin": conv.padding[0] * canvas_row + conv.padding[1] * channels,
            "height": height,
            "source_row": across * channels,
        }
