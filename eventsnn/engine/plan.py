"""A network made ready to run: all that does not depend on the input, and that threads share."""

from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.background import Noise
from eventsnn.engine.jit import aligned
from eventsnn.engine.layouts import lay_out, weights_in
from eventsnn.engine.lowering import lower
from eventsnn.engine.resting import Resting, resting
from eventsnn.engine.schedule import stages
from eventsnn.engine.step import Form
from eventsnn.engine.synapses import Sparse, padded
from eventsnn.errors import DataError, ModelError, SettingError
from eventsnn.memory import require_memory
from eventsnn.model import Conv, IntegerLIF, Network
from eventsnn.model.integer import INT32_MAX

# From so many neurons on, a population is worth kernels of its own.
LARGE = 1024
_MAX_BLOCK_STEPS = 128
_BLOCK_BYTES = 2**18
_INPUT_SHARE = 64
_BYTES_A_NEURON = 48  # at the least, for its state, its sums and its place in a queue and a log
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class Plan:
    """`block` is the number of steps that a stage runs before the next, so that its weights stay in cache."""

    def __init__(self, network: Network, dtype: np.dtype[Any]) -> None:
        neurons = sum(population.size for population in network.populations.values())
        require_memory(f"A network of {neurons:,} neurons", _BYTES_A_NEURON * neurons, "Use fewer.")
        self.dtype, self.arithmetic = dtype, network.arithmetic
        self.projections = network.projections
        self.populations = network.populations
        self.stages = stages(network)
        self.cells = {
            name: lower(network, name, dtype) for name in self.populations if name not in network.inputs
        }
        self.synapses = [lay_out(network, projection, dtype) for projection in self.projections]
        self.noises = [Noise(network, stream, dtype) for stream in range(len(network.background))]
        self.history = dict.fromkeys(self.populations, 0)
        for projection, synapses in zip(self.projections, self.synapses, strict=True):
            synapses.load(weights_in(projection, dtype))
            self.history[projection.source] = max(self.history[projection.source], synapses.longest_delay)
        self.coefficients = {
            name: self._per_lane(name, cell.coefficients) for name, cell in self.cells.items()
        }
        self.biases = {name: self._per_lane(name, cell.biases) for name, cell in self.cells.items()}
        # Only the start of an Input's bucket is ever touched.
        widest = (
            max(
                one.size // (_INPUT_SHARE if name in network.inputs else 1)
                for name, one in self.populations.items()
            )
            or 1
        )
        self.block = min(max(_BLOCK_BYTES // (widest * dtype.itemsize), 1), _MAX_BLOCK_STEPS)
        self.resting = self._resting()
        if self.resting:
            self.block = 1

    def _resting(self) -> dict[str, Resting]:
        """The populations that can be left alone while they are quiet."""
        swept = {name for stage in self.stages for name in stage.late}
        swept |= {noise.target for noise in self.noises if noise.group == 1}
        swept |= {
            projection.target
            for projection, synapses in zip(self.projections, self.synapses, strict=True)
            if not isinstance(synapses, Sparse)
        }
        names = [name for name in self.cells if name not in swept]
        return {
            name: found for name in names if (found := resting(self.cells[name], self.coefficients[name]))
        }

    def swept_form(self, name: str) -> Form:
        """The population's form, less any work that its shared coefficients make needless."""
        cell, c = self.cells[name], self.coefficients[name]["c"]
        if cell.size < LARGE or self.dtype.kind == "i" or np.ndim(c):
            return cell.form
        return replace(cell.form, offset=bool(abs(c) > 2.0**-60))

    def width(self, name: str) -> int:
        return padded(self.populations[name].size, self.dtype)

    def pad(self, name: str, values: Array) -> Array:
        """One value a lane. The lanes past the last neuron repeat it, so that they compute nothing wild."""
        lanes = aligned(self.width(name), values.dtype)
        lanes[:] = values.flat[-1]
        lanes[: self.populations[name].size] = values
        return lanes

    def _per_lane(self, name: str, parameters: dict[str, Array]) -> dict[str, Any]:
        return {
            key: values.flat[0] if values.min() == values.max() else self.pad(name, values)
            for key, values in parameters.items()
        }

    @cached_property
    def work(self) -> float:
        """Roughly the nanoseconds of one step, to tell whether threads are worth starting."""
        neurons = sum(population.size for population in self.populations.values())
        return 50 + neurons / 4 + sum(projection.values.size for projection in self.projections) / 500

    @cached_property
    def _reach(self) -> list[Array]:
        """For each projection, the sum of each target's absolute weights, or a bound on it."""
        return [
            np.resize(abs(p.values.astype(float)).sum(axis=(0, 1, 2)), p.weights.shape[1])
            if isinstance(p.weights, Conv)
            else np.asarray(abs(p.weights.astype(float)).sum(axis=0))
            for p in self.projections
        ]

    def check_sums(self, peaks: dict[str, float], state_bits: int) -> None:
        """Refuse integer input so large, by `peaks`, that a 32-bit sum could overflow."""
        for name, largest in peaks.items():
            if self.arithmetic and largest > self.arithmetic.max_input:
                raise DataError(
                    f"Input {name!r} carries a count of {largest:g}, and {self.arithmetic.target} takes at most "
                    f"{self.arithmetic.max_input} in a step. Use shorter steps, or clip the counts yourself."
                )
        bounds: dict[tuple[str, str], Any] = {}
        for projection, reach in zip(self.projections, self._reach, strict=True):
            source, key = self.populations[projection.source], (projection.target, f"x{projection.receptor}")
            peak = peaks.get(projection.source, 0)
            if isinstance(source, IntegerLIF):
                peak = source.max_spikes if source.spiking else 2 ** (state_bits - 1)
            bounds[key] = bounds.get(key, abs(self.cells[key[0]].biases[key[1]].astype(float))) + reach * peak
            if bounds[key].max() > INT32_MAX:
                raise (ModelError if isinstance(source, IntegerLIF) else DataError)(
                    f"{projection.label}: with values up to {peak:g} from {projection.source!r}, a neuron's "
                    "input could overflow its 32-bit sum. Scale the input down, or quantise to fewer bits."
                )


_plans: WeakKeyDictionary[Network, dict[np.dtype[Any], Plan]] = WeakKeyDictionary()


def resolve_dtype(network: Any, dtype: Any) -> np.dtype[Any]:
    if not isinstance(network, Network):
        raise ModelError(f"Expected an es.Network, not a {type(network).__name__}.")
    allowed = _FLOATS if network.arithmetic is None else (np.dtype(np.int32),)
    try:
        chosen = network.dtype if dtype is None else np.dtype(dtype).newbyteorder("=")
    except TypeError:
        chosen = np.dtype(object)
    if chosen not in allowed:
        raise SettingError(f"dtype is {dtype!r}. This network runs in {' or '.join(map(str, allowed))}.")
    return allowed[allowed.index(chosen)]


def plan_for(network: Network, dtype: Any) -> Plan:
    """Return the network's plan, which lives as long as the network does."""
    dtype = resolve_dtype(network, dtype)
    plans = _plans.setdefault(network, {})
    if dtype not in plans:
        plan = Plan(network, dtype)
        for synapses in plan.synapses:
            if isinstance(synapses, Sparse):
                synapses.compact()
        plans[dtype] = plan
    return plans[dtype]
