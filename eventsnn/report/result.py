"""The files of a run's result, and reading its summary back."""

import hashlib
import json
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
    for name, digest in dict(summary.get("sha256", {})).items():
        path = folder / name
        if name != PREDICTIONS and path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            raise FileError(
                f"{path} has changed since the run, so the run's checks say nothing of it. Put it back, or run again."
            )
    return summary
