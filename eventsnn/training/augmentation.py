"""Random changes to training samples. Each follows from the sample's key alone, so a run can be resumed."""

import math
from functools import cache
from typing import Any, cast

import numpy as np

from eventsnn.checks import Array, exact
from eventsnn.compiler.jit import Fixed
from eventsnn.compiler.random import PROBABILITY_BITS, fold_in
from eventsnn.errors import SettingError
from eventsnn.inference.encoding import Samples
from eventsnn.model import Conv, ImageLayout, Input, Spikes
from eventsnn.model.layout import renumbering
from eventsnn.ops.warp import Warp
from eventsnn.runtime.input_order import sample_layout
from eventsnn.training.settings import Settings

IN_SPACE = ("shift", "rotation", "zoom", "elastic", "flip")
IN_TIME = ("time_shift", "jitter")
BUMPS = 6  # an elastic distortion is a sum of so many bumps along each axis

# Branches of a sample's key. They lie past any step, on which the encoder branches it.
_SPACE, _TIME, _JITTER = (np.array([2**32 - 101 - k], np.uint32) for k in range(3))


def check(settings: Settings, samples: Samples) -> ImageLayout:
    """Refuse what has no meaning for these samples, and return the layout of what `Samples.raw` gives."""
    timed = isinstance(example := samples.raw(slice(1)), Spikes) or example.ndim == 3
    for name in _used(settings, IN_TIME):
        if not timed:
            raise SettingError(
                f"{name} is {getattr(settings, name):g}, but the samples have no time axis before "
                f"{samples.network.encoder!r} encodes them. Leave it out, or use shift."
            )
    if settings.jitter and not samples.counted:
        raise SettingError(
            f"jitter is {settings.jitter:g}, but it moves spikes, and the samples hold real values. "
            "Leave it out, or use time_shift."
        )
    if not _used(settings, IN_SPACE):
        return ImageLayout(1, example.shape[-1])
    layout = _layout(settings, samples, example.shape[-1])
    height, width = layout.height, layout.width
    if settings.rotation and 1 in (height, width):
        raise SettingError(
            f"rotation is {settings.rotation:g}, but the input is one line of {height * width} pixels. "
            "Give the Input a layout, or input_shape=(height, width), or leave it out."
        )
    if settings.shift >= (side := min({height, width} - {1}, default=1)):
        raise SettingError(
            f"shift is {exact(settings.shift)}, which can move all of a {height} x {width} input out of sight. "
            f"It must be below {side}."
        )
    return layout


def _used(settings: Settings, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if getattr(settings, name)]


def _layout(settings: Settings, samples: Samples, size: int) -> ImageLayout:
    network, given = samples.network, settings.input_shape
    if len(network.inputs) > 1:
        raise SettingError(
            f"{_used(settings, IN_SPACE)[0]} moves the neurons of one Input, and the network has "
            f"{len(network.inputs)}. Leave it out."
        )
    # The neurons that an encoder makes of one channel of a signal move together.
    group, known = size // samples.features, sample_layout(network)
    if given is not None:
        if not 1 <= len(given) <= 3 or math.prod(given) != samples.features:
            raise SettingError(
                f"input_shape is {given!r}. Give (height, width) or (height, width, channels), whose product "
                f"is the {samples.features} features of a sample."
            )
        height, width = (1, *given) if len(given) == 1 else given[:2]
        if known is None or (known.height, known.width) != (height, width):
            if known and (own := cast(Input, network.populations[network.inputs[0]]).layout):
                raise SettingError(f"input_shape is {given!r}, but the Input is {own}. Leave it out.")
            known = ImageLayout(height, width, math.prod(given[2:]))
    if known is not None:
        return known.replace(channels=known.channels * group)
    for part in network.projections:
        if part.source == network.inputs[0] and isinstance(part.weights, Conv):
            height, width, _ = part.weights.source_shape
            if size % (height * width) == 0:
                return ImageLayout(height, width, size // (height * width))
    side = math.isqrt(size)
    return (
        ImageLayout(side, side)
        if side * side == size == samples.features
        else ImageLayout(1, samples.features, group)
    )


def augment(batch: Any, keys: Array, settings: Settings, layout: ImageLayout) -> Any:
    """Change what `Samples.raw` returned. `layout` comes from `check`. What leaves the frame is lost."""
    if isinstance(batch, Spikes):
        return _moved(batch, keys, settings, layout) if _used(settings, IN_SPACE + IN_TIME) else batch
    if batch.ndim == 2:
        return _warp(keys, settings, layout, batch) if _used(settings, IN_SPACE) else batch
    if _used(settings, IN_SPACE):
        nearest = _warp(keys, settings, layout)
        batch = np.stack([one.take(at, axis=1) * (at >= 0) for one, at in zip(batch, nearest, strict=True)])
    if settings.jitter:
        events = _moved(Spikes.from_dense(batch), keys, settings, None)
        return events.to_dense().astype(batch.dtype)
    if settings.time_shift:
        found, steps = np.zeros_like(batch), batch.shape[1]
        for k, lag in enumerate(_whole(fold_in(keys, _TIME), settings.time_shift).clip(-steps, steps)):
            found[k, max(lag, 0) : steps + min(lag, 0)] = batch[k, max(-lag, 0) : steps - max(lag, 0)]
        return found
    return batch


def _moved(events: Spikes, keys: Array, settings: Settings, layout: ImageLayout | None) -> Spikes:
    sample, step, neuron = events.sample, events.step, events.neuron
    if layout is not None and _used(settings, IN_SPACE):
        neuron = _warp(keys, settings, layout)[sample, neuron]
    if settings.jitter:
        place = step.astype(np.uint32) * np.uint32(events.neurons) + events.neuron.astype(np.uint32)
        step = step + _whole(fold_in(fold_in(keys, _JITTER)[sample], place), settings.jitter)
    if settings.time_shift:
        step = step + _whole(fold_in(keys, _TIME), settings.time_shift)[sample]
    ends = events.steps if events.lengths is None else events.lengths[sample]
    kept = (neuron >= 0) & (step >= 0) & (step < ends)
    return events.replace(sample=sample[kept], step=step[kept], neuron=neuron[kept], count=events.count[kept])


def _uniform(words: Array) -> Array:
    """From -1 to 1, both left out."""
    top = (words >> (33 - PROBABILITY_BITS)).astype(np.float32)
    return np.asarray((top + 0.5) * 2.0 ** (2 - PROBABILITY_BITS) - 1)


def _whole(words: Array, most: float) -> Array:
    """Each whole number from ``-most`` to `most` is as likely."""
    return np.asarray(np.rint(_uniform(words) * (int(most) + 0.5)), np.int64)


@cache
def _basis(size: int, bumps: int) -> Array:
    """A constant, the distance from the middle, and smooth bumps whose squares sum to 1 at every pixel."""
    at = np.arange(size) - (size - 1) / 2
    hills = np.exp(
        -0.5 * (at * bumps / size - np.linspace(-0.5, 0.5, bumps)[:, None] * (bumps - 1)) ** 2 * 1.5
    )
    return np.vstack([np.ones(size), at, hills / np.linalg.norm(hills, axis=0)]).astype(np.float32)


def _maps(keys: Array, settings: Settings, height: int, width: int) -> Array:
    """``[samples, 2, terms, terms]``: where a pixel comes from, in the `_basis` of its row and of its column."""
    bumps = BUMPS if settings.elastic else 0
    words = fold_in(fold_in(keys, _SPACE)[:, None], np.arange(5 + 2 * bumps**2, dtype=np.uint32))
    draws = _uniform(words)
    angle, size = draws[:, 2] * math.radians(settings.rotation), 1 + draws[:, 3] * settings.zoom
    cos, sin = np.cos(angle) / size, np.sin(angle) / size
    mirror = np.where(settings.flip & (draws[:, 4] < 0), -1, 1)
    # Whole pixels keep an image sharp, if nothing else blurs it.
    sharp = settings.shift % 1 == 0 and not _used(settings, ("rotation", "zoom", "elastic"))

    maps = np.zeros((len(keys), 2, 2 + bumps, 2 + bumps), np.float32)
    maps[:, :, 0, 0] = _whole(words[:, :2], settings.shift) if sharp else draws[:, :2] * settings.shift
    maps[:, 0, 1, 0], maps[:, 0, 0, 1] = cos, -sin * mirror
    maps[:, 1, 1, 0], maps[:, 1, 0, 1] = sin, cos * mirror
    maps[:, :, 2:, 2:] = draws[:, 5:].reshape(len(keys), 2, bumps, bumps) * (settings.elastic * math.sqrt(3))
    maps[:, np.array([height, width]) == 1] = 0
    maps[:, :, 0, 0] += (height - 1) / 2, (width - 1) / 2
    return maps


def _warp(keys: Array, settings: Settings, layout: ImageLayout, images: Array | None = None) -> Array:
    """Return the warped images or, without any, the neuron that each is mapped to: -1 outside the frame."""
    last = ImageLayout(*layout.shape)  # the order that the kernel takes
    if (to_last := renumbering("The samples", layout, last)) is not None:
        back = np.argsort(to_last).astype(np.int32)
        if images is not None:
            return _warp(keys, settings, last, images[:, back])[:, to_last]
        return np.asarray(np.append(back, np.int32(-1))[_warp(keys, settings, last)[:, to_last]])
    height, width, channels = layout.shape
    maps, blend = _maps(keys, settings, height, width), images is not None
    terms = maps.shape[-1]
    found = np.empty((len(keys), layout.size), np.float32 if blend else np.int32)
    call = Warp(
        images=np.ascontiguousarray(() if images is None else images, np.float32),
        found=found,
        maps=maps,
        down=_basis(height, terms - 2),
        across=_basis(width, terms - 2),
        lines=np.empty(terms * width, np.float32),
        places=np.empty(2 * height * width, np.float32),
        padded=np.zeros((height + 3) * (width + 3) * channels, np.float32),
        height=height,
        width=width,
        channels=Fixed(channels),
        terms=Fixed(terms),
        blend=blend,
    )
    call(0, len(keys))
    return found
