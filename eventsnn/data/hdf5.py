"""HDF5 files, whose data sets can claim any size and can point into other files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from eventsnn.data.reading import reading, require_size

MAX_PACKING = 2000  # gzip reaches 1,032 to 1
MAX_DEPTH = 40
MAX_ENTRIES = 100_000


@contextmanager
def opened(path: Path, kind: str) -> Iterator[dict[str, Any]]:
    """Yield the groups as nested dictionaries of data sets, which are checked and not yet read."""
    entries = size = 0

    def walk(group: h5py.Group, depth: int) -> dict[str, Any]:
        nonlocal entries, size
        entries += len(group)
        if depth > MAX_DEPTH or entries > MAX_ENTRIES:
            raise ValueError(f"it has over {MAX_DEPTH} levels or {MAX_ENTRIES:,} entries")
        found: dict[str, Any] = {}
        for name in group:
            # A file must not make us read another.
            item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
            if isinstance(item, h5py.Group):
                found[name] = walk(item, depth + 1)
            elif not isinstance(item, h5py.Dataset) or item.external or item.is_virtual:
                raise ValueError(f"{name!r} is a link")
            else:
                found[name], size = item, size + item.nbytes
        return found

    # Given a name, HDF5 would lock the file, which fails on some network drives.
    with reading(path, kind), path.open("rb") as raw, h5py.File(raw) as file:
        tree = walk(file, 0)
        require_size(path, size)
        if size > MAX_PACKING * (stored := path.stat().st_size):
            raise ValueError(f"it claims to hold {size:,} bytes in {stored:,}")
        yield tree


def values_of(item: Any) -> Any:
    """Read a data set, or all under a group."""
    if isinstance(item, dict):
        return {name: values_of(inner) for name, inner in item.items()}
    return (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[()]
