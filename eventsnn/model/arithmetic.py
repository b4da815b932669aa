"""The widths and the rounding of an integer network."""

import re
from dataclasses import dataclass

from eventsnn.checks import INT32_MAX, Array, one_of, require, whole_number
from eventsnn.errors import ModelError
from eventsnn.model.part import Part

WIDEST = {"weight_bits": 16, "state_bits": 32, "decay_bits": 30}
RULES = ("generic", "loihi", "xylo")
ROUNDINGS = ("zero", "floor", "nearest")
LOIHI_UNIT = 64  # Loihi's weights, thresholds and biases count in so many units of its voltage


@dataclass(frozen=True)
class Arithmetic(Part):
    """The widths and rounding of an integer network.

    Weights are signed `weight_bits` integers, summed in 32 bits. Currents, voltages and adaptation saturate
    at signed `state_bits`. A decay multiplies by ``factor / 2**decay_bits`` and rounds as `rounding` says:
    toward ``"zero"``, to the ``"floor"``, or to the ``"nearest"`` with halves going up.

    `target` is only a name. `rule` chooses the step: ``"generic"`` as above, ``"loihi"``, whose current wraps
    round, or ``"xylo"``, whose current saturates after every source and decays after its input.
    `max_input` is the largest count that an Input may send in a step.
    """

    target: str = "generic"
    weight_bits: int = 8
    state_bits: int = 24
    decay_bits: int = 16
    rounding: str = "zero"
    rule: str = "generic"
    max_input: int = INT32_MAX

    def __post_init__(self) -> None:
        if not isinstance(self.target, str) or not re.fullmatch(
            r"[A-Za-z0-9][\w+-]{0,63}", self.target, re.ASCII
        ):
            raise ModelError(
                f"Arithmetic target is {self.target!r}. A name is 1 to 64 letters, digits, '_', '+' or '-'."
            )
        one_of("Arithmetic rule", self.rule, RULES)
        one_of("Arithmetic rounding", self.rounding, ROUNDINGS)
        self._whole("max_input", 1)
        for name, most in WIDEST.items():
            self._whole(name, 2, most)
        if self.rule != "generic":
            whole_number(f"With rule={self.rule!r}, Arithmetic state_bits", self.state_bits, 8, 24)

    @property
    def highest_threshold(self) -> int | None:
        """On a chip every neuron can fire. One that should not gets this threshold, and is emptied there."""
        top = 2 ** (self.state_bits - 1)
        return {"loihi": top - LOIHI_UNIT, "xylo": top - 1}.get(self.rule)


def require_width(what: str, values: Array, bits: int) -> None:
    """Refuse values that are not signed integers of this width."""
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    if values.dtype.kind not in "iu":
        raise ModelError(f"{what} holds {values.dtype} values. An integer network needs integers.")
    require(what, values, (values >= low) & (values <= high), f"At {bits} bits it must lie in {low}..{high}.")
