"""Decoding event files, a packet at a time, so that memory does not grow with their length."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array, finite, require
from eventsnn.data.arrays import named_arrays
from eventsnn.data.events import aedat
from eventsnn.errors import DataError, FileError, UnsupportedError, install_command

PACKET = 2**16
NMNIST_SIDE = 34
MAX_HEADER_BYTES = 2**16
_EVT_SIDE = 2**11  # all that EVT's coordinates can address
# Headers of older cameras name the plugin that drove them, and no size.
_PLUGINS = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}


class Packet(NamedTuple):
    """Events, with `t` in microseconds."""

    t: Array
    x: Array
    y: Array
    on: Array


@dataclass(frozen=True)
class Decoder:
    """`sensor` is the width and height that the file states, and `usual` those of its kind of camera.

    A `free_clock` did not start with the recording.
    """

    packets: Callable[[], Iterator[Packet]]
    sensor: tuple[int, int] | None = None
    usual: tuple[int, int] | None = None
    free_clock: bool = False


def decoder_of(path: Path) -> Decoder:
    if (opener := OPENERS.get(path.suffix.lower())) is None:
        raise FileError(f"{path} is no known kind of recording. Its name must end in {', '.join(OPENERS)}.")
    if not path.stat().st_size:
        raise FileError(f"{path} is empty. Record or copy it again.")
    return opener(path)


def from_array(events: Array) -> Decoder:
    """Take a structured array, as Tonic and faery give them. A cochlea's has no ``y``."""
    names = {name.lower(): name for name in events.dtype.names or ()}
    polarity = next((name for name in ("p", "on", "polarity") if name in names), None)
    if events.ndim != 1 or not {"t", "x"} <= names.keys() or polarity is None:
        raise DataError(
            f"The events have the fields {list(names.values())} and shape {events.shape}. Give a flat structured "
            "array with the fields t, in microseconds, x, y and p."
        )
    columns = {"y": np.zeros(events.size, np.uint8)}
    for name in {"t", "x", "y", polarity} & names.keys():
        columns[name] = values = finite(f"The events' {name}", events[names[name]], DataError)
        if values.dtype.kind == "f" or values.dtype == np.uint64:
            rule = "Times are whole microseconds, and places whole pixels. Convert them."
            exact = (values % 1 == 0) & (abs(values.astype(float)) < 2**62)
            require(f"The events' {name}", values, exact, rule, DataError)
    on, t = columns[polarity], columns["t"].astype(np.int64, copy=False)
    require("The events' polarity", on, (on >= -1) & (on <= 1), "It must be 1, or else 0 or -1.", DataError)
    # These are copies, so the caller's array may change before they are read.
    order = slice(None) if (t[1:] >= t[:-1]).all() else np.argsort(t, kind="stable")
    whole = Packet(*(np.array(column[order]) for column in (t, columns["x"], columns["y"], on > 0)))

    def packets() -> Iterator[Packet]:
        for first in range(0, whole.t.size, PACKET):
            yield Packet(*(column[first : first + PACKET] for column in whole))

    return Decoder(packets)


def _records(path: Path, offset: int, dtype: Any) -> Iterator[Array]:
    with path.open("rb") as file:
        file.seek(offset)
        while (records := np.fromfile(file, dtype, PACKET)).size:
            yield records


def _require_whole(path: Path, offset: int, size: int) -> None:
    if (length := path.stat().st_size - offset) % size or length < 0:
        raise ValueError(f"its events take {max(length, 0):,} bytes, which is no multiple of {size}")
    if not length:
        raise DataError("The recording holds no events, only a header. Give one that does.")


def _nmnist(path: Path) -> Decoder:
    _require_whole(path, 0, 5)

    def packets() -> Iterator[Packet]:
        for records in _records(path, 0, (np.uint8, 5)):
            x, y, high, middle, low = records.T.astype(np.int64)
            yield Packet((high & 0x7F) << 16 | middle << 8 | low, x, y, high > 0x7F)

    return Decoder(packets, usual=(NMNIST_SIDE, NMNIST_SIDE))


def _prophesee_header(path: Path) -> tuple[str, int, tuple[int, int] | None]:
    """Return the header in lower case, its length, and the sensor's size if it tells."""
    with path.open("rb") as file:
        found = re.match(rb"(?:% (?!end\r?\n)[^\x00-\x08\n]*\n)*(?:% end\r?\n)?", file.read(MAX_HEADER_BYTES))
    if not found or not found.end():
        raise ValueError("it does not begin with Prophesee's header, whose lines start with %")
    text = found[0].decode("latin-1").lower()
    sides = [re.search(rf"\b{side}[ =](\d{{1,5}})\b", text) for side in ("width", "height")]
    if geometry := re.search(r"% geometry (\d{1,5})x(\d{1,5})", text):
        return text, found.end(), (int(geometry[1]), int(geometry[2]))
    if sides[0] and sides[1]:
        return text, found.end(), (int(sides[0][1]), int(sides[1][1]))
    return text, found.end(), None


def _dat(path: Path) -> Decoder:
    text, offset, sensor = _prophesee_header(path)
    with path.open("rb") as file:
        file.seek(offset)
        kind = tuple(file.read(2))
    _require_whole(path, offset + 2, 8)
    if kind not in ((0, 8), (12, 8)) or not re.search(r"% version 2\b", text):
        raise UnsupportedError(
            f"{path} is no DAT file of version 2 with a camera's events. Convert it to one."
        )

    def packets() -> Iterator[Packet]:
        last = wraps = 0
        for records in _records(path, offset + 2, ("<u4", 2)):
            t, place = records[:, 0].astype(np.int64), np.ascontiguousarray(records[:, 1])
            wrapped = np.diff(t, prepend=last) < -(2**31)  # 32 bits last 71 minutes
            last = int(t[-1])
            t += (wraps + (np.cumsum(wrapped) if wrapped.any() else 0)) << 32
            wraps = int(t[-1]) >> 32
            yield Packet(t, place & 0x3FFF, place >> 14 & 0x3FFF, place >= 2**28)

    return Decoder(packets, sensor)


@contextmanager
def _without_panic() -> Iterator[None]:
    """On some damaged files faery's Rust panics, which reaches Python as no ordinary exception."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise
        raise ValueError("faery cannot decode it") from error


def _faery(path: Path) -> Any:
    try:
        import faery
    except ImportError as error:
        raise UnsupportedError(f"Reading {path} needs faery. Run: {install_command('events')}") from error
    return faery


def _decoded(stream: Any) -> Iterator[Packet]:
    with _without_panic():
        for events in stream:
            if events.size:
                yield Packet(events["t"].astype(np.int64), events["x"], events["y"], events["on"])


def _evt(path: Path) -> Decoder:
    text, offset, sensor = _prophesee_header(path)
    version = re.search(r"% (?:evt ([23])\.0|format evt([23]))\b(?!\.)", text)
    if not version:
        raise UnsupportedError(f"The header of {path} names neither EVT 2.0 nor EVT 3.0. Convert it to one.")
    number = version[1] or version[2]
    _require_whole(path, offset, 4 if number == "2" else 2)
    # Where faery finds no size it takes 1280 x 720, and drops part of what lies beyond.
    with _without_panic():
        stream = _faery(path).events_stream_from_file(
            path, file_type="evt", dimensions_fallback=(_EVT_SIDE,) * 2, version_fallback=f"evt{number}"
        )
    usual = next((size for name, size in _PLUGINS.items() if f"_plugin_{name}" in text), None)
    return Decoder(partial(_decoded, stream), sensor, usual, free_clock=True)


def _aedat(path: Path) -> Decoder:
    faery = _faery(path)
    aedat.require_sound(path)
    with _without_panic():
        stream = faery.events_stream_from_file(path, file_type="aedat")
    return Decoder(partial(_decoded, stream), stream.dimensions(), free_clock=True)


OPENERS: dict[str, Callable[[Path], Decoder]] = {
    ".aedat4": _aedat,
    ".raw": _evt,
    ".dat": _dat,
    ".bin": _nmnist,
    ".npy": lambda path: from_array(named_arrays(path)["x"]),
}
