"""Running a rule's graph inside a kernel: loading its inputs and storing its outputs, for a synapse or a vector."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.jit import Fixed, Kernel
from eventsnn.compiler.jit.intrinsics import fori_loop, gather, scatter, scatter_add
from eventsnn.compiler.trace import Value, Values, differs, where
from eventsnn.ops.buffers import Index, Queue, Rows, bucket, iota, load, row, store, value_of
from eventsnn.ops.keys import RandomKeys, random_word, stream_keys
from eventsnn.ops.neurons.model import RANDOM_WORD
from eventsnn.ops.plasticity.graphs import PHASE, STEP
from eventsnn.ops.plasticity.table import SHARED, SOURCE, SYNAPSE, TARGET


class NeuronVariable(NamedTuple):
    """Its `values` before this step's `jumps`, which a neuron drops while it is `deaf`."""

    values: Rows | None
    jumps: Rows | None
    deaf: Rows | None


class RuleKernel(Kernel):
    graph: Graph
    numbers: dict[str, Any]
    columns: dict[str, dict[str, Array]]  # the variables and the other constants, by owner
    neurons: dict[str, NeuronVariable]  # by the graph's inputs and outputs
    linked: dict[str, Queue]
    sources: Array | None  # of each segment, unless it is the source
    order: Array | None
    keys: RandomKeys
    stream: np.uint32
    dt: float
    epoch: int
    dtype: np.dtype[Any]
    lanes: Fixed  # or 0, where the synapses must take turns


class Places(NamedTuple):
    """One place, or a vector of so many `lanes` from `first` on. With `through`, those that this array holds there."""

    first: Index
    lanes: int | None = None
    through: Any = None

    def numbers(self) -> Any:
        if self.through is not None:
            return load(self.through, self.first, self.lanes)
        return iota(self.first, self.lanes) if self.lanes else self.first

    def load(self, array: Any) -> Any:
        if self.through is None:
            return load(array, self.first, self.lanes)
        return gather(array, self.through, self.first, self.lanes) if self.lanes else array[self.numbers()]

    def store(self, array: Any, value: Value) -> None:
        if self.through is None or not self.lanes:
            store(array, self.first if self.lanes else self.numbers(), value, self.lanes)
        else:
            scatter(array, self.through, self.first, array.tracer.splat(value, self.lanes))

    def add(self, array: Any, value: Value) -> None:
        if self.through is None or not self.lanes:
            self.store(array, self.load(array) + value)
        else:
            scatter_add(array, self.through, self.first, array.tracer.splat(value, self.lanes))


def common_values(a: RuleKernel, t: Index, step: Index) -> dict[str, Value]:
    """What is the same for all synapses."""
    values = {name: number for name, number in a.numbers.items()}  # noqa: C416
    values |= {STEP: step, PHASE: (step & (a.epoch - 1)).astype(a.dtype)}
    values["t"] = (step.astype(np.float64) * a.dt).astype(a.dtype)
    for name, queue in a.linked.items():
        first, last = bucket(queue, t)
        values[name] = where(first < last, value_of(queue, first), 0)
    return values | values_at(a, {SHARED: Places(a.tracer.index(0))})


def values_at(a: RuleKernel, places: Mapping[str, Places]) -> dict[str, Value]:
    return {
        name: at.load(column) for owner, at in places.items() for name, column in a.columns[owner].items()
    }


def in_vectors(a: RuleKernel, first: Index, last: Index, body: Callable[[Index, int | None], object]) -> None:
    """Call `body` for whole vectors, and then for each that is left. The two round alike."""

    def call(place: Index, count: int | None) -> None:
        body(place, count)

    first, last = a.tracer.index(first), a.tracer.index(last)
    rest = last - ((last - first) & (a.lanes - 1)) if a.lanes else first
    if a.lanes:
        fori_loop(
            0, (rest - first) >> (a.lanes.bit_length() - 1), lambda k, _: call(first + k * a.lanes, a.lanes)
        )
    fori_loop(rest, last, lambda place, _: call(place, None))


def run_graph(a: RuleKernel, graph: Graph, t: Index, known: Values, places: Mapping[str, Places]) -> Values:
    """Load the inputs that are not `known`, and store the outputs that have a place. Return them all."""
    values = values_at(a, places) | dict(known)
    neurons = dict(a.neurons.items())
    for name in (name for name in graph.inputs if name in neurons):
        values[name] = _read(neurons[name], t, _neuron(a, name, places))
    if RANDOM_WORD in graph.inputs:
        number = places[SYNAPSE].numbers() if a.order is None else places[SYNAPSE].load(a.order)
        values[RANDOM_WORD] = random_word(*stream_keys(a.keys, a.stream, t), number)
    outputs = graph(values)
    for owner, at in places.items():
        for name, column in a.columns[owner].items():
            if name in outputs:
                at.store(column, outputs[name])
    for name in (name for name in outputs if name in neurons):
        variable, at = neurons[name], _neuron(a, name, places)
        if name.startswith("add."):
            at.add(_row(variable.jumps, t), outputs[name])
        else:
            at.store(_row(variable.values, t), outputs[name])
            at.store(_row(variable.jumps, t), a.tracer.lift(0, a.dtype))
    return outputs


def _neuron(a: RuleKernel, name: str, places: Mapping[str, Places]) -> Places:
    if name.endswith("_post"):
        return places[TARGET]
    return places[SOURCE] if a.sources is None else Places(places[SOURCE].load(a.sources))


def _row(rows: Any, t: Index) -> Any:
    return rows.data.starting_at(row(rows, t))


def _read(variable: NeuronVariable, t: Index, at: Places) -> Any:
    """Without `values`, it is whether the neuron is deaf."""
    deaf = t.tracer.lift(False, np.dtype(bool))
    if variable.deaf is not None:
        deaf = differs(at.load(_row(variable.deaf, t)), 0)
    if variable.values is None:
        return deaf
    before = at.load(_row(variable.values, t))
    return (
        before if variable.jumps is None else where(deaf, before, before + at.load(_row(variable.jumps, t)))
    )
