"""One job on several MPI processes. Each steps its own neurons, and all end with the whole result."""

import hashlib
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from eventsnn import __version__
from eventsnn.checks import Array
from eventsnn.errors import UnsupportedError
from eventsnn.model import Network, file
from eventsnn.ops.neurons.lazy.switch import EVENT_DRIVEN
from eventsnn.ops.plasticity.table import BY_TARGET, SYNAPSE, TARGET
from eventsnn.runtime.job import SimulationJob
from eventsnn.runtime.lazy_update import LazyState
from eventsnn.runtime.partitions import indivisible, partition_count
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.processes import ProcessGroup
from eventsnn.runtime.spike_exchange import SharedState, neuron_range

_digests: WeakKeyDictionary[Network, str] = WeakKeyDictionary()


def divide(job: SimulationJob, plan: Plan, threads: int, processes: ProcessGroup) -> SharedState:
    """Return this process's partitions, of which there are at most `threads`."""
    processes.agree(_description(job))
    for projection, reason, remedy in indivisible(plan):
        raise UnsupportedError(
            f"{projection.label} {reason}, which cannot be divided among processes. Leave comm out, or {remedy}."
        )
    threads = partition_count(plan, threads, processes.count, processes.neighbours())
    threads = processes.least(threads if job.samples == 1 else 1)
    return SharedState(plan, threads, processes.rank, processes.count, processes.transfer)


def gather(
    job: SimulationJob, plan: Plan, lazy_states: Mapping[str, LazyState], processes: ProcessGroup
) -> None:
    """Fetch the variables of the other processes' neurons. Every process has seen all spikes already."""

    def ranges(name: str) -> list[range]:
        return [neuron_range(plan, name, rank, processes.count) for rank in range(processes.count)]

    def columns(name: str) -> list[Array]:
        return [np.arange(own.start, own.stop) for own in ranges(name)]

    for (name, _), values in job.finals.items():
        processes.gather(values, columns(name))
    for rule in plan.plastic.values():
        table, own = rule.table, ranges(rule.projection.target)
        for key in (key for key, owner in rule.owners.items() if owner in BY_TARGET):
            targets = table.places(TARGET) if rule.owners[key] == SYNAPSE else np.arange(table.shape[1])
            places = [np.flatnonzero((targets >= one.start) & (targets < one.stop)) for one in own]
            processes.gather(job.synapses[f"{rule.name}.{key}"], places)
    for name, kept in lazy_states.items():
        if kept.modes[:, EVENT_DRIVEN].any():
            processes.gather(kept.records, columns(name))
    for trace in job.traces.values():
        samples, steps, width = trace.values.shape
        owned = [trace.columns(own) for own in ranges(trace.population)]
        processes.gather(trace.values.reshape(samples * steps, width), owned)


def _description(job: SimulationJob) -> dict[str, str | int]:
    """All that decides the result, by the names that a message gives it."""
    if job.network not in _digests:
        _digests[job.network] = file.digest(job.network)
    feeds = ((name, *source.arguments.values()) for name, source in sorted(job.feeds.items()))
    probes = ((probe.name, probe.neurons, probe.every, probe.weights) for probe in job.probes)
    return {
        "the version of eventsnn": __version__,
        "the network": _digests[job.network],
        "dtype": job.lowered.dtype.name,
        "steps": job.steps,
        "seed": job.seed,
        "the state": file.digest(job.state) if job.state else "none",
        "the input": _digest(job.lengths, *(item for feed in feeds for item in feed)),
        "record": _digest(*(item for probe in probes for item in probe)),
    }


def _digest(*items: Any) -> str:
    digest = hashlib.sha256()
    for item in items:
        is_array = isinstance(item, np.ndarray)
        digest.update(repr((item.shape, item.dtype) if is_array else item).encode())
        digest.update(np.ascontiguousarray(item).data if is_array else b"")
    return digest.hexdigest()
