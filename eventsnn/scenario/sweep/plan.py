"""A sweep's runs, each named by everything that decides its result."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from eventsnn.data import Splits
from eventsnn.errors import SettingError
from eventsnn.model import Spikes, file
from eventsnn.scenario.building import load_data
from eventsnn.scenario.schema import Scenario
from eventsnn.scenario.sweep.space import UNUSED_TABLES

MAX_DATA_SETS = 32


@dataclass(frozen=True)
class Run:
    """One setting with one seed. Runs with the same `training` differ only in how they are quantised."""

    name: str
    training: str
    data: str
    setting: int
    seed: int
    tables: Mapping[str, Any]


def plan(
    scenarios: Sequence[Scenario],
    seeds: Sequence[int],
    progress: bool | None,
    announce: Callable[[str], None],
) -> tuple[list[Run], dict[str, Splits]]:
    """Return the runs, and the data sets by their content's digest.

    The scenario's own seed splits the data for all repeats. Were it split anew for each, one repeat's test samples
    would be another's validation samples, and so have a say in which setting is best.
    """
    sources = {repr(scenario.data): scenario for scenario in scenarios}
    if len(sources) > MAX_DATA_SETS:
        raise SettingError(
            f"The settings of [data] make {len(sources):,} data sets, and a sweep holds at most {MAX_DATA_SETS} "
            "in memory. Give fewer values."
        )
    data, digests = {}, {}
    for source, scenario in sources.items():
        splits = load_data(scenario, progress)
        for note in splits.notes:
            announce(note)
        digests[source] = _digest(_content(splits))
        data[digests[source]] = splits
    runs, ours = [], version("eventsnn")
    for setting, scenario in enumerate(scenarios):
        digest = digests[repr(scenario.data)]
        tables = {name: table for name, table in scenario.tables().items() if name not in UNUSED_TABLES}
        # All runs would write to the one file, and a sweep resumes by itself.
        tables["train"].pop("checkpoint", None)
        before = {name: table for name, table in tables.items() if name not in ("data", "quantize", "seed")}
        for seed in seeds:
            training = _digest([_text([ours, digest, seed, before])])
            name = _digest([_text([training, tables["quantize"]])])
            runs.append(Run(name, training, digest, setting, seed, tables | {"seed": seed}))
    return runs, data


def _content(data: Splits) -> Iterable[Any]:
    yield b"" if data.schema is None else file.to_bytes(data.schema)
    for name, part in data.parts.items():
        if part:
            events = isinstance(part.x, Spikes)
            yield _text([name, part.classes, part.x.shape, events or str(part.x.dtype)])
            yield file.to_bytes(part.x) if events else np.ascontiguousarray(part.x)
            yield np.ascontiguousarray(part.y)


def _text(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def _digest(pieces: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:16]
