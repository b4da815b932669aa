"""Stopping a run whose state has become NaN or infinite, which would otherwise just fall silent."""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, Fixed, Kernel, aligned, traced
from eventsnn.compiler.jit.intrinsics import any_lane
from eventsnn.compiler.trace import differs
from eventsnn.errors import DataError
from eventsnn.ops.buffers import LENGTH, SAMPLE, SAMPLE_OFFSET, STEP_OFFSET, Index, Rows, load, row
from eventsnn.runtime.buffers import ThreadBuffers

CHECK_EVERY = 256  # steps, and a sample's last


class DivergenceError(DataError):
    """Unless the step is `exact`, the state diverged at that step or before."""

    exact = False


def diverged(
    name: str, key: str, sample: int, step: int, neuron: int, dt: float, exact: bool
) -> DivergenceError:
    error = DivergenceError(
        f"Population {name!r}: {key} of neuron {neuron:,} became NaN or infinite {'at' if exact else 'by'} step "
        f"{step:,} ({step * dt:g} ms) of sample {sample:,}. Lower dt, choose a more stable method, or check "
        "the equations and the weights for what grows without bound."
    )
    error.exact = exact
    return error


class FindNonFinite(Kernel):
    """Note the first neuron whose variable is not finite in `found`: the variable's `number`, sample, step, neuron."""

    rows: Rows
    low: int
    high: int
    every: int
    number: int
    found: Array
    cursor: Array
    lanes: Fixed

    def run(a, start: int, stop: int) -> None:
        if start // a.every == stop // a.every and stop != a.cursor[LENGTH]:
            return
        # Rows that are updated in place hold only the last step.
        for t in range(start if a.rows.mask else max(stop - 1, start), stop):
            origin = row(a.rows, t + 1)
            for first in range(a.low, a.high, a.lanes):
                if _any_not_finite(a, origin + first):
                    for j in range(first, min(first + a.lanes, a.high)):
                        value, step = a.rows.data[origin + j], a.cursor[STEP_OFFSET] + t
                        if value - value != 0 and (not a.found[0] or step < a.found[2]):
                            a.found[1], a.found[2], a.found[3] = (
                                a.cursor[SAMPLE_OFFSET] + a.cursor[SAMPLE],
                                step,
                                j,
                            )
                            a.found[0] = a.number


@traced
def _any_not_finite(a: FindNonFinite, place: Index) -> Any:
    values = load(a.rows.data, place, a.lanes)
    return any_lane(differs(values - values, 0))


class DivergenceCheck:
    """Watches the populations whose models or summed input can diverge. The `calls` follow each block of steps."""

    def __init__(self, buffers: ThreadBuffers, every: int) -> None:
        self.dt, self.found = buffers.plan.dt, aligned(4, np.int64)
        # Threads that share a sample each watch their own neurons, and the leader reports for all.
        self._findings: list[Array] = buffers.shared(("", "divergence"), list)
        self._findings.append(self.found)
        self.calls: list[Call] = []
        self._watched: list[tuple[str, str, bool]] = []
        summing = {terms.own for _, terms in buffers.plan.summed}
        for name, cell in buffers.plan.cells.items():
            for key in cell.model.variables if cell.dynamics.can_diverge or name in summing else ():
                rows, own = buffers.state[name][key], buffers.neurons(name)
                self._watched.append((name, key, bool(rows.mask)))
                call = FindNonFinite(
                    rows=rows,
                    low=own.start,
                    high=own.stop,
                    every=1 if rows.mask else every,
                    number=len(self._watched),
                    found=self.found,
                    cursor=buffers.cursor,
                    lanes=buffers.lanes,
                )
                self.calls.append(call)

    def __call__(self) -> None:
        if not self.calls or not (noted := [found for found in self._findings if found[0]]):
            return
        number, sample, step, neuron = min((found.tolist() for found in noted), key=lambda found: found[2:])
        for found in noted:
            found[0] = 0
        name, key, exact = self._watched[number - 1]
        raise diverged(name, key, sample, step, neuron, self.dt, exact)
