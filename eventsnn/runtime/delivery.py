"""One thread's delivery of a group of projections, in whichever layout they have."""

from collections.abc import Callable
from typing import Any

from eventsnn.compiler.jit import Call
from eventsnn.ops.dense.saturating import Saturating
from eventsnn.ops.layouts import Synapses
from eventsnn.ops.sparse.arrivals import listing
from eventsnn.ops.sparse.forward import delivery, prefetches
from eventsnn.ops.sparse.layout import Sparse, TargetColumns
from eventsnn.runtime.buffers import ThreadBuffers

SumsOf = Callable[[str], Any]  # where a population's input is added up, by the input's name


class GroupDelivery:
    """Of the calls that it gives, exactly one must run in each step: they share the spikes in flight."""

    def __init__(self, buffers: ThreadBuffers, group: tuple[int, ...]) -> None:
        edges = [buffers.plan.projections[number] for number in group]
        inputs = [(edge.target, f"x{edge.receptor}") for edge in edges]
        self.buffers = buffers
        self.synapses: Synapses = buffers.plan.synapses[group[0]]
        self.queue, self.targets = buffers.queue_of(group[0]), {edge.target for edge in edges}
        # The other inputs are reached from the sums of the one that lies first.
        self.target, self.key = first = min(inputs, key=buffers.columns.__getitem__)
        if isinstance(self.synapses, Sparse):
            columns = (
                TargetColumns(buffers.neurons(name), buffers.columns[name, key] - buffers.columns[first])
                for name, key in inputs
            )
            self.listing = listing(self.synapses.table(tuple(columns)), self.queue, self.synapses.sources)

    def prefetches(self) -> list[Call]:
        return prefetches(self.listing) if isinstance(self.synapses, Sparse) else []

    def into(self, sums: SumsOf) -> Call:
        own = self.buffers.neurons(self.target)
        if isinstance(self.synapses, Sparse):
            return delivery(self.listing, sums(self.key), own.start)
        if isinstance(self.synapses, Saturating):
            return self.synapses.ordered_delivery(self.queue, sums, own)
        return self.synapses.delivery(self.queue, sums(self.key), own)

    def into_rows(self) -> Call:
        return self.into(self.buffers.sums[self.target].__getitem__)
