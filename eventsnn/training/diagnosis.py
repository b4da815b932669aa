"""Noticing a layer that has stopped telling samples apart, or numbers that have blown up."""

import numpy as np

from eventsnn.model import LIF, Network, Rate
from eventsnn.model.timing import refractory_steps
from eventsnn.training.history import Tally
from eventsnn.training.parameters import Parameters

SAMPLES = 32  # fewer may all be blank by chance
_SATURATED = 0.95


def layers(network: Network) -> list[str]:
    return [name for name in network.populations if name not in network.inputs]


def ailments(network: Network, tally: Tally) -> dict[str, str]:
    """What is wrong with each layer that is silent or saturated, and a remedy."""
    found = {}
    for name, events in zip(layers(network), tally.events if tally.steps else (), strict=False):
        cells = network.populations[name]
        if not events and (cells.spiking or (isinstance(cells, Rate) and cells.activation == "relu")):
            found[name] = (
                f"{name!r} is silent: it sent nothing for {tally.samples} samples. "
                "Raise its weights or bias, lower its threshold, or lower learning_rate."
            )
        elif isinstance(cells, LIF) and cells.spiking:
            interval = np.maximum(refractory_steps(cells.refractory, network.dt), 1)
            most = cells.max_spikes * cells.size * tally.steps * np.mean(1 / interval)
            if events >= _SATURATED * most:
                found[name] = (
                    f"{name!r} is saturated: it fires at {min(events / most, 1):.0%} of its highest rate. "
                    "Lower its weights or bias, raise its threshold, or lower learning_rate."
                )
    return found


def divergence(parameters: Parameters, tally: Tally) -> str:
    """Name the last layer whose gradient is not finite: the earlier ones only inherit it."""
    network = parameters.network
    broken = {
        one.owner if isinstance(one.owner, str) else network.projections[one.owner].target
        for one, norm in zip(parameters.all, tally.norms, strict=True)
        if not np.isfinite(norm)
    }
    layer = next((name for name in reversed(layers(network)) if name in broken), network.output)
    what = "gradient" if np.isfinite(tally.loss) else "loss"
    return (
        f"The {what} is no longer finite, at {layer!r}. Lower learning_rate or, in a recurrent network, "
        "steepness or the recurrent weights; check a loss of your own for a logarithm of 0."
    )
