"""Sparse weights and delays, as checked CSR arrays that never change. A pair may have several entries."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, adopted, finite, frozen
from eventsnn.errors import ModelError
from eventsnn.model.sorting import sorted_with_order

MAX_SYNAPSES = 2**31 - 1
_BLOCK = 2**15  # synapses at a time: their scratch arrays stay in the cache
_READ_ONLY = "A projection's arrays are read-only. Change a .copy(), and give it to projection.replace."


class FrozenCsr(sparse.csr_array):  # type: ignore[misc]
    """Read-only arrays are not enough, because SciPy and its users also put new ones in their place."""

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        # SciPy makes its results by way of the class, and those are the caller's own.
        return sparse.csr_array(*args, **keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("data", "indices", "indptr", "_shape"):
            super().__setattr__(name, value)
        elif not np.array_equal(value, getattr(self, name)):
            raise ValueError(_READ_ONLY)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        arrays, copy = (self.data, self.indices, self.indptr), not self.has_canonical_format
        return sparse.csr_array, (arrays, self.shape, None, copy)

    def sum_duplicates(self) -> None:
        if not self.has_canonical_format:
            raise ValueError(_READ_ONLY)

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> sparse.csr_array:
        """SciPy's would add up the repeats, and so part the weights from their delays."""
        if self.dtype == dtype and not copy:
            return self
        data = self.data.astype(dtype, casting=casting)
        return sparse.csr_array((data, self.indices.copy(), self.indptr.copy()), self.shape)


def _on_a_copy(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: FrozenCsr, *args: Any, **keywords: Any) -> Any:
        return method(self if self.has_canonical_format else self.copy(), *args, **keywords)

    return wrapper


# These first add up the repeats in place, or return a view that would.
for _name in (
    *(f"__{name}__" for name in ("abs", "round", "pow", "eq", "ne", "lt", "le", "gt", "ge")),
    *("sum", "max", "min", "nanmax", "nanmin", "count_nonzero", "tolil", "transpose"),
    *(name for name in dir(sparse.csr_array) if isinstance(vars(np).get(name), np.ufunc)),
):
    setattr(FrozenCsr, _name, _on_a_copy(getattr(sparse.csr_array, _name)))


def row_starts(sizes: Array) -> Array:
    """The ``indptr`` of rows of these sizes, in 32 bits where they will do."""
    starts = np.zeros(sizes.size + 1, np.int32 if sizes.sum(dtype=np.int64) <= MAX_SYNAPSES else np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def row_blocks(starts: Array, size: int = _BLOCK) -> Iterator[tuple[int, int]]:
    """Yield ranges of whole rows that hold about `size` synapses each, and leave out empty ones."""
    marks = np.arange(0, starts[-1], size, dtype=starts.dtype)
    firsts = np.unique(np.searchsorted(starts, marks, "right") - 1).tolist()
    return zip(firsts, [*firsts[1:], starts.size - 1], strict=False)


def with_pattern(data: Array, pattern: sparse.csr_array) -> sparse.csr_array:
    """Return a read-only array with a value for each entry of `pattern`."""
    matrix = sparse.csr_array((data, pattern.indices, pattern.indptr), shape=pattern.shape)
    # Afterwards, because the constructor may narrow the indices into a new array.
    matrix.data, matrix.indices, matrix.indptr = map(frozen, (matrix.data, matrix.indices, matrix.indptr))
    matrix.__class__ = FrozenCsr
    return matrix


def checked_csr(what: str, matrix: Any, values: Array | None = None) -> sparse.csr_array:
    """Return a read-only array with sorted rows, in which the entries of one pair keep their order.

    `values` take the place of those that the matrix stores.
    """
    if type(matrix) is FrozenCsr and values is None and finite(f"{what}.data", matrix.data) is matrix.data:
        return matrix
    try:
        matrix = matrix if matrix.format in ("csr", "csc", "coo") else _checked_format(matrix).tocsr()
        values = finite(f"{what}.data", matrix.data if values is None else values)
        if matrix.format == "coo":
            entries = sparse.coo_array((values, matrix.coords), shape=matrix.shape)
            entries.has_canonical_format = True  # Or else SciPy would add up the repeats.
        else:
            entries = _checked_format(
                type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)
            )
        rows = entries.tocsr(copy=not entries.has_sorted_indices if matrix.format == "csr" else False)
    except ValueError as error:
        raise ModelError(f"{what} is not a sound sparse matrix: {error}.") from error
    if rows is not entries:
        if not rows.has_sorted_indices:
            _sort_rows(rows)
        rows.data, rows.indices = adopted(rows.data), adopted(rows.indices)
    return with_pattern(rows.data, rows)


def _checked_format(matrix: Any) -> Any:
    """SciPy trusts the indices of its compressed formats, and so do our kernels."""
    if hasattr(matrix, "check_format"):
        matrix = type(matrix)(matrix)
        matrix.check_format(full_check=True)
    return matrix


def _pairs(matrix: sparse.csr_array, first: int, last: int) -> Array:
    """For each entry of these rows, a number that rises with its row and then its column."""
    starts = matrix.indptr[first : last + 1]
    pairs: Array = np.repeat(np.arange(last - first) * matrix.shape[1], np.diff(starts))
    pairs += matrix.indices[starts[0] : starts[-1]]
    return pairs


def _sort_rows(matrix: sparse.csr_array) -> None:
    """In place. SciPy's own sort is not stable."""
    for first, last in row_blocks(matrix.indptr):
        span = slice(matrix.indptr[first], matrix.indptr[last])
        _, order = sorted_with_order(_pairs(matrix, first, last))
        matrix.indices[span], matrix.data[span] = matrix.indices[span][order], matrix.data[span][order]


def values_at(what: str, matrix: sparse.csr_array, pattern: sparse.csr_array) -> Array:
    """Return what `matrix` holds for each entry of `pattern`, or else 0. Both are from `checked_csr`.

    A pair's entries are matched in order if both have as many. Otherwise those of `matrix` must agree.
    """
    if np.array_equal(matrix.indptr, pattern.indptr) and np.array_equal(matrix.indices, pattern.indices):
        return np.asarray(matrix.data)
    found = np.zeros(pattern.nnz, matrix.dtype)
    for first, last in row_blocks(pattern.indptr):
        wanted, given = _pairs(pattern, first, last), _pairs(matrix, first, last)
        values = np.append(matrix.data[matrix.indptr[first] : matrix.indptr[last]], found.dtype.type(0))
        low, high = (np.searchsorted(given, wanted, side) for side in ("left", "right"))
        own, end = (np.searchsorted(wanted, wanted, side) for side in ("left", "right"))
        matched = high - low == end - own
        changes = np.cumsum(values != np.roll(values, 1))
        if (unclear := ~matched & (high > low) & (changes[low] != changes[high - 1])).any():
            k = np.argmax(unclear)
            source, target = divmod(wanted[k], pattern.shape[1])
            raise ModelError(
                f"{what}[{first + source}, {target}] has {high[k] - low[k]} entries that differ, and the weights have "
                f"{end[k] - own[k]} there. Give one for each synapse, or one for the pair. SciPy adds up repeats "
                "in csr_array((values, (i, j))) and in most arithmetic: give a coo_array, or projection.shaped(values)."
            )
        places = np.where(high > low, low + matched * (np.arange(wanted.size) - own), -1)
        found[pattern.indptr[first] : pattern.indptr[last]] = values[places]
    return adopted(found)
