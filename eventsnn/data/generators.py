"""Small tasks on bit patterns. No pattern comes twice, so a held-out case never occurs in training."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array, whole_number
from eventsnn.data.dataset import Dataset, Splits
from eventsnn.errors import SettingError
from eventsnn.model import Pixels

CASES = 4096
MAX_BITS = 62  # A pattern is drawn as one int64.


def _distinct(total: int, count: int) -> Array:
    """All numbers below `total`, or always the same `count` of them."""
    return np.sort(np.random.default_rng(0).choice(total, min(count, total), replace=False))


def _bits(numbers: Array, width: int) -> Array:
    return np.asarray(numbers[:, None] >> np.arange(width)[::-1] & 1, np.float32)


def _two_classes(**patterns: Array) -> Dataset:
    x = np.concatenate(list(patterns.values()))
    return Dataset(x.reshape(len(x), -1), np.repeat([0, 1], len(x) // 2), list(patterns))


def _bit_count(size: int) -> Splits:
    x = _bits(_distinct(2**size, CASES), size)
    return Splits(Dataset(x, x.sum(axis=1), list(map(str, range(size + 1)))))


def _autoencoder(size: int) -> Splits:
    return Splits(Dataset(np.eye(size, dtype=np.float32), np.arange(size), list(map(str, range(size)))))


def _symmetry(size: int) -> Splits:
    free, mirrored = size - size // 2, size // 2

    def patterns(left: Array, flips: Array) -> Array:
        x = _bits(left, free)
        return np.hstack([x, abs(x[:, :mirrored][:, ::-1] - _bits(flips, mirrored))])

    left = _distinct(2**free, CASES // 2)
    flips, other = np.divmod(_distinct(2**size - 2**free, len(left)), 2**free)
    return Splits(_two_classes(asymmetric=patterns(other, flips + 1), symmetric=patterns(left, 0 * left)))


def _lines(size: int) -> Splits:
    # An empty grid and a full one would belong to both classes.
    grids = np.repeat(_bits(_distinct(2**size - 2, CASES // 2) + 1, size)[:, :, None], size, axis=2)
    return Splits(_two_classes(horizontal=grids, vertical=grids.swapaxes(1, 2)), schema=Pixels(size, size))


class Generator(NamedTuple):
    make: Callable[[int], Splits]
    usual: int
    largest: int


GENERATORS = {
    "bit-count": Generator(_bit_count, 4, MAX_BITS),
    "autoencoder": Generator(_autoencoder, 8, CASES),
    "symmetry": Generator(_symmetry, 20, MAX_BITS),
    "lines": Generator(_lines, 8, MAX_BITS),
}


def generate(name: str, size: Any) -> Splits:
    make, usual, largest = GENERATORS[name]
    return make(
        whole_number(f"The size of {name}", usual if size is None else size, 2, largest, SettingError)
    )
