"""What a validation found."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from eventsnn.analysis.comparison import Difference

# Of the largest voltage, or threshold, in the population.
VOLTAGE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Validation:
    """The engine against a reference. Fields that do not apply to an integer network are ``None``.

    Parameters
    ----------
    reference
        ``"Brian2 <version>"``, or for an integer network the reader of its parameter file.
    spikes
        How many spikes were compared, without the input's. In a network in which nothing can fire, the
        values sent that are not zero stand for them.
    mismatches
        How many spike counts, real values and voltages differ; for an integer network, how many samples.
    first
        The first of them, with the engine's value as ``a`` and Brian2's as ``b``; for an integer network,
        in words.
    voltage_error
        The largest difference in a voltage or a real value, as a fraction of the population's largest.
    roundings
        How often a voltage lay within rounding error of its threshold, and Brian2 took the engine's side.
    float32_spikes, float32_predictions
        How many change when the engine runs in float32. Predictions need a network with one Input.
    spiking
        Whether any neuron of the network can fire.
    """

    reference: str
    samples: int
    spikes: int
    mismatches: int
    first: Difference | str | None = None
    voltage_error: float | None = None
    roundings: int | None = None
    float32_spikes: int | None = None
    float32_predictions: int | None = None
    spiking: bool = True

    @property
    def passed(self) -> bool:
        """Whether nothing differs, and there was something to compare."""
        return self.spikes > 0 and not self.mismatches

    def __bool__(self) -> bool:
        return self.passed

    def summary(self) -> dict[str, Any]:
        """Return the fields as strict JSON values, in which a number that is not finite is ``None``."""

        def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields}

        tolerance = None if self.voltage_error is None else VOLTAGE_TOLERANCE
        return {"passed": self.passed, **asdict(self, dict_factory=plain), "voltage_tolerance": tolerance}

    def __str__(self) -> str:
        samples = f"{self.samples:,} sample{'s' * (self.samples != 1)}"
        unit, act = ("spikes", "fired") if self.spiking else ("values other than 0", "was active")
        if self.mismatches:
            lines = [
                f"FAILED: the engine has {self.mismatches:,} mismatches with {self.reference} on {samples}."
            ]
            sides = ", the engine's value before Brian2's" * isinstance(self.first, Difference)
            lines.append(f"First, {self.first}{sides}.")
        elif not self.spikes:
            lines = [
                f"NOT PASSED: nothing differs from {self.reference} on {samples}, but no neuron {act}. "
                "Give input that drives the network."
            ]
        else:
            lines = [
                f"Passed: the engine and {self.reference} agree on all {self.spikes:,} {unit} of {samples}."
            ]
        if self.voltage_error is None:
            lines.append("Brian2 was not used: it has no integer arithmetic.")
        else:
            lines.append(
                f"Largest relative voltage error: {self.voltage_error:.1e} ({VOLTAGE_TOLERANCE:g} allowed)."
            )
        if self.roundings:
            lines.append(
                f"Voltages within rounding error of the threshold, where Brian2 took the engine's side: "
                f"{self.roundings:,}."
            )
        if self.float32_spikes is not None:
            changed = [f"{self.float32_spikes:,} spikes"] * self.spiking
            if self.float32_predictions is not None:
                changed.append(f"{self.float32_predictions:,} predictions")
            lines += [f"In float32, {' and '.join(changed)} differ from float64."] * bool(changed)
        return "\n".join(lines)
