"""Kernels that read a queue or the state, and change neither."""

from typing import Any, NamedTuple

from eventsnn.checks import Array
from eventsnn.compiler.jit import Kernel, traced
from eventsnn.ops.buffers import SAMPLE, Index, Queue, Rows, bucket, row, value_of


class Log(NamedTuple):
    """Run-length encoded: a sample, a step and a size for each bucket, and a neuron and a value for each event."""

    samples: Array
    steps: Array
    sizes: Array
    neurons: Array
    values: Array
    used: Array  # the numbers of events and of buckets so far


class LogEvents(Kernel):
    """Append events to a log, and set ``full[0]`` past `limit`. With a `tail`, only that many last steps."""

    queue: Queue
    cursor: Array
    log: Log
    limit: int
    full: Array
    tail: int
    chosen: Array | None  # 1 for each neuron to keep

    def run(a, start: int, stop: int) -> None:
        queue, log = a.queue, a.log
        used, buckets = log.used[0], log.used[1]
        origin = stop - a.tail if a.tail else 0
        for t in range(origin if a.tail else start, stop):
            (first, last), before = bucket(queue, t), used
            for event in range(first, last):
                log.neurons[used] = queue.neurons[event]
                if queue.graded:
                    log.values[used] = queue.values[event]
                used += _is_chosen(a, queue.neurons[event])
            log.samples[buckets], log.steps[buckets], log.sizes[buckets] = (
                a.cursor[SAMPLE],
                t - origin,
                used - before,
            )
            buckets += used > before
        log.used[0], log.used[1] = used, buckets
        if used > a.limit:
            a.full[0] = 1


@traced
def _is_chosen(a: LogEvents, neuron: Index) -> Any:
    return 1 if a.chosen is None else a.chosen[neuron]


class SumByNeuron(Kernel):
    """Add up what each neuron sent."""

    queue: Queue
    cursor: Array
    totals: Array  # [batch, size]
    size: int

    def run(a, start: int, stop: int) -> None:
        queue, origin = a.queue, a.cursor[SAMPLE] * a.size
        for t in range(start, stop):
            first, last = bucket(queue, t)
            for event in range(first, last):
                a.totals[origin + queue.neurons[event]] += value_of(queue, event)


class CountEvents(Kernel):
    """Add to ``total[0]`` the `weight` of each event that was sent `delay` steps ago, or of each unit of its value."""

    queue: Queue
    total: Array
    sums_values: bool = False
    delay: int = 0
    weight: float = 1

    def run(a, start: int, stop: int) -> None:
        queue, total = a.queue, 0
        for t in range(start, stop):
            first, last = bucket(queue, t - a.delay)
            if a.sums_values:
                for event in range(first, last):
                    total += int(value_of(queue, event))
            else:
                total += last - first
        a.total[0] += total * a.weight


class TraceVariable(Kernel):
    """Copy chosen neurons' values at the end of every step that is a multiple of `every`, counted from `phase`."""

    rows: Rows
    cursor: Array
    chosen: Array
    columns: Array  # of the trace, one for each of the chosen
    count: int
    trace: Array  # [batch, kept_steps, width]
    kept_steps: int
    width: int
    every: int
    phase: int

    def run(a, start: int, stop: int) -> None:
        for t in range(start + (a.phase - start) % a.every, stop, a.every):
            place = (a.cursor[SAMPLE] * a.kept_steps + t // a.every) * a.width
            origin = row(a.rows, t + 1)
            for k in range(a.count):
                a.trace[place + a.columns[k]] = a.rows.data[origin + a.chosen[k]]


class TraceWeightedSums(Kernel):
    """`TraceVariable` for weighted sums: sum each tile of neurons, add up `pairs` of tiles, and keep the `roots`."""

    rows: Rows
    cursor: Array
    chosen: Array  # ascending
    starts: Array  # where each tile's neurons begin among the chosen
    tiles: int
    weights: Array  # [chosen, sums]
    sums: int
    partial: Array  # one for each tile
    pairs: Array  # [pair_count, 2]: the second tile is added to the first
    pair_count: int
    roots: Array
    root_count: int
    trace: Array  # [batch, kept_steps, width], with `sums` columns for each root from `first_column` on
    first_column: int
    kept_steps: int
    width: int
    every: int
    phase: int

    def run(a, start: int, stop: int) -> None:
        for t in range(start + (a.phase - start) % a.every, stop, a.every):
            place = (a.cursor[SAMPLE] * a.kept_steps + t // a.every) * a.width + a.first_column
            origin = row(a.rows, t + 1)
            for column in range(a.sums):
                for tile in range(a.tiles):
                    total = 0.0
                    for k in range(a.starts[tile], a.starts[tile + 1]):
                        total += a.weights[k * a.sums + column] * a.rows.data[origin + a.chosen[k]]
                    a.partial[tile] = total
                for k in range(a.pair_count):
                    a.partial[a.pairs[2 * k]] += a.partial[a.pairs[2 * k + 1]]
                for k in range(a.root_count):
                    a.trace[place + k * a.sums + column] = a.partial[a.roots[k]]


class SaveVariable(Kernel):
    """Copy a state variable after the sample's last step."""

    rows: Rows
    cursor: Array
    values: Array  # [batch, size]
    size: int

    def run(a, start: int, stop: int) -> None:
        place, origin = a.cursor[SAMPLE] * a.size, row(a.rows, stop)
        for j in range(a.size):
            a.values[place + j] = a.rows.data[origin + j]
