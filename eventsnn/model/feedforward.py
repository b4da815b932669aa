"""A stack of fully connected layers, ready to train."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np

from eventsnn.checks import one_of, real_number, whole_number
from eventsnn.errors import ModelError
from eventsnn.model.encoders import Encoder
from eventsnn.model.gain import input_gain
from eventsnn.model.network import Network, Population
from eventsnn.model.populations import LIF, Input
from eventsnn.model.projections import Projection

MAX_DENSE_WEIGHTS = 2**31


def feedforward(
    sizes: Sequence[int],
    *,
    encoder: Encoder | None = None,
    readout: str = "mean",
    dt: float = 1.0,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    **neuron: Any,
) -> Network:
    """Return layers named ``input``, ``hidden1``, ``hidden2``, ... and ``output``, with random float32 weights.

    Parameters
    ----------
    readout
        With ``"count"`` the output layer fires. Otherwise it is a leaky integrator, and its ``"mean"``,
        ``"peak"`` or ``"final"`` voltage is the score.
    neuron
        Arguments of `LIF`, for every layer.
    """
    if not isinstance(sizes, list | tuple | np.ndarray) or len(sizes) < 2:
        raise ModelError(
            f"feedforward sizes is {sizes!r}. Give at least the sizes of the input and the output."
        )
    dt = real_number("feedforward dt", dt, 0, above=True)
    for name in neuron:
        one_of("A keyword of feedforward", name, [field.name for field in fields(LIF)[1:]])
    populations: dict[str, Population] = {"input": Input(sizes[0])}
    populations |= {f"hidden{k}": LIF(size, **neuron) for k, size in enumerate(sizes[1:-1], 1)}
    last = LIF(sizes[-1], **neuron)
    populations["output"] = last if readout == "count" else last.replace(v_threshold=None)

    random = np.random.default_rng(whole_number("feedforward seed", seed, 0, 2**32 - 1))
    projections = []
    for source, target in pairwise(populations):
        shape = populations[source].size, populations[target].size
        whole_number(
            f"The number of weights from {source!r} to {target!r}", shape[0] * shape[1], 1, MAX_DENSE_WEIGHTS
        )
        weights = random.standard_normal(shape, np.float32) / np.float32(
            np.sqrt(shape[0]) * input_gain(populations[target], 0, dt)
        )
        projections.append(Projection(source, target, weights))
    return Network(populations, projections, dt=dt, encoder=encoder, readout=readout, classes=classes)
