"""Running a job on the CPU."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from eventsnn.compiler.jit import Call
from eventsnn.model import Network
from eventsnn.ops.buffers import STEP_OFFSET
from eventsnn.ops.observers import SaveVariable, SumByNeuron
from eventsnn.progress import progress_bar
from eventsnn.runtime import distributed
from eventsnn.runtime.job import SimulationJob
from eventsnn.runtime.lazy_update import LazyState
from eventsnn.runtime.partitions import PartitionedRun, partition_count
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.plastic_state import empty_synapses, ended_synapses, resumed_synapses
from eventsnn.runtime.processes import ProcessGroup
from eventsnn.runtime.program import Program
from eventsnn.runtime.recording import EventLog
from eventsnn.runtime.spike_exchange import Partition, SharedState
from eventsnn.runtime.threads import ThreadPool, thread_count

_NANOSECONDS_WORTH_A_BAR = 1e9


def _kind(job: SimulationJob, plan: Plan, threads: int, partitioned: bool) -> tuple[Any, ...]:
    """What jobs must share to run on the same programs."""
    return (
        plan,
        job.origin if plan.added else None,
        threads,
        partitioned,
        job.seed if job.network.is_random else None,
        job.variables is None,
        *(
            [(name, source.kind) for name, source in sources.items()]
            for sources in (job.feeds, job.past_events)
        ),
        [
            (probe.name, None if probe.neurons is None else probe.neurons.tobytes(), np.shape(probe.weights))
            for probe in job.probes
        ],
    )


class _Simulator:
    """A program for each thread, with all that records for one kind of job."""

    def __init__(self, job: SimulationJob, plan: Plan, pool: ThreadPool, shared: SharedState | None) -> None:
        self.plan, self.shared, self.kind = plan, shared, _kind(job, plan, pool.size, shared is not None)
        self.logs = {
            one.name: EventLog(plan, one.name, one.neurons) for one in job.probes if not one.variable
        }
        self.tails = EventLog.tails(plan)
        self.lazy_states = {name: LazyState.of(plan.cells[name], job.samples) for name in plan.propagators}
        # The calls with arguments that belong to one job, each with its key in `_arguments`.
        self._bound: list[tuple[Call, tuple[str, Any]]] = []
        if shared:  # Each lays out its own synapses, which takes long and releases the GIL.
            self.programs = pool.each(lambda thread: self._program(job, shared.partitions[thread]))
        else:
            self.programs = [self._program(job, None) for _ in range(pool.size)]

    def _program(self, job: SimulationJob, partition: Partition | None) -> Program:
        probed = [(probe.population, probe.variable) for probe in job.probes]
        program = Program(
            self.plan,
            job.feeds,
            probed=probed,
            seed=job.seed,
            origin=job.origin,
            partition=partition,
            lazy=True,
        )
        self._bound += [(call, ("feed", name)) for name, call in program.feeds.items()]
        self._bound += [
            (call, ("start", name))
            for name, call in program.start_from(job.variables, job.past_events).items()
        ]
        for name, lazy_update in program.lazy_updates.items():
            resumed = job.state.lazy_state_of(name, self.plan.cells[name]) if job.state else (None, None)
            program.begin += lazy_update.start(*resumed)
            program.end += lazy_update.finish(self.lazy_states[name])
        self._bound += [(trace.attach(program), ("trace", name)) for name, trace in job.traces.items()]
        # Requests to stop travel with the spikes. The leader saves the state that all have written.
        program.body += [] if self.plan.cells else program.barrier()
        program.end += program.barrier()
        if program.leads:
            self._record(job, program)
        return program

    def _record(self, job: SimulationJob, program: Program) -> None:
        cursor = program.cursor
        for log in (*self.logs.values(), *self.tails.values()):
            log.attach(program)
        for name, totals in job.counts.items():
            count = SumByNeuron(
                queue=program.queues[name], cursor=cursor, totals=totals, size=totals.shape[1]
            )
            program.body.append(count)
            self._bound.append((count, ("count", name)))
        self._bound += [
            (call, ("synapses", name)) for name, call in program.save_synapses(job.synapses).items()
        ]
        for (name, key), values in job.finals.items():
            save = SaveVariable(
                rows=program.state[name][key], cursor=cursor, values=values, size=values.shape[1]
            )
            program.end.append(save)
            self._bound.append((save, ("final", (name, key))))

    def bind(self, job: SimulationJob) -> None:
        if self.shared:
            self.shared.reopen()
        for program in self.programs:
            program.cursor[STEP_OFFSET] = job.origin
        for call, key in self._bound:
            call.rebind(**_arguments(job, *key))

    def release(self, job: SimulationJob) -> None:
        for call, key in self._bound:
            call.forget(*_arguments(job, *key))


def _arguments(job: SimulationJob, role: str, name: Any) -> Mapping[str, Any]:
    match role:
        case "feed":
            return job.feeds[name].arguments
        case "start" if job.variables and name in job.variables:
            return {"values": job.variables[name]}
        case "start":
            return job.past_events[name].arguments
        case "trace":
            return job.traces[name].arguments
        case "synapses":
            return {"values": job.synapses[name]}
        case "count":
            return {"totals": job.counts[name]}
    return {"values": job.finals[name]}


# Making programs takes longer than a short run does, so each network keeps those of its last.
_cached: WeakKeyDictionary[Network, _Simulator] = WeakKeyDictionary()


def simulate(
    job: SimulationJob, threads: int | None, progress: bool | None, processes: ProcessGroup | None = None
) -> None:
    plan, samples, steps = cast(Plan, job.lowered), job.samples, job.steps
    if plan.plastic:
        job.synapses.update(empty_synapses(plan, samples))
        if job.state and job.variables is not None:
            job = replace(job, variables={**job.variables, **resumed_synapses(plan, job.state)})
    work = plan.step_nanoseconds * samples * steps
    # Each division into partitions has its own tables, so a large network is divided alike for runs of any length.
    most, shared = thread_count(threads, 1024, math.inf if plan.has_large_tables else work), None
    if processes:
        shared, progress = (
            distributed.divide(job, plan, most, processes),
            False if processes.rank else progress,
        )
    elif samples == 1 and (partitions := partition_count(plan, most)) > 1:
        shared = SharedState(plan, partitions)
    size = len(shared.partitions) if shared else thread_count(threads, samples, work)
    cached = _cached.pop(job.network, None)
    short = work < _NANOSECONDS_WORTH_A_BAR
    # A partition's programs are tied to their traces' division, and to the other processes' buffers.
    reusable = not plan.propagators and not processes and not (shared and job.traces)
    shown = False if short and not progress else progress
    with ThreadPool(size) as pool:
        if shared:
            for trace in job.traces.values():
                trace.divide(plan, shared.mailbox.partitions)
        if reusable and cached is not None and cached.kind == _kind(job, plan, size, shared is not None):
            (simulator := cached).bind(job)
        else:
            simulator = _Simulator(job, plan, pool, shared)
        if simulator.shared:
            run = PartitionedRun(simulator.shared, simulator.programs, pool, job.lengths, steps).run
        else:
            for program in simulator.programs:
                program.load({}, job.lengths, steps)

            def run(after_slice: Callable[[int, int, int], None]) -> None:
                pool.run_samples(simulator.programs, samples, steps, after_slice)

        with progress_bar("Simulating", samples * max(steps, 1), shown) as advance:

            def collect(thread: int, start: int, stop: int) -> None:
                if processes:
                    processes.check()
                for log in (*simulator.logs.values(), *simulator.tails.values()):
                    log.drain(thread, start)
                advance(stop - start)

            run(collect)

    if processes:
        distributed.gather(job, plan, simulator.lazy_states, processes)
    for name, kept in simulator.lazy_states.items():
        job.deferred.update(kept.entries(name))
    if plan.plastic:
        synapses, deferred = ended_synapses(plan, job.synapses, job.origin + job.lengths, job.origin + steps)
        job.synapses.update(synapses)
        job.deferred.update(deferred)
    job.spikes.update({name: log.spikes(job.leading, job.lengths) for name, log in simulator.logs.items()})
    job.in_flight.update({name: log.spikes((samples, log.tail)) for name, log in simulator.tails.items()})
    if short and reusable:
        simulator.release(job)
        _cached[job.network] = simulator
