"""A neuron model as a graph, in the form in which kernels are compiled for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from eventsnn.compiler.graph import Graph, Recorder, Rewrite
from eventsnn.compiler.passes import (
    count_instructions,
    dependents,
    eliminate_dead_code,
    rewritten,
    simplify,
    split,
    trace,
)
from eventsnn.compiler.random import DISTRIBUTIONS, fold_in
from eventsnn.compiler.ranges import fold
from eventsnn.compiler.trace import BOOL, Value, Values, where
from eventsnn.model.dynamics import Dynamics, Step

# What a step may read besides its operands: the time in ms as a float64, and a uint32 for each neuron and step.
TIME, RANDOM_WORD = "context.t", "context.word"
SMALLEST_OFFSET = 2.0**-60  # A sum with such a term is 0 or too large for a flush.
_LIF_INSTRUCTIONS = 40


def next_name(variable: str) -> str:
    """The name of the output that gives a state variable's next value."""
    return f"next.{variable}"


def exposed_name(variable: str) -> str:
    return f"exposed.{variable}"


def deaf_name(variable: str) -> str:
    return f"deaf.{variable}"


@dataclass(frozen=True)
class NeuronModel:
    """Populations with equal models share their kernels. `Dynamics` describes the fields.

    The graph takes the coefficients, the state and the inputs by their names.
    """

    graph: Graph
    state: tuple[str, ...]
    inputs: tuple[str, ...]
    counters: tuple[str, ...]
    spiking: bool
    binary: bool  # whether all that it sends is 0 or 1
    softmax: bool

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The state but for its counters: what can be recorded, and has a gradient."""
        return tuple(name for name in self.state if name not in self.counters)

    @cached_property
    def observables(self) -> dict[str, str]:
        """The outputs that can be recorded though they are no state, by the names under which they are."""
        outputs = self.graph.outputs
        named = {name.removeprefix("value."): name for name in outputs if name.startswith("value.")}
        return named | {f"threshold.{name}": name for name in ("distance", "refractory") if name in outputs}

    @cached_property
    def exposed(self) -> list[str]:
        """The outputs that `exposing` added."""
        return [name for name in self.graph.outputs if name.startswith((exposed_name(""), deaf_name("")))]

    @cached_property
    def cost(self) -> float:
        """The time of a step, in those of a leaky integrate-and-fire neuron's, which is bound by memory."""
        needed = eliminate_dead_code(self.graph, self.graph.outputs.keys() - self.observables.values())
        return max(count_instructions(needed) / _LIF_INSTRUCTIONS, 1)

    @property
    def is_long(self) -> bool:
        return self.cost >= 2

    @property
    def reads_context(self) -> bool:
        return TIME in self.graph.inputs or RANDOM_WORD in self.graph.inputs

    def __call__(
        self, coefficients: Values, state: Values, inputs: Values, rewrite: Rewrite | None = None
    ) -> tuple[Values, dict[str, Value]]:
        """Emit a step, and return its outputs and the next state."""
        outputs = self.graph({**coefficients, **state, **inputs}, rewrite)
        return outputs, {name: outputs[next_name(name)] for name in self.state}

    @cached_property
    def without_spike(self) -> Graph:
        """The step of a neuron that does not fire. Unlike `fold`, this keeps every bit of a result."""

        def silent(index: int, operands: list[Value]) -> Value | None:
            fires = index == self.graph.outputs["fired"]
            return operands[0].tracer.lift(False, BOOL) if fires and operands else None

        return rewritten(self.graph, silent)

    @cached_property
    def idle(self) -> Graph:
        """The step of a neuron that gets no input, does not fire and is not refractory."""
        zeros = dict.fromkeys((*self.inputs, *(name for name in self.state if name in self.counters)), (0, 0))
        folded = fold(self.graph, zeros, {"fired": False})
        return eliminate_dead_code(folded, [*map(next_name, self.variables), "distance"])


def trace_model(dynamics: Dynamics, max_spikes: int, dtype: Any) -> NeuronModel:
    names = (tuple(group) for group in (dynamics.coefficients, dynamics.initial, dynamics.inputs))
    return _traced(
        dynamics.step,
        *names,
        dynamics.counters,
        dynamics.draws,
        max_spikes,
        dynamics.softmax,
        np.dtype(dtype),
    )


@cache
def _traced(
    step: Step,
    coefficients: tuple[str, ...],
    state: tuple[str, ...],
    inputs: tuple[str, ...],
    counters: tuple[str, ...],
    draws: tuple[tuple[str, str], ...],
    max_spikes: int,
    softmax: bool,
    dtype: np.dtype[Any],
) -> NeuronModel:
    def named_step(values: Values) -> Mapping[str, Value]:
        p, old, x = ({name: values[name] for name in group} for group in (coefficients, state, inputs))
        p["t"], word = values[TIME].astype(dtype), values[RANDOM_WORD]
        for k, (name, distribution) in enumerate(draws):
            p[name] = DISTRIBUTIONS[distribution](
                fold_in(word, word.tracer.lift(k, word.dtype)) if k else word
            ).astype(dtype)
        outputs, new = step(p, old, x)
        return {**outputs, **{next_name(name): new[name] for name in state}}

    dtypes = {name: np.int32 if name in counters else dtype for name in (*coefficients, *state, *inputs)}
    graph = fold(trace(named_step, dtypes | {TIME: np.float64, RANDOM_WORD: np.uint32}), {})
    return NeuronModel(graph, state, inputs, counters, max_spikes > 0, max_spikes == 1, softmax)


@cache
def exposing(model: NeuronModel, variables: tuple[str, ...]) -> NeuronModel:
    """Open the step where these variables jump, so that synapses can read and set them.

    Each one's value before the jump becomes an output, and an input of the same `exposed_name` takes its place. If it
    drops its jumps while the neuron is refractory, the output of its `deaf_name` tells when.
    """
    nodes, recorder = model.graph.nodes, Recorder()
    jumps: dict[int, str] = {}  # the sum that takes each variable's input
    for name in variables:
        fed = dependents(model.graph, [f"x{name}"])
        jumps[next(k for k in sorted(fed) if nodes[k].operation == "add")] = name
    outputs: dict[str, Value] = {}

    def opened(index: int, operands: list[Value]) -> Value | None:
        operation, sources, dtype, _ = nodes[index]
        if index in jumps:
            outputs[name := exposed_name(jumps[index])] = operands[0]
            return recorder.input(name, dtype) + operands[1]
        if operation == "where" and sources[2] in jumps and sources[1] == nodes[sources[2]].operands[0]:
            outputs[deaf_name(jumps[sources[2]])] = operands[0].astype(np.int8)
            return where(operands[0], recorder.input(exposed_name(jumps[sources[2]]), dtype), operands[2])
        return None

    values = model.graph.replay(recorder, recorder.inputs_of(model.graph), opened)
    outputs |= {name: values[index] for name, index in model.graph.outputs.items()}
    return replace(model, graph=simplify(recorder.graph(outputs)))


@cache
def around_jumps(
    model: NeuronModel, stored: tuple[str, ...], jumps: tuple[str, ...]
) -> tuple[NeuronModel, NeuronModel]:
    """A step as two: one that sends, and one that takes the inputs which add to its state.

    Between them they give the `stored` outputs. If the step is short, the second repeats what it needs of the first.
    """
    graph, sent = model.graph, [name for name in ("sent", "fired") if name in model.graph.outputs]
    sent += model.exposed
    if model.is_long:
        constants = graph.inputs.keys() - {*model.state, *model.inputs, TIME, RANDOM_WORD}
        first, second = split(
            eliminate_dead_code(graph, [*sent, *stored]), (*jumps, *model.exposed), constants
        )
    else:
        waiting = dependents(graph, (*jumps, *model.exposed))
        early = [name for name in stored if graph.outputs[name] not in waiting]
        second = eliminate_dead_code(graph, [name for name in stored if name not in early])
        # The first may store only what the second does not read.
        if any(next_name(name) in early for name in second.inputs):
            early, second = [], eliminate_dead_code(graph, stored)
        first = eliminate_dead_code(graph, [*sent, *early])
    return replace(model, graph=first), replace(model, graph=second)


@cache
def without_flushes(model: NeuronModel, large: Collection[str]) -> NeuronModel:
    """Drop the flush of each sum with a constant term, which then cannot decay to 0.

    The `large` coefficients count as such terms.
    """
    nodes, offset = model.graph.nodes, set[int]()
    for index, (operation, operands, _, value) in enumerate(nodes):
        terms = [k in offset for k in operands]
        if {
            "input": value in large,
            "constant": operation == "constant" and abs(value) > SMALLEST_OFFSET,
            "mul": all(terms),
        }.get(operation, operation in ("add", "sub", "neg", "where") and any(terms)):
            offset.add(index)

    def unflushed(index: int, operands: list[Value]) -> Value | None:
        return (
            operands[0] if nodes[index].operation == "flush" and nodes[index].operands[0] in offset else None
        )

    return replace(model, graph=rewritten(model.graph, unflushed))
