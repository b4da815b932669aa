"""Moving a variable between a state, which has it in the projection's order, and the table."""

from eventsnn.checks import Array
from eventsnn.compiler.jit import Kernel, traced
from eventsnn.ops.buffers import SAMPLE, Index


class SaveSynapses(Kernel):
    """Element k of the `column` is element ``order[k]`` of the sample's `values`, which begin `stride` apart."""

    column: Array
    order: Array | None
    size: int
    cursor: Array
    values: Array
    stride: int

    def run(a, start: int, stop: int) -> None:
        origin = a.cursor[SAMPLE] * a.stride
        for k in range(a.size):
            a.values[origin + _number(a, k)] = a.column[k]


class RestoreSynapses(SaveSynapses):
    fills: int  # whether there is one value for all

    def run(a, start: int, stop: int) -> None:
        origin = a.cursor[SAMPLE] * a.stride
        if a.fills:
            for k in range(a.size):
                a.column[k] = a.values[origin]
        else:
            for k in range(a.size):
                a.column[k] = a.values[origin + _number(a, k)]


@traced
def _number(a: SaveSynapses, k: Index) -> Index:
    return k if a.order is None else a.order[k]
