"""A command's INPUT, fitted to the network that is to run on it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from eventsnn.data import Dataset, load_dataset
from eventsnn.data.arrays import SUFFIXES, Samples, read_arrays
from eventsnn.data.events.folders import event_files, is_heidelberg, read_recordings
from eventsnn.data.events.heidelberg import read_heidelberg
from eventsnn.data.idx import holds_idx
from eventsnn.data.images import files_under, is_image, read_images
from eventsnn.data.nmnist import nmnist_files, read_nmnist
from eventsnn.data.sounds import cut_note, label_in, read_sounds, sound_files
from eventsnn.data.sources import BUILT_IN, is_table, labelled
from eventsnn.data.splitting import evenly, spread
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Camera, Columns, Network, Pixels, Sound, Spikes


@dataclass(frozen=True)
class Given:
    """Samples, raw or else `Spikes`. Where the file had no labels, those in `data` are zeros.

    `files` names the file that each sample came from.
    """

    data: Dataset
    has_labels: bool
    files: tuple[str, ...] = ()

    @property
    def encoded(self) -> bool:
        return isinstance(self.data.x, Spikes)

    @property
    def inputs(self) -> Any:
        """What `validate`, `quantize` and `export.write` take."""
        return self.data.x if self.encoded else self.data

    def at_most(self, samples: int | None) -> "Given":
        if samples is None:
            return self
        files = tuple(self.files[k] for k in evenly(len(self.files), samples))
        return replace(self, data=spread(self.data, samples), files=files)


def read_input(network: Network, source: str, folder: Path | None) -> tuple[Given, Given]:
    """Return the samples to calibrate on and those to test on, which are the same in a file without parts."""
    if len(network.inputs) != 1:
        raise DataError(f"INPUT feeds one Input, and this network has {len(network.inputs)}. Leave it out.")
    path = Path(source)
    if folder is not None and source.lower() not in BUILT_IN:
        raise SettingError(f"--data is for a built-in data set, and {source} is none. Leave it out.")
    if source not in BUILT_IN and (recorded := _events(network, path)):
        return recorded, recorded
    if is_table(source):
        given = _table(network, path)
        return given, given
    if source not in BUILT_IN and (sounds := sound_files(path)):
        given = _sounds(network, path, sounds)
        return given, given
    if source not in BUILT_IN and (images := _images_at(path)):
        given = _images(network, path, images)
        return given, given
    if source not in BUILT_IN and nmnist_files(path):
        events = read_nmnist(path, dt=network.dt)
        train, test = Samples(events.x, events.y, encoded=True), None
    elif path.suffix.lower() in SUFFIXES and not path.is_dir():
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


def _events(network: Network, path: Path) -> Given | None:
    """Recordings, binned as those that the network was trained on."""
    camera = network.schema if isinstance(network.schema, Camera) else None
    if is_heidelberg(path):
        data = read_heidelberg(path, dt=network.dt, duration=camera.duration if camera else None)
        return _fitted(network, Samples(data.x, _labels(network, data), encoded=True), str(path))
    if camera is None or not (found := event_files(path)):
        return None
    folders = [file.absolute().parent.name for file in found]
    known = set(folders) <= set(network.classes or ())
    files = tuple(file.relative_to(path).as_posix() if path.is_dir() else file.name for file in found)
    x = read_recordings(found, camera, network.dt)
    return Given(Dataset(x, folders if known else np.zeros(len(found), int), network.classes), known, files)


def _table(network: Network, path: Path) -> Given:
    from eventsnn.data.tables.loading import read_samples

    columns = network.schema
    if not isinstance(columns, Columns):
        if network.encoder is None:
            raise DataError(
                f"{path} would need an encoder, and this network has none. Give an .npy or .npz file."
            )
        count = network.encoder.features(network.populations[network.inputs[0]].size)
        columns = Columns.numbered(count)
    outputs = network.populations[network.output].size
    x, y, notes = read_samples(path, columns, network.classes or list(map(str, range(outputs))))
    for note in notes:
        typer.echo(note, err=True)
    return Given(Dataset(x, np.zeros(len(x), int) if y is None else y, network.classes), y is not None)


def _images_at(path: Path) -> list[Path]:
    return list(filter(is_image, files_under(path) if path.is_dir() and not holds_idx(path) else [path]))


def _images(network: Network, path: Path, images: list[Path]) -> Given:
    if not isinstance(network.schema, Pixels):
        raise DataError(
            f"{path} holds images, and this network was not trained on any. Give its kind of data."
        )
    x = np.divide(read_images(images, network.schema), 255, dtype=np.float32)
    folders = [image.absolute().parent.name for image in images]
    known = set(folders) <= set(network.classes or ())
    files = tuple(image.relative_to(path).as_posix() if path.is_dir() else image.name for image in images)
    return Given(Dataset(x, folders if known else np.zeros(len(x), int), network.classes), known, files)


def _sounds(network: Network, path: Path, sounds: list[Path]) -> Given:
    if not isinstance(sound := network.schema, Sound):
        raise DataError(
            f"{path} holds sound, and this network was not trained on any. Give its kind of data."
        )
    x, cut = read_sounds(sounds, sound)
    for note in cut_note(cut, sound):
        typer.echo(note, err=True)
    places = [file.relative_to(path if path.is_dir() else path.parent) for file in sounds]
    labels = [
        label_in(place, sound.pattern) if sound.pattern else file.absolute().parent.name
        for file, place in zip(sounds, places, strict=True)
    ]
    known = set(labels) <= set(network.classes or ())
    files = tuple(place.as_posix() for place in places)
    return Given(Dataset(x, labels if known else np.zeros(len(x), int), network.classes), known, files)


def _labels(network: Network, part: Dataset) -> Any:
    by_name = part.classes and network.classes and set(part.classes) == set(network.classes)
    return np.array(part.classes)[part.y] if by_name else part.y


def _fitted(network: Network, samples: Samples, source: str) -> Given:
    x, size = samples.x, network.populations[network.inputs[0]].size
    features = network.encoder.features(size) if network.encoder and not samples.encoded else None
    timed = bool(features and network.encoder and network.encoder.timed)
    if timed and x.shape[-1] == features and x.ndim in (2, 3):
        x = x.reshape(-1, *x.shape[-2:])
    elif features and not timed and (x.shape == (features,) or math.prod(x.shape[1:]) == features):
        x = x.reshape(-1, features)
    elif x.shape[-1] == size and len(x.shape) in (2, 3):
        x = (x if isinstance(x, Spikes) else Spikes.from_dense(x)).take(slice(None))
    else:
        raw = f"raw samples [samples, {'time, ' * timed}{features}] or " if features else ""
        raise DataError(
            f"{source} has shape {x.shape}. This network takes {raw}encoded input [batch, steps, {size}]."
        )
    if samples.labels is None:
        return Given(Dataset(x, np.zeros(x.shape[0], int)), has_labels=False)
    try:
        return Given(labelled(Samples(x, samples.labels), network.classes), has_labels=True)
    except DataError as error:
        raise DataError(f"{source} does not fit the network's classes: {error}") from error
