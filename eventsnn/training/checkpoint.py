"""Where a training stands, as a value that can be stored and resumed from."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eventsnn.data import Splits
from eventsnn.errors import FileError
from eventsnn.files import PathLike
from eventsnn.model import Network, file
from eventsnn.model.part import Part
from eventsnn.training import diagnosis
from eventsnn.training.history import Arrays, Record, Tally
from eventsnn.training.parameters import Parameters
from eventsnn.training.settings import Settings


@dataclass(frozen=True, eq=False)
class Checkpoint(Part):
    """All that the rest of a training depends on: batches and random draws follow from `done` and the seed.

    `kept` holds flat parameter values: the last ``"healthy"`` ones, the ``"best"`` on validation data, and
    snapshots by the number of their batch. `watched` sums the batches that are still too few for a diagnosis, and
    ``kept["watched"]`` is from before them.
    """

    fingerprint: str = ""
    done: int = 0
    state: Arrays = field(default_factory=dict)
    kept: Arrays = field(default_factory=dict)
    history: Sequence[Record] = ()
    tally: Tally = field(default_factory=Tally)
    watched: Tally = field(default_factory=Tally)
    ailing: Sequence[str] = ()
    problems: Sequence[str] = ()
    stopped: str = ""


def fingerprint(network: Network, data: Splits, settings: Settings, dtype: np.dtype[Any]) -> str:
    """A digest of all that decides the weights."""
    digest = hashlib.sha256(file.to_bytes(network))

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray):
            digest.update(repr((value.shape, value.dtype)).encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, Part | Mapping | list | tuple):
            items = file.stored_fields(value) if isinstance(value, Part) else value
            for item in items.items() if isinstance(items, Mapping) else items:
                add(item)
        else:
            digest.update(repr("function" if callable(value) else value).encode())

    # Defaults are left out, so that a setting added later does not orphan earlier checkpoints.
    defaults = vars(Settings(rule=settings.rule))
    add(
        [settings.rule, dtype.name, {k: v for k, v in vars(settings).items() if repr(v) != repr(defaults[k])}]
    )
    add([(part.x, part.y) for part in (data.train, data.validation) if part is not None])
    return digest.hexdigest()


def resume(path: PathLike, expected: str, parameters: Parameters) -> Checkpoint:
    """Read the checkpoint of this very training, or begin a new one if there is no file."""
    if not Path(path).exists():
        return Checkpoint(expected)
    found = file.read(path, Checkpoint)
    if found.fingerprint != expected:
        raise FileError(
            f"{path} is the checkpoint of another training: the network, the data or a setting differs. "
            "Use the same ones to resume it, or name another file."
        )
    try:
        sound = _fits(found, parameters)
    except (TypeError, AttributeError, LookupError, ValueError, OverflowError):
        sound = False
    if not sound:
        raise FileError(f"{path} is damaged. Delete it to train from the start.")
    return found


def _fits(point: Checkpoint, parameters: Parameters) -> bool:
    """Whether each field is of the kind and the shape that the loop takes for granted."""

    def counts(*values: Any) -> bool:
        return all(type(value) is int and 0 <= value < 2**63 for value in values)

    def reals(*values: Any) -> bool:
        return all(type(value) is float or counts(value) for value in values)

    def sums(values: Any, size: int, batches: int) -> bool:
        return bool(values.shape == (size,) and values.dtype.kind in "iuf" if batches else values == 0)

    def is_tally(one: Tally) -> bool:
        return (
            counts(one.batches, one.samples, one.steps, one.correct)
            and reals(one.loss)
            and sums(one.events, len(diagnosis.layers(parameters.network)), one.batches)
            and sums(one.norms, len(parameters.all), one.batches)
        )

    def is_record(one: Record) -> bool:
        optional = (one.accuracy, one.validation_loss, one.validation_accuracy)
        measured = (
            *one.rates.values(),
            *one.gradient_norms.values(),
            *(x for x in optional if x is not None),
        )
        return counts(one.batch) and reals(one.epoch, one.loss, *measured)

    like = dict.fromkeys(point.kept, parameters.held)
    like |= {"values": parameters.held, "mean": parameters.values, "square": parameters.values}
    arrays = {**point.kept, **point.state}
    return (
        counts(point.done)
        and point.state.keys() == {"values", "mean", "square"}
        and all(re.fullmatch("healthy|best|watched|[0-9]{1,18}", name) for name in point.kept)
        and all((one.shape, one.dtype.kind) == (like[name].shape, "f") for name, one in arrays.items())
        and all(isinstance(part, tuple) for part in (point.history, point.ailing, point.problems))
        and all(isinstance(text, str) for text in (*point.ailing, *point.problems, point.stopped))
        and all(map(is_record, point.history))
        and bool(point.history)
        and is_tally(point.tally)
        and is_tally(point.watched)
    )
