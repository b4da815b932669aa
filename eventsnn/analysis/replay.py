"""Running the engine over any amount of data, with every variable recorded, in bounded memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.data import Dataset, Splits
from eventsnn.engine.encoding import refuse_raw_samples
from eventsnn.engine.inference import encode
from eventsnn.engine.lowering import lower
from eventsnn.engine.simulation import simulate
from eventsnn.errors import DataError
from eventsnn.model import Conv, Network, Projection, Spikes
from eventsnn.model.timing import delay_steps

WINDOW_VALUES = 2**23  # how many recorded values are held at once
FREE_RUNNING_STEPS = 1000  # how long a network without an Input runs

Values = dict[str, Array]


def variables(network: Network) -> list[str]:
    """What each population but an Input sends (``"cells"``) and keeps (``"cells.v"``)."""
    names = []
    for name in network.populations:
        if name not in network.inputs:
            state = lower(network, name, network.dtype).form.state
            names += [name, *(f"{name}.{key}" for key in state if key != "wait")]
    return names


@dataclass(frozen=True)
class Batch:
    """Some samples, encoded. `raw` holds them as they came, if they came from a `Dataset`."""

    indices: Array
    steps: int
    window: int
    inputs: Mapping[str, Spikes]
    raw: Any = None

    def replay(self, network: Network) -> Iterator[Values]:
        """Yield the input and the `variables`, each ``[batch, steps, neurons]``, a stretch at a time."""
        names, state = variables(network), None
        for start in range(0, self.steps, self.window):
            steps = min(self.window, self.steps - start)
            inputs = {name: _stretch(spikes, start, steps) for name, spikes in self.inputs.items()}
            run = simulate(network, inputs or None, steps=steps, state=state, record=names)
            state = run.state
            found = {name: run.traces[name] if "." in name else run.spikes[name].to_dense() for name in names}
            found |= {name: spikes.to_dense() for name, spikes in inputs.items()}
            yield {name: values.reshape(len(self.indices), steps, -1) for name, values in found.items()}


def batches(network: Network, data: Any, *, most: int | None = None) -> Iterator[Batch]:
    """Cut a `Dataset`, or what `simulate` takes, into batches. With `most`, draw so many samples from it."""
    data = data.train if isinstance(data, Splits) else data
    if data is None and not network.inputs:
        data, total, steps = {}, 1, FREE_RUNNING_STEPS
    elif isinstance(data, Dataset):
        total, steps = len(data), encode(network, data.take([0]).x).steps if len(data) else 0
    else:
        refuse_raw_samples(network, data)
        data = _by_name(network, data)
        total, steps = next(iter(data.values())).batch, next(iter(data.values())).steps
    if not total or not steps:
        raise DataError(f"The data holds {total} samples of {steps} steps. Give at least one of each.")

    chosen = np.arange(total)
    if most is not None and total > most:
        chosen = np.sort(np.random.default_rng(0).choice(total, most, replace=False))
    width = sum(
        network.populations[name.split(".")[0]].size for name in (*network.inputs, *variables(network))
    )
    scratch = sum(_scratch(projection, network.dt) for projection in network.projections)
    if network.arithmetic is not None and network.arithmetic.rule == "xylo":
        scratch += sum(4 * math.prod(projection.weights.shape) for projection in network.projections)
    # Long samples go side by side too, because the cost of a step is mostly fixed for a small batch.
    size = max(1, WINDOW_VALUES // (width * min(steps, 256) + scratch + steps * _input_width(network)))
    for first in range(0, len(chosen), size):
        indices = chosen[first : first + size]
        window = max(1, WINDOW_VALUES // (width * len(indices)))
        if isinstance(data, Dataset):
            raw = data.take(indices).x
            yield Batch(indices, steps, window, {network.inputs[0]: encode(network, raw)}, raw)
        else:
            yield Batch(indices, steps, window, {name: spikes.take(indices) for name, spikes in data.items()})


def _input_width(network: Network) -> int:
    return sum(network.populations[name].size for name in (*network.inputs, network.output))


def _scratch(projection: Projection, dt: float) -> int:
    """How many values a dense runtime holds for one sample of this projection, beside the populations'."""
    weights, (sources, targets) = projection.weights, projection.weights.shape
    held = sources * int(delay_steps(projection.delays, dt).max(initial=0))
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
    found = {
        name: part if isinstance(part, Spikes) else Spikes.from_dense(part) for name, part in data.items()
    }
    if len({(spikes.batch, spikes.steps) for spikes in found.values()}) > 1:
        shapes = {name: spikes.shape for name, spikes in found.items()}
        raise DataError(f"The inputs have shapes {shapes}. They must agree in batch and steps.")
    return found


def _stretch(spikes: Spikes, start: int, steps: int) -> Spikes:
    """Cut out some steps. A sample that has ended goes on in silence."""
    if steps == spikes.steps and spikes.lengths is None:
        return spikes
    kept = (spikes.step >= start) & (spikes.step < start + steps)
    return Spikes(
        sample=spikes.sample[kept],
        step=spikes.step[kept] - start,
        neuron=spikes.neuron[kept],
        count=spikes.count[kept],
        shape=(spikes.batch, steps, spikes.neurons),
    )
