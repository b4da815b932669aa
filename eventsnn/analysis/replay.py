"""Running the engine over any amount of data, in bounded memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.data import Dataset, Splits
from eventsnn.errors import DataError
from eventsnn.inference.encoding import Samples, refuse_raw_samples, split_by_input
from eventsnn.inference.prediction import encode_samples
from eventsnn.model import Conv, Network, Projection, Spikes
from eventsnn.model.spikes import time_slice, to_spikes
from eventsnn.model.weights import longest_delay
from eventsnn.runtime.input_checks import checked_input
from eventsnn.runtime.input_order import aligned_samples
from eventsnn.runtime.plan import plan_for, resolve_dtype
from eventsnn.runtime.simulation import Recorded, Run, simulate

WINDOW_VALUES = 2**23  # how many recorded values are held at once
FREE_RUNNING_STEPS = 1000  # how long a network without an Input runs
_EVENTS_AT_ONCE = 2**25

Values = dict[str, Array]


def variables(network: Network) -> list[str]:
    """What each population but an Input sends (``"cells"``) and keeps (``"cells.v"``)."""
    names, cells = [], plan_for(network, None).cells
    for name in network.populations:
        if name in cells:
            names += [name, *(f"{name}.{key}" for key in cells[name].model.variables)]
    return names


class Window(Mapping[str, Array]):
    """A time window of a batch, ``[batch, steps, neurons]`` by name. The `events` become dense when first read."""

    def __init__(self, steps: int, events: Mapping[str, Spikes], traces: Mapping[str, Array]) -> None:
        self.steps, self.events = steps, events
        self.traces = {name: values.reshape(-1, *values.shape[-2:]) for name, values in traces.items()}
        self._dense = dict(self.traces)

    def __getitem__(self, name: str) -> Array:
        if name not in self._dense:
            spikes = self.events[name]
            self._dense[name] = spikes.to_dense().reshape(-1, self.steps, spikes.neurons)
        return self._dense[name]

    def __contains__(self, name: object) -> bool:
        return name in self.events or name in self.traces

    def __iter__(self) -> Iterator[str]:
        return iter((*self.events, *self.traces))

    def __len__(self) -> int:
        return len(self.events) + len(self.traces)


@dataclass(frozen=True)
class ReplayBatch:
    """Some samples, encoded. `raw` holds those of a `Dataset` unencoded, in the order of the Input."""

    indices: Array
    steps: int
    window: int
    inputs: Mapping[str, Spikes]
    raw: Any = None
    threads: int | None = None

    def replay(self, network: Network, also: Sequence[str] = ()) -> Iterator[Window]:
        """Yield the input, the `variables` and what is `also` recorded, a window at a time."""
        names, state = [*variables(network), *also], None
        # A sample that has ended goes on with empty steps.
        padded = {
            name: x if x.lengths is None else x.replace(lengths=None) for name, x in self.inputs.items()
        }
        for start in range(0, self.steps, self.window):
            steps = min(self.window, self.steps - start)
            inputs = {name: time_slice(spikes, start, start + steps) for name, spikes in padded.items()}
            run = simulate(
                network, inputs or None, steps=steps, state=state, record=names, threads=self.threads
            )
            state = run.state
            yield Window(steps, {**run.spikes, **inputs}, run.traces)


def runs_of(network: Network, samples: Any, record: Sequence[str], threads: int | None) -> Iterator[Run]:
    """Run raw samples a few at a time, so that the recorded events stay few. Every Input counts as recorded."""
    data = Samples(network, samples, resolve_dtype(network, None)).data
    width = _width(network, *{*record, *network.inputs, network.output})
    size = max(_EVENTS_AT_ONCE // max(width * _steps_of(network, data), 1), 1)
    inner = [name for name in record if name not in network.inputs]
    for first in range(0, data.shape[0], size):
        inputs = split_by_input(network, encode_samples(network, _take(data, slice(first, first + size))))
        run = simulate(network, inputs, record=inner, threads=threads, progress=False)
        yield replace(run, spikes=Recorded({**run.spikes, **inputs}))


def batches(
    network: Network, data: Any, *, most: int | None = None, threads: int | None = None
) -> Iterator[ReplayBatch]:
    """Cut a `Dataset`, or what `simulate` takes, into batches. With `most`, draw so many samples from it."""
    data = data.train if isinstance(data, Splits) else data
    if data is None and not network.inputs:
        data, total, steps = {}, 1, FREE_RUNNING_STEPS
    elif isinstance(data, Dataset):
        total, steps = len(data), _steps_of(network, data.x)
    else:
        refuse_raw_samples(network, data)
        data = _by_name(network, data)
        total, steps = next(iter(data.values())).batch, next(iter(data.values())).steps
    if not total or not steps:
        raise DataError(f"The data holds {total} samples of {steps} steps. Give at least one of each.")

    chosen = np.arange(total)
    if most is not None and total > most:
        chosen = np.sort(np.random.default_rng(0).choice(total, most, replace=False))
    width = _width(network, *network.inputs, *variables(network))
    held_whole = steps * _width(network, *network.inputs, network.output)
    workspace = sum(_workspace_size(projection, network.dt) for projection in network.projections)
    if network.arithmetic is not None and network.arithmetic.rule == "xylo":
        workspace += sum(4 * math.prod(projection.weights.shape) for projection in network.projections)
    # Long samples go side by side too, because the cost of a step is mostly fixed for a small batch.
    size = max(1, WINDOW_VALUES // (width * min(steps, 256) + workspace + held_whole))
    for first in range(0, len(chosen), size):
        indices = chosen[first : first + size]
        window = max(1, WINDOW_VALUES // (width * len(indices)))
        if isinstance(data, Dataset):
            raw = aligned_samples(network, _take(data.x, indices))
            yield ReplayBatch(
                indices, steps, window, split_by_input(network, encode_samples(network, raw)), raw, threads
            )
        else:
            whole = len(indices) == total
            inputs = {
                name: spikes if whole and len(spikes.shape) == 3 else spikes.take(indices)
                for name, spikes in data.items()
            }
            yield ReplayBatch(indices, steps, window, inputs, None, threads)


def _take(samples: Any, chosen: Any) -> Any:
    return samples.take(chosen) if isinstance(samples, Spikes) else samples[chosen]


def _steps_of(network: Network, samples: Any) -> int:
    if not samples.shape[0]:
        return 0
    return Samples(network, _take(samples, slice(1)), resolve_dtype(network, None)).steps


def _width(network: Network, *names: str) -> int:
    """How many values these populations or variables have in a step."""
    return sum(network.populations[name.partition(".")[0]].size for name in names)


def _workspace_size(projection: Projection, dt: float) -> int:
    """How many values a dense runtime holds for one sample of this projection, beside the populations'."""
    weights, (sources, targets) = projection.weights, projection.weights.shape
    held = sources * longest_delay(projection, dt)
    if isinstance(weights, Conv):
        return int(held + targets * weights.kernel.size // weights.kernel.shape[3] ** 2 * weights.groups)
    plain = isinstance(weights, np.ndarray) and not projection.delays.ndim
    return int(held if plain else held + 4 * projection.values.size)


def _by_name(network: Network, data: Any) -> dict[str, Spikes]:
    if data is None:
        raise DataError("The data is None. Give an es.Dataset, or the input that es.simulate takes.")
    if not isinstance(data, Mapping) and len(network.inputs) == 1:
        data = {network.inputs[0]: data}
    if not isinstance(data, Mapping) or not data or set(data) != set(network.inputs):
        raise DataError(
            f"The network's Inputs are {list(network.inputs)}. Give a dictionary with input for each, "
            "or None if there is none."
        )
    found = {name: to_spikes(checked_input(network, name, part)) for name, part in data.items()}
    if len({(spikes.batch, spikes.steps) for spikes in found.values()}) > 1:
        shapes = {name: spikes.shape for name, spikes in found.items()}
        raise DataError(f"The inputs have shapes {shapes}. They must agree in batch and steps.")
    return found
