"""`simulate` on the GPU, in batches of samples and blocks of steps."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.gpu import Device
from eventsnn.compiler.random import fold_in, mix
from eventsnn.model import Spikes
from eventsnn.ops.cuda.buffers import CudaRows
from eventsnn.ops.encoders.sources import Source
from eventsnn.runtime.cuda.plan import CudaPlan, uncovered
from eventsnn.runtime.cuda.program import CudaProgram
from eventsnn.runtime.divergence import diverged
from eventsnn.runtime.job import SimulationJob
from eventsnn.runtime.recording import Probe

_ELEMENTS = 2**29  # of a program's arrays: enough to fill the GPU, and little of its memory
_BLOCK_STEPS = 256


def blocks(
    program: CudaProgram,
    sources: Mapping[str, Source],
    every: Array,
    fresh: bool,
    seed: int = 0,
    first_sample: int = 0,
    origin: int = 0,
) -> Iterator[tuple[slice, int, Array, Any]]:
    """Yield each batch's samples and, for each block of its steps, the first, the lengths, and a way to run it.

    The `seed` and the numbers of the first sample and step choose the neurons' noise.
    """
    device, slots = program.device, program.slots
    feed, forward = program.encoders(sources), device.as_graph(program.forward(fresh))
    for start in range(0, len(every), program.batch):
        chosen = slice(start, start + program.batch)
        lengths = every[chosen]
        device.write(slots.numbers, np.arange(start, start + len(lengths)))
        numbers = first_sample + start + np.arange(len(lengths), dtype=np.uint32)
        device.write(slots.noise_keys, fold_in(mix(np.array([seed], np.uint32)), numbers))
        for source in sources.values():
            if "keys" in source.arguments:
                device.write(slots.keys, source.arguments["keys"][chosen])
        for first in range(0, max(lengths.max(), 1), program.steps):
            left = np.clip(lengths - first, 0, program.steps)
            device.write(slots.lengths, np.pad(left, (0, program.batch - len(left))))
            device.write(slots.origin, np.array([origin + first]))
            yield chosen, first, left, lambda first=first: [launch() for launch in (*feed(first), forward)]


def fetch(
    program: CudaProgram, array: Any, like: CudaRows, samples: int, first: int = 0, rows: int = 1
) -> Array:
    """Return ``[samples, rows, neurons]``."""
    values = program.device.read(array, first * like.row, rows * like.row)
    return values.reshape(rows, like.batch, like.width)[:, :samples, : like.size].swapaxes(0, 1)


def _put(program: CudaProgram, array: Any, like: CudaRows, values: Array) -> None:
    samples, _, size = values.shape
    padding = (0, 0), (0, like.batch - samples), (0, like.width - size)
    program.device.write(array, np.pad(values.swapaxes(0, 1), padding))


def batch_size(plan: CudaPlan, samples: int, steps: int) -> int:
    return max(min(samples, _ELEMENTS // (plan.step_elements * steps)), 1)


def simulate(job: SimulationJob) -> None:
    network, plan = job.network, CudaPlan(job.network, job.lowered.dtype)
    for probe in (probe for probe in job.probes if probe.weights is not None):
        raise uncovered(f"a probe with weights ({probe.name!r})")
    steps = max(min(job.steps, _BLOCK_STEPS, _ELEMENTS // plan.step_elements), 1)
    traced = {probe.population for probe in job.probes if probe.variable}
    for (name, key), values in job.finals.items():
        values[:] = job.variables[f"{name}.{key}"] if job.variables else plan.cells[name].initial[key]
    past = {
        name: np.zeros((job.samples, history, network.populations[name].size), plan.dtype)
        for name, history in plan.history.items()
        if history
    }
    for name, spikes in job.state.in_flight.items() if job.state else ():
        past[name][:] = spikes.to_dense()
    events = {probe.name: [(np.zeros(0, int),) * 4] for probe in job.probes if not probe.variable}

    with closing(Device()) as device:
        batch = batch_size(plan, job.samples, steps)
        program = CudaProgram(device, plan, batch, steps, taped=traced, chunked=not traced)
        for probe in (probe for probe in job.probes if probe.variable):
            if probe.variable in (cells := program.cells[probe.population]).model.observables:
                cells.recorded[probe.variable] = program.rows(probe.population, plan.dtype)
        for chosen, first, lengths, run in blocks(
            program, job.feeds, job.lengths, False, job.seed, origin=job.origin
        ):
            for (name, key), values in job.finals.items():
                _put(program, program.cells[name].state[key], program.sent[name], values[chosen, None])
            for name, rows in past.items():
                _put(program, program.sent[name].array, program.sent[name], rows[chosen])
            for name in job.counts:
                device.clearing(program.cells[name].counts)()
            run()
            _collect(program, job, past, chosen, lengths)
            _check_finite(job, chosen, job.origin + first + lengths - 1)
            for probe in job.probes:
                if probe.variable:
                    _trace(program, job, probe, chosen, first, lengths)
                else:
                    events[probe.name].append(_events(program, probe, chosen, first, len(lengths)))

    def dtype(name: str) -> Any:
        return np.int32 if network.populations[name].spiking else plan.dtype

    ragged = job.lengths if (job.lengths != job.steps).any() else None
    for name, parts in events.items():
        sample, step, neuron, count = map(np.concatenate, zip(*parts, strict=True))
        shape = *job.leading, network.populations[name].size
        job.spikes[name] = Spikes(
            sample=sample,
            step=step,
            neuron=neuron,
            count=count.astype(dtype(name)),
            shape=shape,
            lengths=ragged,
        )
    job.in_flight.update({name: Spikes.from_dense(rows.astype(dtype(name))) for name, rows in past.items()})


def _collect(
    program: CudaProgram, job: SimulationJob, past: dict[str, Array], chosen: slice, lengths: Array
) -> None:
    count, shortest = len(lengths), int(lengths.min())
    for (name, key), values in job.finals.items():
        cells = program.cells[name]
        last = program.steps if cells.taped else 0
        values[chosen] = fetch(program, cells.state[key], cells.sent, count, last)[:, 0]
    for name, totals in job.counts.items():
        totals[chosen] += fetch(program, program.cells[name].counts, program.sent[name], count)[:, 0]
    for name, kept in past.items():
        sent = program.sent[name]
        rows = fetch(program, sent.array, sent, count, shortest, sent.history + program.steps - shortest)
        kept[chosen] = rows[np.arange(count)[:, None], lengths[:, None] - shortest + np.arange(sent.history)]


def _check_finite(job: SimulationJob, chosen: slice, last_steps: Array) -> None:
    for (name, key), values in job.finals.items():
        if job.lowered.cells[name].dynamics.can_diverge:
            for slot, neuron in np.argwhere(~np.isfinite(values[chosen])):
                raise diverged(
                    name, key, chosen.start + slot, last_steps[slot], neuron, job.network.dt, False
                )


def _trace(
    program: CudaProgram, job: SimulationJob, probe: Probe, chosen: slice, first: int, lengths: Array
) -> None:
    cells, trace = program.cells[probe.population], job.traces[probe.name]
    recorded = cells.recorded.get(probe.variable)
    array, after = (recorded.array, 0) if recorded else (cells.state[probe.variable], 1)
    rows = fetch(program, array, cells.sent, len(lengths), after, program.steps)
    kept = np.arange(-(job.origin + first) % probe.every, lengths.max(), probe.every)
    inside = (kept < lengths[:, None])[..., None]
    trace.values[chosen, (first + kept) // probe.every] = rows[:, kept][:, :, trace.chosen] * inside


def _events(program: CudaProgram, probe: Probe, chosen: slice, first: int, samples: int) -> Any:
    sent = program.sent[probe.population]
    rows = fetch(program, sent.array, sent, samples, sent.history, program.steps)
    sample, step, neuron = np.nonzero(rows)
    wanted = slice(None) if probe.neurons is None else np.isin(neuron, probe.neurons)
    return tuple(
        column[wanted] for column in (sample + chosen.start, step + first, neuron, rows[sample, step, neuron])
    )
