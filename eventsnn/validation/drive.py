"""A network's input, in a form that can be cut by sample and by step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from eventsnn.checks import Array, whole_number
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Network, Spikes
from eventsnn.model.spikes import time_slice
from eventsnn.runtime.input_checks import checked_input


@dataclass(frozen=True)
class Drive:
    """Each Input's events, ``[batch, steps, neurons]``."""

    inputs: Mapping[str, Spikes]
    batch: int
    steps: int

    @property
    def lengths(self) -> Array:
        """The steps that each sample lasts."""
        given = (spikes.lengths for spikes in self.inputs.values() if spikes.lengths is not None)
        return np.asarray(next(given, np.full(self.batch, self.steps)))

    def take(self, start: int, stop: int) -> Self:
        inputs = {name: spikes.take(slice(start, stop)) for name, spikes in self.inputs.items()}
        return type(self)(inputs, min(stop, self.batch) - start, self.steps)

    def window(self, start: int, stop: int) -> dict[str, Spikes]:
        """Return the events of steps `start` to `stop`, counted from `start`."""
        return {name: time_slice(spikes, start, stop) for name, spikes in self.inputs.items()}


def drive_of(network: Network, inputs: Any, steps: int | None) -> Drive:
    """Take what `simulate` takes. An Input that is given nothing is silent."""
    if inputs is not None and not isinstance(inputs, Mapping):
        if len(network.inputs) != 1:
            raise DataError(f"The network's Inputs are {network.inputs}. Give a dictionary of input by name.")
        inputs = {network.inputs[0]: inputs}
    given = {}
    for name, values in (inputs or {}).items():
        values = checked_input(network, name, values)
        given[name] = values if isinstance(values, Spikes) else Spikes.from_dense(values)
    shapes = {(spikes.batch, spikes.steps) for spikes in given.values()}
    if len(shapes) > 1:
        raise DataError(f"The inputs have (batch, steps) of {sorted(shapes)}. All must have the same.")
    batch, length = shapes.pop() if shapes else (1, steps)
    if length is None:
        raise SettingError("There is neither input nor steps. Give one of them.")
    if steps not in (None, length):
        raise DataError(f"steps is {steps!r}, but the input has {length}. Leave steps out.")
    drive = Drive(given, batch, whole_number("steps", length, 0, error=SettingError))
    lengths = drive.lengths if (drive.lengths < length).any() else None
    for name in network.inputs:
        shape = (batch, length, network.populations[name].size)
        spikes = given.get(name) or Spikes(step=[], neuron=[], shape=shape, lengths=lengths)
        given[name] = spikes if spikes.shape == shape else spikes.replace(shape=shape)
    return drive
