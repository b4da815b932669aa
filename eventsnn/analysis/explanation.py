"""Finding the convention under which a network gives another platform's recording."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.analysis import conventions
from eventsnn.analysis.comparison import convert_recording
from eventsnn.analysis.conventions import CHOICES, Convention
from eventsnn.checks import Array, one_of
from eventsnn.errors import DataError, SettingError
from eventsnn.memory import require_memory
from eventsnn.model import Network, Spikes
from eventsnn.model.network import refuse_plasticity
from eventsnn.runtime.simulation import simulate

FULL_SEARCH_UPDATES = 2 * 10**8  # up to so many neuron updates, every combination is tried
VALUES_AT_ONCE = 2**15
TRACE_DECAY = 0.8  # per step, of the van Rossum filter that scores a convention


@dataclass(frozen=True)
class Explanation:
    """The closest convention, and of equally close ones that with the fewest `changes` to the network's own.

    Attributes
    ----------
    differences, differences_before
        In how many places the recording differs from that convention's spikes, and from the network's own.
    alternatives
        Other changes, as few, that come as close. The recording cannot tell them apart.
    exhaustive
        Whether every combination was `tried`. A large job makes one change at a time while that helps.
    """

    population: str
    changes: dict[str, str]
    differences: int
    differences_before: int
    spikes: int
    alternatives: tuple[dict[str, str], ...]
    tried: int
    exhaustive: bool

    @property
    def reproduced(self) -> bool:
        """Whether the closest convention gives the recording, spike for spike."""
        return not self.differences

    def __str__(self) -> str:
        what = f"the recording of {self.population!r} ({self.spikes:,} spikes)"
        if self.reproduced:
            text = f"Reproduced {what} with {describe(self.changes)}."
        else:
            text = (
                f"None of {self.tried:,} conventions reproduces {what}. The closest is {describe(self.changes)}: "
                f"{self.differences:,} places differ, against {self.differences_before:,} before."
            )
        return text + "".join(f"\nAs close: {describe(other)}." for other in self.alternatives)


def describe(changes: Convention) -> str:
    return (
        "; ".join(CHOICES[axis][changes[axis]] for axis in CHOICES if axis in changes)
        or "the network's own rules"
    )


def explain(
    network: Network,
    inputs: Any,
    recording: Any,
    *,
    population: str | None = None,
    column: str | None = None,
    first_id: int | None = None,
) -> Explanation:
    """Try the known conventions, and say which reproduces a foreign recording of spikes or comes closest.

    Parameters
    ----------
    inputs
        What the other platform was given, as `simulate` takes it.
    recording
        Its spikes, in any form that `compare` takes.
    population
        What the recording is of. By default the output.
    column
        The column or array to take from a recording's file: its name, or its number from 1.
    first_id
        For NEST's files: the ID of the population's first neuron, where the senders do not show it.
    """
    if not isinstance(network, Network) or not network.inputs:
        raise DataError("explain takes an es.Network with an Input, then its input and the recording.")
    refuse_plasticity(network, "explain")
    population = one_of("The population", population or network.output, network.populations, SettingError)
    run = simulate(network, inputs, record=[*network.inputs, population])
    if not network.populations[population].spiking:
        raise SettingError(f"Population {population!r} does not fire. Choose one whose spikes were recorded.")
    if isinstance(recording, Mapping):
        recording = recording[one_of("The population", population, recording, DataError)]
    recorded = convert_recording(run, recording, population, column, first_id)[population]
    if not recorded.step.size and not run.spikes[population].step.size:
        raise DataError(
            f"{population!r} is silent here and in the recording, which shows nothing. Give more input."
        )
    names = conventions.upstream(network, population)
    conventions.refuse_unsupported(network, names)
    size = sum(network.populations[name].size for name in names)
    require_memory("Trying conventions", 16 * recorded.batch * run.steps * size, "Give fewer samples.")
    dense, target = {name: _dense(run.spikes[name]) for name in network.inputs}, _dense(recorded)
    live = np.arange(run.steps) < np.reshape(run.lengths, (-1, 1))
    scores: dict[frozenset[tuple[str, str]], tuple[float, int]] = {}

    def score(candidates: Sequence[Convention]) -> None:
        fresh = [one for one in candidates if frozenset(one.items()) not in scores]
        group_size = max(1, VALUES_AT_ONCE // (recorded.batch * size))
        for group in (fresh[k : k + group_size] for k in range(0, len(fresh), group_size)):
            trace, distance, wrong = np.zeros(1), np.zeros(len(group)), np.zeros(len(group), int)
            for t, sent in enumerate(conventions.run(network, dense, population, group, run.steps)):
                error = (sent - target[:, t]) * live[:, t, None]
                trace = TRACE_DECAY * trace + error
                distance += (trace**2).sum((1, 2))
                wrong += np.count_nonzero(error, (1, 2))
            for one, far, count in zip(group, distance, wrong, strict=True):
                scores[frozenset(one.items())] = float(np.nan_to_num(far, nan=np.inf)), int(count)

    def rank(key: frozenset[tuple[str, str]]) -> tuple[float, int]:
        return scores[key][0], len(key)

    options, own = _options(network, names), conventions.own_choices(network, population)
    combinations = itertools.product(*([None, *values] for values in options.values()))
    every = [{axis: value for axis, value in zip(options, one, strict=True) if value} for one in combinations]
    every = [one for one in every if _is_consistent(own | one)]
    exhaustive = len(every) * size * recorded.batch * run.steps <= FULL_SEARCH_UPDATES
    score([{}])
    best, before = frozenset[tuple[str, str]](), None
    while best != before and scores[best][1]:
        near = [one for one in every if len({axis for axis, _ in best ^ set(one.items())}) == 1]
        score(near)
        if exhaustive and all(wrong for _, wrong in scores.values()):
            score(every)
        best, before = min(scores, key=rank), best
    others = tuple(dict(sorted(key)) for key in scores if key != best and rank(key) == rank(best))
    return Explanation(
        population,
        dict(sorted(best)),
        scores[best][1],
        scores[frozenset()][1],
        int(recorded.count.sum()),
        others,
        len(scores),
        len(scores) == len(every),
    )


def _dense(spikes: Spikes) -> Array:
    return spikes.to_dense().reshape(spikes.batch, spikes.steps, spikes.neurons)


def _options(network: Network, names: list[str]) -> Mapping[str, list[str]]:
    """The choices that would change something in these populations."""
    own = [choices for name in names if (choices := conventions.own_choices(network, name))]
    parameters = [item for name in names for item in network.populations[name].parameters.items()]
    incoming = [part for part in network.projections if part.target in names]
    matters = {
        "method": any(np.isfinite(tau).any() for key, tau in parameters if key == "tau_mem"),
        "order": any(tau.any() for key, tau in parameters if key.startswith("tau_syn")),
        "bias": any(part.bias is not None for part in incoming),
        "loop": any(names.index(part.source) >= names.index(part.target) for part in incoming),
    }
    return {
        axis: [value for value in values if any(one.get(axis) != value for one in own)]
        for axis, values in CHOICES.items()
        if matters.get(axis, True)
    }


def _is_consistent(convention: Convention) -> bool:
    """Several spikes a step, and a reset's timing, make sense only with some resets."""
    reset, timing = convention["reset"], convention.get("timing")
    if convention["spikes"] == "several":
        return reset == "subtract" and timing != "rechecked"
    return timing is None or reset == "subtract" or (reset, timing) == ("value", "late")
