"""From raw samples to a network's input, a batch at a time."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from eventsnn.checks import Array, exact, finite
from eventsnn.compiler.random import mix
from eventsnn.data import Dataset, Splits
from eventsnn.errors import DataError, ModelError
from eventsnn.inference.sample_checks import check_values, checked_samples, values_of
from eventsnn.model import Constant, Delta, FilterBank, Latency, Network, Poisson, PopulationCode, Spikes
from eventsnn.ops.encoders import sources
from eventsnn.ops.encoders.filter_bank import BAND_LANES, EncodeSound, coefficients
from eventsnn.ops.encoders.sources import Source
from eventsnn.runtime.range_check import check_range
from eventsnn.runtime.threads import ThreadPool, thread_count


class Samples:
    """Raw samples that were checked against a network. Several Inputs take their columns in turn.

    If they are read only `once`, `raw` checks the values of each part, while it is in the cache anyway.
    """

    def __init__(self, network: Network, samples: Any, dtype: np.dtype[Any], once: bool = False) -> None:
        if not network.inputs:
            raise ModelError("The network has no Input, so it takes no samples. Use simulate with steps=.")
        if isinstance(samples, Dataset):
            raise DataError("The samples are a whole es.Dataset. Give its .x, or use evaluate.")
        self.network, self.dtype = network, dtype
        self.size = sum(network.populations[name].size for name in network.inputs)
        self.features = network.encoder.features(self.size) if network.encoder else self.size
        self.data: Any = checked_samples(network, samples, self.size, self.features)
        self.count = self.data.batch if isinstance(self.data, Spikes) else len(self.data)
        # One answer for all batches, because it decides which kernels are compiled.
        if network.encoder is None:
            self.graded = network.scaling is not None or not _binary(values_of(self.data))
        else:
            self.graded = not network.encoder.spiking or network.encoder.most > 1
        self._checks_parts = once and not isinstance(network.encoder, FilterBank)
        if not self._checks_parts:
            check_values(network, self.data, self.data)

    @cached_property
    def _band_counts(self) -> Any:
        """All of the sound as counts, which are far smaller, so that no epoch encodes it again."""
        encoder, data = self.network.encoder, self.data
        assert isinstance(encoder, FilterBank)
        if not isinstance(data, Spikes):
            return band_counts(encoder, data)
        lengths = None if data.lengths is None else data.lengths // encoder.hop
        return Spikes.from_dense(band_counts(encoder, data.to_dense(), lengths)).replace(lengths=lengths)

    def raw(self, chosen: Array | slice) -> Any:
        """The chosen samples, scaled but not encoded. Signals come as their events, so that a shift adds no edge."""
        encoder, scaling, lengths = self.network.encoder, self.network.scaling, None
        data = self._band_counts if isinstance(encoder, FilterBank) else self.data
        batch: Any = data.take(chosen) if isinstance(data, Spikes) else data[chosen]
        if self._checks_parts:
            check_values(self.network, batch, self.data)
        if isinstance(encoder, Delta) and isinstance(batch, Spikes):
            batch, lengths = batch.to_dense(), batch.lengths
        batch = batch if scaling is None else scaling(batch)
        return sources.modulated(batch, lengths, encoder) if isinstance(encoder, Delta) else batch

    def feeds(self, batch: Any, keys: Array | None = None) -> dict[str, Source]:
        """The `source` of each Input."""
        return {name: self.source(part, keys) for name, part in split_by_input(self.network, batch).items()}

    def chosen(self, numbers: Array, keys: Array) -> dict[str, Source]:
        """The `feeds` of some samples, without a copy of them where the kernels can read them as they are."""
        if self._in_place is None:
            return self.feeds(self.raw(numbers), keys)
        return {name: source.select(numbers) for name, source in self._in_place.items()}

    @cached_property
    def _in_place(self) -> dict[str, Source] | None:
        network, data = self.network, self.data
        if isinstance(network.encoder, FilterBank):
            return self.feeds(self._band_counts)
        readable = isinstance(data, Spikes) or (
            data.flags.c_contiguous and data.dtype in (bool, np.uint8, np.float32, self.dtype)
        )
        plain = network.encoder is None and network.scaling is None and len(network.inputs) == 1
        return self.feeds(data) if plain and readable else None

    def source(self, batch: Any, keys: Array | None = None) -> Source:
        """Encode what `raw` returned. `keys` gives each sample random draws of its own.

        Through the network's latency an encoder of flat samples goes on, and other input is silent.
        """
        encoder, latency = self.network.encoder, self.network.latency
        if encoder is not None and not encoder.timed:
            batch = np.asarray(batch, np.float32)
        if isinstance(encoder, Poisson | PopulationCode):
            keys = mix(np.full(len(batch), encoder.seed, np.uint32)) if keys is None else keys
            chances, peak = (
                (batch, encoder.peak) if isinstance(encoder, Poisson) else (tuning_curves(batch, encoder), 1)
            )
            return sources.from_probabilities(chances, peak, self.steps, keys)
        if isinstance(encoder, Latency):
            times = np.rint((1 - batch) * np.float32(encoder.steps - 1))
            return sources.from_times(np.where(batch > np.float32(encoder.threshold), times, -1), self.steps)
        if isinstance(encoder, Constant):
            values = batch[:, None] * np.float32(encoder.levels)
            np.rint(values, out=values)
            if self.dtype.kind == "i":
                values = values.astype(self.dtype)
            else:
                values /= np.float32(encoder.levels)
            return sources.from_frames(
                "The samples", values, self.dtype, repeated_for=self.steps, graded=True
            )
        if isinstance(batch, Spikes):
            events = sources.from_events("The samples", batch, self.dtype)
            return replace(
                events, graded=self.graded, lengths=events.lengths + latency, steps=events.steps + latency
            )
        frames = np.pad(batch, ((0, 0), (0, latency), (0, 0))) if latency else batch
        return sources.from_frames("The samples", frames, self.dtype, graded=self.graded)

    @property
    def steps(self) -> int:
        """Those of the longest sample, with the network's latency."""
        encoder: Any = self.network.encoder
        if encoder is not None and not encoder.timed:
            return int(encoder.steps) + self.network.latency
        return (
            int((self._band_counts if isinstance(encoder, FilterBank) else self.data).shape[-2])
            + self.network.latency
        )

    @property
    def counted(self) -> bool:
        """Whether `raw` gives spike counts, and not real values."""
        if not self.graded or isinstance(self.network.encoder, FilterBank):
            return True
        parts = _chunks(values_of(self.data))
        return self.network.scaling is None and not any((part % 1).any() for part in parts)

    @property
    def chunk(self) -> int:
        """How many samples to prepare at once, so that they stay in the cache."""
        values = values_of(self.data).size
        if encoder := self.network.encoder:
            values = encoder.inputs(math.prod(self.data.shape)) // getattr(encoder, "hop", 1)
        return max(int(2**20 * self.count // max(values, 1)), 1)


def check_data_range(network: Network, data: Any) -> None:
    """`check_range` for a function that takes raw samples in a `Dataset` or `Splits`, and anything else as encoded."""
    if network.scaling is not None and isinstance(
        data := data.train if isinstance(data, Splits) else data, Dataset
    ):
        check_range(network, Samples(network, data.x, np.dtype(float)).data)


def refuse_raw_samples(network: Network, inputs: Any) -> None:
    """Where encoded input is due, a table of raw samples would pass for one time series."""
    if network.encoder is None or inputs is None:
        return
    for given in inputs.values() if isinstance(inputs, Mapping) else [inputs]:
        values = given.count if isinstance(given, Spikes) else finite("The input", given, DataError)
        table = values.ndim == 2
        for part in _chunks(np.atleast_1d(values)) if table or network.encoder.spiking else ():
            if (odd := part[(part != 0) & (part != 1) if table else part % 1 != 0]).size:
                raise DataError(
                    f"The input holds {exact(odd[0])}, so it looks like raw samples and not like what "
                    f"{network.encoder!r} makes of them. If these are raw samples, pass an es.Dataset. "
                    f"Otherwise give {'whole spike counts' if network.encoder.spiking else 'the currents'} as "
                    "[batch, steps, inputs]."
                )


def tuning_curves(features: Array, code: PopulationCode) -> Array:
    """The chance that each neuron fires. Unlike a Gaussian, a triangle has the same bits on every machine."""
    places = features[:, :, None] * np.float32(code.neurons - 1)
    distances = abs(places - np.arange(code.neurons, dtype=np.float32)) / np.float32(code.width)
    return np.asarray(np.maximum(1 - distances, 0).reshape(len(features), code.inputs(features.shape[1])))


def split_by_input(network: Network, batch: Any) -> dict[str, Any]:
    """Deal the columns of an array or of `Spikes` out to the Inputs, in turn."""
    found, first, names = {}, 0, network.inputs
    for name in names:
        size = network.populations[name].size
        found[name] = batch if len(names) == 1 else _columns(batch, first, size)
        first += size
    return found


def _columns(batch: Any, first: int, size: int) -> Any:
    if not isinstance(batch, Spikes):
        return batch[..., first : first + size]
    inside = (batch.neuron >= first) & (batch.neuron < first + size)
    events = {name: getattr(batch, name)[inside] for name in ("sample", "step", "count")}
    return batch.replace(**events, neuron=batch.neuron[inside] - first, shape=(*batch.shape[:-1], size))


def _binary(values: Array) -> bool:
    if values.dtype.kind in "bu":
        return values.dtype == bool or bool(values.max(initial=0) <= 1)
    return not any(((part != 0) & (part != 1)).any() for part in _chunks(values))


def _chunks(values: Array) -> list[Array]:
    return [values] if values.size < 2**20 else np.array_split(values, min(values.size // 2**18, len(values)))


def band_counts(encoder: FilterBank, sound: Array, lengths: Array | None = None) -> Array:
    """Return uint8 counts, ``[batch, steps, bands]``, for int16 ``[batch, time, 1]`` that lasts `lengths` steps."""
    (batch, time, _), spare = sound.shape, -encoder.bands % BAND_LANES
    steps = time // encoder.hop
    counts = np.zeros((batch, steps, encoder.bands + spare), np.uint8)
    call = EncodeSound(
        sound=np.ascontiguousarray(sound, np.int16),
        lengths=np.full(batch, steps if lengths is None else lengths, np.int64),
        coefficients={name: np.pad(row, (0, spare)) for name, row in coefficients(encoder).items()},
        counts=counts,
        time=time,
        steps=steps,
        hop=encoder.hop,
        width=counts.shape[2],
    )
    with ThreadPool(thread_count(None, batch, counts.size * encoder.hop / 4)) as pool:
        pool.each(lambda k: call(k * batch // pool.size, (k + 1) * batch // pool.size))
    return np.ascontiguousarray(counts[:, :, : encoder.bands])
