"""A command's INPUT, fitted to the network that is to run on it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from eventsnn.data import Dataset, load_dataset
from eventsnn.data.arrays import SUFFIXES, Samples, read_arrays
from eventsnn.data.sources import labelled
from eventsnn.data.splitting import spread
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Network, Spikes


@dataclass(frozen=True)
class Given:
    """Samples, raw or else `Spikes`. Where the file had no labels, those in `data` are zeros."""

    data: Dataset
    has_labels: bool

    @property
    def encoded(self) -> bool:
        return isinstance(self.data.x, Spikes)

    @property
    def inputs(self) -> Any:
        """What `validate`, `quantize` and `export.write` take."""
        return self.data.x if self.encoded else self.data

    def at_most(self, samples: int | None) -> "Given":
        return self if samples is None else replace(self, data=spread(self.data, samples))


def read_input(network: Network, source: str, folder: Path | None) -> tuple[Given, Given]:
    """Return the samples to calibrate on and those to test on, which are the same in a file without parts."""
    if len(network.inputs) != 1:
        raise DataError(f"INPUT feeds one Input, and this network has {len(network.inputs)}. Leave it out.")
    path = Path(source)
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        if folder is not None:
            raise SettingError(f"--data is for a built-in data set, and {source} is a file. Leave it out.")
        train, test = read_arrays(path)
    else:
        if network.encoder is None:
            raise DataError(
                f"{source} would need an encoder, and this network has none. Give an .npy or .npz file."
            )
        data = load_dataset(source, folder)
        train, test = (
            Samples(part.x, _labels(network, part)) for part in (data.train, data.test or data.train)
        )
    fitted = _fitted(network, train, source)
    return fitted, fitted if test is None else _fitted(network, test, source)


def _labels(network: Network, part: Dataset) -> Any:
    by_name = part.classes and network.classes and set(part.classes) == set(network.classes)
    return np.array(part.classes)[part.y] if by_name else part.y


def _fitted(network: Network, samples: Samples, source: str) -> Given:
    x, size = samples.x, network.populations[network.inputs[0]].size
    features = network.encoder.features(size) if network.encoder and not samples.encoded else None
    if features and (x.shape == (features,) or math.prod(x.shape[1:]) == features):
        x = x.reshape(-1, features)
    elif x.shape[-1] == size and len(x.shape) in (2, 3):
        x = (x if isinstance(x, Spikes) else Spikes.from_dense(x)).take(slice(None))
    else:
        raw = f"raw samples [samples, {features}] or " if features else ""
        raise DataError(
            f"{source} has shape {x.shape}. This network takes {raw}encoded input [batch, steps, {size}]."
        )
    if samples.labels is None:
        return Given(Dataset(x, np.zeros(x.shape[0], int)), has_labels=False)
    try:
        return Given(labelled(Samples(x, samples.labels), network.classes), has_labels=True)
    except DataError as error:
        raise DataError(f"{source} does not fit the network's classes: {error}") from error
