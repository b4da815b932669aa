"""Running a network on encoded input."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from eventsnn.checks import Array, adopted, whole_number
from eventsnn.errors import DataError, SettingError, UnsupportedError
from eventsnn.memory import require_memory
from eventsnn.model import Network, Spikes
from eventsnn.ops.encoders import sources
from eventsnn.ops.encoders.sources import Source
from eventsnn.runtime import cpu
from eventsnn.runtime.continuation import adapted_state, carryover_of, refuse_carryover
from eventsnn.runtime.devices import on_gpu
from eventsnn.runtime.divergence import DivergenceError
from eventsnn.runtime.input_checks import checked_input
from eventsnn.runtime.job import SimulationJob
from eventsnn.runtime.learned_weights import learned_network, with_paused_learning
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.plan import Plan, plan_for, resolve_dtype
from eventsnn.runtime.plastic_state import synapse_values
from eventsnn.runtime.processes import ProcessGroup
from eventsnn.runtime.projection_matching import with_present_names
from eventsnn.runtime.recording import Probe, Trace, resolve_probes
from eventsnn.runtime.state import State, require_finite, sources_in_flight
from eventsnn.runtime.synapse_trace import SynapseTrace
from eventsnn.runtime.trials import input_for_trials, state_for_trials
from eventsnn.runtime.weighted_sums import WeightedTrace


class NotRecordedError(SettingError, KeyError):
    __str__ = Exception.__str__


class Recorded(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise NotRecordedError(f"{name!r} is not among {list(self)}. Name it in simulate's record=.")


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of `simulate`. Its arrays have a batch axis if the input had one.

    They count steps from 0. Tables, statistics and plots go by the clock, on which step 0 is `first_step`.

    Attributes
    ----------
    initial_network
        The network as the run began. It differs from `network` only by what plastic synapses have learned.
    spikes
        What each recorded population sent: its spikes or, if it does not fire, its values that are not zero.
    traces
        Each recorded variable at the end of each step, ``[batch, steps, neurons]``.
    counts
        The spikes of each neuron of every spiking population, ``[batch, neurons]``, recorded or not.
    lengths
        The steps of each sample.
    probes
        What was recorded, by name.
    """

    initial_network: Network
    steps: int
    spikes: Mapping[str, Spikes]
    traces: Mapping[str, Array]
    counts: Mapping[str, Array]
    state: State
    lengths: Array
    probes: Mapping[str, Probe]

    @property
    def dt(self) -> float:
        """The length of a step, in ms."""
        return self.initial_network.dt

    @cached_property
    def network(self) -> Network:
        """The network with its weights as they ended. After a batch it is `initial_network`: see `network_of`."""
        return self.network_of(0) if self.state.samples == 1 else self.initial_network

    def network_of(self, sample: int) -> Network:
        """The network with the weights that one sample of a batch has learned."""
        sample = whole_number("sample", sample, 0, self.state.samples - 1, SettingError)
        return learned_network(self.initial_network, self.state, sample)

    @cached_property
    def synapses(self) -> Mapping[str, Array]:
        """Each variable of plastic synapses at the end, such as ``"a->b.w"``, shaped like the projection's `values`."""
        found = synapse_values(self.initial_network, self.state)
        return {name: values[0] if self.state.batch is None else values for name, values in found.items()}

    @property
    def first_step(self) -> int:
        """The steps that earlier runs took, if it went on from their state."""
        return self.state.step - self.steps

    @property
    def time(self) -> Array:
        """The time at which each step begins, in ms from the start of the first run."""
        return np.arange(self.first_step, self.state.step) * self.dt

    @cached_property
    def output(self) -> Array:
        """What the output population sent, ``[batch, steps, neurons]``."""
        name = self.initial_network.output
        spikes = self.spikes[name]
        size = np.prod(spikes.shape, dtype=float) * spikes.count.itemsize
        require_memory("The dense output", size, f"Use run.spikes[{name!r}].")
        return spikes.to_dense()

    def __repr__(self) -> str:
        fired = ", ".join(f"{name}: {counts.sum():,}" for name, counts in self.counts.items())
        return f"Run({self.state.samples} sample(s) of {self.steps:,} steps; spikes: {fired or 'none'})"


def simulate(
    network: Network,
    inputs: Any = None,
    *,
    steps: int | None = None,
    state: State | None = None,
    trials: int | None = None,
    record: Any = None,
    dtype: Any = None,
    threads: int | None = None,
    device: str = "cpu",
    seed: int | None = None,
    progress: bool | None = None,
    comm: Any = None,
) -> Run:
    """Run a network on encoded input. The result does not depend on threads, processes, batches or cuts.

    Parameters
    ----------
    inputs
        `Spikes` or a dense ``[batch, steps, neurons]`` array, whose batch axis is optional; for several
        Inputs, a dictionary of those by name. An Input that is given nothing stays silent. If the network has
        a scaling and no encoder, an array is a raw sample, and is scaled.
    steps
        How long to run without input.
    state
        The `state` of an earlier run, to go on from. The network may have been changed since.
    trials
        So many repeats of one input and one `state`, as a batch. Each draws its own background input and noise.
    record
        Names such as ``"cells"`` and ``"cells.v"``, or `Probe` objects. By default, what every spiking
        population and the output send. The output is also added to any list that is not empty.
    dtype
        ``"float32"`` or ``"float64"``. By default that of the `state`, or else of the weights.
    threads
        The most that may be used. By default as many of the cores as the work is worth.
    device
        ``"cpu"`` or ``"cuda"``.
    progress
        Whether to show a bar. By default a long run does, on a terminal.
    seed
        For the network's `Background` input and its neurons' noise. By default that of the `state`, or else 0.
    comm
        An mpi4py communicator, whose processes then share the network. Each must give the same arguments, and
        gets the whole `Run`. An error in one is raised in all. `threads` counts for each process.
    """
    run = partial(
        _simulate, network, inputs, steps, state, trials, record, dtype, threads, device, seed, progress
    )
    if comm is None:
        return run(None)
    with comm if isinstance(comm, ProcessGroup) else ProcessGroup(comm) as processes:
        if on_gpu(device):
            raise UnsupportedError(
                "device='cuda' cannot be shared among processes. Leave out comm or device."
            )
        return run(processes if processes.count > 1 else None)


def _simulate(
    network: Network,
    inputs: Any,
    steps: int | None,
    state: State | None,
    trials: int | None,
    record: Any,
    dtype: Any,
    threads: int | None,
    device: str,
    seed: int | None,
    progress: bool | None,
    processes: ProcessGroup | None,
) -> Run:
    if not isinstance(state, State | None):
        raise DataError(f"state is a {type(state).__name__}. Give the .state of an earlier run.")
    if (
        dtype is None
        and state is not None
        and getattr(network, "arithmetic", None) is None
        and state.dtype != "int32"
    ):
        dtype = state.dtype
    gpu, paused = on_gpu(device), None
    if state and state.synapses and isinstance(network, Network):
        state = with_present_names(state, network)
        network, paused = with_paused_learning(network, state)
    lowered = LoweredNetwork(network, resolve_dtype(network, dtype)) if gpu else plan_for(network, dtype)
    if seed is None:
        seed = state.seed if state else 0
    seed = whole_number("seed", seed, 0, 2**32 - 1, SettingError)
    if trials is not None:
        trials = whole_number("trials", trials, 1, error=SettingError)
        require_memory(
            f"The state of {trials:,} trials", trials * _state_bytes(lowered), "Run fewer at a time."
        )
        state = state and state_for_trials(state, trials)
    feeds, batch, steps, lengths = input_sources(network, lowered.dtype, inputs, steps, state, trials)
    samples, origin = len(lengths), state.step if state else 0

    if state and (carryover := carryover_of(state, lowered)):
        if gpu:
            refuse_carryover(carryover, lowered)
        lowered = plan_for(network, dtype, carryover)
    state = state and adapted_state(state, lowered)
    variables = state.fitted_to(lowered) if state else None
    past_events = sources_in_flight(state, lowered.dtype) if state else {}
    for name in feeds.keys() & past_events.keys():
        now, past = feeds[name], past_events[name]
        feeds[name] = replace(now, graded=now.graded or past.graded, peak=max(now.peak, past.peak))
    lowered.check_sums({name: feed.peak for name, feed in feeds.items()})

    probes = resolve_probes([*lowered.spiking, network.output] if record is None else record, lowered)
    if probes and all(probe.name != network.output for probe in probes):
        probes += resolve_probes(network.output, lowered)
    require_memory(
        f"The state of {samples:,} samples",
        samples * _state_bytes(lowered),
        "Run fewer at a time, or use predict.",
    )
    traces = {
        probe.key: _kind_of_trace(lowered, probe)(lowered, probe, samples, steps, origin)
        for probe in probes
        if probe.variable
    }
    counts = {name: np.zeros((samples, lowered.cells[name].size), np.int64) for name in lowered.spiking}
    finals = {
        (name, key): np.zeros((samples, cell.size), initial.dtype)
        for name, cell in lowered.cells.items()
        for key, initial in cell.initial.items()
    }

    leading, axis = ((steps,), 0) if batch is None else ((batch, steps), slice(None))
    job = SimulationJob(
        network,
        lowered,
        feeds,
        lengths,
        leading,
        seed,
        state,
        variables,
        past_events,
        probes,
        traces,
        counts,
        finals,
    )
    if gpu:
        from eventsnn.runtime.cuda.simulation import simulate as simulate_on_gpu

        simulate_on_gpu(job)
    else:
        try:
            cpu.simulate(job, threads, progress, processes)
        except DivergenceError as error:
            raise (error if error.exact or processes else _located(job, threads) or error) from None

    ends = {f"{name}.{key}": adopted(values) for (name, key), values in finals.items()}
    require_finite(ends)
    if paused:
        paused = state_for_trials(paused, samples)
        job.synapses.update(paused.synapses)
        job.deferred.update(paused.deferred)
    return Run(
        network,
        steps,
        Recorded(job.spikes),
        Recorded({name: trace.result()[axis] for name, trace in traces.items()}),
        {name: totals[axis] for name, totals in counts.items()},
        State(
            origin + steps,
            batch,
            lowered.dtype.name,
            ends,
            job.in_flight,
            job.deferred,
            seed,
            lowered.parameters,
            job.synapses,
        ),
        lengths[axis],
        {probe.key: probe for probe in probes},
    )


def _kind_of_trace(lowered: LoweredNetwork, probe: Probe) -> type[Trace]:
    if probe.population in lowered.synapse_models:
        return SynapseTrace
    return Trace if probe.weights is None else WeightedTrace


def _state_bytes(lowered: LoweredNetwork) -> int:
    """Of one sample, with its counts."""
    rules = lowered.plastic.values() if isinstance(lowered, Plan) else ()
    synaptic = sum(rule.table.count(owner) for rule in rules for owner in rule.owners.values())
    return 8 * (synaptic + sum(cell.size * (len(cell.initial) + 1) for cell in lowered.cells.values()))


def _located(job: SimulationJob, threads: int | None) -> DivergenceError | None:
    """Run again, recording a little of each variable, since a recorded one is watched at every step."""
    probes = [Probe(f"{name}.{key}", np.arange(1), max(job.steps, 1)) for name, key in job.finals]
    traces = {probe.name: Trace(job.lowered, probe, job.samples, job.steps, job.origin) for probe in probes}
    try:
        cpu.simulate(replace(job, probes=probes, traces=traces), threads, False)
    except DivergenceError as error:
        return error
    return None


def input_sources(
    network: Network,
    dtype: np.dtype[Any],
    inputs: Any,
    steps: int | None,
    state: State | None,
    trials: int | None = None,
) -> tuple[dict[str, Source], int | None, int, Array]:
    """Return a source for every Input, the batch size (None without that axis), the steps, and the lengths."""
    if inputs is not None and not isinstance(inputs, Mapping):
        if len(network.inputs) != 1:
            raise DataError(
                f"The network has the Inputs {list(network.inputs)}. "
                + ("Give a dictionary of input by name." if network.inputs else "Give steps= and no input.")
            )
        inputs = {network.inputs[0]: inputs}
    feeds, shapes = {}, {}
    for name, given in (inputs or {}).items():
        what, given = f"The input of {name!r}", checked_input(network, name, given)
        given = given if trials is None else input_for_trials(what, given, trials)
        shapes[name] = given.shape[:-1]
        if isinstance(given, Spikes):
            feeds[name] = sources.from_events(what, given, dtype)
        else:
            feeds[name] = sources.from_frames(what, given if given.ndim == 3 else given[None], dtype)

    if steps is not None:
        steps = whole_number("steps", steps, 0, error=SettingError)
    if feeds:
        first, shape = next(iter(feeds.values())), next(iter(shapes.values()))
        if len(set(shapes.values())) > 1 or any((f.lengths != first.lengths).any() for f in feeds.values()):
            raise DataError(f"The inputs differ in batch or steps: {shapes}. They must agree.")
        if steps not in (None, first.steps):
            raise DataError(f"steps is {steps}, but the input has {first.steps}. Leave steps out.")
        batch, steps, lengths = shape[0] if len(shape) == 2 else None, first.steps, first.lengths
    elif steps is None:
        raise SettingError("simulate has neither input nor steps. Give one of them.")
    else:
        batch = state.batch if state else trials
        lengths = np.full(1 if batch is None else batch, steps)
    if state is not None and state.samples != len(lengths):
        raise DataError(
            f"The state has a batch of {state.samples}, and the input a batch of {len(lengths)}. They must agree."
        )
    for name in network.inputs:
        if name not in feeds:
            feeds[name] = sources.silence(network.populations[name].size, len(lengths), steps, dtype)
    return feeds, batch, steps, lengths
