"""The keys from which a run draws its background input and its neurons' noise."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import traced
from eventsnn.compiler.random import fold_in, mix
from eventsnn.ops.buffers import SAMPLE, SAMPLE_OFFSET, STEP_OFFSET, Index

# Keeps these draws apart from an encoder's that have the same key.
_SALT = 0x6A09E667


class RandomKeys(NamedTuple):
    """A sample's key is in `samples`, or else follows from the `seed` and its number."""

    cursor: Array
    seed: np.uint32
    samples: Array | None


def noise_stream(name: str) -> int:
    """A population's noise goes by its name, so that adding others does not change it."""
    return zlib.crc32(name.encode(errors="replace")) | 2**31


@traced
def stream_keys(keys: RandomKeys, stream: Any, t: Index) -> tuple[Any, Any]:
    """The keys of the sample and of its step."""
    sample, step = keys.cursor[SAMPLE], keys.cursor[STEP_OFFSET] + t
    number = (keys.cursor[SAMPLE_OFFSET] + sample).astype(np.uint32)
    key = fold_in(mix(keys.seed), number) if keys.samples is None else keys.samples[sample]
    return keys_of_step(key, stream, step)


def keys_of_step(key: Any, stream: Any, step: Any) -> tuple[Any, Any]:
    """`stream_keys` from a sample's own key, and the step's number as an int64."""
    key = fold_in(key ^ _SALT, stream)
    return key, fold_in(fold_in(key ^ _SALT, (step >> 32).astype(np.uint32)), step.astype(np.uint32))


@traced
def random_word(sample_key: Any, step_key: Any, counter: Any) -> Any:
    # With one hash, some steps would repeat the draws of others, shifted along the population.
    return mix(fold_in(sample_key, counter.astype(np.uint32)) ^ step_key)
