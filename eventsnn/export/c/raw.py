"""Raw samples as the whole numbers that the C takes: a feature times its unit."""

from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, require
from eventsnn.data import Dataset, Splits
from eventsnn.errors import SettingError
from eventsnn.model import Network

BYTE = 255
LEVELS = 256  # the fewest across a feature's range, where it has to be rounded
MOST_LEVELS = 4096  # the most that are chosen unasked
SAMPLES = 5000  # that are looked at
# Whole numbers, decimals, and what converters give.
UNITS = sorted({*(10**k for k in range(7)), *(2**k - less for k in range(1, 13) for less in (0, 1))})


def features(network: Network) -> int:
    assert network.encoder is not None
    return network.encoder.features(network.populations[network.inputs[0]].size)


def ranges(network: Network) -> tuple[Array, Array]:
    """The least and the most of each feature that the network tells apart."""
    offset, scale = (network.scaling.offset, network.scaling.scale) if network.scaling else (0.0, 1.0)
    span = np.divide(1, scale, out=np.zeros(np.shape(scale)), where=np.not_equal(scale, 0))
    ends = np.broadcast_arrays(offset, offset + span, np.zeros(features(network)))[:2]
    return np.minimum(*ends), np.maximum(*ends)


def units(network: Network, data: Any, given: Any) -> Array:
    """Return each feature's unit: the given one, or the least that makes the data whole, or a power of two."""
    count = features(network)
    if given is not None:
        unit = finite("The C export's unit", given, SettingError).astype(float)
        if unit.shape not in ((), (count,)):
            raise SettingError(f"The C export's unit has shape {unit.shape}. Give one number, or {count}.")
        require("The C export's unit", unit, unit > 0, "It must be above 0.", SettingError)
        return np.broadcast_to(unit, count)
    low, high = ranges(network)
    span, scaled = high - low, network.scaling is not None
    found = (
        2 ** np.ceil(np.log2(LEVELS / np.where(span > 0, span, LEVELS))) if scaled else np.full(count, BYTE)
    )
    data = data.train if isinstance(data, Splits) else data
    if isinstance(data, Dataset) and len(data) and np.size(data.x) == len(data) * count:
        x = np.asarray(data.x[:: -(-len(data) // SAMPLES)], float).reshape(-1, count)
        # Features that are scaled alike, such as pixels, share a unit.
        shared = (low == low[0]).all() and (high == high[0]).all()
        undecided = np.ones(count, bool)
        for candidate in UNITS if scaled else (BYTE, *UNITS):
            fits = is_whole(x * candidate).all(None if shared else 0) & (span * candidate <= MOST_LEVELS)
            found, undecided = np.where(fits & undecided, candidate, found), undecided & ~fits
            if not undecided.any():
                break
    return np.asarray(found, float)


def is_whole(values: Array) -> Array:
    """To the precision of float32, in which samples often come."""
    return np.asarray(abs(values - np.rint(values)) <= 2**-22 * abs(values))


def whole(samples: Any, unit: Array) -> Array:
    """Return ``[samples, features]`` as the C takes them."""
    return np.asarray(
        np.rint(np.reshape(samples, (-1, unit.size)) * unit).clip(-(2**31), 2**31 - 1), np.int32
    )
