"""The calls that begin a step with the summed variables of a stage."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from eventsnn.compiler.jit import Call
from eventsnn.ops.buffers import Queue
from eventsnn.ops.summed.forward import AddSummed, End, Indirect, ListPartnerValues
from eventsnn.ops.summed.terms import SummedTerms
from eventsnn.runtime.buffers import ThreadBuffers
from eventsnn.runtime.schedule import Stage


class SummedInput:
    """One thread's share of some summed terms. `queues` get the partners' values, by their names in the exchange."""

    def __init__(self, buffers: ThreadBuffers, number: int, terms: SummedTerms) -> None:
        self.buffers, self.number, self.terms, plan = buffers, number, terms, buffers.plan
        self._keys = {
            name: f"{terms.partner}.{number}.{terms.at_source}.{name}" for name in terms.partner_graph.outputs
        }
        size = plan.populations[terms.partner].size
        self.queues = {key: Queue.of(1, size, plan.dtype, True) for key in self._keys.values()}
        self.partner_end = self._end(terms.partner, terms.partner_state, terms.partner_constants)

    def _end(self, population: str, state: Mapping[str, str], constants: dict[str, Any]) -> End:
        buffers = self.buffers
        rows = {name: buffers.state[population][key] for name, key in state.items()}
        return End(rows, constants, buffers.cursor, buffers.plan.dt, buffers.plan.dtype)

    def listing(self) -> list[Call]:
        if not self.queues:
            return []
        partition, own = self.buffers.partition, self.buffers.neurons(self.terms.partner)
        outboxes = {
            name: partition.outbox(key, True) if partition else self.queues[key]
            for name, key in self._keys.items()
        }
        return [
            ListPartnerValues(
                graph=self.terms.partner_graph,
                end=self.partner_end,
                queues=outboxes,
                low=own.start,
                high=own.stop,
                lanes=self.buffers.lanes,
            )
        ]

    def operands(self) -> dict[str, Any]:
        """The arguments of a `SummedKernel`."""
        terms = self.terms
        table, by_slot = terms.table(self.buffers.neurons(terms.own))
        by_partner = terms.by_partner | {name: self.queues[key].values for name, key in self._keys.items()}
        indirect = {}
        for name in terms.changing:
            values, rule = self.buffers.synaptic[self.number][name], self.buffers.plan.plastic[self.number]
            if np.array_equal(places := rule.places(name)[table.synapses], table.partners):
                by_partner[name] = values
            else:
                indirect[name] = Indirect(values, table.in_slots(places, places.dtype))
        return {
            "graph": terms.graph,
            "slices": table.slices,
            "end": self._end(terms.own, terms.own_state, terms.own_constants),
            "by_partner": by_partner,
            "by_slot": by_slot,
            "indirect": indirect,
        }

    def adding(self) -> Call:
        sums = self.buffers.sums[self.terms.own]
        return AddSummed(**self.operands(), sums={name: sums[key] for name, key in self.terms.inputs.items()})


def summed_inputs(buffers: ThreadBuffers, stage: Stage) -> list[SummedInput]:
    return [
        SummedInput(buffers, number, terms)
        for number, terms in buffers.plan.summed
        if terms.own in stage.populations
    ]


def summed_calls(buffers: ThreadBuffers, stage: Stage) -> list[Call]:
    """Partitions exchange all that the terms read of other neurons at once."""
    inputs = summed_inputs(buffers, stage)
    queues = {key: queue for one in inputs for key, queue in one.queues.items()}
    exchange = buffers.partition.exchange(queues, buffers.cursor) if buffers.partition and queues else []
    return [*(call for one in inputs for call in one.listing()), *exchange, *(one.adding() for one in inputs)]
