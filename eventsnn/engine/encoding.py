"""From raw samples to a network's input, a batch at a time."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, require
from eventsnn.data import Dataset
from eventsnn.engine import sources
from eventsnn.engine.randomness import mix
from eventsnn.engine.sources import Source
from eventsnn.errors import DataError, ModelError
from eventsnn.model import Network, Poisson, Spikes


class Samples:
    """Raw samples that were checked against a network. Several Inputs take their columns in turn."""

    def __init__(self, network: Network, samples: Any, dtype: np.dtype[Any]) -> None:
        if not network.inputs:
            raise ModelError("The network has no Input, so it takes no samples. Use simulate with steps=.")
        if isinstance(samples, Dataset):
            raise DataError("The samples are a whole es.Dataset. Give its .x, or use evaluate.")
        self.network, self.dtype = network, dtype
        self.size = sum(network.populations[name].size for name in network.inputs)
        self.features = network.encoder.features(self.size) if network.encoder else self.size
        self.data: Any
        if network.encoder is None:
            self.data = self._sequences(samples)
            self.count = self.data.batch if isinstance(self.data, Spikes) else len(self.data)
        else:
            self.data = self._features(samples, network.encoder.features(self.size))
            self.count = len(self.data)

    def _sequences(self, samples: Any) -> Spikes | Array:
        listed = isinstance(samples, list | tuple) and len(samples) > 0
        if listed and all(isinstance(one, Spikes) or getattr(one, "ndim", 0) == 2 for one in samples):
            samples = Spikes.stack(samples)
        data = samples if isinstance(samples, Spikes) else finite("The samples", samples, DataError)
        sources.check_size("For a network without an encoder, the input", data.shape, self.size)
        if isinstance(data, Spikes) and self.network.scaling is not None:
            raise DataError(
                "The network scales its samples, which needs dense arrays of one length, not events. "
                "Give a [samples, steps, inputs] array, or remove the scaling."
            )
        values = data.count if isinstance(data, Spikes) else data
        # One answer for all batches, because it decides which kernels are compiled.
        self.graded = self.network.scaling is not None or (
            values.dtype != bool and any(((part != 0) & (part != 1)).any() for part in _chunks(values))
        )
        return data if isinstance(data, Spikes) or data.ndim == 3 else data[None]

    def _features(self, samples: Any, features: int) -> Array:
        if isinstance(samples, Spikes):
            raise DataError("The samples are already spikes, but the network has an encoder. Use simulate.")
        data = finite("The samples", samples, DataError)
        if data.shape == (features,):
            data = data[None]
        if data.ndim < 2 or math.prod(data.shape[1:]) != features:
            raise DataError(f"The samples have shape {data.shape}. They must be [samples, {features}].")
        data = data.reshape(len(data), features)
        if self.network.scaling is None and data.size and not 0 <= data.min() <= data.max() <= 1:
            rule = "The encoder takes values in 0..1. Scale the samples, or give the network an es.Scaling."
            require("The samples", data, (data >= 0) & (data <= 1), rule, DataError)
        self.graded = False
        return data

    def raw(self, chosen: Array | slice) -> Any:
        """The chosen samples, scaled but not encoded."""
        batch: Any = self.data.take(chosen) if isinstance(self.data, Spikes) else self.data[chosen]
        return batch if self.network.scaling is None else self.network.scaling(batch)

    def feeds(self, batch: Any, keys: Array | None = None) -> dict[str, Source]:
        """The `source` of each Input."""
        found, first = {}, 0
        for name in self.network.inputs:
            size = self.network.populations[name].size
            found[name] = self.source(batch if size == self.size else _columns(batch, first, size), keys)
            first += size
        return found

    def source(self, batch: Any, keys: Array | None = None) -> Source:
        """Encode what `raw` returned. `keys` gives each sample random draws of its own."""
        encoder = self.network.encoder
        if isinstance(encoder, Poisson):
            keys = mix(np.full(len(batch), encoder.seed, np.uint32)) if keys is None else keys
            return sources.from_probabilities(batch, encoder.peak, encoder.steps, keys)
        take = sources.from_events if isinstance(batch, Spikes) else sources.from_frames
        return replace(take("The samples", batch, self.dtype), graded=self.graded)

    @property
    def counted(self) -> bool:
        """Whether `raw` gives spike counts, and not real values."""
        if not self.graded:
            return True
        values = self.data.count if isinstance(self.data, Spikes) else self.data
        return self.network.scaling is None and not any((part % 1).any() for part in _chunks(values))

    @property
    def chunk(self) -> int:
        """How many samples to prepare at once, so that memory does not grow with their number."""
        values = self.data.count.size if isinstance(self.data, Spikes) else self.data.size
        return max(int(2**23 * self.count // max(values, 1)), 64)


def _columns(batch: Any, first: int, size: int) -> Any:
    if not isinstance(batch, Spikes):
        return batch[..., first : first + size]
    inside = (batch.neuron >= first) & (batch.neuron < first + size)
    events = {name: getattr(batch, name)[inside] for name in ("sample", "step", "count")}
    return batch.replace(**events, neuron=batch.neuron[inside] - first, shape=(*batch.shape[:-1], size))


def _chunks(values: Array) -> list[Array]:
    return np.array_split(values, min(values.size // 2**20 + 1, max(len(values), 1)))
