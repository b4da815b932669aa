"""What a run keeps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, indices, one_of, whole_number
from eventsnn.compiler.jit import Call, aligned
from eventsnn.errors import SettingError
from eventsnn.memory import require_memory
from eventsnn.model import Network, Spikes
from eventsnn.model.spikes import adopt_sorted
from eventsnn.ops.buffers import STOP
from eventsnn.ops.observers import CountEvents, Log, LogEvents, TraceVariable
from eventsnn.ops.readout import Readout
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.program import Program

_LOG_EVENTS = 2**16


@dataclass(frozen=True, eq=False)
class Probe:
    """Part of a recording: ``"cells"`` for what a population sends, or a variable such as ``"cells.v"``.

    Parameters
    ----------
    neurons
        Indices, a mask or a slice. By default all. For a plastic projection's variable, such as ``"a->b.w"``, they
        choose synapses, in the order of its `values`.
    every
        For a variable: keep the steps whose number, counted from the start of the first run, this divides.
    weights
        For a variable: keep only its weighted sums over the `neurons`, as the trace ``"cells.v.sum"``. One number,
        ``[neurons]``, or ``[neurons, sums]``.
    """

    name: str
    neurons: Any = None
    every: int = 1
    weights: Any = None

    @property
    def key(self) -> str:
        """The name of its recording in a `Run`."""
        return self.name if self.weights is None else f"{self.name}.sum"

    @property
    def population(self) -> str:
        """The part of the name before its dot."""
        return self.name.partition(".")[0]

    @property
    def variable(self) -> str:
        """The part after the dot, or ``""`` for what the population sends."""
        return self.name.partition(".")[2]


def resolve_probes(record: Any, lowered: LoweredNetwork) -> list[Probe]:
    """Return checked probes, whose `neurons` are an array of indices or ``None``, and `weights` a matrix."""
    probes: dict[str, Probe] = {}
    for given in record if isinstance(record, Iterable) and not isinstance(record, str) else [record]:
        if type(given) is str and given in lowered.recordable and given not in probes:
            probes[given] = Probe(given)
            continue
        probe = given if isinstance(given, Probe) else Probe(given)
        what = f"The probe of {one_of('A name in record', probe.name, lowered.recordable, SettingError)!r}"
        every, chosen = whole_number(f"{what}: every", probe.every, 1, error=SettingError), probe.neurons
        if every > 1 and not probe.variable:
            raise SettingError(
                f"{what} has every={every}, which would drop spikes. It is for variables only."
            )
        size = lowered.size_of(probe.population)
        if chosen is not None:
            chosen = indices(f"{what}: neurons", chosen, size, SettingError)
        weights = _checked_weights(what, probe, size if chosen is None else chosen.size)
        probe = Probe(probe.name, chosen, every, weights)
        earlier = probes.setdefault(probe.key, probe)
        if not all(map(np.array_equal, vars(earlier).values(), vars(probe).values())):
            raise SettingError(f"record names {probe.key!r} twice, in different ways. Keep one.")
    return list(probes.values())


def _checked_weights(what: str, probe: Probe, neurons: int) -> Array | None:
    if probe.weights is None:
        return None
    if not probe.variable:
        raise SettingError(
            f"{what} has weights, which are for variables only. Record its spikes, and sum those."
        )
    weights = finite(f"{what}: weights", probe.weights, SettingError).astype(float)
    if weights.ndim > 2 or weights.shape[:1] not in ((), (neurons,)):
        raise SettingError(
            f"{what}: weights have shape {weights.shape}, for {neurons:,} neurons. "
            "Give one number, [neurons] or [neurons, sums]."
        )
    return weights if weights.ndim == 2 else np.full(neurons, weights)[:, None]


class EventLog:
    """Collects a population's events from every thread. With a `tail`, only those of so many last steps."""

    def __init__(
        self,
        lowered: LoweredNetwork,
        name: str,
        neurons: Array | None = None,
        tail: int = 0,
        whole: bool = False,
    ) -> None:
        self.name, self.tail, self.size = name, tail, lowered.populations[name].size
        self.dtype = np.dtype(np.int32) if whole or lowered.populations[name].spiking else lowered.dtype
        self.chosen = None if neurons is None else np.isin(np.arange(self.size), neurons).astype(np.uint8)
        self._logs: list[Log] = []
        self._parts: list[tuple[int, list[Array]]] = []
        self._events = 0

    @classmethod
    def tails(cls, lowered: LoweredNetwork) -> dict[str, "EventLog"]:
        """The logs of what is in flight at the end."""
        return {name: cls(lowered, name, tail=tail) for name, tail in lowered.history.items() if tail}

    def attach(self, program: Program) -> None:
        queue, partition = program.queues[self.name], program.partition
        # Partitions learn that a log is full from their next exchange, so they stop one block later.
        full, blocks = (partition.stop_request, 2) if partition else (program.cursor[STOP:], 1)
        capacity = _LOG_EVENTS + blocks * (self.tail or program.plan.block) * self.size + 1
        samples, steps, sizes, neurons = (np.empty(capacity, np.int32) for _ in range(4))
        values, used = np.empty(capacity * queue.graded, self.dtype), aligned(2, np.int64)
        self._logs.append(log := Log(samples, steps, sizes, neurons, values, used))
        call = LogEvents(
            queue=queue,
            cursor=program.cursor,
            log=log,
            limit=_LOG_EVENTS,
            full=full,
            tail=self.tail,
            chosen=self.chosen,
        )
        (program.end if self.tail else program.body).append(call)

    def drain(self, thread: int, position: int) -> None:
        *columns, used = self._logs[thread]
        if used[0]:
            (events, buckets), used[:] = used.tolist(), 0
            lengths = [buckets] * 3 + [events] * 2
            self._parts.append(
                (position, [column[:n].copy() for column, n in zip(columns, lengths, strict=True)])
            )
            self._events += events
            remedy = "Record fewer neurons or steps, or use run.counts with record=[]."
            require_memory(f"The recording of {self.name!r}", 32 * self._events, remedy)

    def spikes(self, leading: tuple[int, ...], lengths: Array | None = None) -> Spikes:
        lengths = lengths.astype(np.int32) if lengths is not None and (lengths != leading[-1]).any() else None
        parts = [columns for _, columns in sorted(self._parts, key=lambda part: part[0])]
        self._parts, self._events = [], 0
        if len(parts) != 1:
            empty = [np.zeros(0, column.dtype) for column in self._logs[0][:-1]]
            parts = [[np.concatenate(pieces) for pieces in zip(empty, *parts, strict=True)]]
        samples, steps, sizes, neuron, count = parts.pop()
        sample, step = samples.repeat(sizes), steps.repeat(sizes)
        shape, count = (*leading, self.size), count if count.size else np.ones(neuron.size, self.dtype)
        if self.dtype.kind == "i" or (count.all() and np.isfinite(count).all()):
            return adopt_sorted(shape, (sample, step, neuron, count), lengths)
        return Spikes(sample=sample, step=step, neuron=neuron, count=count, shape=shape, lengths=lengths)


class Trace:
    """A variable over time. Kernels fill `values`, ``[batch, kept steps, columns]``: one for each chosen neuron."""

    def __init__(self, lowered: LoweredNetwork, probe: Probe, batch: int, steps: int, origin: int) -> None:
        self.probe, self.phase = probe, -origin % probe.every
        self.chosen = np.arange(lowered.size_of(probe.population)) if probe.neurons is None else probe.neurons
        self.population = probe.population  # whose partitions each record some of the columns
        self.leading = batch, len(range(self.phase, steps, probe.every))
        self._prepare(lowered)

    def _prepare(self, lowered: LoweredNetwork) -> None:
        initial = lowered.cells[self.population].initial.get(self.probe.variable)
        self._allocate(self.chosen.size, lowered.dtype if initial is None else initial.dtype)

    def _allocate(self, columns: int, dtype: np.dtype[Any]) -> None:
        shape, name = (*self.leading, columns), self.probe.name
        remedy = f"Record fewer neurons or steps: es.Probe({name!r}, neurons=..., every=...)."
        require_memory(f"The recording of {name!r}", np.prod(shape, dtype=float) * dtype.itemsize, remedy)
        self.values = np.zeros(shape, dtype)

    def divide(self, plan: Plan, partitions: int) -> None:
        """Make ready for a run on so many partitions."""

    def result(self) -> Array:
        return self.values

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of the kernel that fills it."""
        return {
            "trace": self.values,
            "kept_steps": self.values.shape[1],
            "every": self.probe.every,
            "phase": self.phase,
        }

    def columns(self, neurons: range) -> Array:
        return np.flatnonzero((self.chosen >= neurons.start) & (self.chosen < neurons.stop))

    def attach(self, program: Program) -> Call:
        """Record those of the chosen neurons that the program steps."""
        own = program.neurons(name := self.probe.population)
        if lazy_update := program.lazy_updates.get(name):
            chosen = self.chosen[Trace.columns(self, own)]
            program.body += lazy_update.probe_calls(chosen, self.probe.every, self.phase)
        rows = (program.state[name] | program.recorded[name])[self.probe.variable]
        common = {"rows": rows, "cursor": program.cursor, "width": self.values.shape[2], **self.arguments}
        program.body.append(self._kernel(own, common))
        return program.body[-1]

    def _kernel(self, own: range, common: dict[str, Any]) -> Call:
        columns = self.columns(own)
        return TraceVariable(chosen=self.chosen[columns], columns=columns, count=columns.size, **common)


def attach_counter(program: Program, name: str, total: Array) -> None:
    """Add all that the population sends to ``total[0]``."""
    queue = program.queues[name]
    several = queue.graded and name not in program.dropout_mask and program.plan.populations[name].spiking
    program.body.append(CountEvents(queue=queue, total=total, sums_values=several))


def attach_readout(program: Program, network: Network, scores: Array) -> Readout:
    """Write each sample's scores to its row of a float64 array."""
    call = Readout(
        kind=network.readout,
        additive=network.readout != "peak",
        latency=network.latency,
        cursor=program.cursor,
        queue=program.queues[network.output],
        size=scores.shape[1],
        scores=scores,
        peak_steps=aligned(scores.shape[1], np.int64),
    )
    program.body.append(call)
    return call
