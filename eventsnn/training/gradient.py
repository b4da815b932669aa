"""The gradient of a batch's loss by the parameters, on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, aligned
from eventsnn.ops.encoders.sources import Source
from eventsnn.ops.layouts import lay_out_trainable
from eventsnn.runtime.backprop import Backprop, SeparatePasses
from eventsnn.runtime.backward_plan import BackwardPlan, Wanted
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.short_term import with_factors
from eventsnn.runtime.tape import Tape, backward_calls
from eventsnn.runtime.threads import ThreadPool
from eventsnn.training.coefficients import LearnedCoefficients
from eventsnn.training.objective import Objective
from eventsnn.training.parameters import Parameters
from eventsnn.training.rounding import Rounding
from eventsnn.training.surrogates import surrogate_shapes
from eventsnn.training.transfer import Transfer
from eventsnn.training.workspace import Workspace

# Batches are loaded together while they take less than so long.
_NANOSECONDS_TOGETHER = 1e9


@dataclass(frozen=True)
class Batch:
    """Encoded samples, with a random key for each and their numbers in the data set."""

    feeds: dict[str, Source]
    keys: Array
    numbers: Array

    @cached_property
    def source(self) -> Source:
        """Any of the feeds, which agree in their lengths."""
        return next(iter(self.feeds.values()))


class BatchGradient:
    """Fills ``parameters.gradient`` for one of the batches that were loaded, of which there may be `together`.

    With a built-in loss on the scores, a round of the `phases` does that with no Python. `compute` does it for any
    loss and any parameters. With a `rounding`, the forward pass is that of its integer network.
    """

    def __init__(
        self,
        parameters: Parameters,
        objective: Objective,
        size: int,
        example: Batch,
        batch_state: Array,
        together: int,
        threads: int | None,
        dampening: float,
        rounding: Rounding | None,
    ) -> None:
        self.parameters, self.objective, self.rounding = parameters, objective, rounding
        network, settings, dtype = parameters.network, objective.settings, parameters.values.dtype
        weights, delays = (
            [number for number in range(len(network.projections)) if field in parameters.of(number)]
            for field in ("weights", "delay")
        )
        running = rounding.chip if rounding else parameters.to_network() if delays else network
        running = with_factors(running)
        plan = Plan(running, running.dtype if rounding else dtype, trainable=True)
        learned = {
            name: LearnedCoefficients(parameters, name, set(cell.coefficients), plan.projections)
            for name, cell in plan.cells.items()
            if name in network.populations
        }
        float_synapses = [
            lay_out_trainable(network, projection, dtype, rounding.dequantized(number))
            for number, projection in enumerate(plan.projections)
            if rounding
        ]
        backward = BackwardPlan(
            plan,
            Wanted(weights, {name: cells.wanted for name, cells in learned.items()}, delays),
            settings.surrogate,
            surrogate_shapes(
                network if rounding else running, plan.stages, settings, objective.units, dampening
            ),
            size,
            example.source.steps,
            float_synapses,
        )
        if rounding:
            backward.float_steps = {name: rounding.float_step(name, plan) for name in plan.cells}

        self.together = max(min(together, int(_NANOSECONDS_TOGETHER / backward.nanoseconds)), 1)
        dropped = [name for name in plan.dropouts(settings.dropout) if name in network.populations]
        backprop = self.backprop = Backprop(
            backward, example.feeds, threads, batch_state, self.together, dropped
        )
        self.pool = ThreadPool(backprop.threads)
        self.workspace = Workspace(
            backprop, network, objective, rounding.sent[network.output] if rounding else 1.0
        )
        self.transfer = Transfer(parameters, backward, learned, rounding)
        if objective.function:
            self._passes = SeparatePasses(backprop, [self.transfer.gathering])
            self._saved = aligned(self._passes.saved_words, np.int32)
        else:
            rule = backward_calls if settings.rule == "bptt" else _perceptron_calls
            self.phases = [*backprop.fused(rule), self.transfer.gathering]
            self._fused = backprop.queue(self.phases)

    def load(self, batches: Batch) -> None:
        backprop, workspace, count = self.backprop, self.workspace, len(batches.numbers)
        backprop.backward.plan.check_sums({name: feed.peak for name, feed in batches.feeds.items()})
        backprop.load(batches.feeds, batches.source.lengths, batches.keys)
        self._y, size = self.objective.y[batches.numbers], backprop.backward.batch_size
        scale, (whole, rest) = self._perceptron_scale(batches.source.steps), divmod(count, size)
        backprop.scales[:whole], backprop.scales[whole:] = scale / size, scale / max(rest, 1)
        workspace.clear()
        if not self.objective.function:
            workspace.targets[:count], workspace.weights[:count] = self.objective.targets(self._y)

    def compute(self) -> None:
        if self.objective.function:
            output = self._passes.forward(self.pool, self._saved) * self.workspace.unit
            count = len(output)
            loss, grad_output = self.objective.evaluate(output, self._y, self.backprop.lengths[:count])
            if not self._saved.size:  # The forward pass runs again, and counts again.
                self.workspace.clear()
            # As with a built-in loss, the samples' losses add up, and the reduction takes their mean.
            self.workspace.losses[0] = loss * count
            self._passes.backward(self.pool, self._saved, grad_output * count)
        else:
            self._fused.run(self.pool)
        self.transfer.gather_rest()

    def _perceptron_scale(self, steps: int) -> float:
        """From the squared error's gradient to ``outer(input rate, error)``; 1 under another rule."""
        settings, network = self.objective.settings, self.parameters.network
        if settings.rule != "perceptron":
            return 1.0
        # That step is no gradient, and so lacks the one over the current's unit that a gradient has.
        cells = network.populations[network.output]
        unit = cells.voltage_span / (float(np.mean(np.abs(cells.parameters.get("resistance", 1)))) or 1)
        return cells.size / 2 / max(steps, 1) / (unit if settings.normalize else 1)


def _perceptron_calls(tapes: Sequence[Tape]) -> list[Call]:
    """No gradient is taken: the output's error stands in for the gradient with respect to its input."""
    return [
        tape.weight_gradient(number, tape.grad_output[tape.plan.output], offset)
        for tape in tapes
        for number, offset in tape.backward.weights.items()
    ]
