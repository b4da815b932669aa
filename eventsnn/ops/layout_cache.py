"""Finding a layout again by the identity of the arrays that it was made from, which never change.

A layout lives as long as a plan uses it, or as it is the last one that was used with some living array of weights. So
a network that was changed finds those of its other projections, and a series of changes does not fill the memory.
A layout must not refer to a projection's `weights` or `delay` themselves, or neither would ever be freed.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from eventsnn.model import Projection
from eventsnn.model.connectivity.arrays import LazyCsr

_Layout = TypeVar("_Layout")


@dataclass
class _Entry:
    """Of one array. Unlike its `id`, the `number` never passes to another."""

    number: int = field(default_factory=count().__next__)
    last_used: dict[Hashable, Any] = field(default_factory=dict)


_entries: dict[int, _Entry] = {}
_layouts: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def _entry(array: Any) -> _Entry:
    if (key := id(array)) not in _entries:
        _entries[key] = _Entry()
        weakref.finalize(array, _entries.pop, key, None)
    return _entries[key]


def _ends(projection: Projection) -> Hashable:
    return projection.source, projection.target, projection.receptor


def _identity(projection: Projection) -> Hashable:
    delay = projection.delay
    lag = (
        (_entry(delay.values if isinstance(delay, LazyCsr) else delay).number,)
        if delay.shape
        else float(delay)
    )
    return _ends(projection), _entry(projection.weights).number, lag


def find_layout(
    projections: Sequence[Projection], settings: Hashable, make: Callable[[], _Layout]
) -> _Layout:
    """Return what `make` gave for the same arrays and settings, if that still lives, or else make it."""
    found: _Layout | None = _layouts.get(key := (settings, *map(_identity, projections)))
    if found is None:
        found = _layouts[key] = make()
    return found


def keep_layout(projections: Sequence[Projection], layout: Any) -> None:
    """Let it live as long as these weights do, or until they are used in another."""
    for projection in projections:
        _entry(projection.weights).last_used[_ends(projection)] = layout
