"""Lazy updates: a population is swept while it receives many events, and is event-driven while it receives few."""

from typing import NamedTuple

import numpy as np

from eventsnn.checks import Array, adopted
from eventsnn.compiler.jit import Call, CallTable, Fixed, aligned
from eventsnn.model.weights import longest_delay
from eventsnn.ops.buffers import Queue, Restore, Rows
from eventsnn.ops.neurons.lazy import switch
from eventsnn.ops.neurons.lazy.records import Records, Selection, StepActive, ToRecords, ToRows
from eventsnn.ops.neurons.lazy.replay import PERIOD, replay
from eventsnn.ops.neurons.lazy.transpose import LANES, record_width
from eventsnn.ops.neurons.lowering import LoweredPopulation
from eventsnn.ops.observers import CountEvents, SaveVariable
from eventsnn.ops.scatter import RecordSums
from eventsnn.runtime.buffers import ThreadBuffers

# In events for each neuron and step. The gap keeps a population from changing back and forth.
_ENTER_BELOW, _LEAVE_FROM = 0.015, 0.03
_REPLAY_COST = 5  # times that of a look-up in the propagator's table, for each event


class LazyState(NamedTuple):
    """Where a run leaves a population: its ``[batch, 2]`` modes and, if it is event-driven, its records.

    Those are ``[batch, neurons, 1 + variables]``: the steps idle, and the state before them.
    """

    modes: Array
    records: Array

    @classmethod
    def of(cls, cell: LoweredPopulation, samples: int) -> "LazyState":
        return cls(np.zeros((samples, 2)), np.zeros((samples, *cls.shape_of(cell))))

    @staticmethod
    def shape_of(cell: LoweredPopulation) -> tuple[int, int]:
        """That of one sample's records."""
        return cell.size, 1 + len(cell.initial)

    def entries(self, name: str) -> dict[str, Array]:
        """For the `deferred` of a `State`, which takes them without a copy. Its files call the modes "paces"."""
        records = (
            {f"{name}.records": adopted(self.records)} if self.modes[:, switch.EVENT_DRIVEN].any() else {}
        )
        return {f"{name}.paces": self.modes} | records


class LazyUpdate:
    """Builds one thread's calls for one population. It begins clock-driven."""

    def __init__(self, buffers: ThreadBuffers, name: str) -> None:
        self.buffers, self.name, plan = buffers, name, buffers.plan
        cell, neurons = plan.cells[name], buffers.neurons(name)
        width = record_width(1 + len(cell.model.state) + len(cell.model.inputs))
        self._mode = Rows.of(1, 2, np.float64)
        self.records = Records(
            data=buffers.shared((name, "records"), lambda: aligned(cell.size * width, np.float64)),
            width=Fixed(width),
            size=cell.size,
            low=neurons.start,
            high=neurons.stop,
            active=aligned(len(neurons) + LANES, np.int32),
            active_count=aligned(1, np.int64),
            mode=self._mode.data,
            model=plan.swept_model(name),
            coefficients=plan.coefficients[name],
            propagator=plan.propagators[name],
            state=buffers.state[name],
            cursor=buffers.cursor,
        )

    def sums(self, key: str) -> RecordSums:
        """What stands in for a receptor's row of sums."""
        records = self.records
        column = 1 + len(records.model.state) + records.model.inputs.index(key)
        return RecordSums(records.data, records.width, column, records.active, records.active_count)

    def step_calls(self, clock_driven: list[Call], deliveries: list[Call], outbox: Queue) -> list[Call]:
        """Run either the `clock_driven` calls, or the `deliveries` into the records and a step of the active."""
        records, plan = self.records, self.buffers.plan
        step = StepActive(
            records=records,
            queue=outbox,
            fired=aligned(records.active.size, np.int32),
            neuron_bits=aligned(records.size // 64 + 1, np.int64),
            word_bits=aligned(records.size // 4096 + 1, np.int64),
        )
        # A neuron that fires by itself costs as much as an event in every step.
        background = sum(one.mean for one in plan.backgrounds if one.target == self.name)
        background += records.propagator.driven
        cost = _REPLAY_COST if records.propagator.table is None else 1
        own = Selection(records.low, np.array([records.high]))
        replay_all = replay(records, own._replace(every=PERIOD))
        replay_active = replay(records, Selection(0, records.active_count, records.active))
        choice = switch.Switch(
            mode=records.mode,
            cursor=records.cursor,
            enter_below=(_ENTER_BELOW / cost - background) * records.size * switch.INTERVAL,
            leave_from=(_LEAVE_FROM / cost - background) * records.size * switch.INTERVAL,
            to_records=CallTable([ToRecords(records=records, saved=None)]),
            to_rows=CallTable(self._to_rows(own)),
            event_driven=CallTable([*replay_all, *deliveries, *replay_active, step]),
            clock_driven=CallTable(clock_driven),
        )
        estimates = (
            CountEvents(
                total=records.mode[switch.EVENTS :],
                queue=self.buffers.queues[edge.source],
                delay=longest_delay(edge, plan.dt),
                weight=edge.synapse_count / edge.weights.shape[0],  # the mean fan-out
            )
            for edge in plan.projections
            if edge.target == self.name
        )
        return [choice, *estimates]

    def _to_rows(self, selection: Selection, saved: Array | None = None) -> list[Call]:
        to_rows = ToRows(records=self.records, selection=selection, saved=saved)
        return [*replay(self.records, selection, after=True), to_rows]

    def probe_calls(self, chosen: Array, every: int, phase: int) -> list[Call]:
        """Bring the rows of chosen neurons up to date for a probe, which changes nothing that follows."""
        return self._to_rows(Selection(0, np.array([chosen.size]), chosen, every, phase + 1))

    def start(self, modes: Array | None, saved: Array | None) -> list[Call]:
        """Begin each sample clock-driven, or where the `LazyState` of an earlier `finish` left off."""
        values, stride = (np.zeros(2), 0) if modes is None else (modes, 2)
        restore = Restore(rows=self._mode, cursor=self.records.cursor, values=values, size=2, stride=stride)
        return [restore] if saved is None else [restore, ToRecords(records=self.records, saved=saved)]

    def finish(self, kept: LazyState) -> list[Call]:
        """Bring the thread's rows up to date, and keep what `start` needs to go on."""
        save = SaveVariable(rows=self._mode, cursor=self.records.cursor, values=kept.modes, size=2)
        return [
            *self._to_rows(Selection(self.records.low, np.array([self.records.high])), kept.records),
            save,
        ]
