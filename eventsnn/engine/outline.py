"""What every device needs to know of a network before it runs it."""

from functools import cached_property
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.lowering import lower
from eventsnn.errors import DataError, ModelError
from eventsnn.memory import require_memory
from eventsnn.model import Conv, IntegerLIF, Network
from eventsnn.model.integer import INT32_MAX
from eventsnn.model.timing import delay_steps

_BYTES_A_NEURON = 48  # at the least, for its state, its sums and its place in a queue and a log


class Outline:
    """`cells` are the populations that are no Input. `history` is how many past steps of each a delay reaches."""

    def __init__(self, network: Network, dtype: np.dtype[Any]) -> None:
        neurons = sum(population.size for population in network.populations.values())
        require_memory(f"A network of {neurons:,} neurons", _BYTES_A_NEURON * neurons, "Use fewer.")
        self.dtype, self.arithmetic, self.output = dtype, network.arithmetic, network.output
        self.populations, self.projections = network.populations, network.projections
        self.spiking = [name for name, population in self.populations.items() if population.spiking]
        self.cells = {
            name: lower(network, name, dtype) for name in self.populations if name not in network.inputs
        }
        self.history = dict.fromkeys(self.populations, 0)
        for edge in self.projections:
            longest = int(delay_steps(edge.delays.max(initial=0), network.dt))
            self.history[edge.source] = max(self.history[edge.source], longest)

    @cached_property
    def _reach(self) -> list[Array]:
        """For each projection, the sum of each target's absolute weights, or a bound on it."""
        return [
            np.resize(abs(p.values.astype(float)).sum(axis=(0, 1, 2)), p.weights.shape[1])
            if isinstance(p.weights, Conv)
            else np.asarray(abs(p.weights.astype(float)).sum(axis=0))
            for p in self.projections
        ]

    def check_sums(self, peaks: dict[str, float]) -> None:
        """Refuse input so large, by `peaks`, that an integer network's 32-bit sum could overflow."""
        if self.arithmetic is None:
            return
        for name, largest in peaks.items():
            if largest > self.arithmetic.max_input:
                raise DataError(
                    f"Input {name!r} carries a count of {largest:g}, and {self.arithmetic.target} takes at most "
                    f"{self.arithmetic.max_input} in a step. Use shorter steps, or clip the counts yourself."
                )
        bounds: dict[tuple[str, str], Any] = {}
        for projection, reach in zip(self.projections, self._reach, strict=True):
            source, key = self.populations[projection.source], (projection.target, f"x{projection.receptor}")
            peak = peaks.get(projection.source, 0)
            if isinstance(source, IntegerLIF):
                peak = source.max_spikes if source.spiking else 2 ** (self.arithmetic.state_bits - 1)
            bounds[key] = bounds.get(key, abs(self.cells[key[0]].biases[key[1]].astype(float))) + reach * peak
            if bounds[key].max() > INT32_MAX:
                raise (ModelError if isinstance(source, IntegerLIF) else DataError)(
                    f"{projection.label}: with values up to {peak:g} from {projection.source!r}, a neuron's "
                    "input could overflow its 32-bit sum. Scale the input down, or quantise to fewer bits."
                )
