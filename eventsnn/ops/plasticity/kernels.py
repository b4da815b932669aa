"""The kernels that run a rule. Each call is for one step, since the statements of the next must see its spikes."""

from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.jit import CallTable, invoke, traced
from eventsnn.compiler.passes import eliminate_dead_code
from eventsnn.compiler.trace import Values
from eventsnn.ops.buffers import SAMPLE, STEP_OFFSET, Index, Queue, bucket, value_of
from eventsnn.ops.plasticity.operands import (
    Places,
    RuleKernel,
    common_values,
    in_vectors,
    run_graph,
    values_at,
)
from eventsnn.ops.plasticity.table import SOURCE, SYNAPSE, TARGET, ByTarget
from eventsnn.ops.sparse.arrivals import Arrivals
from eventsnn.ops.sparse.forward import prefetch_range

_AHEAD = 2  # segments


class StepValues(RuleKernel):
    """Step the values of one `owner` from `low` to `high`: in every step, or `by_epoch` as each begins."""

    owner: str
    low: int
    high: int
    by_epoch: bool

    def run(a, t: int, stop: int) -> None:
        step = a.keys.cursor[STEP_OFFSET] + t
        if not a.by_epoch or (step > 0 and step & (a.epoch - 1) == 0):
            _step_values(a, t, step)


class StepSynapses(RuleKernel):
    """Step the clock-driven variables of each segment's synapses, from `firsts` to `lasts`."""

    firsts: Array
    lasts: Array
    segments: int
    targets: Array | None  # or None, if each segment reaches all `width` of them
    width: int

    def run(a, t: int, stop: int) -> None:
        step = a.keys.cursor[STEP_OFFSET] + t
        for segment in range(a.segments):
            _run_segment(a, t, step, segment, 0)


class OnPre(StepSynapses):
    """Run the segments that arrive. If `delays` are given, the longest goes first, as in Brian2."""

    listing: CallTable
    arrivals: Arrivals
    delays: Array | None

    def run(a, t: int, stop: int) -> None:
        invoke(a.listing, t, stop)
        step, segments, end = a.keys.cursor[STEP_OFFSET] + t, a.arrivals.firsts, a.arrivals.size[0]
        while end > 0:
            begin = 0 if a.delays is None else end - 1
            while begin > 0 and _delay(a, segments[begin - 1]) == _delay(a, segments[begin]):
                begin -= 1
            for k in range(begin - _AHEAD, end):
                if k + _AHEAD < end:
                    _prefetch_segment(a, segments[k + _AHEAD])
                if k >= begin:
                    _run_segment(a, t, step, segments[k], _sent(a, k))
            end = begin


class OnPost(RuleKernel):
    """Run the synapses onto the neurons that fired."""

    queue: Queue
    index: ByTarget

    def run(a, t: int, stop: int) -> None:
        step, (first, last) = a.keys.cursor[STEP_OFFSET] + t, bucket(a.queue, t)
        for event in range(first - _AHEAD, last):
            if event + _AHEAD < last:
                _prefetch_index(a, a.queue.neurons[event + _AHEAD])
            if event >= first:
                _run_target(a, t, step, a.queue.neurons[event], value_of(a.queue, event))


class TraceSynapses(RuleKernel):
    """As `TraceVariable`, for the present value of `count` synapses."""

    places: dict[str, Array]  # by owner
    count: int
    columns_of_trace: Array
    trace: Array
    kept_steps: int
    width: int
    every: int
    phase: int

    def run(a, t: int, stop: int) -> None:
        if t < stop and t % a.every == a.phase:
            place = (a.keys.cursor[SAMPLE] * a.kept_steps + t // a.every) * a.width
            for k in range(a.count):
                a.trace[place + a.columns_of_trace[k]] = _read_synapse(
                    a, t, a.keys.cursor[STEP_OFFSET] + t, k
                )


@traced
def _step_values(a: StepValues, t: Index, step: Index) -> None:
    known = common_values(a, t, step)
    in_vectors(
        a,
        a.low,
        a.high,
        lambda first, count: run_graph(a, a.graph, t, known, {a.owner: Places(first, count)}),
    )


def _parts(a: RuleKernel, owner: str) -> tuple[Graph, Graph]:
    """What the graph does for each synapse, and what only once, for the neuron that fired."""
    once = [name for name, _ in a.columns[owner].items() if name in a.graph.outputs]
    each = [name for name in a.graph.outputs if name not in once]
    return eliminate_dead_code(a.graph, each), eliminate_dead_code(a.graph, once)


@traced
def _run_segment(a: StepSynapses, t: Index, step: Index, segment: Index, sent: Any) -> None:
    segment = a.tracer.index(segment)
    (each, once), own = _parts(a, SOURCE), {SOURCE: Places(segment)}
    known: Values = common_values(a, t, step) | values_at(a, own) | {"sent_pre": a.tracer.lift(sent, a.dtype)}

    def synapses(first: Index, count: int | None) -> None:
        targets = (
            Places(first - segment * a.width, count) if a.targets is None else Places(first, count, a.targets)
        )
        run_graph(a, each, t, known, own | {TARGET: targets, SYNAPSE: Places(first, count)})

    in_vectors(a, a.firsts[segment], a.lasts[segment], synapses)
    run_graph(a, once, t, known, own)


@traced
def _run_target(a: OnPost, t: Index, step: Index, target: Index, sent: Any) -> None:
    target = a.tracer.index(target)
    (each, once), own = _parts(a, TARGET), {TARGET: Places(target)}
    known: Values = common_values(a, t, step) | values_at(a, own) | {"sent_post": sent}

    def synapses(first: Index, count: int | None) -> None:
        others = {
            SOURCE: Places(first, count, a.index.segments),
            SYNAPSE: Places(first, count, a.index.places),
        }
        run_graph(a, each, t, known, own | others)

    in_vectors(a, a.index.starts[target], a.index.starts[target + 1], synapses)
    run_graph(a, once, t, known, own)


@traced
def _read_synapse(a: TraceSynapses, t: Index, step: Index, k: Index) -> Any:
    places = {owner: Places(k, None, through) for owner, through in a.places.items()}
    return run_graph(a, a.graph, t, common_values(a, t, step), places)["value"]


@traced
def _delay(a: OnPre, segment: Index) -> Any:
    return 0 if a.delays is None else a.delays[segment]


@traced
def _sent(a: OnPre, k: Index) -> Any:
    return 1 if a.arrivals.factors is None else a.arrivals.factors[k]


@traced
def _prefetch_segment(a: OnPre, segment: Any) -> None:
    if a.targets is not None:
        columns = dict(a.columns[SYNAPSE].items()) | {"": a.targets}
        prefetch_range(columns, a.firsts[segment], a.lasts[segment].astype(np.int64))


@traced
def _prefetch_index(a: OnPost, target: Any) -> None:
    columns = {"places": a.index.places, "segments": a.index.segments}
    prefetch_range(columns, a.index.starts[target], a.index.starts[target + 1].astype(np.int64))
