"""One thread's memory: the queue, the state and the input sums of each population."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, Fixed, aligned, lanes_of
from eventsnn.memory import require_memory
from eventsnn.ops.buffers import STEP_OFFSET, Queue, Rows
from eventsnn.ops.encoders.sources import Source
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.ops.plasticity.table import BY_TARGET
from eventsnn.ops.tiles import tiling
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.spike_exchange import Partition

_Buffer = TypeVar("_Buffer")


class ThreadBuffers:
    """The base of `Program`, which describes the arguments."""

    def __init__(
        self,
        plan: Plan,
        sources: Mapping[str, Source],
        probed: Collection[tuple[str, str]],
        tape: int,
        dropout_mask: Mapping[str, Array],
        partition: Partition | None,
    ) -> None:
        self.plan, self.tape, self.dropout_mask, self.partition = plan, tape, dropout_mask, partition
        share = len(partition.shared.local) / partition.count if partition else 1
        remedy = "Connect fewer, or run on more machines with comm=."
        require_memory("Drawing this process's synapses", share * plan.drawn_bytes, remedy)
        # A probed variable is kept for a block, which should then fit in cache. Among processes, exchanges cost more.
        shortened = any(key for _, key in probed) and not (partition and partition.shared.transfer)
        self.block = min(plan.block, plan.chunk) if shortened else plan.block
        self.cursor, self.lanes = aligned(8, np.int64), Fixed(lanes_of(plan.dtype))
        self.constant_inputs = {
            name for name, source in sources.items() if source.constant and plan.folds_into_bias(name)
        }
        self.biases = {name: dict(biases) for name, biases in plan.biases.items()}
        self._unshared: dict[tuple[str, str], Any] = {}
        self.queues: dict[str, Queue] = {}
        self.state: dict[str, dict[str, Rows]] = {}
        self.recorded: dict[str, dict[str, Rows]] = {}
        self.sums: dict[str, dict[str, Rows]] = {name: {} for name in plan.cells}
        self.columns: dict[tuple[str, str], int] = {}  # where each input's sums begin, in its stage's row
        for stage in plan.stages:
            for name in stage.populations:
                graded = sources[name].graded if name in sources else not plan.cells[name].model.binary
                steps, size = (tape or plan.block) + plan.history[name], plan.populations[name].size
                steps = plan.constant_group if name in self.constant_inputs else steps
                remedy = "Shorten the delays of its projections, or the samples."
                require_memory(f"The queue of {name!r}", 8.0 * steps * size, remedy)
                self.queues[name] = Queue.of(steps, size, plan.dtype, graded or name in dropout_mask)
                if name in plan.cells:
                    self._allocate_state(name, probed)
            inputs = [(name, key) for name in stage.populations for key in plan.biases.get(name, ())]
            for together in [[one] for one in inputs] if tape else [inputs] * bool(inputs):
                self._allocate_sums(together, tape or min(stage.stride, plan.chunk_of(stage)))
        self.synaptic = {number: self._allocate_synaptic(rule) for number, rule in plan.plastic.items()}

    def neurons(self, name: str) -> range:
        """The neurons of a population that this thread steps."""
        return self.partition.neurons(name) if self.partition else range(self.plan.cells[name].size)

    def queue_of(self, projection: int) -> Queue:
        """The events that a projection carries: none that were sent before it was added."""
        queue, added = self.queues[self.plan.projections[projection].source], self.plan.added.get(projection)
        return queue if added is None else queue._replace(since=added - int(self.cursor[STEP_OFFSET]))

    def barrier(self) -> list[Call]:
        """Wait for the other partitions, if there are any."""
        return self.partition.exchange({}, self.cursor) if self.partition else []

    def shared(self, key: tuple[str, str], make: Callable[[], _Buffer]) -> _Buffer:
        """Return a buffer of which all partitions share one."""
        buffers = self.partition.shared.buffers if self.partition else self._unshared
        found: _Buffer = buffers[key] if key in buffers else buffers.setdefault(key, make())
        return found

    def shared_row(self, name: str, key: str, dtype: np.dtype[Any]) -> Rows:
        """Scratch, with one value for each neuron of a population."""
        return self.shared((name, key), partial(Rows.of, 1, self.plan.width(name), dtype))

    def _allocate_state(self, name: str, probed: Collection[tuple[str, str]]) -> None:
        cell, width = self.plan.cells[name], self.plan.width(name)
        self.state[name] = {}
        for key, initial in cell.initial.items():
            kept = self.tape or (self.block if (name, key) in probed else 0)
            self.state[name][key] = self.shared((name, key), partial(Rows.of, kept + 1, width, initial.dtype))
        self.recorded[name] = {
            key: self.shared((name, key), partial(Rows.of, self.block + 1, width, self.plan.dtype))
            for key in cell.model.observables
            if (name, key) in probed
        }

    def _allocate_synaptic(self, rule: Plastic) -> dict[str, Array]:
        """Every partition runs all that depends on no target, on a copy of its own."""
        found = {}
        for name, owner in rule.owners.items():
            make = partial(aligned, rule.table.count(owner), rule.dtype_of(name))
            found[name] = self.shared((rule.name, name), make) if owner in BY_TARGET else make()
        return found

    def _allocate_sums(self, inputs: list[tuple[str, str]], steps: int) -> None:
        """The sums of this thread's neurons lie side by side, so that one table of synapses reaches all of them."""
        spans, stride = {}, 0
        for name, key in inputs:
            own, tile = self.neurons(name), tiling(self.plan.cells[name].size, self.plan.dtype)[1]
            spans[name], self.columns[name, key] = (
                slice(own.start, own.start + -(-len(own) // tile) * tile),
                stride,
            )
            stride += spans[name].stop - own.start
        # Kernels index a row by the neuron's number, so a view may begin before the sums do.
        margin = max(span.start for span in spans.values())
        ring = Rows.of(steps, stride, self.plan.dtype, margin)
        for name, key in inputs:
            span, bias = spans[name], self.plan.biases[name][key]
            rows = self.sums[name][key] = ring._replace(
                data=ring.data[margin + self.columns[name, key] - span.start :]
            )
            for slot in range(ring.mask + 1) if not self.tape and np.any(bias) else ():
                rows.data[slot * stride :][span] = bias[span] if np.ndim(bias) else bias
