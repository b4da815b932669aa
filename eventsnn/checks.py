"""Checks of users' values, shared by everything that takes them."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eventsnn.errors import Error, ModelError

Array = NDArray[Any]


def whole_number(
    what: str, value: Any, low: int, high: int = 2**31 - 1, error: type[Error] = ModelError
) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise error(f"{what} is {value!r}. It must be a whole number from {low:,} to {high:,}.")
    return int(value)


def real_number(
    what: str,
    value: Any,
    low: float = -np.inf,
    high: float = np.inf,
    error: type[Error] = ModelError,
    *,
    above: bool = False,
) -> float:
    """Return a finite number in [low, high], or in (low, high] with `above`."""
    if not isinstance(value, bool) and isinstance(value, Real):
        number = float(value)
        if np.isfinite(number) and low <= number <= high and not (above and number == low):
            return number
    bounds = [f" {'above' if above else 'of at least'} {low:g}"] if low > -np.inf else []
    bounds += [f" at most {high:g}"] if high < np.inf else []
    raise error(f"{what} is {value!r}. It must be a finite number{' and'.join(bounds)}.")


def one_of(what: str, value: Any, allowed: Collection[str], error: type[Error] = ModelError) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    close = get_close_matches(str(value), list(allowed), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise error(f"{what} is {value!r}. It must be one of {', '.join(map(repr, allowed))}.{hint}")


def numbers(what: str, value: Any, error: type[Error] = ModelError) -> Array:
    """Return `value` as an array of real numbers or booleans, without copying where it is one."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as cause:
        raise error(f"{what} is not an array of numbers: {cause}") from cause
    if array.dtype.kind not in "biuf":
        raise error(f"{what} holds {array.dtype} values. It must hold real numbers.")
    return array


def require(what: str, values: Array, ok: Any, rule: str, error: type[Error] = ModelError) -> None:
    """Raise for the first of `values` that is not `ok`, naming its place and the `rule`."""
    if np.all(ok):
        return
    values, ok = np.broadcast_arrays(values, ok)
    place = [int(i) for i in np.unravel_index(np.argmin(ok), ok.shape)]
    raise error(f"{what}{place if place else ''} is {values[tuple(place)]:g}. {rule}")


def finite(what: str, value: Any, error: type[Error] = ModelError) -> Array:
    array = numbers(what, value, error)
    # The extremes show a NaN or an infinity without a mask as large as the array.
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        require(
            what, array, np.isfinite(array), "Every value must be finite: fill it in or remove it.", error
        )
    return array


def frozen(array: Array) -> Array:
    """Return a read-only C-ordered array, copied unless nothing can write to it already."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    if owner.flags.writeable or array.flags.writeable or not array.flags.c_contiguous:
        array = array.copy(order="C")
        array.flags.writeable = False
    return array
