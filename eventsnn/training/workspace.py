"""What training adds to a tape: dropout, the readout, the loss and the rate penalty."""

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, aligned
from eventsnn.model import Network
from eventsnn.ops.dropout import DrawDropout
from eventsnn.ops.losses.kernels import RatePenalty, ScoreLoss
from eventsnn.ops.readout import Readout, ReadoutGradient
from eventsnn.runtime.backprop import Backprop
from eventsnn.runtime.recording import attach_counter, attach_readout
from eventsnn.runtime.tape import Tape
from eventsnn.training.diagnosis import layers
from eventsnn.training.objective import Objective


class Workspace:
    """`scores`, `targets`, `weights` and `losses` have a row for each sample that is loaded.

    `events` counts, for each tape, what each population sent. `unit` is what 1 of the output stands for.
    """

    def __init__(self, backprop: Backprop, network: Network, objective: Objective, unit: float) -> None:
        self.objective, self.settings, self.keys, self.unit = (
            objective,
            objective.settings,
            backprop.keys,
            unit,
        )
        self.scores, self.targets = np.zeros((2, len(self.keys), objective.outputs))
        self.weights, self.losses = np.ones(len(self.keys)), np.zeros(len(self.keys))
        self.events = [self._attach(tape, network) for tape in backprop.tapes]

    def clear(self) -> None:
        for sums in (self.losses, *self.events):
            sums[:] = 0

    def _attach(self, tape: Tape, network: Network) -> Array:
        plan, program, names = tape.plan, tape.program, layers(network)
        events = aligned(len(names), np.int64)
        tape.dropout += [
            DrawDropout(
                dropout=dropout,
                cursor=program.cursor,
                keys=self.keys,
                dropout_mask=program.dropout_mask[name],
                width=plan.width(name),
                lanes=program.lanes,
            )
            for name, dropout in plan.dropouts(self.settings.dropout).items()
            if name in program.dropout_mask
        ]
        readout = attach_readout(program, network, self.scores)
        if not self.objective.function:
            tape.loss += self._loss(tape, readout)
        tape.loss += [self._penalty(tape, name) for name in self.objective.penalized]
        for k, name in enumerate(names):
            attach_counter(program, name, events[k:])
        return events

    def _penalty(self, tape: Tape, name: str) -> Call:
        tape.grad_penalties[name] = aligned(tape.plan.width(name), tape.backward.dtype)
        return RatePenalty(
            cursor=tape.program.cursor,
            queue=tape.program.queues[name],
            size=tape.plan.cells[name].size,
            dropout_mask=tape.program.dropout_mask.get(name),
            strength=self.settings.rate_penalty,
            target=self.settings.target_rate,
            losses=self.losses,
            gradient=tape.grad_penalties[name],
        )

    def _loss(self, tape: Tape, readout: Readout) -> list[Call]:
        grad_scores = aligned(readout.size, np.float64)
        loss = ScoreLoss(
            loss=str(self.settings.loss),
            cursor=readout.cursor,
            scores=self.scores,
            targets=self.targets,
            weights=self.weights,
            size=readout.size,
            unit=self.unit / self.objective.units.score,
            gain=1 / self.objective.units.score,
            losses=self.losses,
            grad_scores=grad_scores,
        )
        spread = ReadoutGradient(
            kind=readout.kind,
            latency=readout.latency,
            size=readout.size,
            peak_steps=readout.peak_steps,
            grad_scores=grad_scores,
            grad_output=tape.grad_output[tape.plan.output],
        )
        return [loss, spread]
