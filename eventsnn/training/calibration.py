"""Training in a target's integers: `quantize` chooses the scales now and then, and each batch only rounds."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from eventsnn.checks import INT32_MAX, Array
from eventsnn.data import Dataset
from eventsnn.data.splitting import spread
from eventsnn.errors import UnsupportedError
from eventsnn.model import Constant, Network
from eventsnn.model.arithmetic import LOIHI_UNIT
from eventsnn.model.weights import per_target, per_weight
from eventsnn.quantization import Target
from eventsnn.quantization.calibration import refuse_what_has_no_integer_form
from eventsnn.quantization.convert import convert
from eventsnn.quantization.fit.limits import check_limits
from eventsnn.quantization.latency import retimed
from eventsnn.quantization.relays import signed_senders
from eventsnn.quantization.units import with_units
from eventsnn.training.parameters import Parameters
from eventsnn.training.pruning import Pruner
from eventsnn.training.rounding import Rounding
from eventsnn.training.settings import LEARNING_RATES, Settings

SAMPLES = 128  # that a calibration sees
# The shares of the batches after which scales are chosen anew. Weights grow most at first, and need time to settle.
REFRESHES = (1 / 32, 1 / 8, 1 / 3)
COARSE_BITS = 4
ROUNDING_RATE = 0.5  # on a weight that is a whole step from its integer, as a share of Adam's step


def prepared(network: Network, data: Dataset, settings: Settings, dtype: np.dtype[Any]) -> Network:
    """Return the network with the target's latency and its raw units, or refuse it with all the reasons at once."""
    parameters, target = Parameters(network, settings, dtype), settings.target
    pruned = network
    if settings.prunes:
        pruned = Pruner(parameters, settings, 0).thinned(parameters.to_network(), parameters.stored)
    reasons = [
        f"{one.label} is learned, and its integers are fixed with the scales. Learn it in floats first."
        for one in parameters.all
        if one.field not in ("weights", "bias")
    ]
    reasons += [
        f"{name} is shared, and integers are learned for each neuron." for name in settings.shared or ()
    ]
    reasons += [
        f"{target.name} biases only neurons. Put {one.label!r} in freeze."
        for one in parameters.all
        if one.field == "bias" and isinstance(one.owner, int) and target.rule != "generic"
    ]
    reasons += [
        f"{name!r} sends signed values to other populations. Make it a ReLU or let it fire, or only quantise."
        for name in sorted(signed_senders(network))
    ]
    if settings.dropout:
        reasons.append("dropout scales spikes by a fraction. Use it in floats first.")
    if dtype != np.float32:
        reasons.append(f"dtype is {dtype}, and the master weights are float32. Leave it out.")
    uncovered = " ".join(["The network cannot be trained in integers.", *reasons]) if reasons else ""
    misfit = check_limits(pruned, target, bits=settings.bits).refusal
    refuse_what_has_no_integer_form(network, f"{misfit}\n{uncovered}".strip())
    return with_units(retimed(network, target), data)


class Calibrator:
    """Keeps the layer ``"calibrated"`` of the parameters. Scales follow from it alone, so a checkpoint has them."""

    def __init__(self, parameters: Parameters, settings: Settings, data: Dataset, batches: int) -> None:
        self.parameters, self.data, self.bits = parameters, spread(data, SAMPLES), settings.bits
        # Pruning is still on its way to these limits, so they are checked before and after.
        self.target: Target = replace(
            settings.target,
            **dict.fromkeys(("fan_in", "fan_out", "hidden_synapses", "memory_bytes", "cores")),
        )
        self.due = {int(share * batches) for share in REFRESHES} - {0}
        self.scales, self.batches = settings.scales, batches
        self._rounding_rate = ROUNDING_RATE * LEARNING_RATES["adam"] / LEARNING_RATES[str(settings.optimizer)]
        self._source = parameters.values.copy()
        parameters.layer("calibrated")[:] = self._source
        self.current = self._calibrated(self._source)

    def _calibrated(self, values: Array) -> Rounding:
        master = self.parameters.to_network(values)
        chip = convert(
            master, self.data, target=self.target, bits=self.bits, scales=self.scales, compensate=False
        )
        return Rounding(self.parameters, master, chip)

    def rounding(self, flat: Array) -> Rounding:
        """The scales that go with a copy of the parameters' `stored`."""
        source = self.parameters.layer("calibrated", flat)
        return self.current if np.array_equal(source, self._source) else self._calibrated(source)

    def refresh(self) -> None:
        """Choose scales for the present values. If `quantize` finds none, those in use still serve."""
        with suppress(UnsupportedError):
            self.current, self._source = (
                self._calibrated(self.parameters.values),
                self.parameters.values.copy(),
            )
            self.parameters.layer("calibrated")[:] = self._source

    def restore(self) -> None:
        self.current = self.rounding(self.parameters.stored)
        self._source = self.parameters.layer("calibrated").copy()

    def settle(self, batch: int, rate: float) -> None:
        """Draw coarse weights toward their integers, or those on a boundary would flip until the last batch."""
        if self.current.arithmetic.weight_bits <= COARSE_BITS:
            self.current.move_toward_integers(self._rounding_rate * rate * batch / self.batches)

    def round(self) -> None:
        """Round the weights. Where a sum could then overflow a narrow accumulator, the master's weights shrink."""
        self.current.update()
        while self.target.sum_bits < 32 and self._shrink():
            self.current.update()

    def _shrink(self) -> bool:
        chip, integers, shrunk = self.current.chip, self.current.integers, False
        for name, receptor in dict.fromkeys((edge.target, edge.receptor) for edge in chip.projections):
            edges = {
                n: e for n, e in enumerate(chip.projections) if (e.target, e.receptor) == (name, receptor)
            }
            cells: Any = chip.populations[name]
            limit = 2 ** (self.target.sum_bits - 1) - 1
            limit /= cells.gain[receptor] / LOIHI_UNIT if self.target.rule == "loihi" else 1
            ends: Any = np.zeros((2, cells.size))
            for number, edge in edges.items():
                total, size = (
                    per_target(edge, w.astype(np.float32)) for w in (integers[number], abs(integers[number]))
                )
                ends += self._most(edge.source) * np.array([size + total, size - total]) / 2
                ends += 0 if edge.bias is None else abs(self.current.biases(name)[f"x{receptor}"])
            if (ends <= limit).all():
                continue
            factors = np.where(ends > limit, 0.995 * limit / np.maximum(ends, 1), 1)
            for number, edge in edges.items():
                if one := self.parameters.of(number).get("weights"):
                    weights, (up, down) = self.parameters.natural(one), (per_weight(edge, f) for f in factors)
                    factor = np.where(weights > 0, up, down)
                    shrunk |= bool(integers[number][factor < 1].any())
                    weights *= factor
        return shrunk

    def _most(self, name: str) -> int:
        """The largest count that a population can send."""
        chip = self.current.chip
        levels = (
            chip.encoder.levels if isinstance(chip.encoder, Constant) else getattr(chip.encoder, "most", 1)
        )
        counts = self.current.arithmetic.max_input
        return int(getattr(chip.populations[name], "max_spikes", levels if counts == INT32_MAX else counts))
