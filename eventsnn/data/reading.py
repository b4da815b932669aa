"""What the readers of binary files share."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

from eventsnn.errors import DataError, Error, FileError

MAX_UNPACKED_BYTES = 2**32


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading `path` into an error that names it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from error
    except Error:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (OSError, EOFError, ValueError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(
            f"{path} is damaged, cut short or not {kind} ({error}). Save or copy it again."
        ) from error


def require_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise FileError(
            f"{path} claims to hold {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}. "
            "If it is not damaged, split it, or load it yourself into an es.Dataset."
        )
