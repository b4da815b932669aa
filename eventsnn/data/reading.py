"""What the readers of files share."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from tokenize import TokenError
from typing import Any, ClassVar, Self

from eventsnn.checks import one_of
from eventsnn.errors import DataError, Error, FileError, SettingError

MAX_UNPACKED_BYTES = 2**32


@dataclass(frozen=True)
class Options:
    """What a user can tell one reader."""

    subject: ClassVar[str]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        for name in keywords:
            one_of(f"A keyword for {cls.subject}", name, [field.name for field in fields(cls)], SettingError)
        return cls(**keywords)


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
