"""One sample's tape, and the calls that take a gradient back through it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, Fixed, aligned, lanes_of
from eventsnn.ops import control
from eventsnn.ops.backward import Accumulator, GradientPair
from eventsnn.ops.buffers import Rows
from eventsnn.ops.constant_input import ConstantInputGradient, RunForGroup
from eventsnn.ops.delay_gradient import TimeDerivative
from eventsnn.ops.encoders.sources import Source
from eventsnn.ops.neurons.backward_sweep import BackwardSweep, SoftmaxGradient, TakeInitialGradient
from eventsnn.ops.neurons.sweep import StepContext
from eventsnn.ops.tape_copy import CopyGradient, CopyTape, WriteOutput
from eventsnn.runtime.backward_plan import BackwardPlan
from eventsnn.runtime.program import Program
from eventsnn.runtime.schedule import Stage
from eventsnn.runtime.stage_calls import replay_calls
from eventsnn.runtime.summed import summed_inputs
from eventsnn.runtime.summed_gradient import summed_gradient_calls


class Tape:
    """A program that keeps the state, input and events of every step, with room for the gradients with respect to them.

    Every call here runs over all the steps of the sample that the program's cursor is at.

    Attributes
    ----------
    grad_output
        The gradient with respect to what each population sent. A loss starts it at the network's output.
    dropout, loss
        For the caller to add to: calls that fill ``program.keep``, and calls that run just before the backward pass.
    grad_penalties
        For the caller to add to: a gradient with respect to what a population sent that is the same at every step.
    """

    def __init__(
        self,
        backward: BackwardPlan,
        feeds: Mapping[str, Source],
        keys: Array,
        shard: Array,
        dropped: Collection[str],
    ) -> None:
        """`shard` holds the place in the shards at which the present one starts."""
        self.backward, self.plan = backward, backward.plan
        plan, dtype, steps = self.plan, backward.dtype, max(backward.steps, 1)
        dropout_mask = {name: aligned(plan.width(name), dtype) for name in dropped}
        self.program = Program(plan, feeds, tape=steps, dropout_mask=dropout_mask, keys=keys)
        earlier = len(self.program.begin)
        self.program.start_from(None, {})
        self._initialisation = self.program.begin[earlier:]
        self.shard = shard
        self.dropout: list[Call] = []
        self.loss: list[Call] = []
        self.grad_penalties: dict[str, Array] = {}
        self.grad_output = {
            name: Rows.of(steps, plan.width(name), dtype)
            for name in {*plan.cells, *backward.inputs, plan.output}
        }
        models = {name: step.model for name, step in backward.float_steps.items()}
        self.grad_state = {
            name: {key: aligned(plan.width(name), dtype) for key in model.variables}
            for name, model in models.items()
        }
        # The gradient of an input replaces it on the tape, unless a second sweep of the step still needs it.
        self.grad_inputs = {
            name: {
                key: rows._replace(data=rows.data.view(dtype))
                for key, rows in sums.items()
                if key in models[name].inputs
            }
            for name, sums in self.program.sums.items()
        }
        for name in (name for stage in plan.stages for name in stage.split_updates):
            self.grad_inputs[name] |= {
                key: Rows.of(steps, plan.width(name), dtype) for key in self._jumps(name)
            }

    def _jumps(self, name: str) -> list[str]:
        """The inputs of a population that add to its state."""
        return [f"x{k}" for k in self.plan.populations[name].jumps if f"x{k}" in self.grad_inputs[name]]

    def forward_calls(self) -> list[Call]:
        program = self.program
        steps = control.Repeat(body=CallTable(program.body), stride=self.plan.block)
        return [*self.dropout, *program.begin, steps]

    def output_call(self) -> WriteOutput:
        name = self.plan.output
        return WriteOutput(**self._in_batch(name), queue=self.program.queues[name])

    def gradient_call(self, name: str, drains: bool) -> CopyGradient:
        return CopyGradient(**self._in_batch(name), rows=self.grad_output[name], drains=drains)

    def _in_batch(self, name: str) -> dict[str, Any]:
        """Where a sample lies in a population's ``[batch, steps, neurons]`` array, which is bound later."""
        size, batch = self.plan.populations[name].size, np.zeros(0, self.backward.dtype)
        return {
            "batch": batch,
            "row_size": self.backward.steps * size,
            "size": size,
            "cursor": self.program.cursor,
        }

    def _buffers(self) -> Iterator[tuple[Array, int, Array | None]]:
        """What is saved: each array, its elements a step, and the sizes of its buckets if it has any."""
        program = self.program
        for name, queue in program.queues.items():
            if name in program.feeds and name not in program.constant_inputs:
                yield queue.sizes, 1, None
                yield queue.neurons, queue.stride, queue.sizes
                if queue.graded:
                    yield queue.values, queue.stride, queue.sizes
        for sums in program.sums.values():
            yield from ((rows.data, rows.stride, None) for rows in sums.values())

    def copy_calls(self, saves: bool) -> list[CopyTape]:
        """Calls that save the tape in the sample's row of an int32 array, or restore it from there."""
        calls, offset, lanes, nothing = [], 0, lanes_of(np.int32), np.zeros(0, np.int32)
        for data, stride, sizes in self._buffers():
            words = data.itemsize // 4
            call = CopyTape(
                batch=nothing,
                row_size=0,
                cursor=self.program.cursor,
                saves=saves,
                offset=offset,
                data=data.view(np.int32),
                stride=stride * words,
                ragged=sizes is not None,
                sizes=nothing if sizes is None else sizes,
                event_words=words,
                # Only a bucket has room for a vector that overshoots.
                lanes=Fixed(math.gcd(lanes, stride * words) if sizes is None else lanes),
            )
            calls.append(call)
            offset += -(-self.program.tape * call.stride // lanes) * lanes
        for call in calls:
            call.row_size = offset
        return calls

    def replay_calls(self) -> list[Call]:
        """Calls that complete a restored tape.

        Only the Inputs' events and the neurons' summed inputs are saved: the states follow from those sooner than
        they would come from memory. A constant Input's queue holds a group of samples, and is fed again.
        """
        program, group = self.program, self.plan.constant_group
        feeds = [
            RunForGroup(
                group=CallTable([program.feeds[name]]),
                each=CallTable([]),
                cursor=program.cursor,
                group_size=group,
            )
            for name in program.constant_inputs
        ]
        sweeps = [call for stage in self.plan.stages for call in replay_calls(program, stage, program.keys)]
        return [*self.dropout, *self._initialisation, *feeds, *sweeps]

    def _total(self, offset: int) -> Accumulator:
        return Accumulator(self.backward.shards, self.shard, offset)

    def grad_target(self, number: int) -> Rows:
        projection = self.plan.projections[number]
        return self.grad_inputs[projection.target][f"x{projection.receptor}"]

    def sweep(self, name: str, commits: bool) -> Call:
        program, step, grad_inputs = self.program, self.backward.float_steps[name], self.grad_inputs[name]
        offsets = self.backward.coefficients[name]
        sweep = BackwardSweep(
            model=step.model,
            context=StepContext.of(name, step.model, self.plan.dt, program.keys),
            coefficients=step.coefficients,
            units=step.units,
            surrogate=self.backward.surrogates[name],
            state=program.state[name],
            inputs=program.sums[name],
            dropout_mask=program.dropout_mask.get(name),
            grad_output=self.grad_output[name],
            grad_penalty=self.grad_penalties.get(name),
            grad_state=self.grad_state[name],
            grad_inputs=grad_inputs if commits else {key: grad_inputs[key] for key in self._jumps(name)},
            wanted={key: self._total(offsets[key]) for key in offsets if key not in self.grad_state[name]},
            commits=commits,
            lanes=program.lanes,
        )
        self.backward.sweeps.append((name, sweep))
        return sweep

    def softmax(self, name: str) -> Call:
        size, queue = self.plan.cells[name].size, self.program.queues[name]
        return SoftmaxGradient(queue=queue, grad_output=self.grad_output[name], size=size)

    def summed(self, stage: Stage) -> list[Call]:
        calls, offsets = [], self.backward.weights
        for one in summed_inputs(self.program, stage):
            total = self._total(offsets[one.number]) if one.number in offsets else None
            calls += summed_gradient_calls(one, self.grad_inputs, self.grad_state, total)
        return calls

    def closing_calls(self) -> list[Call]:
        """After the last sweep, add up the gradients of the initial state, the weights and the delays."""
        backward = self.backward
        calls: list[Call] = [
            TakeInitialGradient(
                grad_state=values,
                size=values.size,
                total=self._total(offsets.get(key, 0)),
                wanted=key in offsets,
            )
            for name, offsets in backward.coefficients.items()
            for key, values in self.grad_state[name].items()
        ]
        calls += [
            self.weight_gradient(n, self.grad_target(n), offset)
            for n, offset in backward.weights.items()
            if n in backward.static  # That of summed terms is added up step by step.
        ]
        for number, offset in backward.delays.items():
            # A delay's gradient is its weight times what the weight's gradient would gain from a later arrival.
            grad_target = self.grad_target(number)
            slopes = Rows.of(self.program.tape, grad_target.stride, self.plan.dtype)
            calls.append(TimeDerivative(grad_target=grad_target, slopes=slopes, lanes=self.program.lanes))
            calls.append(self.weight_gradient(number, slopes, offset))
        return calls

    def weight_gradient(self, number: int, grad_target: Rows, offset: int) -> Call:
        program, layout = self.program, self.backward.static[number]
        source = self.plan.projections[number].source
        if source not in program.constant_inputs:
            return layout.weight_gradient(program.queues[source], grad_target, self._total(offset))
        totals = Rows.of(self.plan.constant_group, grad_target.stride, grad_target.data.dtype)
        return ConstantInputGradient(
            grad_target=grad_target,
            totals=totals,
            accumulate=CallTable(
                [layout.weight_gradient(program.queues[source], totals, self._total(offset))]
            ),
            group_size=self.plan.constant_group,
            cursor=program.cursor,
            lanes=program.lanes,
        )


def backward_calls(tapes: Sequence[Tape]) -> list[Call]:
    """The whole backward pass of one sample, or of four samples of one length side by side."""
    plan = tapes[0].plan
    block = CallTable(call for stage in reversed(plan.stages) for call in _stage(tapes, stage))
    closing = zip(*(tape.closing_calls() for tape in tapes), strict=True)
    return [
        control.RepeatBackward(body=block, stride=plan.block),
        *(call for alike in closing for call in alike),
    ]


def _input_gradients(tapes: Sequence[Tape], numbers: Sequence[int]) -> list[Call]:
    calls, backward = [], tapes[0].backward
    for number in numbers:
        if (source := backward.plan.projections[number].source) in tapes[0].grad_output:
            ends = [GradientPair(tape.grad_target(number), tape.grad_output[source]) for tape in tapes]
            calls += backward.static[number].input_gradient(ends)
    return calls


def _stage(tapes: Sequence[Tape], stage: Stage) -> list[Call]:
    plan = tapes[0].plan
    calls: list[Call] = []
    for update in stage.backward:
        name = update.population
        calls += [tape.softmax(name) for tape in tapes if plan.cells[name].model.softmax]
        calls += [tape.sweep(name, update.fires) for tape in tapes] + _input_gradients(tapes, update.incoming)
    calls += [call for tape in tapes for call in tape.summed(stage)]
    if stage.stride < plan.block:
        calls = [control.RepeatBackward(body=CallTable(calls), stride=stage.stride)]
    return calls + _input_gradients(tapes, stage.entering)
