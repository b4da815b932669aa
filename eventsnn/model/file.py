"""The stored form of a `Part`: a safetensors file whose header describes the part in JSON."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from scipy import sparse

from eventsnn.checks import Array, adopted
from eventsnn.errors import FileError
from eventsnn.files import PathLike, as_path, replacing
from eventsnn.model import other_files
from eventsnn.model.connectivity.arrays import LazyCsr
from eventsnn.model.first_fields import FIRST_FIELDS
from eventsnn.model.part import Part

VERSION = 1

Stored = TypeVar("Stored", bound=Part)


def write(part: Part, path: PathLike) -> Path:
    arrays, metadata = _serialize(part)
    with replacing(path := as_path(path)) as new:
        try:
            safetensors.numpy.save_file(arrays, new, metadata)
        except safetensors.SafetensorError:
            # It does not tell a full disk from other faults, and Python's own writing does.
            new.write_bytes(to_bytes(part))
    return path


def to_bytes(part: Part) -> bytes:
    return safetensors.numpy.save(*_serialize(part))


def digest(part: Part) -> str:
    """Equal for parts that are stored alike. It makes no copy of their arrays."""
    arrays, metadata = _serialize(part)
    found = hashlib.sha256(repr((metadata, [(one.shape, one.dtype) for one in arrays.values()])).encode())
    for array in arrays.values():
        found.update(array.data)
    return found.hexdigest()


def _serialize(part: Part) -> tuple[dict[str, Array], dict[str, str]]:
    arrays: dict[str, Array] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Part):
            described = {name: describe(item) for name, item in stored_fields(value).items()}
            return {"kind": type(value).__name__, "fields": described}
        if isinstance(value, LazyCsr):
            return describe(value.values)
        if sparse.issparse(value):
            return {"csr": describe((value.data, value.indices, value.indptr)), "shape": value.shape}
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = np.asarray(value, value.dtype.newbyteorder("="), order="C")
            return {"array": name}
        if isinstance(value, Mapping):
            return {"map": {key: describe(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return [describe(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value

    # One metadata entry, because safetensors writes several in no fixed order.
    header = json.dumps({"version": VERSION, "content": describe(part)})
    return arrays, {"eventsnn": header}


def stored_fields(part: Part) -> dict[str, Any]:
    """All the fields but those that were added to its kind later and have their defaults."""
    first = FIRST_FIELDS.get(type(part).__name__)
    return {
        field.name: getattr(part, field.name)
        for field in fields(part)
        if first is None or field.name in first or not _is_default(field, getattr(part, field.name))
    }


def _is_default(field: Field[Any], value: Any) -> bool:
    default: Any = field.default if field.default_factory is MISSING else field.default_factory()
    # A constructor may have made an array of a number.
    return value is None if default is None else np.array_equal(value, default)


def read(path: PathLike, kind: type[Stored]) -> Stored:
    """Read a part of this kind. Its constructor checks it, as it does one built in code."""
    if not os.path.isfile(as_path(path)):  # noqa: PTH113  Path's own fails on a name that is too long.
        if os.path.isdir(path):  # noqa: PTH112
            raise FileError(f"{path} is a folder. Give a file in it, such as a result folder's model.esnn.")
        raise FileError(f"There is no file {path}. Check the path.")
    try:
        with safetensors.safe_open(path, framework="numpy") as stored:
            if "eventsnn" not in (metadata := stored.metadata() or {}):
                remedy = other_files.FROM_WEIGHTS.format("safetensors")
                raise FileError(other_files.message(Path(path), "another program's safetensors file", remedy))
            header = json.loads(metadata["eventsnn"])
            if header["version"] != VERSION:
                raise FileError(
                    f"{path} has format version {header['version']!r}, and this eventsnn reads up to {VERSION}. "
                    "Upgrade eventsnn."
                )
            # Only a module that was imported has made its kinds known.
            found = header["content"]["kind"]
            if not issubclass(Part.kinds.get(found, object), kind):
                raise FileError(f"{path} holds a {found}, not a {kind.__name__}.")
            arrays = {name: adopted(stored.get_tensor(name)) for name in stored.keys()}  # noqa: SIM118
        part: Stored = _deserialize(header["content"], arrays)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error}.") from error
    except FileError:
        raise
    except Exception as error:  # A constructor may be given anything.
        raise FileError(_why_unreadable(Path(path), kind.__name__, error)) from error
    return part


def _why_unreadable(path: Path, kind: str, error: Exception) -> str:
    head = other_files.head_of(path)
    # The remedies lead to a network.
    if kind == "Network" and (known := other_files.recognised(path)):
        return known
    if other_files.is_safetensors(head) or len(head) < 9 or path.suffix.lower() == ".esnn":
        return f"{path} is damaged, cut short or not an eventsnn file ({error}). Save or copy it again."
    return f"{path} does not begin as an eventsnn file does. Give one to which a {kind} was saved."


def _deserialize(value: Any, arrays: dict[str, Array]) -> Any:
    match value:
        case {"kind": kind, "fields": described}:
            if not is_dataclass(Part.kinds.get(kind)):
                raise ValueError(f"it holds a {kind!r}, which is no kind of part")
            return Part.kinds[kind]._from_stored(
                {name: _deserialize(item, arrays) for name, item in described.items()}
            )
        case {"csr": parts, "shape": shape}:
            return sparse.csr_array(_deserialize(parts, arrays), shape=tuple(shape))
        case {"array": name}:
            # Each array serves once, so that a small file cannot describe a huge network.
            return arrays.pop(name)
        case {"map": items}:
            return {key: _deserialize(item, arrays) for key, item in items.items()}
        case list():
            return tuple(_deserialize(item, arrays) for item in value)
    return value
