"""What the backward pass adds to a `Plan`, and all threads share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import aligned, lanes_of
from eventsnn.memory import require_memory
from eventsnn.ops.backward import BackwardLayout
from eventsnn.ops.convolution.backward import ConvolutionBackward
from eventsnn.ops.convolution.forward import Convolution
from eventsnn.ops.dense.backward import DenseBackward
from eventsnn.ops.dense.forward import Dense
from eventsnn.ops.layouts import Trainable
from eventsnn.ops.neurons.backward_sweep import BackwardSweep, FloatStep, SurrogateShape
from eventsnn.ops.sparse.backward import SparseBackward
from eventsnn.ops.summed.backward import SummedBackward
from eventsnn.ops.tasks import Phase
from eventsnn.runtime.plan import Plan

_MAX_SHARDS = 16


@dataclass(frozen=True)
class Wanted:
    """What to differentiate by: the weights and delays of projections, coefficients of steps, and Inputs.

    A population's `coefficients` may name its inputs, such as ``"x0"``, for the gradient of their biases, and its
    state variables, for that by their initial values.
    """

    weights: Collection[int]
    coefficients: Mapping[str, Sequence[str]]
    delays: Collection[int] = ()
    inputs: Collection[str] = ()


class BackwardPlan:
    """The backward layout of each projection, and room for the gradient of `batch_size` samples of `steps` steps.

    The batch is cut into `shards`, each with its own partial sum, and those are added in order into `total`. Their
    number depends on the sizes of the batch and the network alone, so the number of threads changes no bit.
    `weights`, `delays` and `coefficients` say where in a sum each wanted gradient lies.

    Parameters
    ----------
    plan
        It must be trainable, and the caller's own: its wanted coefficients become writable.
    surrogate, shapes
        The kind of surrogate derivative, and its `Surrogate.shapes`.
    float_synapses
        For an integer plan, the layouts that the float32 gradient goes back through.
    """

    def __init__(
        self,
        plan: Plan,
        wanted: Wanted,
        surrogate: str,
        shapes: Mapping[str, Mapping[str, float]],
        batch_size: int,
        steps: int,
        float_synapses: Sequence[Trainable] = (),
    ) -> None:
        self.plan, self.inputs, self.batch_size, self.steps = plan, wanted.inputs, batch_size, steps
        dtype = self.dtype = plan.dtype if plan.dtype.kind == "f" else np.dtype(np.float32)
        summed = {number: SummedBackward(terms) for number, terms in plan.summed}
        self.static = {
            number: _backward_layout(synapses, dtype)
            for number, synapses in enumerate(float_synapses or plan.synapses)
            if number not in summed
        }
        self.layouts = [summed.get(n) or self.static[n] for n in range(len(plan.projections))]
        # For an integer plan, the caller replaces these.
        self.float_steps = {
            name: FloatStep(cell.model, plan.coefficients[name], {}) for name, cell in plan.cells.items()
        }
        self.surrogates: dict[str, SurrogateShape] = {}
        self.sweeps: list[tuple[str, BackwardSweep]] = []  # of all tapes, by population
        self.set_surrogates(surrogate, shapes)
        for name, keys in wanted.coefficients.items():
            for key in set(keys) - set(plan.cells[name].initial):
                holder, lanes = self._holder(name, key), aligned(plan.width(name), plan.dtype)
                lanes[:], holder[key] = holder[key], lanes

        self.size = 0
        self.weights = {n: self._claim(self.layouts[n].size) for n in wanted.weights}
        self.delays = {n: self._claim(self.layouts[n].size) for n in wanted.delays}
        self.coefficients = {
            name: {key: self._claim(plan.width(name)) for key in wanted.coefficients.get(name, ())}
            for name in plan.cells
        }
        work = batch_size * steps * plan.step_nanoseconds
        # As many as keeps the cost of summing them, and of starting each, small beside the work itself.
        count = min(2 ** int(np.log2(np.clip(work / (8 * self.size + 400_000), 2, _MAX_SHARDS))), batch_size)
        require_memory("The gradient", (count + 1) * self.size * dtype.itemsize, "Use fewer synapses.")
        self.shards = aligned(count * self.size, dtype).reshape(count, self.size)
        self.total = aligned(self.size, dtype)
        self.nanoseconds = 6 * work + self.size  # roughly, of a batch

    def set_surrogates(self, kind: str, shapes: Mapping[str, Mapping[str, float]]) -> None:
        new = {
            name: SurrogateShape(kind, **{key: self.dtype.type(x) for key, x in shapes[name].items()})
            for name in self.plan.cells
        }
        for name, sweep in self.sweeps if new != self.surrogates else ():
            sweep.surrogate = new[name]
        self.surrogates = new

    def _claim(self, elements: int) -> int:
        start, lanes = self.size, lanes_of(self.dtype)
        self.size += -(-elements // lanes) * lanes
        return start

    def _holder(self, name: str, key: str) -> dict[str, Any]:
        biases = self.plan.biases[name]
        return biases if key in biases else self.plan.coefficients[name]

    def coefficient(self, name: str, key: str) -> Array:
        """The array from which the kernels read a wanted coefficient."""
        return np.asarray(self._holder(name, key)[key][: self.plan.cells[name].size])

    def coefficient_gradient(self, name: str, key: str) -> Array:
        return self.total[self.coefficients[name][key] :][: self.plan.cells[name].size]

    def unpack_gradient(self, number: int, offset: int, gradient: Array) -> Phase:
        """Tasks that copy a projection's part of the `total` into an array shaped like its values."""
        layout = self.layouts[number]
        return layout.unpack_gradient(self.total[offset : offset + layout.size], gradient)


def _backward_layout(synapses: Trainable, dtype: np.dtype[Any]) -> BackwardLayout:
    if isinstance(synapses, Convolution):
        return ConvolutionBackward(synapses, dtype)
    return DenseBackward(synapses, dtype) if isinstance(synapses, Dense) else SparseBackward(synapses)
