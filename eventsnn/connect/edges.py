"""Connectivity that exists already: an edge list, or a NetworkX graph."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, numbers, require, unmasked
from eventsnn.connect.synapses import Shape, Synapses, assemble, checked_row_starts, checked_shape
from eventsnn.errors import ModelError
from eventsnn.model.sorting import sorted_with_order

MAX_UNSTATED = 10**7  # neurons that a few edges may imply


def from_edges(
    edges: Any,
    *,
    shape: Shape | None = None,
    names: Iterable[Any] | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: Any = None,
    delay: Any = None,
    header: bool | None = None,
    dtype: Any = "float64",
    seed: int = 0,
) -> Synapses:
    """Make a synapse of each edge. A pair of neurons may have several, each with its weight and delay.

    Parameters
    ----------
    edges
        A tuple of two arrays, ``(sources, targets)``; a pandas table; or the path of a table file.
    shape
        For ends that are indices: the numbers of sources and targets. By default a square that holds all.
    names
        For ends that are names: every neuron's, in index order. By default those that occur, sorted.
    source, target
        The columns of a table, unless they have usual names such as ``source`` and ``target``.
    weight, delay
        Any usual form, with a flat array in the order of the edges; or a column's name. By default the
        column ``weight`` or ``delay``, or else 1 and 0.
    header
        Whether a file has a header, where its first row does not tell.
    """
    if isinstance(edges, str | os.PathLike) or hasattr(edges, "columns"):
        from eventsnn.connect.tables import edge_columns

        edges, weight, delay = edge_columns(edges, source, target, weight, delay, header)
    elif not isinstance(edges, tuple) or len(edges) != 2:
        # A list of two pairs could be either two edges or two columns.
        raise ModelError(
            f"The edges are a {type(edges).__name__}. Give a tuple of two arrays, (sources, targets), "
            "a pandas table or a file. For a list of pairs, that is tuple(zip(*pairs))."
        )
    i, j = _ends("source", edges[0]), _ends("target", edges[1])
    if i.ndim != 1 or i.shape != j.shape:
        raise ModelError(
            f"The edges' ends have shapes {i.shape} and {j.shape}. Give flat arrays of one length."
        )
    labels = None
    if names is not None or i.dtype.kind not in "iuf" or j.dtype.kind not in "iuf":
        i, j, labels = _by_name(i, j, names)
        if shape not in (None, square := (len(labels), len(labels))):
            raise ModelError(f"shape is {shape}, but the edges have {square[0]:,} names. List all in names=.")
        shape = square
    shape = _fitting_shape(i, j, shape)
    weight, delay = 1.0 if weight is None else weight, 0.0 if delay is None else delay
    return replace(_sorted(i, j, shape, weight, delay, dtype, seed), names=labels)


def from_networkx(
    graph: Any, *, weight: Any = None, delay: Any = None, dtype: Any = "float64", seed: int = 0
) -> Synapses:
    """Make a neuron of each node, in the graph's order, and a synapse of each edge: two if it is undirected.

    `weight` and `delay` may also name an attribute of the edges, as they do by default where it exists.
    """
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise ModelError(f"The graph is a {type(graph).__name__}. Give a NetworkX graph.")
    index = {node: k for k, node in enumerate(graph)}
    listed = list(chain.from_iterable(graph.edges(data=True)))
    i, j = (np.fromiter(map(index.__getitem__, listed[end::3]), np.int64) for end in (0, 1))
    attributes = listed[2::3]
    back = np.flatnonzero((i != j) & (not graph.is_directed()))

    def values(name: str, value: Any) -> Any:
        if value is None and any(name in data for data in filter(None, attributes)):
            value = name
        if isinstance(value, str):
            try:
                value = [data[value] for data in attributes]
            except KeyError:
                a, b, _ = next(edge for edge in graph.edges(data=True) if value not in edge[2])
                raise ModelError(
                    f"The edge {a!r} -> {b!r} has no {value!r}. Set it on every edge, or give {name}= a number."
                ) from None
        if value is None or callable(value):
            return value
        value = finite(f"The edges' {name}", value)
        return np.concatenate([value, value[back]]) if value.shape == i.shape else value

    built = from_edges(
        (np.concatenate([i, j[back]]), np.concatenate([j, i[back]])),
        shape=(len(index), len(index)),
        weight=values("weight", weight),
        delay=values("delay", delay),
        dtype=dtype,
        seed=seed,
    )
    return replace(built, names=tuple(index))


def _ends(name: str, given: Any) -> Array:
    """Return one end of each edge: numbers, or else names."""
    ends = unmasked(f"The edges' {name}", given)
    named = ends.dtype.kind in "SU" or (
        ends.dtype == object and not all(isinstance(x, Real) for x in ends.flat)
    )
    return ends if named else numbers(f"The edges' {name}", ends)


def _by_name(i: Array, j: Array, names: Iterable[Any] | None) -> tuple[Array, Array, tuple[Any, ...]]:
    import pandas as pd

    ends = np.concatenate([i, j], dtype=object)
    if (empty := np.flatnonzero(pd.isna(ends))).size:
        raise ModelError(f"Edge {empty[0] % i.size:,} lacks an end. Fill it in, or remove the edge.")
    codes, found = pd.factorize(ends)
    if names is None:
        require_one_spelling(found)
    labels = tuple(sorted(found, key=lambda name: (type(name).__name__, name)) if names is None else names)
    index = {name: k for k, name in enumerate(labels)}
    if len(index) != len(labels):
        raise ModelError("The neurons' names hold one twice. Give each neuron its own.")
    for name in found:
        if name not in index:
            raise ModelError(f"The edges name {name!r}, which is not in names. Add it, or remove its edges.")
    places = np.array([index[name] for name in found], np.int64)[codes]
    return places[: i.size], places[i.size :], labels


def require_one_spelling(names: Iterable[Any]) -> None:
    """A slip in a name would split one neuron into two."""
    seen: dict[str, str] = {}
    for name in (name for name in names if isinstance(name, str)):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), name)
        if other != name:
            raise ModelError(
                f"The edges name both {other!r} and {name!r}. Spell them alike or, if they are two neurons, "
                "list all in names=."
            )


def _fitting_shape(i: Array, j: Array, shape: Any) -> Shape:
    ends = {"The edges' source": i, "The edges' target": j}
    if shape is None:
        largest = max(int(finite(what, end).max(initial=0)) for what, end in ends.items())
        if largest > max(MAX_UNSTATED, 100 * i.size):
            raise ModelError(
                f"An end of the {i.size:,} edges is {largest:,}, which looks like a label and not an index. "
                "List the labels in names=, or give shape= if there are so many neurons."
            )
        shape = (largest + 1,) * 2
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise ModelError(f"The edges' shape is {shape!r}. Give (sources, targets).")
    shape = checked_shape(*shape)
    for (what, end), size in zip(ends.items(), shape, strict=True):
        if end.dtype.kind == "f" or not 0 <= int(end.min(initial=0)) <= int(end.max(initial=0)) < size:
            rule = f"It must be an index in 0..{size - 1}. If the ends are labels, list them in names=."
            wide = end.astype(float)
            require(what, end, (wide >= 0) & (wide < size) & (wide == np.floor(wide)), rule)
    return int(shape[0]), int(shape[1])


def _sorted(i: Array, j: Array, shape: Shape, weight: Any, delay: Any, dtype: Any, seed: int) -> Synapses:
    bits = shape[1].bit_length()
    places, order = sorted_with_order(i.astype(np.int64, copy=False) << bits | j.astype(np.int64, copy=False))

    def in_order(name: str, value: Any) -> Any:
        if callable(value) or (array := finite(f"The edges' {name}", value)).ndim != 1:
            return value
        if array.size != i.size:
            raise ModelError(f"The edges' {name} has {array.size:,} values. Give one for each of {i.size:,}.")
        return array.take(order)

    starts = checked_row_starts(np.diff(np.searchsorted(places, np.arange(shape[0] + 1) << bits)))
    columns = places.astype(np.int32) & (1 << bits) - 1
    return assemble(shape, starts, columns, in_order("weight", weight), in_order("delay", delay), dtype, seed)
