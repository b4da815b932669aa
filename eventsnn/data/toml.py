"""TOML files: scenarios and descriptions of targets."""

import re
import tomllib
from pathlib import Path
from typing import Any

from eventsnn.data.reading import reading
from eventsnn.errors import FileError

MAX_KEY_PARTS = 32

# tomllib's time and memory grow with the square of a dotted key's length.
_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_PART})[ \t]*+){{{MAX_KEY_PARTS}}}")


def read_toml(path: Path, kind: str, max_bytes: int) -> dict[str, Any]:
    """`kind` names what the file should be, as in ``"a scenario"``."""
    with reading(path, "valid TOML"), path.open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise FileError(f"{path} is larger than {kind} may be, {max_bytes:,} bytes. Check the path.")
    try:
        text = content.decode("utf-8-sig")
        if _LONG_KEY.search(text):
            raise ValueError(f"a dotted key has more than {MAX_KEY_PARTS} parts")
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not valid TOML: {error}. Correct it, and save it as UTF-8.") from error
