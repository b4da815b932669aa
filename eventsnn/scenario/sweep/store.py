"""A sweep's folder. A run's record is written after its networks, so a run with a record is whole."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from eventsnn import __version__
from eventsnn.errors import FileError
from eventsnn.files import recover, write_atomically
from eventsnn.model import Network, file
from eventsnn.scenario.sweep.plan import Run
from eventsnn.scenario.sweep.work import Done

VERSION = 1
MARK, TABLE, RUNS, PAGE, BEST = "sweep.json", "table.csv", "runs.csv", "sweep.html", "best.toml"


class Store:
    def __init__(self, folder: Path) -> None:
        """Claim the folder, unless a sweep would overwrite something there that no sweep wrote."""
        self.folder = folder
        for place in (folder, folder / "runs", folder / "models"):
            recover(place)
        mark = _read(folder / MARK)
        if mark is not None and mark.get("format") == "eventsnn sweep":
            if mark.get("version") != VERSION:
                raise FileError(
                    f"{folder / MARK} has format version {mark.get('version')!r}, and this eventsnn reads "
                    f"{VERSION}. Upgrade eventsnn, or choose another folder with -o."
                )
            return
        for name in (MARK, TABLE, RUNS, PAGE, BEST):
            if os.path.lexists(folder / name):
                raise FileError(
                    f"{folder / name} exists, and no sweep wrote it. Move it, or choose another folder with -o."
                )
        write_atomically(folder / MARK, json.dumps({"format": "eventsnn sweep", "version": VERSION}) + "\n")

    def finished(self, run: Run) -> dict[str, Any] | None:
        """The record of a run that need not be done again: it did not fail, and its network is still there."""
        record = _read(self._record(run)) or {}
        sound = record.get("version") == VERSION and isinstance(record.get("figures"), dict)
        if sound and record.get("model") in _models(run) and (self.folder / record["model"]).is_file():
            return record
        return None

    def trained(self, run: Run) -> Network | None:
        """The float network of a run's training, if it is there, and is all that the training gives."""
        if not run.tables["train"].keys() & {"target", "bits", "scales"}:
            with suppress(FileError):
                return file.read(self.folder / _models(run)[0], Network)
        return None

    def save(self, runs: Sequence[Run], done: Done) -> dict[str, dict[str, Any]]:
        """Return the records, by name."""
        if done.trained is not None:
            write_atomically(self.folder / _models(runs[0])[0], done.trained)
        records = {}
        for run, outcome in zip(runs, done.outcomes, strict=True):
            model = _models(run)[outcome.chip is not None]
            if outcome.chip is not None:
                write_atomically(self.folder / model, outcome.chip)
            records[run.name] = {
                "version": VERSION,
                "eventsnn": __version__,
                "error": outcome.error,
                "model": model if outcome.error is None else None,
                "figures": outcome.figures,
                "seconds": round(outcome.seconds, 4),
                "scenario": tomli_w.dumps(run.tables),
            }
            write_atomically(self._record(run), json.dumps(records[run.name], indent=2) + "\n")
        return records

    def _record(self, run: Run) -> Path:
        return self.folder / "runs" / f"{run.name}.json"


def _models(run: Run) -> tuple[str, str]:
    return f"models/{run.training}.esnn", f"models/{run.name}.int.esnn"


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return None
