"""The calls that run a plan on one thread."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, aligned
from eventsnn.ops import control
from eventsnn.ops.buffers import STEP_OFFSET, ClearHistory, Fill, Restore, Rows
from eventsnn.ops.constant_input import CopyRow, RunForGroup
from eventsnn.ops.encoders.sources import Source
from eventsnn.ops.keys import RandomKeys
from eventsnn.ops.plasticity.copying import RestoreSynapses, SaveSynapses
from eventsnn.ops.plasticity.lowering import Plastic
from eventsnn.ops.plasticity.table import BY_TARGET
from eventsnn.runtime.buffers import ThreadBuffers
from eventsnn.runtime.delivery import GroupDelivery
from eventsnn.runtime.divergence import CHECK_EVERY, DivergenceCheck
from eventsnn.runtime.lazy_update import LazyUpdate
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.spike_exchange import Partition
from eventsnn.runtime.stage_calls import stage_calls


class Program(ThreadBuffers):
    """Runs `begin` for each sample, `body` for each block of its steps, and then `end`. Callers add to them.

    Parameters
    ----------
    traced
        The ``(population, variable)`` pairs whose values must outlast a step, until the end of its block.
    tape
        If set, the state, input and events of this many steps are all kept, for the backward pass.
    keep
        For some populations, a factor for what each neuron sends.
    seed, origin
        Background input and noise are drawn from the seed, the sample's number, and the step counted on from `origin`.
    keys
        A ``uint32`` for each sample of a batch, in place of the seed and its number. It is read at each run.
    partition
        The neurons that this program steps, if several threads share one sample.
    lazy
        Whether populations may become event-driven. Their state is then up to date only by way of `lazy_updates`.
    check_every
        The steps between two searches for a state that is not finite. Calling `divergence` raises what they found.
    """

    def __init__(
        self,
        plan: Plan,
        sources: Mapping[str, Source],
        *,
        probed: Collection[tuple[str, str]] = (),
        tape: int = 0,
        dropout_mask: Mapping[str, Array] | None = None,
        seed: int = 0,
        origin: int = 0,
        keys: Array | None = None,
        partition: Partition | None = None,
        lazy: bool = False,
        check_every: int = CHECK_EVERY,
    ) -> None:
        super().__init__(plan, sources, probed, tape, dropout_mask or {}, partition)
        self.cursor[STEP_OFFSET] = origin
        self.leads = partition is None or partition.leads
        self.slice_steps = max(int(1e6 / plan.step_nanoseconds), 1)  # `ThreadPool.run` adapts it
        self.keys = RandomKeys(self.cursor, np.uint32(seed), keys)
        # Only a sweep computes a subexpression for every neuron.
        self.lazy_updates = {
            name: LazyUpdate(self, name) for name in plan.propagators if lazy and not self.recorded[name]
        }
        # A probe reads records and synapses one step at a time.
        stepwise = any(name in self.lazy_updates or name not in plan.cells for name, key in probed if key)
        self.block = 1 if stepwise else self.block
        self.feeds = {
            name: self._as_fed(name, source).call(self.queues[name], self.cursor)
            for name, source in sources.items()
        }
        constant = [name for name in sources if name in self.constant_inputs]
        self.begin: list[Call] = [call for name in constant for call in self._constant_input_calls(name)]
        self.body = [feed for name, feed in self.feeds.items() if name not in constant]
        for stage in plan.stages:
            self.body += stage_calls(self, stage, self.lazy_updates, self.keys)
        self.divergence = DivergenceCheck(self, check_every)
        self.body += [] if tape else self.divergence.calls  # Training watches its loss.
        self.end: list[Call] = []
        self._run: control.RunSamples | None = None

    def _as_fed(self, name: str, source: Source) -> Source:
        return source.samples_as_steps() if name in self.constant_inputs else source

    def _constant_input_calls(self, name: str) -> list[Call]:
        """What a constant Input delivers is a bias that changes with the sample. These calls set it."""
        plan, lanes = self.plan, self.lanes
        group, each, fills = [self.feeds[name]], [], []
        for number, projection in enumerate(plan.projections):
            if projection.source == name:
                target, key = projection.target, f"x{projection.receptor}"
                sums = Rows.of(plan.constant_group, plan.width(target), plan.dtype)
                bias = self.biases[target][key] = aligned(sums.stride, plan.dtype)
                group.append(Fill(rows=sums, width=sums.stride, value=plan.biases[target][key], lanes=lanes))
                group.append(GroupDelivery(self, (number,)).into({key: sums}.__getitem__))
                each.append(CopyRow(rows=sums, values=bias, lanes=lanes))
                fills.append(Fill(rows=self.sums[target][key], width=sums.stride, value=bias, lanes=lanes))
        products = RunForGroup(
            group=CallTable(group), each=CallTable(each), cursor=self.cursor, group_size=plan.constant_group
        )
        return [products] if self.tape else [products, *fills]

    def start_from(
        self, variables: Mapping[str, Array] | None, in_flight: Mapping[str, Source]
    ) -> dict[str, Call]:
        """Begin each sample with ``[batch, neurons]`` variables, or the initial ones, and events in flight.

        Returns the calls that read what was given, by its names.
        """
        readers = {name: source.call(self.queues[name], self.cursor) for name, source in in_flight.items()}
        for name, steps in self.plan.history.items():
            if name in readers:
                self.begin.append(control.RunBefore(body=CallTable([readers[name]]), steps=steps))
            elif steps:
                self.begin.append(ClearHistory(queue=self.queues[name], steps=steps))
        restores: dict[str, Call] = {}
        for name, cell in self.plan.cells.items():
            for key, rows in self.state[name].items() if self.leads else ():
                variable = f"{name}.{key}"
                values = self.plan.initial[name][key] if variables is None else variables[variable]
                size, stride = (rows.stride, 0) if variables is None else (cell.size, cell.size)
                restores[variable] = Restore(
                    rows=rows, cursor=self.cursor, values=values, size=size, stride=stride
                )
        for rule, key, copy in self._synaptic_copies():
            if self.leads or rule.owners[key] not in BY_TARGET:
                values = rule.initial(key) if variables is None else variables[f"{rule.name}.{key}"]
                fills, stride = (values.size == 1, 0) if variables is None else (False, copy["size"])
                restores[f"{rule.name}.{key}"] = RestoreSynapses(
                    **copy, values=values, stride=stride, fills=int(fills)
                )
        self.begin += [*restores.values(), *self.barrier()]
        return readers if variables is None else readers | restores

    def save_synapses(self, stored: Mapping[str, Array]) -> dict[str, Call]:
        """End each sample by writing its row of these arrays. Returns those calls, by the arrays' names."""
        saves: dict[str, Call] = {}
        for rule, key, copy in self._synaptic_copies():
            name = f"{rule.name}.{key}"
            saves[name] = SaveSynapses(**copy, values=stored[name], stride=copy["size"])
        self.end += saves.values()
        return saves

    def _synaptic_copies(self) -> Iterator[tuple[Plastic, str, dict[str, Any]]]:
        for number, rule in self.plan.plastic.items():
            for key, column in self.synaptic[number].items():
                yield (
                    rule,
                    key,
                    {
                        "column": column,
                        "order": rule.order_of(key),
                        "size": column.size,
                        "cursor": self.cursor,
                    },
                )

    def bind(self, sources: Mapping[str, Source]) -> None:
        """Read input from these sources from now on."""
        for name, source in sources.items():
            self.feeds[name].rebind(**self._as_fed(name, source).arguments)

    def load(self, sources: Mapping[str, Source], lengths: Array, steps: int) -> Call:
        """Take a batch of input, and return the call that `run` makes. From now on the calls are fixed."""
        self.bind(sources)
        if self._run is None:
            self._run = self.sample_loop(self.begin, self.body, self.end, lengths, steps)
        else:
            self._run.rebind(lengths=lengths, steps=steps)
        return self._run

    def sample_loop(
        self, begin: list[Call], body: list[Call], end: list[Call], lengths: Array, steps: int
    ) -> control.RunSamples:
        return control.RunSamples(
            begin=CallTable(begin),
            body=CallTable(body),
            end=CallTable(end),
            cursor=self.cursor,
            block=self.block,
            lengths=lengths,
            steps=steps,
        )

    def run(self, start: int, stop: int) -> None:
        """Run the positions ``sample * steps + step`` from `start` to `stop`, or until a log is full."""
        assert self._run is not None
        self._run(start, stop)
