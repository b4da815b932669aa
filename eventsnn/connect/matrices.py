"""Connectivity that exists already, as an adjacency matrix."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, finite
from eventsnn.connect.edges import from_edges, require_one_spelling
from eventsnn.connect.synapses import Synapses
from eventsnn.data.arrays import named_arrays
from eventsnn.data.reading import reading, user_path
from eventsnn.errors import DataError, ModelError
from eventsnn.model.csr import checked_csr

Labels = list[Any]  # empty where an axis has none


def from_matrix(
    matrix: Any,
    *,
    transpose: bool = False,
    names: Iterable[Any] | None = None,
    weight: Any = None,
    delay: Any = None,
    dtype: Any = "float64",
    seed: int = 0,
) -> Synapses:
    """Make a synapse of each entry of a ``[source, target]`` matrix that is not 0.

    Parameters
    ----------
    matrix
        An array, dense or sparse; a pandas table; or the path of a table file, an ``.npy`` file, or the ``.npz``
        file of ``scipy.sparse.save_npz``.
    transpose
        Whether the matrix is ``[target, source]``.
    names
        For a matrix with labels: every neuron's, in index order. By default the rows', and then those that only
        columns have. A square matrix without labels takes them as its own.
    weight, delay
        Any usual form, with a flat array in the order of the entries, row by row. By default the entries and 0.
    """
    rows: Labels = []
    columns: Labels = []
    if isinstance(matrix, str | os.PathLike):
        matrix, rows, columns = _read(user_path(matrix))
    elif hasattr(matrix, "columns"):
        if matrix.size and isinstance(matrix.iloc[0, 0], str):
            raise ModelError(
                "The matrix's first column holds names. Make it the index, as pandas' index_col=0 does, or give a "
                "list of edges to from_edges."
            )
        matrix, rows, columns = matrix.fillna(0).to_numpy(), matrix.index.tolist(), matrix.columns.tolist()
    matrix = matrix if sparse.issparse(matrix) else finite("The matrix", matrix)
    if matrix.ndim != 2:
        raise ModelError(f"The matrix has shape {matrix.shape}. It must be [source, target].")
    i, j, entries = _entries(matrix)
    shape, names = matrix.shape, None if names is None else list(names)
    rows, columns = _labels(rows, columns)
    if rows or columns or names is not None:
        rows = _checked("rows", rows or columns or names or [], shape[0])
        columns = _checked("columns", columns or rows, shape[1])
        names = _neurons(rows, columns) if names is None else names
        # As objects, since NumPy would make text of all labels if one is.
        i, j = np.fromiter(rows, object)[i], np.fromiter(columns, object)[j]
    return from_edges(
        (j, i) if transpose else (i, j),
        shape=None if names else shape[::-1] if transpose else shape,
        names=names,
        weight=entries if weight is None else weight,
        delay=delay,
        dtype=dtype,
        seed=seed,
    )


def _entries(matrix: Any) -> list[Array]:
    """The row, column and value of each that is not 0, row by row. `sparse.find` would add up repeats."""
    listed = sparse.coo_array(
        checked_csr("The matrix", matrix) if sparse.issparse(matrix) else matrix.astype(float, copy=False)
    )
    return [column[listed.data != 0] for column in (*listed.coords, listed.data)]


def _labels(rows: Labels, columns: Labels) -> tuple[Labels, Labels]:
    """Drop the labels 0, 1, 2, ... that pandas gives to an axis without any."""
    # pandas reads the same label as a number in a row, and as text in the header.
    spelt = {str(label): label for label in rows}
    columns = [spelt.get(str(label), label) for label in columns]
    counted = [labels == list(range(len(labels))) for labels in (rows, columns)]
    if all(counted) or set(rows).isdisjoint(columns):
        return [] if counted[0] else rows, [] if counted[1] else columns
    return rows, columns


def _checked(axis: str, labels: Labels, size: int) -> Labels:
    if len(labels) != size:
        raise ModelError(
            f"The matrix has {size:,} {axis} and {len(labels):,} names for them. Label both its rows and its columns."
        )
    seen = set()
    for label in labels:
        if label in seen:
            raise ModelError(
                f"Two of the matrix's {axis} are named {label!r}. Give each neuron its own name."
            )
        seen.add(label)
    return labels


def _neurons(rows: Labels, columns: Labels) -> Labels:
    """Return all labels, unless one is a slip or a sum, which would become a neuron."""
    require_one_spelling(names := list(dict.fromkeys([*rows, *columns])))
    remedy = "or, if each label is a neuron, list all in names=."
    if sums := [name for name in names if str(name).casefold() in ("total", "sum")]:
        raise ModelError(f"The matrix has a row or column {sums[0]!r}. Remove it {remedy}")
    if len(rows) == len(columns) < len(names) < 2 * len(rows):
        raise ModelError(
            f"The square matrix has a column {names[-1]!r} and no such row. Label both alike {remedy}"
        )
    return names


def _read(path: Path) -> tuple[Any, Labels, Labels]:
    with reading(path, "a matrix"):
        if path.suffix.lower() in (".mat", ".mtx"):
            loader = "loadmat" if path.suffix.lower() == ".mat" else "mmread"
            raise DataError(
                f"It is not read from a file of this kind. Load it with scipy.io.{loader}, and give the matrix itself."
            )
        if path.suffix.lower() in (".npy", ".npz"):
            return _stored(path), [], []
    return _table(path)


def _stored(path: Path) -> Array | sparse.sparray:
    arrays = named_arrays(path)  # This checks the sizes that the file claims.
    if {"format", "shape", "data"} <= arrays.keys():
        finite("Its data", arrays["data"], DataError)
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
        return matrix
    if len(arrays) != 1:
        raise DataError(f"It holds the arrays {list(arrays)[:10]}. Load it, and give the matrix itself.")
    return next(iter(arrays.values()))


def _table(path: Path) -> tuple[Array, Labels, Labels]:
    from eventsnn.data.tables.table import read_table
    from eventsnn.data.tables.values import category

    def labels(cells: Iterable[Any]) -> Labels:
        texts = [category(str(cell)) for cell in cells]
        return list(map(int, texts)) if all(text.isdecimal() for text in texts) else texts

    fields = list(read_table(path, header=False).fields.values())
    with reading(path, "a matrix"):
        numbers, words = (np.column_stack([field.parsed[k] for field in fields]) for k in (0, 1))
        blank = np.isnan(numbers) & ~words
        top, left = _margins(numbers, words)
        # Only with labels is an empty cell 0: without, a row or column of them would be lost unseen.
        wrong = ~np.isfinite(numbers) & ~(blank & bool(left))
        wrong[:top], wrong[:, :left] = blank[:top], blank[:, :left]
        wrong[:top, :left] = False
        if wrong.any():
            k = int(np.argmax(wrong.any(0)))
            raise DataError(
                f"In column {k + 1:,}, {fields[k].first(wrong[:, k])}. Give a number there, or a neuron's name "
                "in the first row and column."
            )
        rows = labels(fields[0].cells[1:].to_pylist()) if left else []
        columns = labels(field.cells[0].as_py() for field in fields[left:]) if top else []
        return np.nan_to_num(numbers[top:, left:]), rows, columns


def _margins(numbers: Array, words: Array) -> tuple[int, int]:
    """How many of a table's first rows and columns hold labels: none, a header, or a header and a column."""
    height, width = numbers.shape
    counted = np.array_equal(numbers[0], np.arange(width))
    if height == width + 1 and (counted or words[0].all()) and not words[1:, 0].any():
        return 1, 0
    if not np.isnan(numbers[0, 0]):
        return 0, 0
    if not words[0, 1:].any():
        if words[1:, 0].all():
            raise DataError("Its rows have names, and its first row is no header. Label the columns too.")
        if not words[0, 0] and np.isnan(numbers.diagonal()).all():
            raise DataError(
                "Its diagonal is empty, so its first row could be labels or weights. Fill the diagonal with 0, "
                "or else write 'id' in the corner."
            )
    return 1, 1
