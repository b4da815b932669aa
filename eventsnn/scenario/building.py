"""The untrained network that a scenario describes for its data."""

import math

import numpy as np

from eventsnn.data import Dataset, Splits
from eventsnn.errors import DataError, SettingError
from eventsnn.model import Network, Scaling, Spikes, feedforward
from eventsnn.scenario.schema import Scenario


def build(scenario: Scenario, data: Splits) -> tuple[Network, Splits]:
    """Return the network, and the data in the shape that it takes."""
    x, labels = data.train.x, data.train.y
    if len(np.unique(labels)) < 2:
        raise DataError(f"{scenario.data.source} has fewer than two classes, so there is nothing to learn.")
    parts = vars(data).values()
    classes = data.train.classes or tuple(map(str, range(max(part.y.max() for part in parts if part) + 1)))

    encoder = None if isinstance(x, Spikes) else scenario.encoder.build()
    if encoder is None and len(x.shape) != 3:
        raise SettingError(
            f"With encoder.kind = 'none' the samples must be [samples, steps, inputs], not {x.shape}. "
            "Choose an encoder."
        )
    if encoder is not None:
        data = Splits(*(part and Dataset(part.x.reshape(len(part), -1), part.y, classes) for part in parts))
    inputs = x.shape[-1] if encoder is None else math.prod(x.shape[1:])
    options = scenario.network.model_dump()  # type: ignore[attr-defined]
    sizes = [inputs, *options.pop("hidden"), len(classes)]
    network = feedforward(sizes, encoder=encoder, classes=classes, seed=scenario.seed, **options)
    return network.replace(scaling=None if encoder is None else _scaling(data)), data


def _scaling(data: Splits) -> Scaling | None:
    """Map each feature's range in the training part to 0..1, unless all lie there already."""
    low, high = data.train.x.min(axis=0).astype(float), data.train.x.max(axis=0).astype(float)
    if low.min() < 0 or high.max() > 1:
        return Scaling(low, np.divide(1, high - low, out=np.zeros_like(low), where=high > low))
    # Without a scaling, later samples on another scale, such as pixels up to 255, are refused, not clipped.
    strays = any(part and (part.x.min() < 0 or part.x.max() > 1) for part in (data.validation, data.test))
    return Scaling(0, 1) if strays else None
