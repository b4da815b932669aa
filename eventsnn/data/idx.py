"""IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
from pathlib import Path

import numpy as np

from eventsnn.checks import Array
from eventsnn.data.dataset import Dataset, Splits
from eventsnn.data.reading import reading, require_size
from eventsnn.errors import FileError
from eventsnn.model import Pixels

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CHUNK_BYTES = 2**20


def read_idx(path: Path) -> Array:
    """Read a plain or gzipped IDX file. Memory grows with what has arrived, never with what is claimed."""
    with reading(path, "an IDX file"), path.open("rb") as stored:
        # Some browsers unpack a download and keep its name, so the content decides.
        file = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in DTYPES or not magic[3]:
            raise ValueError(f"it begins with {magic!r}")
        dtype = np.dtype(DTYPES[magic[2]])
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist()
        size = math.prod(shape) * dtype.itemsize
        require_size(path, size)
        content = bytearray()
        while len(content) <= size and (chunk := file.read(CHUNK_BYTES)):
            content += chunk
        if len(content) != size:
            found = "more" if len(content) > size else f"{len(content):,}"
            raise ValueError(f"its header promises {size:,} bytes, and {found} follow")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def holds_idx(folder: Path) -> bool:
    return any(path.name.lower().endswith(("ubyte", "ubyte.gz")) for path in folder.iterdir())


def read_idx_folder(folder: Path) -> Splits:
    """Return the training and the test part of a folder with MNIST's file names."""
    with reading(folder, "a folder of IDX files"):
        files = sorted(path for path in folder.iterdir() if path.is_file())

    def find(part: str, kind: str) -> Path | None:
        pattern = re.compile(rf"({part})[-_]{kind}[-_.]idx\d[-_]ubyte(\.gz)?", re.IGNORECASE)
        return next((path for path in files if pattern.fullmatch(path.name)), None)

    def read(part: str) -> Dataset:
        images, labels = find(part, "images"), find(part, "labels")
        if images is None or labels is None:
            name = part.partition("|")[0] + ("-labels-idx1" if images else "-images-idx3")
            raise FileError(
                f"{folder} has no {name}-ubyte or {name}-ubyte.gz. Give the folder that holds it."
            )
        x, y = read_idx(images), read_idx(labels)
        if x.ndim < 2 or y.shape != x.shape[:1]:
            raise FileError(
                f"{images} has shape {x.shape} and {labels.name} has {y.shape}. They must hold one label for "
                "each image. Copy both again."
            )
        with reading(images, "an IDX file"):
            return Dataset(x, y)

    test = "t10k|test"
    train = read("train")
    schema = Pixels(*train.x.shape[1:]) if train.x.ndim in (3, 4) and train.x.size else None
    return Splits(train, test=read(test) if find(test, "(images|labels)") else None, schema=schema)
