"""Kernels that carry numbers from one layout to another."""

from eventsnn.engine.jit import Arguments
from eventsnn.engine.kernels.buffers import load, store


def copy_planes(a: Arguments, start: int, stop: int) -> None:
    """Copy a range of ``[plane, row, column]``. The destination's columns are adjacent."""
    whole = a.columns - a.columns % a.lanes if a.source_column == 1 else 0
    for plane in range(start, stop):
        for line in range(a.rows):
            to = plane * a.destination_plane + line * a.destination_row
            origin = plane * a.source_plane + line * a.source_row
            for column in range(0, whole, a.lanes):
                store(a.destination, to + column, load(a.source, origin + column, a.lanes))
            for column in range(whole, a.columns):
                a.destination[to + column] = a.source[origin + column * a.source_column]


def pick(a: Arguments, start: int, stop: int) -> None:
    for k in range(start, stop):
        a.destination[a.to[k]] = a.source[a.origins[k]]


def scale(a: Arguments, start: int, stop: int) -> None:
    for k in range(start, stop):
        a.destination[k] = a.offsets[k] + a.factors[k] * a.source[k]
