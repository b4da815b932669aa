"""The HDF5 layout of the Heidelberg spiking data sets, SHD and SSC (Cramer et al. 2020)."""

import math
from typing import Any

import numpy as np

from eventsnn.checks import numbers, real_number, require
from eventsnn.data.dataset import Dataset
from eventsnn.data.events.recording import MAX_STEPS, steps_of
from eventsnn.data.reading import user_path
from eventsnn.errors import DataError, SettingError
from eventsnn.files import PathLike
from eventsnn.model import Spikes
from eventsnn.model.spikes import counted

SUFFIXES = (".h5", ".hdf5")
CHANNELS = 700
_BLOCK = 256  # samples that are read at once


def read_heidelberg(path: PathLike, *, dt: float = 1.0, duration: float | None = None) -> Dataset:
    """Read a file of the Heidelberg sets, with the spikes of its 700 channels counted in steps.

    Parameters
    ----------
    dt
        The length of a step, in ms.
    duration
        Of every sample, in ms. By default each lasts to its last spike.
    """
    from eventsnn.data import hdf5

    path, dt = user_path(path), real_number("dt", dt, 0.001, 1e12, SettingError)
    if duration is not None:
        duration = real_number("duration", duration, 0, 1e12, SettingError, above=True)
    with hdf5.opened(path, "an HDF5 file of spikes") as tree:
        times, units, labels = (_list(tree, name) for name in ("spikes/times", "spikes/units", "labels"))
        if not len(times) == len(units) == len(labels) > 0:
            raise DataError(
                f"It has {len(times):,} lists of times, {len(units):,} of units and {len(labels):,} labels. "
                "Give one of each for every sample."
            )
        classes = None
        if "keys" in tree.get("extra", ()):
            classes = [
                name.decode() if isinstance(name, bytes) else str(name)
                for name in _list(tree, "extra/keys")[:]
            ]
        samples = [
            _sample(first + k, lists, dt, duration)
            for first in range(0, len(times), _BLOCK)
            for k, lists in enumerate(
                zip(times[first : first + _BLOCK], units[first : first + _BLOCK], strict=True)
            )
        ]
        return Dataset(Spikes.stack(samples), labels[:], classes)


def _list(tree: Any, name: str) -> Any:
    for key in name.split("/"):
        tree = tree.get(key) if isinstance(tree, dict) else None
    if getattr(tree, "ndim", 0) != 1:
        raise DataError(f"It holds no list {name} of its own. Give a file such as shd_train.h5.")
    return tree


def _sample(number: int, lists: tuple[Any, Any], dt: float, duration: float | None) -> Spikes:
    what, (times, units) = f"Sample {number}", lists
    # The published times are float16 seconds, which would overflow as microseconds.
    seconds, units = (
        numbers(f"{what}: times", times, DataError).astype(float),
        numbers(what, units, DataError),
    )
    if seconds.shape != units.shape or seconds.ndim != 1:
        raise DataError(f"{what} has {seconds.size:,} times and {units.size:,} units. Give a list of each.")
    ok = (seconds >= 0) & (seconds < min(MAX_STEPS * dt / 1000, 1e9))
    require(f"{what}: times", seconds, ok, "A time is in seconds since the sample began.", DataError)
    channels = units.astype(float)
    ok = (channels >= 0) & (channels < CHANNELS) & (channels == np.floor(channels))
    require(f"{what}: units", units, ok, f"It must be a channel in 0..{CHANNELS - 1}.", DataError)
    microseconds = np.rint(seconds * 1e6).astype(np.int64)
    step = steps_of(microseconds, dt)
    steps = int(step.max(initial=0)) + 1 if duration is None else math.ceil(duration / dt - 1e-9)
    places = step * CHANNELS + units.astype(np.int64)
    return counted(places if duration is None else places[microseconds < 1000 * duration], steps, CHANNELS)
