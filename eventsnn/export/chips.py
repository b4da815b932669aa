"""What the vendors' formats share: refusing a network that does not fit, and running a file in `reader`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from eventsnn.analysis.replay import ReplayBatch, Values
from eventsnn.checks import Array
from eventsnn.errors import FileError, UnsupportedError
from eventsnn.export import reader
from eventsnn.export.comparison import Runner, reading
from eventsnn.model import Network, Projection
from eventsnn.quantization import TARGETS, Target, check_fit
from eventsnn.quantization.fit.limits import bulleted

# A user's own target was held to its own sizes when the network was quantised.
_SIZES = ("inputs", "hidden", "outputs", "fan_in", "fan_out", "hidden_synapses", "cores")


def chip_of(network: Network, format_name: str, base: str) -> Target:
    """Return the network's target, having refused another arithmetic than that of the target `base`."""
    arithmetic, chip = network.arithmetic, TARGETS[base]
    assert arithmetic is not None
    wanted = chip.arithmetic(arithmetic.weight_bits, 0, 0)
    if arithmetic.replace(target=base, max_input=wanted.max_input) != wanted:
        raise UnsupportedError(
            f"The format {format_name!r} holds networks in the arithmetic of {base}, and this one has "
            f"{arithmetic}. Quantise the float network with target={base!r}."
        )
    own = TARGETS.get(arithmetic.target)
    unlimited: dict[str, Any] = dict.fromkeys(_SIZES)
    return own if own and own.rule == chip.rule else replace(chip, **unlimited)


def refuse(network: Network, chip: Target, format_name: str, reasons: Iterable[str]) -> None:
    """Raise with all the reasons at once: the chip's, and the format's own."""
    own = bulleted(f"The format {format_name!r} cannot hold it:", dict.fromkeys(reasons))
    if message := f"{check_fit(network, chip).refusal}\n{own}".strip():
        raise UnsupportedError(message)


def common_refusals(network: Network, parts: Sequence[Projection]) -> list[str]:
    """What neither format has a place for."""
    reasons = [f"{part.label} has a bias. Give it to the neurons." for part in parts if np.any(part.bias)]
    reasons += [
        f"{part.label} has several synapses on one pair of neurons. Give them one delay, and quantize adds them up."
        for part in parts
        if part.has_repeats
    ]
    if len(network.inputs) != 1 or network.output in network.inputs:
        reasons.append(f"It has {len(network.inputs)} Inputs. Give it one, which is not the output.")
    return reasons


def population(
    name: str, size: int, v_decay: Any, bias: Any, receptors: Any, **firing: Any
) -> dict[str, Any]:
    """A population as ``params.json`` has it. `receptors` are pairs of a decay and a gain."""
    return {
        "name": name,
        "size": size,
        "v_decay": v_decay,
        "bias": bias,
        "receptors": [{"decay": decay, "gain": gain} for decay, gain in receptors],
        "firing": {"refractory": 0, "adaptation": 0, "w_decay": 0, **firing},
        "v_init": 0,
        "v_gain": 1,
        "v_min": None,
    }


def projection(source: str, target: str, weights: Array, delay: Any, receptor: int = 0) -> dict[str, Any]:
    ends = {"source": source, "target": target, "receptor": receptor}
    if np.count_nonzero(weights) > weights.size / 50 and not np.ndim(delay):
        return {**ends, "bias": 0, "delay": delay, "kind": "dense", "weights": weights}
    # These formats store every pair of neurons, and running them need not.
    rows, targets = places = np.nonzero(weights)
    listed = {"starts": np.searchsorted(rows, np.arange(len(weights) + 1)), "targets": targets}
    delay = np.broadcast_to(delay, weights.shape)[places] if np.ndim(delay) else delay
    return {**ends, "bias": 0, "delay": delay, "kind": "sparse", "weights": weights[places], **listed}


class VendorRunner(Runner):
    """A vendor's file, translated to ``params.json`` and run by that format's reader.

    A subclass gives `translate`, and `places`: the file's population, and the neurons in it, for each of ours.
    """

    base: str

    def __init__(self, network: Network, path: Path, places: Mapping[str, tuple[str, slice]]) -> None:
        self.network, self.path, self.places = network, path, places
        with reading(path):
            inputs, populations, projections = self.translate()
            self.model = reader.Model(
                {
                    "format": "eventsnn-params",
                    "version": 1,
                    "dt": network.dt,
                    "readout": "count",
                    **dict.fromkeys(("scaling", "encoder", "classes", "schema")),
                    "arithmetic": vars(TARGETS[self.base].arithmetic(8, 0, 0)),
                    "inputs": [{"name": "input", "size": inputs}],
                    "populations": populations,
                    "projections": projections,
                    "output": populations[-1]["name"],
                }
            )
        if [inputs] != [network.populations[name].size for name in network.inputs]:
            raise FileError(
                f"{path} has {inputs} inputs, so it was not made from this network. Export again."
            )

    def translate(self) -> tuple[int, list[dict[str, Any]], list[dict[str, Any]]]:
        """Return the number of inputs, the populations and the projections."""
        raise NotImplementedError

    def begin(self, batch: ReplayBatch) -> None:
        self.run = reader.Simulation(self.model, len(batch.indices))

    def step(self, inputs: Values) -> Values:
        sent, found = self.run.step({"input": inputs[self.network.inputs[0]]}), dict[str, Array]()
        state: dict[str, Values] = defaultdict(dict)
        for key, values in self.run.state.items():
            exported, _, variable = key.partition(".")
            state[exported][variable] = values
        for name, (exported, neurons) in self.places.items():
            found |= {f"{name}.{key}": values[:, neurons] for key, values in state[exported].items()}
            if exported in sent:
                fires = self.network.populations[name].spiking
                found[name] = sent[exported][:, neurons] if fires else found[f"{name}.v"]
        return found
