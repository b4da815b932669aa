"""Checks of users' values, shared by everything that takes them."""

import sys
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eventsnn.errors import Error, ModelError

Array = NDArray[Any]
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def exact(value: Any) -> str:
    """A number for a message, with as many digits as tell it from its neighbours: never 3 for 2.9999999."""
    number = np.asarray(value)[()]
    return str(number).removesuffix(".0") if number.dtype.kind == "f" else str(int(number))


def whole_number(
    what: str, value: Any, low: int, high: int = INT32_MAX, error: type[Error] = ModelError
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
    if (
        not isinstance(value, bool)
        and isinstance(value, Real)
        and not (isinstance(value, int) and abs(value) > sys.float_info.max)
    ):
        # A float32 stands for its shortest decimal: as 0.10000000149, a dt would put times in the wrong step.
        number = float(str(value) if isinstance(value, np.float32) else value)
        if np.isfinite(number) and low <= number <= high and not (above and number == low):
            return number
    bounds = [f" {'above' if above else 'of at least'} {exact(low)}"] if low > -np.inf else []
    bounds += [f" at most {exact(high)}"] if high < np.inf else []
    raise error(f"{what} is {value!r}. It must be a finite number{' and'.join(bounds)}.")


def one_of(what: str, value: Any, allowed: Collection[str], error: type[Error] = ModelError) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    close = get_close_matches(str(value), list(allowed), n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise error(f"{what} is {value!r}. It must be one of {', '.join(map(repr, allowed))}.{hint}")


def unmasked(what: str, value: Any, error: type[Error] = ModelError) -> Array:
    """Return `value` as a plain array of any dtype, without copying where it is one."""
    # NumPy would drop the mask, and the values under it would count.
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise error(f"{what} has masked values. Fill them in, as .filled(0) does, or remove them.")
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as cause:
        raise error(f"{what} is not an array of numbers: {cause}") from cause


def numbers(what: str, value: Any, error: type[Error] = ModelError) -> Array:
    """Return `value` as an array of real numbers or booleans, without copying where a kernel could read it."""
    array = unmasked(what, value, error)
    # A table whose columns differ in type arrives as objects.
    if array.dtype == object and all(issubclass(kind, Real | np.bool) for kind in set(map(type, array.flat))):
        array = np.array(array.ravel().tolist()).reshape(array.shape)
    dtype = array.dtype
    if dtype.kind not in "biuf":
        raise error(f"{what} holds {dtype} values. It must hold real numbers.")
    if dtype.isnative and dtype.itemsize <= 8 and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):
        return array.astype(float if dtype.itemsize > 8 else dtype.newbyteorder("="))


def require(what: str, values: Array, ok: Any, rule: str, error: type[Error] = ModelError) -> None:
    """Raise for the first of `values` that is not `ok`, naming its place and the `rule`."""
    if np.all(ok):
        return
    values, ok = np.broadcast_arrays(values, ok)
    place = [int(i) for i in np.unravel_index(np.argmin(ok), ok.shape)]
    raise error(f"{what}{place if place else ''} is {exact(values[tuple(place)])}. {rule}")


def finite(what: str, value: Any, error: type[Error] = ModelError) -> Array:
    array = numbers(what, value, error)
    # The extremes show a NaN or an infinity without a mask as large as the array.
    if array.dtype.kind == "f" and array.size and not np.isfinite([array.min(), array.max()]).all():
        require(
            what, array, np.isfinite(array), "Every value must be finite: fill it in or remove it.", error
        )
    return array


def not_counts(values: Array) -> Array:
    """Return those of the values that no count of spikes can be."""
    odd = values < 0
    return np.asarray(values[odd | (values != np.floor(values)) if values.dtype.kind == "f" else odd])


def indices(what: str, chosen: Any, size: int, error: type[Error] = ModelError) -> Array:
    """Return the flat places among `size` that indices, a mask or a slice choose; all for ``None``."""
    try:
        if chosen is None or isinstance(chosen, slice):
            return np.arange(*(chosen or slice(None)).indices(size))
    except (TypeError, ValueError) as cause:
        raise error(f"{what} is {chosen}, but {cause}.") from None
    places, remedy = numbers(what, chosen, error).ravel(), f"Give indices below {size:,}, a mask or a slice."
    if places.dtype == bool:
        if places.size != size:
            raise error(f"{what} is a mask of {places.size:,} values for {size:,}. {remedy}")
        return np.flatnonzero(places)
    wide = places.astype(float)
    require(what, places, (wide >= -size) & (wide < size) & (wide == np.floor(wide)), remedy, error)
    return places.astype(np.int64) % max(size, 1)


class _Unshared(np.ndarray[Any, Any]):
    """Marks a buffer that nothing else holds."""


def adopted(array: Array) -> Array:
    """Freeze, without a copy, an array whose buffer nothing else holds. NumPy will not make it writable again."""
    return np.asarray(array.view(_Unshared).data.toreadonly())


def is_frozen(value: Any) -> bool:
    """Whether it is a C-ordered array that nothing can write to."""
    owner = value
    while type(owner) is np.ndarray:
        owner = owner.base
    # The read-only flag proves nothing: its owner can lift it, and earlier views do not have it.
    unshared = type(owner) is memoryview and isinstance(owner.obj, _Unshared)
    return unshared and owner is not value and value.flags.c_contiguous


def frozen(array: Array) -> Array:
    """Return the array if it `is_frozen`, or else such a copy."""
    return array if is_frozen(array) else adopted(np.array(array, order="C"))
