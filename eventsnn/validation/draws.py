"""The engine's own random numbers, handed to Brian2 so that spikes can be compared one by one."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import Input, Network, Neurons, Rate
from eventsnn.model.projections import projection_names
from eventsnn.runtime.simulation import simulate
from eventsnn.validation.plasticity import PREFIX
from eventsnn.validation.runtime import state

_WINDOW_VALUES = 2**20


def background_counts(network: Network, batch: int, seed: int) -> Iterator[list[Array]]:
    """Yield, step after step, the spikes that each `Background` gives, ``[batch, neurons]``."""
    # Draws depend on a background's place in the list, and not on its target, weight or receptor.
    counters = {
        str(k): Rate(network.populations[part.target].size) for k, part in enumerate(network.background)
    }
    noises = [part.replace(target=str(k), weight=1, receptor=0) for k, part in enumerate(network.background)]
    counting = Network({"input": Input(1), **counters}, background=noises, dt=network.dt)
    return _recorded(counting, list(counters), batch, seed)


def draw_replays(
    network: Network, groups: Mapping[str, Any], samples: slice, seed: int
) -> Iterator[Callable[[], None]]:
    """For each population or projection that draws, yield a function that gives Brian2 the next step's numbers."""

    def replay(steps: Iterator[list[Array]], group: Any, prefix: str) -> None:
        for k, values in enumerate(next(steps)):
            state(group, f"{prefix}draw{k}")[:] = values[samples].ravel()

    names = projection_names(network.projections)
    drawers = [
        (name, cells.size, cells.definition.draws, "es_")
        for name, cells in network.populations.items()
        if isinstance(cells, Neurons)
    ] + [
        (names[k], one.projection.synapse_count, one.draws, PREFIX)
        for k, one in network.synapse_models.items()
    ]
    for name, size, draws, prefix in drawers:
        if size and (kinds := draws.values()):
            # Draws depend on the drawer's name and on their place among its draws, and not on their use.
            drawing = Neurons(size, update="\n".join(f"x{k} = {kind}()" for k, kind in enumerate(kinds)))
            alone = Network({"b" if name == "a" else "a": Input(1), name: drawing}, dt=network.dt)
            steps = _recorded(alone, [f"{name}.x{k}" for k in range(len(kinds))], samples.stop, seed)
            yield partial(replay, steps, groups[name], prefix)


def _recorded(network: Network, names: list[str], batch: int, seed: int) -> Iterator[list[Array]]:
    neurons = sum(network.populations[name.partition(".")[0]].size for name in names)
    longest, reached = max(_WINDOW_VALUES // (batch * neurons), 1), None
    for window in count(6):
        silence = np.zeros((batch, min(2**window, longest), 1), bool)
        run = simulate(network, silence, state=reached, record=names, seed=seed, progress=False)
        reached = run.state
        values = (run.traces[name] if "." in name else run.spikes[name].to_dense() for name in names)
        yield from map(list, zip(*(one.swapaxes(0, 1) for one in values), strict=True))
