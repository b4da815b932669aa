"""Convolution weights."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, finite, frozen, whole_number
from eventsnn.errors import ModelError
from eventsnn.memory import require_memory
from eventsnn.model.part import Part

MAX_SIDE = 2**15


def _sizes(what: str, value: Any, count: int, low: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise ModelError(f"{what} is {value!r}. Give {count} numbers.")
    return tuple(whole_number(what, number, low, MAX_SIDE) for number in values)


@dataclass(frozen=True, eq=False, repr=False)
class Conv(Part):
    """The weights of a 2-D convolution (a cross-correlation, as in machine learning).

    Neurons on both sides are numbered channel last: ``(y * width + x) * channels + channel``.

    Parameters
    ----------
    kernel
        ``[height, width, source channels / groups, target channels]``.
    source_shape
        ``(height, width, channels)``.
    stride, padding
        One number, or one each for ``(y, x)``.
    groups
        The channels of both sides fall into this many consecutive groups, connected one to one.
    fixed
        Training leaves a fixed kernel as it is.
    """

    kernel: Any
    source_shape: tuple[int, ...]
    stride: Any = 1
    padding: Any = 0
    groups: int = 1
    fixed: bool = False

    def __post_init__(self) -> None:
        self._set(
            kernel=frozen(finite("Conv kernel", self.kernel)),
            source_shape=_sizes("Conv source_shape (height, width, channels)", self.source_shape, 3, 1),
            stride=_sizes("Conv stride", self.stride, 2, 1),
            padding=_sizes("Conv padding", self.padding, 2, 0),
            groups=whole_number("Conv groups", self.groups, 1),
            fixed=bool(self.fixed),
        )
        shape, channels = self.kernel.shape, self.source_shape[2]
        if len(shape) != 4 or 0 in shape or shape[2] * self.groups != channels or shape[3] % self.groups:
            raise ModelError(
                f"Conv kernel has shape {shape} for {channels} source channels in {self.groups} group(s). "
                "It must be [height, width, source channels / groups, target channels]."
            )
        if min(self.target_shape) < 1:
            raise ModelError(
                f"Conv kernel of {shape[:2]} is larger than its padded source of {self.source_shape[:2]}. "
                "Use a smaller kernel or more padding."
            )

    @classmethod
    def pool(cls, source_shape: tuple[int, ...], size: Any = 2, weight: float | None = None) -> Self:
        """Pool each channel over windows that do not overlap. The default `weight` takes their mean."""
        window = _sizes("Conv.pool size", size, 2, 1)
        channels = _sizes("Conv source_shape (height, width, channels)", source_shape, 3, 1)[2]
        value = 1 / math.prod(window) if weight is None else weight
        require_memory(f"Pooling over {window}", 8 * math.prod(window) * channels, "Use a smaller window.")
        kernel = np.full((*window, 1, channels), value, np.float32)
        return cls(kernel, source_shape, stride=window, groups=channels, fixed=True)

    @property
    def target_shape(self) -> tuple[int, ...]:
        """``(height, width, channels)`` of the neurons that it feeds."""
        height, width = (
            (self.source_shape[k] + 2 * self.padding[k] - self.kernel.shape[k]) // self.stride[k] + 1
            for k in range(2)
        )
        return height, width, self.kernel.shape[3]

    @property
    def shape(self) -> tuple[int, int]:
        """``(source neurons, target neurons)``, as for a matrix."""
        return math.prod(self.source_shape), math.prod(self.target_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.kernel.dtype
        return dtype

    def synapses(self) -> tuple[Array, Array, Array]:
        """Return every synapse's source, target, and place in the flattened kernel."""
        count = self.kernel.size * math.prod(self.target_shape[:2])
        require_memory(f"Listing the {count:,} synapses of {self!r}", 32 * count, "Use a smaller one.")
        height, width, channels = self.source_shape
        rows, columns, maps = self.target_shape
        tall, wide, depth, _ = self.kernel.shape
        y, x, dy, dx, c, m = np.ogrid[:rows, :columns, :tall, :wide, :depth, :maps]
        source_y = y * self.stride[0] + dy - self.padding[0]
        source_x = x * self.stride[1] + dx - self.padding[1]
        inside, source, target, tap = np.broadcast_arrays(
            (source_y >= 0) & (source_y < height) & (source_x >= 0) & (source_x < width),
            (source_y * width + source_x) * channels + m // (maps // self.groups) * depth + c,
            (y * columns + x) * maps + m,
            ((dy * wide + dx) * depth + c) * maps + m,
        )
        return source[inside], target[inside], tap[inside]

    def to_sparse(self) -> sparse.csr_array:
        """Return the same weights as a ``[source, target]`` matrix."""
        source, target, tap = self.synapses()
        return sparse.csr_array((self.kernel.ravel()[tap], (source, target)), shape=self.shape)

    def __repr__(self) -> str:
        return f"Conv({self.source_shape} -> {self.target_shape}, kernel {self.kernel.shape[:2]})"
