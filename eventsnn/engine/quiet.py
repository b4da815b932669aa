"""Running a population by sweeping it while it is busy, and by its events alone while it is quiet."""

from typing import TYPE_CHECKING, Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed, Table, aligned
from eventsnn.engine.kernels import quiet as kernels
from eventsnn.engine.kernels.buffers import Queue

if TYPE_CHECKING:
    from eventsnn.engine.program import Program

# In events for each neuron and step. The gap keeps a population from changing back and forth.
_QUIET_BELOW, _BUSY_FROM = 0.015, 0.03


class Deferral:
    """One program's part in the quiet strategy of one population. It begins busy."""

    def __init__(self, program: "Program", name: str) -> None:
        self.program, self.name, plan = program, name, program.plan
        cell, resting, neurons = plan.cells[name], plan.resting[name], program.neurons(name)
        self.size, self.form, self.pace = cell.size, cell.form, aligned(2, np.float64)
        self.own = {"low": neurons.start, "high": neurons.stop}
        width = 1 << (len(cell.form.state) + len(cell.form.inputs)).bit_length()
        self.lists = {
            "records": program.shared((name, "records"), lambda: aligned(cell.size * width, np.float64)),
            "width": Fixed(width),
            "awake": aligned(len(neurons) + 1, np.int32),
            "count": aligned(1, np.int64),
        }
        self.common = self.lists | vars(resting) | {"form": cell.form, "state": program.state[name]}
        self.common |= {"cursor": program.cursor, "size": cell.size}

    def sums(self, key: str) -> dict[str, Any]:
        """What stands in for a receptor's row of sums."""
        return self.lists | {"column": 1 + len(self.form.state) + self.form.inputs.index(key)}

    def choice(self, busy: list[Call], deliveries: list[Call], outbox: Queue) -> list[Call]:
        program, plan = self.program, self.program.plan
        step = Call(
            kernels.step_awake,
            **self.common,
            **self.own,
            coefficients=plan.coefficients[self.name],
            queue=outbox,
            marks=aligned(self.size // 64 + 1, np.int64),
            pages=aligned(self.size // 4096 + 1, np.int64),
        )
        noise = sum(noise.mean for noise in plan.noises if noise.target == self.name)
        choose = Call(
            kernels.choose,
            pace=self.pace,
            cursor=program.cursor,
            quiet_below=(_QUIET_BELOW - noise) * self.size * kernels.EPOCH,
            busy_from=(_BUSY_FROM - noise) * self.size * kernels.EPOCH,
            to_quiet=Table([self._defer(None)]),
            to_busy=Table([self._expose(**self.own)]),
            quiet=Table([*deliveries, step]),
            busy=Table(busy),
        )
        weighings = (
            Call(
                kernels.weigh,
                pace=self.pace,
                queue=program.queues[edge.source],
                delay=synapses.longest_delay,
                fan_out=synapses.targets.size / edge.weights.shape[0],  # type: ignore[union-attr]
            )
            for edge, synapses in zip(plan.projections, plan.synapses, strict=True)
            if edge.target == self.name
        )
        return [choose, *weighings]

    def _defer(self, saved: Array | None) -> Call:
        return Call(kernels.defer, **self.common, **self.own, saved=saved)

    def _expose(self, low: int, high: int, **options: Any) -> Call:
        options = {"chosen": None, "saved": None, "every": 1, "phase": 0} | options
        return Call(kernels.expose, **self.common, pace=self.pace, low=low, high=high, **options)

    def exposure(self, chosen: Array, every: int, phase: int) -> Call:
        """Bring the rows of chosen neurons up to date for a probe, which changes nothing that follows."""
        return self._expose(0, chosen.size, chosen=chosen, every=every, phase=phase)

    def start(self, paces: Array | None, saved: Array | None) -> Call:
        """Begin each sample as busy, or where ``[batch, 2]`` paces and the records of `finish` left off."""
        return Call(
            kernels.resume,
            cursor=self.program.cursor,
            pace=self.pace,
            paces=np.zeros(2) if paces is None else paces,
            stride=0 if paces is None else 2,
            to_quiet=Table([] if saved is None else [self._defer(saved)]),
        )

    def finish(self, paces: Array, saved: Array) -> list[Call]:
        """Bring all rows up to date. Keep ``[batch, neurons, 1 + variables]``: steps idle, and state before them."""
        keep = Call(kernels.keep_pace, cursor=self.program.cursor, pace=self.pace, paces=paces)
        return [self._expose(0, self.size, saved=saved), keep]
