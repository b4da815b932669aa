"""How close each spike, and each near miss, came to its threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.analysis.replay import Window, batches
from eventsnn.checks import Array, real_number
from eventsnn.errors import SettingError, UnsupportedError
from eventsnn.inference.encoding import check_data_range
from eventsnn.model import Network
from eventsnn.model.network import refuse_plasticity


@dataclass(frozen=True, eq=False, repr=False)
class Margins:
    """One population's spikes and near misses, an entry for each.

    Attributes
    ----------
    distance
        How far the voltage was from giving one spike more or fewer, as a fraction of the way from reset to
        threshold.
    fired
        False for a near miss.
    """

    sample: Array
    step: Array
    neuron: Array
    distance: Array
    fired: Array

    def within(self, distance: float) -> tuple[int, int]:
        """Return how many spikes, and how many near misses, came so close."""
        close = self.distance <= distance
        return int((close & self.fired).sum()), int((close & ~self.fired).sum())

    def __repr__(self) -> str:
        return f"Margins({self.fired.sum():,} spikes, {(~self.fired).sum():,} near misses)"


def require_float(network: Any) -> None:
    if not isinstance(network, Network):
        raise SettingError(f"The network is a {type(network).__name__}. Give an es.Network.")
    refuse_plasticity(network, "a study of robustness")
    if network.arithmetic is not None:
        raise UnsupportedError("This network is quantised. Give the float network that it came from.")


def margins(
    network: Network, inputs: Any = None, *, near: float = 0.01, threads: int | None = None
) -> dict[str, Margins]:
    """Return the `Margins` of each spiking population, in float64.

    Parameters
    ----------
    inputs
        A `Dataset`, or what `simulate` takes. A network without an Input runs for 1,000 steps.
    near
        The largest distance at which a neuron that did not fire counts as a near miss.
    """
    require_float(network)
    near = real_number("near", near, 0, error=SettingError)
    check_data_range(network, inputs)
    names = [name for name, population in network.populations.items() if population.spiking]
    projections = [
        part.replace(weights=part.shaped(part.values.astype(float))) for part in network.projections
    ]
    network = network.replace(projections=projections)
    outputs = [f"{name}.threshold.{output}" for name in names for output in ("distance", "refractory")]
    found: dict[str, list[list[Array]]] = {name: [] for name in names}
    for batch in batches(network, inputs, threads=threads):
        given = (spikes.lengths for spikes in batch.inputs.values() if spikes.lengths is not None)
        lengths, start = next(given, np.full(len(batch.indices), batch.steps)), 0
        for window in batch.replay(network, outputs):
            steps = start + np.arange(window.steps)
            for name in names:
                distance, fired = _relative_margin(network, name, window), window[name] > 0
                place = np.nonzero((fired | (distance <= near)) & (steps < lengths[:, None])[..., None])
                found[name].append(
                    [batch.indices[place[0]], steps[place[1]], place[2], distance[place], fired[place]]
                )
            start += steps.size
    return {name: Margins(*map(np.concatenate, zip(*parts, strict=True))) for name, parts in found.items()}


def _relative_margin(network: Network, name: str, window: Window) -> Array:
    population = network.populations[name]
    drop = population.coefficients(network.dt).get("v_drop", population.voltage_span)
    margin = population.margin(window[f"{name}.threshold.distance"]) / np.where(drop > 0, drop, 1)
    return np.where(window[f"{name}.threshold.refractory"], np.inf, margin)
