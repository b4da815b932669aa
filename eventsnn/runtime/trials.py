"""One input and one state, repeated as the samples of a batch. Random draws differ between samples."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from eventsnn.checks import Array, adopted
from eventsnn.errors import DataError
from eventsnn.memory import require_memory
from eventsnn.model import Spikes
from eventsnn.runtime.state import State


def input_for_trials(what: str, given: Spikes | Array, trials: int) -> Spikes | Array:
    batch = given.shape[0] if len(given.shape) == 3 else 1
    if batch not in (1, trials):
        raise DataError(
            f"{what} has a batch of {batch:,}, and trials is {trials:,}. Give one sample to repeat."
        )
    batched = given if len(given.shape) == 3 or isinstance(given, Spikes) else np.asarray(given)[None]
    return given if batch > 1 else _repeated(what, batched, trials)


def state_for_trials(state: State, trials: int) -> State:
    if state.samples not in (1, trials):
        raise DataError(
            f"The state has a batch of {state.samples:,}, and trials is {trials:,}. Give the state of one sample."
        )
    if state.samples == trials:
        return state.replace(batch=trials)
    parts = {field.name: getattr(state, field.name) for field in fields(state) if field.name != "parameters"}
    repeated = {
        part: {name: _repeated(f"The state's {name}", one, trials) for name, one in values.items()}
        for part, values in parts.items()
        if isinstance(values, Mapping)
    }
    return state.replace(batch=trials, **repeated)


def _repeated(what: str, sample: Any, trials: int) -> Any:
    size = 32 * sample.step.size + 32 if isinstance(sample, Spikes) else sample.nbytes
    require_memory(f"{what}, for {trials:,} trials,", size * trials, "Run fewer at a time, with other seeds.")
    if isinstance(sample, Spikes):
        return sample.take(np.zeros(trials, np.int32))
    return adopted(np.repeat(sample, trials, axis=0))
