"""Putting a finished result in the place of an earlier one.

A result is made elsewhere and moved in only when it is whole. Its ``summary.json`` lists its files, which is
how the next run tells them from the user's own.
"""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from eventsnn.errors import FileError

SUMMARY = "summary.json"
FAILED = "failed"


def require_room(folder: Path, names: Iterable[str], full: bool) -> None:
    """Refuse now, and not after the training, a folder that cannot take a result with these files."""
    with _writing(folder):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    if obstacle := _obstacle(folder, names, full):
        raise FileError(obstacle)


def _obstacle(folder: Path, names: Iterable[str], full: bool) -> str | None:
    """What a result would destroy in `folder`, other than an earlier one that it can stand in for."""
    if not full and _is_full(folder):
        return (
            f"{folder} holds a full run, whose exports and report would not fit a newly trained network. "
            "Choose another folder with -o, or use eventsnn run to replace it all."
        )
    ours = set(_listed(folder, folder))
    for name in names:
        places = [folder / name] * (name not in ours)
        places += [folder / parent for parent in Path(name).parents if not (folder / parent).is_dir()]
        if taken := next(filter(os.path.lexists, places), None):
            return f"{taken} exists, and no earlier run wrote it. Move it, or choose another folder with -o."
    return None


def _is_full(result: Path) -> bool:
    return "exports" in _summary(result)


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def publish(made: Path, folder: Path, passed: bool) -> Path:
    """Copy the result in `made` to `folder`, and return where it lies.

    One that failed a check goes to the folder ``failed`` inside it, rather than replace one that passed.
    One that finds a user's file in its way goes to ``result-2``, so that neither is lost.
    """
    if not passed and _summary(folder).get("passed"):
        folder /= FAILED
    # The summary leaves first and arrives last, so it never stands beside another run's files.
    new = sorted(files_in(made), key=lambda name: name == SUMMARY)
    beside = folder if folder.is_dir() else folder.parent
    places = itertools.chain([folder], (beside / f"result-{number}" for number in itertools.count(2)))
    folder = next(place for place in places if not _obstacle(place, new, _is_full(made)))
    superseded = _listed(folder / FAILED, folder) if _is_full(made) or not _is_full(folder / FAILED) else []
    earlier = list(dict.fromkeys([SUMMARY, *_listed(folder, folder), *superseded]))
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Inside the folder, so that every move is a rename within one file system.
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as scratch:
            arriving, leaving = Path(scratch, "new"), Path(scratch, "earlier")
            shutil.copytree(made, arriving)
            moves = [(folder / name, leaving / name) for name in earlier if (folder / name).is_file()]
            _move_all(moves + [(arriving / name, folder / name) for name in new])
    for name in earlier:
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()
    return folder


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move or none."""
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.replace(source)
        raise


def _summary(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        summary = json.loads((folder / SUMMARY).read_bytes())
        if isinstance(summary, dict) and "eventsnn" in summary and isinstance(summary.get("files"), list):
            return summary
    return {}


def _listed(result: Path, folder: Path) -> list[str]:
    """The files of an earlier `result`, named from `folder`. An edited list cannot reach outside it."""
    names = [Path(name) for name in _summary(result).get("files", ()) if isinstance(name, str)]
    return [
        (result / name).relative_to(folder).as_posix()
        for name in names
        if not name.is_absolute()
        and ".." not in name.parts
        and (result / name).is_file()
        and (result / name).resolve().is_relative_to(folder.resolve())
    ]


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"Cannot write to {folder}: {error.strerror or error}. Choose another place."
        ) from error
