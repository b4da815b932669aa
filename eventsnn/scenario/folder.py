"""Putting a finished result in the place of an earlier one.

A result is made elsewhere and moved in only when it is whole. Its ``summary.json`` lists its files, which is
how the next run tells them from the user's own.
"""

import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventsnn.errors import FileError
from eventsnn.files import changing, lies_inside, recover, writing
from eventsnn.report.result import PAGE, SUMMARY
from eventsnn.report.text import to_json

FAILED = "failed"


@dataclass(frozen=True)
class Result:
    """Where a run's files lie, and what its ``summary.json`` holds."""

    folder: Path
    summary: dict[str, Any]

    @property
    def passed(self) -> bool:
        return bool(self.summary["passed"])


def require_room(folder: Path, names: Iterable[str], full: bool) -> None:
    """Refuse now, and not after the training, a folder that cannot take a result with these files."""
    recover(folder)
    with writing(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        with tempfile.TemporaryFile(dir=existing) as probe:
            probe.write(b"Is the disk full?")
    if obstacle := _obstacle(folder, names, full):
        raise FileError(obstacle)


def publish(
    files: Mapping[str, bytes], summary: Mapping[str, Any], folder: Path, aside: bool = False
) -> Result:
    """Write a result to `folder`, with a summary that lists its `files`.

    One that is put `aside`, or that failed a check where an earlier one passed, goes to the subfolder ``failed``.
    One that finds a user's file in its way goes to ``result-2``, so that neither is lost.
    """
    # The page can be drawn again, so it has no digest.
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items() if name != PAGE}
    text = to_json({**summary, "files": [*sorted(files), SUMMARY], "sha256": digests}) + "\n"
    files, full = {**files, SUMMARY: text.encode()}, "exports" in summary
    with changing(folder) as write:
        aside = aside or (not summary["passed"] and bool(_summary(folder).get("passed")))
        others = (folder / f"result-{number}" for number in itertools.count(2))
        places = itertools.chain([folder / FAILED if aside else folder], others)
        place = next(place for place in places if not _obstacle(place, files, full))
        earlier = _listed(place) + (_listed(place / FAILED) if full or not _is_full(place / FAILED) else [])
        write(
            {(place / name).relative_to(folder).as_posix(): content for name, content in files.items()},
            [path.relative_to(folder).as_posix() for path in earlier if lies_inside(folder, path)],
        )
    return Result(place, json.loads(text))


def _obstacle(folder: Path, names: Iterable[str], full: bool) -> str | None:
    """What a result would destroy in `folder`, other than an earlier one that it can stand in for."""
    if not full and _is_full(folder):
        return (
            f"{folder} holds a full run, whose exports and report would not fit a newly trained network. "
            "Choose another folder with -o, or use eventsnn run to replace it all."
        )
    ours = set(_listed(folder))
    for name in names:
        places = [folder / name] * (folder / name not in ours)
        places += [folder / parent for parent in Path(name).parents if not (folder / parent).is_dir()]
        if taken := next(filter(os.path.lexists, places), None):
            return f"{taken} exists, and no earlier run wrote it. Move it, or choose another folder with -o."
    return None


def _is_full(result: Path) -> bool:
    return "exports" in _summary(result)


def _summary(result: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        summary = json.loads((result / SUMMARY).read_bytes())
        if isinstance(summary, dict) and "eventsnn" in summary and isinstance(summary.get("files"), list):
            return summary
    return {}


def _listed(result: Path) -> list[Path]:
    """The files of an earlier result, its summary first. An edited list cannot reach outside it."""
    names = [Path(name) for name in _summary(result).get("files", ()) if isinstance(name, str)]
    paths = [result / name for name in names if not name.is_absolute() and ".." not in name.parts]
    found = [path for path in paths if os.path.isfile(path) and lies_inside(result, path)]  # noqa: PTH113
    return sorted(found, key=lambda path: path.name != SUMMARY)
