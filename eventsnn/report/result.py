"""The files of a run's result, and reading its summary back."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eventsnn.errors import FileError
from eventsnn.files import recover

SUMMARY_VERSION = 1
SUMMARY, SCENARIO, PREDICTIONS = "summary.json", "scenario.resolved.toml", "predictions.csv"
MODEL, INTEGER_MODEL, PAGE, MATERIAL = "model.esnn", "model.int.esnn", "report.html", "report.safetensors"
REMEDY = "Give a folder that eventsnn run wrote."


def read_summary(folder: Path) -> dict[str, Any]:
    """Return the summary of a full run, unless the folder's files are no longer those that it speaks of."""
    recover(folder)
    summary: dict[str, Any] = json.loads((folder / SUMMARY).read_bytes())
    if summary["version"] != SUMMARY_VERSION:
        raise FileError(f"{folder / SUMMARY} has format version {summary['version']}. Upgrade eventsnn.")
    if "exports" not in summary:
        raise FileError(f"{folder} holds a network that was only trained, and has no report. {REMEDY}")
    for name in summary["files"]:
        if name != PREDICTIONS and has_changed(folder, name, summary):
            raise FileError(
                f"{folder / name} has changed since the run, so the run's checks say nothing of it. "
                "Put it back, or run again."
            )
    return summary


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def has_changed(folder: Path, name: str, summary: Mapping[str, Any]) -> bool:
    """Whether a result's file is there, with other content than its summary records."""
    digests, path = summary.get("sha256"), folder / name
    if not isinstance(digests, dict) or name not in digests or not path.is_file():
        return False
    return bool(digest(path.read_bytes()) != digests[name])
