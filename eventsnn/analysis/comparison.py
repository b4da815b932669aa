"""The first difference between two runs, and the distances between their spike trains."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from eventsnn.analysis.spike_distances import Distances, aligned, distances
from eventsnn.checks import Array, exact, not_counts, one_of, real_number
from eventsnn.data.monitors import from_monitor, is_monitor
from eventsnn.data.recordings import as_spikes
from eventsnn.errors import DataError, SettingError, prefixed
from eventsnn.inference.prediction import predict
from eventsnn.model import Input, Network, Spikes
from eventsnn.model.spikes import to_spikes
from eventsnn.runtime.input_checks import checked_input
from eventsnn.runtime.recording import Probe
from eventsnn.runtime.schedule import firing_order
from eventsnn.runtime.simulation import Run, simulate


@dataclass(frozen=True)
class Difference:
    """One value on which two runs disagree. `variable` is ``"sent"``, or a state such as ``"v"``."""

    population: str
    variable: str
    sample: int
    step: int
    neuron: int
    a: float
    b: float

    @property
    def size(self) -> float:
        return abs(self.a - self.b)

    def __str__(self) -> str:
        what = "sends" if self.variable == "sent" else f"has {self.variable} ="
        unit = "synapse" if "->" in self.population else "neuron"
        return (
            f"at step {self.step} of sample {self.sample}, {unit} {self.neuron} of {self.population!r} "
            f"{what} {self.a:.12g} against {self.b:.12g} ({self.size:.3g} apart)"
        )


@dataclass(frozen=True)
class Comparison:
    """The `first` difference, if any, and the number of `differences` in what was `compared`.

    Attributes
    ----------
    margin
        How far above its threshold the first run's neuron was at the first difference; below it, if negative.
    distances, spikes
        For each population that fires: how far apart the sides are, and the spikes of both.
    predictions_changed
        How many of the `samples` get another answer, if the output was compared and has several neurons.
    """

    first: Difference | None
    differences: int
    compared: tuple[str, ...]
    margin: float | None
    distances: Mapping[str, Distances]
    samples: int
    predictions_changed: int | None
    spikes: Mapping[str, tuple[Spikes, Spikes]] = field(repr=False)

    @property
    def equal(self) -> bool:
        """Whether nothing differs."""
        return self.first is None

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain values for JSON."""
        plain = ("equal", "differences", "compared", "margin", "samples", "predictions_changed")
        return {name: getattr(self, name) for name in plain} | {
            "first": self.first and asdict(self.first),
            "distances": {name: asdict(one) for name, one in self.distances.items()},
        }

    def __str__(self) -> str:
        if self.first is None:
            spikes = f" ({sum(one.spikes[0] for one in self.distances.values()):,} spikes)"
            return (
                f"The runs are equal in {', '.join(map(repr, self.compared))}{spikes * bool(self.distances)}."
            )
        lines = [f"The runs differ in {self.differences:,} values. First, {self.first}."]
        if self.margin is not None:
            side = "above" if self.margin > 0 else "below"
            lines.append(f"In the first run it was {abs(self.margin):.3g} {side} its threshold.")
        lines += [f"{name}: {one}." for name, one in self.distances.items()]
        if self.predictions_changed is not None:
            lines.append(f"{self.predictions_changed:,} of {self.samples:,} predictions changed.")
        return "\n".join(lines)


def compare(
    run_a: Run,
    run_b: Any,
    *,
    tolerance: float = 0,
    population: str | None = None,
    column: str | None = None,
    first_id: int | None = None,
    inputs: Any = None,
    window: float | None = None,
    tau: float | None = None,
) -> Comparison:
    """Compare all that both sides recorded. Values that lie within `tolerance` of each other are equal.

    Parameters
    ----------
    run_b
        Another run, or a recording: a table, a file of NumPy, NEST or PyNN, Neo's spike trains, a Brian2
        monitor, an array, `Spikes`, or a dictionary of those by name.
    population
        What a recording is of, such as ``"cells"`` or ``"cells.v"``. By default the output.
    column
        The column or array to take from a recording's file or monitor: its name, or its number from 1.
    first_id
        For NEST's files: the ID of the population's first neuron, where the senders do not show it.
    inputs
        What the first run was given. It is replayed to find the `margin`.
    window, tau
        In ms: how near two spikes must be to coincide, by default 2 steps, and the time constant of the van
        Rossum distance, by default 10 steps.
    """
    tolerance = real_number("compare tolerance", tolerance, 0, error=SettingError)
    if not isinstance(run_a, Run):
        raise DataError(f"compare run_a is a {type(run_a).__name__}. Give what simulate returns.")
    network, dt = run_a.network, run_a.dt
    reach = real_number("compare window", 2 * dt if window is None else window, 0, error=SettingError) / dt
    memory = (
        real_number("compare tau", 10 * dt if tau is None else tau, 0, error=SettingError, above=True) / dt
    )
    if not isinstance(run_b, Run):
        theirs = convert_recording(run_a, run_b, population, column, first_id)
    elif dt != run_b.dt:
        raise DataError(
            f"The runs have dt={exact(dt)} and {exact(run_b.dt)} ms. Compare runs of one time step."
        )
    else:
        theirs = {**run_b.spikes, **run_b.traces}
    ours: dict[str, Any] = {**run_a.spikes, **run_a.traces}
    order = [*network.inputs, *firing_order(network)]
    shared = {one_of("The population", population, ours, SettingError)} if population else ours.keys()
    names = sorted(
        shared & theirs.keys(), key=lambda key: ("." in key, order.index(key.partition(".")[0]), key)
    )
    pairs = {name: (ours[name], theirs[name]) for name in names}
    if not pairs:
        raise DataError("The runs recorded nothing in common. Give both the same record=[...].")
    found = []
    for name, (a, b) in pairs.items():
        if a.shape != b.shape:
            raise DataError(f"{name!r} has shapes {a.shape} and {b.shape} in the runs. They must be equal.")
        found.append(differences(name, a, b, tolerance))
    first = earliest(first for first, _ in found)
    spikes = {name: pair for name, pair in pairs.items() if name in run_a.counts}
    return Comparison(
        first,
        sum(count for _, count in found),
        tuple(pairs),
        _margin(run_a, first, inputs) if first and first.variable == "sent" else None,
        {name: distances(*pair, int(reach + 1e-6), memory) for name, pair in spikes.items()},
        np.size(run_a.lengths),
        _predictions_changed(run_a, *pairs[network.output]) if network.output in pairs else None,
        spikes,
    )


def convert_recording(
    run: Run, recording: Any, population: str | None, column: str | None, first_id: int | None
) -> dict[str, Any]:
    """Return a recording by name, in the form and shape of what `run` recorded."""
    ours: dict[str, Any] = {**run.spikes, **run.traces}
    named = recording if isinstance(recording, Mapping) else {population or run.network.output: recording}
    found = {}
    for name, activity in named.items():
        shape = ours[one_of("The recorded population", name, ours, SettingError)].shape
        if is_monitor(activity):
            with prefixed(f"The recording of {name!r}"):
                activity = from_monitor(activity, run.dt, shape, column or name.partition(".")[2] or None)
        spikes = as_spikes(f"The recording of {name!r}", activity, run.dt, shape, column, first_id)
        if name in run.counts and (odd := not_counts(spikes.count)).size:
            raise DataError(
                f"The recording of {name!r} holds {exact(odd[0])}, which is no count of spikes. "
                f"Choose another column, or name {name + '.v'!r} for a voltage."
            )
        found[name] = spikes if name in run.spikes else spikes.to_dense()
    return found


def _predictions_changed(run: Run, a: Spikes, b: Spikes) -> int | None:
    if a.neurons == 1 or a.neurons != run.network.populations[run.network.output].size:
        return None
    alone = Network({"output": Input(a.neurons)}, readout=run.network.readout)
    left, right = (
        predict(alone, one.take(slice(None)).replace(lengths=np.ravel(run.lengths))) for one in (a, b)
    )
    return int((left != right).sum())


def _margin(run: Run, first: Difference, inputs: Any) -> float | None:
    network, name, neuron = run.initial_network, first.population, first.neuron
    replayable = (
        inputs is not None and network.inputs and not network.is_random and run.state.step == run.steps
    )
    if network.arithmetic is not None or not (network.populations[name].spiking and replayable):
        return None
    named = inputs if isinstance(inputs, Mapping) else {network.inputs[0]: inputs}
    given = {key: to_spikes(checked_input(network, key, one)) for key, one in named.items()}
    if any(one.batch != run.state.samples for one in given.values()):
        return None
    sample = {key: one.take(first.sample) for key, one in given.items()}
    # Other input, or a run that did not start at rest, would give another run's margin.
    again, own = simulate(network, sample, record=[name], dtype=run.state.dtype), run.spikes[name]
    if again.steps != own.steps or differences(name, again.spikes[name], own.take(first.sample), 0)[1]:
        return None
    return float(distances_at(network, sample, name, first.step, run.state.dtype)[0, neuron])


def distances_at(network: Network, inputs: Mapping[str, Spikes], name: str, step: int, dtype: Any) -> Array:
    """How far above threshold a population is at a step, before its reset, ``[batch, neurons]``."""
    head = {key: one.take(slice(None)).to_dense()[:, : step + 1] for key, one in inputs.items()} or None
    probe = Probe(f"{name}.threshold.distance", every=max(step, 1))
    run = simulate(network.replace(scaling=None), head, steps=step + 1, record=probe, dtype=dtype)
    return np.reshape(run.traces[probe.name][..., -1, :], (-1, network.populations[name].size))


def differences(
    name: str, a: Spikes | Array, b: Spikes | Array, tolerance: float
) -> tuple[Difference | None, int]:
    """Return the first difference between two recordings, such as of ``"cells.v"``, and their number."""
    shape = (1, *a.shape)[-3:]
    places = None
    if isinstance(a, Spikes) and isinstance(b, Spikes):
        places, a, b = aligned(a, b)
    left, right = np.ravel(np.asarray(a)), np.ravel(np.asarray(b))
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero(~(abs(np.subtract(left, right, dtype=float)) <= tolerance))
    if not wrong.size:
        return None, 0
    flat = wrong if places is None else places[wrong]
    k, (population, _, variable) = np.argmin(flat // shape[2] % shape[1]), name.partition(".")
    sample, step, neuron = map(int, np.unravel_index(flat[k], shape))
    values = float(left[wrong[k]]), float(right[wrong[k]])
    first = Difference(population, variable or "sent", sample, step, neuron, *values)
    return first, wrong.size


def earliest(found: Iterable[Difference | None]) -> Difference | None:
    """Return the likeliest cause of the rest, among differences that are listed in firing order.

    Within a step, what is sent comes before the state, which is recorded at its end.
    """
    return min(filter(None, found), key=lambda first: (first.step, first.variable != "sent"), default=None)
