"""Seeded, stratified splits."""

import numpy as np

from eventsnn.checks import Array, real_number, whole_number
from eventsnn.data.dataset import Dataset
from eventsnn.errors import SettingError

MAX_SHARE = 0.9


def hold_out(data: Dataset, share: float, seed: int, what: str) -> tuple[Dataset, Dataset | None]:
    """Return the rest, and a `share` of each class. Both keep their order; each class stays in the rest."""
    held = _drawn(data, real_number(what, share, 0, MAX_SHARE, SettingError), seed)
    return (data.take(~held), data.take(held)) if held.any() else (data, None)


def portion(data: Dataset, fraction: float, seed: int) -> Dataset:
    """Return a `fraction` of each class, and at least one sample of it."""
    fraction = real_number("The fraction of the data", fraction, 0, 1, SettingError, above=True)
    return data if fraction == 1 else data.take(~_drawn(data, 1 - fraction, seed))


def _drawn(data: Dataset, share: float, seed: int) -> Array:
    random = np.random.default_rng(whole_number("The split's seed", seed, 0, 2**32 - 1, SettingError))
    labels = data.y if data.labelled else np.zeros(len(data), int)
    return _stratified_choice(labels, round(share * len(data)), random)


def spread(data: Dataset, count: int) -> Dataset:
    """Return `count` samples, evenly spaced, so that a file sorted by class gives some of each."""
    return data if len(data) <= count else data.take(evenly(len(data), count))


def evenly(total: int, count: int) -> Array:
    """Return at most `count` evenly spaced indices below `total`."""
    count = min(count, total)
    return np.arange(count) * total // max(count, 1)


def _stratified_choice(labels: Array, count: int, random: np.random.Generator) -> Array:
    order = np.argsort(random.random(labels.size))
    # In its smallest type, NumPy sorts a label by radix.
    order = order[np.argsort(labels[order].astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")]
    sizes = np.bincount(labels)
    size, first = sizes[labels[order]], (np.cumsum(sizes) - sizes)[labels[order]]
    rank = np.arange(labels.size) - first
    # Spacing each class evenly over 0..1 makes any first stretch hold the classes in proportion.
    place = (rank + 0.5) / size
    spare = np.flatnonzero(rank < size - 1)
    held = np.zeros(labels.size, bool)
    place, lot = place[spare], random.random(spare.size)
    early = place <= (np.partition(place, count)[count] if count < spare.size else 1)
    held[order[spare[early][np.lexsort((lot[early], place[early]))[:count]]]] = True
    return held
