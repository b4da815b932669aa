"""One thread's calls for the plastic projections of a stage."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, Fixed
from eventsnn.ops.keys import RandomKeys, noise_stream
from eventsnn.ops.neurons.model import deaf_name, exposed_name
from eventsnn.ops.plasticity.kernels import OnPost, OnPre, StepSynapses, StepValues, TraceSynapses
from eventsnn.ops.plasticity.lowering import LoweredGraph
from eventsnn.ops.plasticity.operands import NeuronVariable
from eventsnn.ops.plasticity.table import OWNERS, SYNAPSE, TARGET
from eventsnn.ops.sparse.arrivals import listing
from eventsnn.runtime.buffers import ThreadBuffers
from eventsnn.runtime.schedule import Stage, Update


def plastic_calls(
    buffers: ThreadBuffers, stage: Stage, keys: RandomKeys
) -> tuple[dict[Update, list[Call]], list[Call]]:
    """Return the calls to make before each update's sweep, and those to make once all neurons have fired.

    As in Brian2, clock-driven equations come before `on_pre`, unless that must be early.
    """
    rules = {number: PlasticCalls(buffers, number, keys) for number in stage.plastic}
    before: dict[Update, list[Call]] = {update: [] for update in stage.updates}
    after: list[Call] = []
    for update in stage.updates:
        for number in update.plastic:
            before[update] += rules[number].new_epoch()
    for update in stage.updates:
        for number in update.plastic:
            early = rules[number].rule.model.early
            calls = before[stage.updates[-1]] if stage.coupled else after if early else before[update]
            calls += rules[number].clock_driven()
    for update in stage.updates:
        before[update] += [call for number in update.plastic for call in rules[number].on_pre()]
    return before, after + [call for rule in rules.values() for call in rule.on_post()]


class PlasticCalls:
    """Each list of calls runs one step."""

    def __init__(self, buffers: ThreadBuffers, number: int, keys: RandomKeys) -> None:
        self.buffers, self.keys, self.number, self.rule = buffers, keys, number, buffers.plan.plastic[number]
        self.variables, self.table = buffers.synaptic[number], self.rule.table
        self.own = buffers.neurons(self.rule.projection.target)

    def new_epoch(self) -> list[Call]:
        return [self._step_values(owner, one, by_epoch=True) for owner, one in self.rule.new_epoch.items()]

    def clock_driven(self) -> list[Call]:
        return [
            StepSynapses(**self._operands(one), **self._segments())
            if owner == SYNAPSE
            else self._step_values(owner, one, by_epoch=False)
            for owner, one in self.rule.steps.items()
        ]

    def on_pre(self) -> list[Call]:
        if self.rule.on_pre is None or not self.table.size:
            return []
        segments = self.table.segments
        arrivals = listing(segments, self.buffers.queue_of(self.number), self.table.shape[0])
        return [
            OnPre(
                **self._operands(self.rule.on_pre),
                **self._segments(),
                listing=CallTable([arrivals]),
                arrivals=arrivals.arrivals,
                delays=segments.delays if self.rule.coupling.between else None,
            )
        ]

    def on_post(self) -> list[Call]:
        """It needs only the partition's own spikes, so it waits for no exchange."""
        if self.rule.on_post is None or not self.table.size:
            return []
        partition, name = self.buffers.partition, self.rule.projection.target
        queue = self.buffers.queues[name]
        queue = partition.outbox(name, queue.graded) if partition else queue
        return [OnPost(**self._operands(self.rule.on_post), queue=queue, index=self.table.by_target)]

    def trace(self, name: str, chosen: Array, **arguments: Any) -> Call:
        places = {owner: self.table.places(owner)[chosen] for owner in OWNERS}
        return TraceSynapses(
            **self._operands(self.rule.reading(name)), places=places, count=chosen.size, **arguments
        )

    def _step_values(self, owner: str, lowered: LoweredGraph, by_epoch: bool) -> Call:
        own = self.own if owner == TARGET else range(self.table.count(owner))
        return StepValues(
            **self._operands(lowered), owner=owner, low=own.start, high=own.stop, by_epoch=by_epoch
        )

    def _segments(self) -> dict[str, Any]:
        table = self.table
        return {
            "firsts": table.first_onto(self.own.start),
            "lasts": table.first_onto(self.own.stop),
            "segments": table.starts.size - 1,
            "targets": None if table.is_dense else table.targets,
            "width": table.shape[1],
        }

    def _operands(self, lowered: LoweredGraph) -> dict[str, Any]:
        """The arguments of a `RuleKernel`."""
        (graph, constants), rule, model = lowered, self.rule, self.rule.model
        names = (*graph.inputs, *graph.outputs)
        columns: dict[str, dict[str, Array]] = {owner: {} for owner in OWNERS}
        for name in (name for name in self.variables if name in names):
            columns[rule.owners[name]][name] = self.variables[name]
        for name, (owner, values) in constants.items():
            columns[owner] |= {name: values} if values.ndim else {}
        neurons = self._neurons(lowered)
        # Vectors may add to their targets, lane by lane, but no lane would see what another wrote.
        written = [name for name in graph.outputs if name in neurons]
        only_transmits = neurons.keys() <= {*written} and not rule.coupling.between
        takes_turns = bool(neurons) and not only_transmits
        return {
            "graph": graph,
            "numbers": {name: values[()] for name, (_, values) in constants.items() if not values.ndim},
            "columns": columns,
            "neurons": neurons,
            "linked": {
                name: self.buffers.queues[whose] for name, whose in model.linked.items() if name in names
            },
            "sources": self.table.sources if takes_turns else None,
            "order": self.table.order if model.draws else None,
            "keys": self.keys,
            "stream": np.uint32(noise_stream(rule.name)),
            "dt": rule.dt,
            "epoch": rule.epoch,
            "dtype": rule.dtype,
            "lanes": Fixed(0) if takes_turns else self.buffers.lanes,
        }

    def _neurons(self, lowered: LoweredGraph) -> Mapping[str, NeuronVariable]:
        rule, model, graph, found = self.rule, self.rule.model, lowered.graph, {}
        for name in (name for name in graph.inputs if name in model.reads):
            whose, key = model.reads[name]
            if lowered is rule.on_pre and model.early:
                found[name] = NeuronVariable(self.buffers.state[whose][key], None, None)
            elif lowered is rule.on_pre or lowered is rule.on_post:
                found[name] = self._exposed(whose, key)
            else:
                found[name] = NeuronVariable(self._exposed(whose, key).values, None, None)
        for name in (name for name in graph.outputs if name in model.adds):
            whose, receptor = model.adds[name]
            sums = NeuronVariable(None, self.buffers.sums[whose][f"x{receptor}"], None)
            found[name] = sums if name.startswith("add.") else self._exposed(whose, str(receptor))
        for name, whose in (
            ("refractory_pre", rule.projection.source),
            ("refractory_post", rule.projection.target),
        ):
            if name in graph.inputs and name not in found and name not in self.variables:
                rows = (self._exposed(whose, key).deaf for key in self.buffers.plan.exposed[whose])
                found[name] = NeuronVariable(None, None, next(filter(None, rows), None))
        return found

    def _exposed(self, whose: str, key: str) -> NeuronVariable:
        buffers = self.buffers
        held = deaf_name(key) in buffers.plan.swept_model(whose).graph.outputs
        return NeuronVariable(
            buffers.shared_row(whose, exposed_name(key), buffers.plan.dtype),
            buffers.sums[whose][f"x{key}"],
            buffers.shared_row(whose, deaf_name(key), np.dtype(np.int8)) if held else None,
        )
