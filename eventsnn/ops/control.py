"""Kernels that run other kernels."""

from eventsnn.checks import Array
from eventsnn.compiler.jit import CallTable, Kernel, invoke
from eventsnn.ops.buffers import LENGTH, REACHED, SAMPLE, SAMPLE_BEGIN, SAMPLE_END, STOP


class Repeat(Kernel):
    """Run `body` over the steps, `stride` at a time."""

    body: CallTable
    stride: int

    def run(a, start: int, stop: int) -> None:
        for first in range(start, stop, a.stride):
            invoke(a.body, first, min(first + a.stride, stop))


class RepeatBackward(Repeat):
    """From the last steps to the first."""

    def run(a, start: int, stop: int) -> None:
        for last in range(stop, start, -a.stride):
            invoke(a.body, max(last - a.stride, start), last)


class RunSamples(Kernel):
    """Run from position `start` to `stop`, where a position is ``sample * steps + step``.

    It stops early when a log is full, and leaves the position that it reached in the cursor.
    """

    begin: CallTable
    body: CallTable
    end: CallTable
    cursor: Array
    block: int  # the most steps of one call of `body`
    lengths: Array
    steps: int

    def run(a, start: int, stop: int) -> None:
        position, steps = start, max(a.steps, 1)
        a.cursor[STOP] = 0
        a.cursor[SAMPLE_BEGIN], a.cursor[SAMPLE_END] = (
            (start + steps - 1) // steps,
            (stop + steps - 1) // steps,
        )
        while position < stop and not a.cursor[STOP]:
            sample = position // steps
            first, length = position - sample * steps, a.lengths[sample]
            a.cursor[SAMPLE] = sample
            a.cursor[LENGTH] = length
            if first == 0:
                invoke(a.begin, 0, length)
            last = min(first + a.block, length, stop - sample * steps)
            invoke(a.body, first, last)
            position += last - first
            if last == length:
                invoke(a.end, 0, length)
                position = (sample + 1) * steps
        a.cursor[REACHED] = position


class RunBefore(Kernel):
    """Run `body` over the steps just before the first."""

    body: CallTable
    steps: int

    def run(a, start: int, stop: int) -> None:
        invoke(a.body, start - a.steps, start)
