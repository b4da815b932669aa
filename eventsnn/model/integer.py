"""The parts of a quantised network: its arithmetic and its neurons."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array, frozen, one_of, require, whole_number
from eventsnn.errors import ModelError
from eventsnn.model.part import Part
from eventsnn.model.populations import MAX_RECEPTORS, Neurons, per_neuron

INT32_MAX = 2**31 - 1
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
        self._set(max_input=whole_number("Arithmetic max_input", self.max_input, 1))
        for name, high in (("weight_bits", 16), ("state_bits", 32), ("decay_bits", 30)):
            self._set(**{name: whole_number(f"Arithmetic {name}", getattr(self, name), 2, high)})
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntegerLIF(Neurons):
    """`LIF` neurons in integers, as `quantize` makes them. Each number may be an array with one per neuron.

    ::

        i_k = saturate(decay(i_k, i_decay[k]) + gain[k] * x_k)
        v   = saturate(decay(v, v_decay) + sum_k i_k + bias)
        w   = decay(w, w_decay)
        s   = v > v_threshold + w
        v   = saturate(v + v_gain * x_v)

    Firing and reset are as for `LIF`.

    Parameters
    ----------
    v_decay, i_decay, w_decay
        The share that a step keeps, in units of ``2**-decay_bits``. A tuple as `i_decay` gives a receptor each.
    gain, v_gain
        What a receptor's summed weights are multiplied by: one for each current, and one for ``receptor="v"``.
    bias, v_init, adaptation
        In units of ``v``.
    refractory
        In steps.
    v_scale
        What one unit of ``v`` stands for in the float network. No step uses it.
    """

    v_decay: Any
    i_decay: Any = 0
    gain: Any = 1
    v_gain: Any = 1
    bias: Any = 0
    v_init: Any = 0
    refractory: Any = 0
    adaptation: Any = 0
    w_decay: Any = 0
    v_scale: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()

        def checked(name: str, value: Any) -> Array:
            array = per_neuron(f"IntegerLIF {name}", value, self.size)
            require_width(f"IntegerLIF {name}", array, 32)
            return frozen(array.astype(np.int64, copy=False))

        for name in ("v_decay", "w_decay", "v_gain", "bias", "v_init", "v_reset", "refractory", "adaptation"):
            self._set(**{name: checked(name, getattr(self, name))})
        for name in ("v_threshold", "v_drop", "v_min"):
            if getattr(self, name) is not None:
                self._set(**{name: checked(name, getattr(self, name))})
        decays = self.i_decay if isinstance(self.i_decay, tuple) else (self.i_decay,)
        gains = self.gain if isinstance(self.gain, tuple) else (self.gain,) * len(decays)
        whole_number("The number of IntegerLIF receptors in i_decay", len(decays), 1, MAX_RECEPTORS)
        if len(gains) != len(decays):
            raise ModelError(f"IntegerLIF has {len(gains)} gains for {len(decays)} receptors. Give one each.")
        self._set(
            i_decay=tuple(checked("i_decay", decay) for decay in decays),
            gain=tuple(checked("gain", gain) for gain in gains),
            v_scale=per_neuron("IntegerLIF v_scale", self.v_scale, self.size),
        )
        require(
            "IntegerLIF refractory", self.refractory, self.refractory >= 0, "It must be at least 0 steps."
        )
        self._check_firing()

    @property
    def receptors(self) -> tuple[int | str, ...]:
        return (*range(len(self.i_decay)), "v")

    def check_widths(self, what: str, arithmetic: Arithmetic) -> None:
        one = 2**arithmetic.decay_bits
        decays = [
            ("v_decay", self.v_decay),
            ("w_decay", self.w_decay),
            *(("i_decay", d) for d in self.i_decay),
        ]
        for name, decay in decays:
            require(f"{what} {name}", decay, (decay >= 0) & (decay <= one), f"It must lie in 0..{one}.")
        # Gains of 24 bits keep every product with a 32-bit sum, and the sum of those, inside 64 bits.
        for gain in (self.v_gain, *self.gain):
            require_width(f"{what} gain", gain, 24)
        for gain in self.gain if arithmetic.rule == "xylo" else ():
            rule = "With rule='xylo' a receptor has one gain, from 1 to 256."
            require(f"{what} gain", gain, (gain == gain.flat[0]) & (gain >= 1) & (gain <= 256), rule)
        for name in ("bias", "v_init", "v_reset", "v_threshold", "v_drop", "v_min", "adaptation"):
            if getattr(self, name) is not None:
                require_width(f"{what} {name}", getattr(self, name), arithmetic.state_bits)
        if self.spiking and self.reset == "subtract":
            require_width(f"{what} v_threshold - v_reset", self.drop, 32)
