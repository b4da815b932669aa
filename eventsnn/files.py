"""Writing files so that a failure leaves the earlier file whole."""

import os
import uuid
from pathlib import Path

from eventsnn.errors import FileError, SettingError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike, what: str = "The path") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise SettingError(f"{what} is {path!r:.80}. Give text or a pathlib.Path.")
    return Path(path)


def write_atomically(path: PathLike, content: bytes | str) -> Path:
    """Replace `path` with `content` in one step, making its folder if need be. Text is written as UTF-8."""
    path = as_path(path)
    scratch = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    return path
