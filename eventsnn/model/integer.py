"""The leaky integrate-and-fire model in integers: the generic rule, and those of Loihi and Xylo."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from eventsnn.checks import INT32_MAX, Array, frozen, require, whole_number
from eventsnn.compiler.trace import Value, Values, clip, maximum, where
from eventsnn.errors import ModelError
from eventsnn.model.arithmetic import Arithmetic, require_width
from eventsnn.model.dynamics import Dynamics
from eventsnn.model.lif import MAX_RECEPTORS, IntegrateAndFire, LifStep
from eventsnn.model.populations import per_neuron


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntegerLIF(IntegrateAndFire):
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

    integer: ClassVar[bool] = True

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

    def dynamics(
        self, dt: float, receiving: Collection[int | str], arithmetic: Arithmetic | None
    ) -> Dynamics:
        assert arithmetic is not None
        found = {"b": self.v_decay, "c": self.bias} | {f"g{k}": gain for k, gain in enumerate(self.gain)}
        found |= {f"a{k}": decay for k, decay in enumerate(self.i_decay)} | {
            "gv": self.v_gain,
            "v_min": self.v_min,
        }
        if self.spiking:
            found |= {"threshold": self.v_threshold, "v_reset": self.v_reset, "v_drop": self.drop}
            found |= {"refractory": self.refractory, "rho": self.w_decay, "adaptation": self.adaptation}
        rule, limit = _RULES[arithmetic.rule], 2 ** (arithmetic.state_bits - 1)
        coefficients = {name: values for name, values in found.items() if values is not None}
        model = self._declare(coefficients, self.v_init, receiving, every_current=rule is XyloStep)
        # Targets that differ only in their names and limits share their step.
        step = rule(
            **vars(model.step), arithmetic=arithmetic.replace(target=arithmetic.rule, max_input=INT32_MAX)
        )
        ends = {f"{end}{k}": x for end, x in step.running_bounds.items() for k in step.receptors}
        ranges = dict.fromkeys(("sent", *model.initial, *ends), (-limit, limit - 1))
        ranges |= {f"i{k}": step.current_range for k in step.receptors}
        ranges |= (
            {"sent": (0, self.max_spikes), "wait": (0, int(self.refractory.max()))} if self.spiking else {}
        )
        sums = {name: 0 for name in model.inputs if name != "xv"}
        return replace(
            model, step=step, inputs={**sums, **ends, **model.inputs}, ranges=ranges, float_step=model.step
        )

    def check(self, what: str, dt: float, arithmetic: Arithmetic | None) -> None:
        assert arithmetic is not None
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


@dataclass(frozen=True)
class IntegerStep(LifStep):
    """The generic rule. It computes in 64 bits, and saturates what it stores."""

    arithmetic: Arithmetic

    @property
    def limit(self) -> int:
        return int(2 ** (self.arithmetic.state_bits - 1))

    @property
    def current_range(self) -> tuple[int, int]:
        return -self.limit, self.limit - 1

    @property
    def running_bounds(self) -> dict[str, int]:
        """Further inputs of each receptor, with their values where nothing arrives."""
        return {}

    def __call__(self, p: Values, old: Values, x: Values) -> tuple[Values, Values]:
        width = self.width(x)
        outputs, new = super().__call__(
            *({k: one.astype(width) for k, one in group.items()} for group in (p, old, x))
        )
        return {"sent": outputs["sent"].astype(np.int32)}, {name: new[name].astype(np.int32) for name in old}

    def width(self, x: Values) -> type:
        return np.int64

    def decay(self, value: Value, factor: Value) -> Value:
        bits, rounding = self.arithmetic.decay_bits, self.arithmetic.rounding
        product = value * factor + 2 ** (bits - 1) if rounding == "nearest" else value * factor
        decayed: Value = product / 2**bits if rounding == "zero" else product >> bits
        return decayed

    def current(self, x: Value, kept: Value | None, gain: Value) -> tuple[Value, Value]:
        # The gain comes before the decay, so that the current has the voltage's resolution.
        current = self.stored_current(gain * x if kept is None else kept + gain * x)
        return current, current

    def stored_current(self, current: Value) -> Value:
        return self.saturate(current)

    def saturate(self, value: Value) -> Value:
        return clip(value, -self.limit, self.limit - 1)

    def settle(self, value: Value) -> Value:
        return self.saturate(value)

    def whole_drops(self, distance: Value, drop: Value) -> Value:
        return (distance - 1 if self.fire == ">" else distance) / drop + 1


class LoihiStep(IntegerStep):
    @property
    def current_range(self) -> tuple[int, int]:
        return -self.limit, self.limit

    def stored_current(self, current: Value) -> Value:
        """It wraps into a range that holds `limit` and lacks its negative."""
        turns: Value = (current + (self.limit - 1)) >> self.arithmetic.state_bits
        return current - turns * (2 * self.limit)

    def saturate(self, value: Value) -> Value:
        return clip(value, 1 - self.limit, self.limit - 1)

    def without_firing(self, v: Value) -> Value:
        return where(v > self.arithmetic.highest_threshold, 0, v)


class XyloStep(IntegerStep):
    """Its current saturates after every source, so the deliveries also track where its two bounds would end."""

    @property
    def running_bounds(self) -> dict[str, int]:
        return {"low": -self.limit, "high": self.limit - 1}

    def width(self, x: Values) -> type:
        # With the chip's own widths, every product fits 32 bits.
        narrow = self.arithmetic.state_bits <= 16 and self.arithmetic.decay_bits <= 15
        return np.int32 if narrow and self.max_spikes < 256 and "xv" not in x else np.int64

    def integrate(self, p: Values, old: Values, x: Values) -> tuple[Value, dict[str, Value]]:
        change, limit, new = self.decay(old["v"], p["b"]) - old["v"], self.limit, {}
        # In xylosim the change has the state's width, so forgetting the lowest voltage whole wraps round.
        change = where(change >= limit, -limit, change)
        for k in self.receptors:
            moved = old[f"i{k}"] + p[f"g{k}"] * clip(x[f"x{k}"], -2 * limit, 2 * limit)
            new[f"i{k}"] = self.decay(clip(moved, x[f"low{k}"], x[f"high{k}"]), p[f"a{k}"])
            change = change + new[f"i{k}"]
        return self.saturate(old["v"] + self.saturate(self.saturate(change) + p["c"])), new

    def decay(self, value: Value, factor: Value) -> Value:
        bits = self.arithmetic.decay_bits
        # A shift rounds down, so only a positive value needs help to lose its last units.
        lost = (value * (2**bits - factor)) >> bits
        return value - where(value > 0, maximum(lost, 1), lost)

    def without_firing(self, v: Value) -> Value:
        return where(v >= self.arithmetic.highest_threshold, 0, v)

    def whole_drops(self, distance: Value, drop: Value) -> Value:
        # No processor divides vectors of integers, and the few bits of a count are found sooner one by one.
        left, count = distance - 1 if self.fire == ">" else distance, drop.tracer.lift(1, drop.dtype)
        for bit in reversed(range((self.max_spikes - 1).bit_length())):
            fits = left >= drop * 2**bit
            left, count = where(fits, left - drop * 2**bit, left), fits.astype(left.dtype) * 2**bit + count
        return count


_RULES = {"generic": IntegerStep, "loihi": LoihiStep, "xylo": XyloStep}
