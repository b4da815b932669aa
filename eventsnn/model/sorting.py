"""A fast stable argsort of integers."""

import numpy as np

from eventsnn.checks import Array


def sorted_with_order(keys: Array) -> tuple[Array, Array]:
    """Return int64 keys of at least 0 in rising order, and where each came from. Equal ones keep their order."""
    bits = keys.size.bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # NumPy sorts values with vector code, many times as fast as it finds a stable order.
    packed = keys << bits
    packed |= np.arange(keys.size)
    packed.sort()
    order = packed & (1 << bits) - 1
    packed >>= bits
    return packed, order
