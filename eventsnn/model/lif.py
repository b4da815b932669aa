"""The leaky integrate-and-fire model: its parameters, the coefficients that follow from them, and its step."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from eventsnn.checks import Array, exact, frozen, one_of, require, whole_number
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import trace
from eventsnn.compiler.trace import (
    BOOL,
    Value,
    Values,
    clip,
    floor,
    flush,
    maximum,
    native_exp,
    native_expm1,
    stop_gradient,
    surrogate,
    where,
)
from eventsnn.errors import ModelError
from eventsnn.model.arithmetic import Arithmetic
from eventsnn.model.dynamics import Dynamics
from eventsnn.model.populations import DEFAULT_GAIN, LONGEST_MEMORY, Group, per_neuron
from eventsnn.model.timing import MAX_REFRACTORY_STEPS, refractory_steps

MAX_RECEPTORS = 16
RESETS = ("value", "subtract", "none")
FIRE_RULES = (">", ">=")
_OUT_OF_REACH = 1e30  # as a threshold, and finite in float32
_LEARNABLE = ("bias", "tau_mem", "tau_syn", "tau_adapt", "v_threshold", "adaptation")


@dataclass(frozen=True, eq=False, repr=False)
class IntegrateAndFire(Group):
    """The firing and reset that float and integer neurons share."""

    _: KW_ONLY
    v_threshold: Any = 1
    v_reset: Any = 0
    v_drop: Any = None
    v_min: Any = None
    reset: str = "value"
    fire: str = ">"
    max_spikes: int = 1

    @property
    def jumps(self) -> tuple[str, ...]:
        return ("v",)

    @property
    def most_spikes(self) -> int:
        return 0 if self.v_threshold is None else self.max_spikes

    @property
    def drop(self) -> Array:
        """What a subtractive reset takes from the voltage."""
        return np.asarray(self.v_threshold - self.v_reset if self.v_drop is None else self.v_drop)

    def margin(self, distance: Array) -> Array:
        if self.max_spikes > 1:
            distance = distance - self.drop * np.clip(np.rint(distance / self.drop), 0, self.max_spikes - 1)
        return np.asarray(abs(distance))

    def _declare(
        self,
        coefficients: dict[str, Any],
        v_init: Array,
        receiving: Collection[int | str],
        every_current: bool = False,
    ) -> Dynamics:
        """The float model, with only the state that these coefficients and receptors call for."""
        receptors = tuple(sorted(k for k in receiving if isinstance(k, int)))
        needed = {f"i{k}": every_current or coefficients[f"a{k}"].any() for k in receptors}
        if self.spiking:
            needed |= {"w": coefficients["adaptation"].any(), "wait": coefficients["refractory"].any()}
        return Dynamics(
            step=LifStep(receptors, self.fire, self.reset, self.most_spikes),
            coefficients=coefficients,
            initial={"v": v_init} | {name: 0 for name in needed if needed[name]},
            inputs=dict.fromkeys((f"x{k}" for k in (*receptors, "v") if k in receiving), 0),
            counters=("refractory", "wait"),
        )

    def _check_firing(self) -> None:
        kind = type(self).__name__
        one_of(f"{kind} reset", self.reset, RESETS)
        one_of(f"{kind} fire", self.fire, FIRE_RULES)
        self._set(max_spikes=whole_number(f"{kind} max_spikes", self.max_spikes, 1, 2**15 - 1))
        if self.max_spikes > 1 and self.reset != "subtract":
            raise ModelError(
                f"{kind} max_spikes is {self.max_spikes} with reset={self.reset!r}. "
                "Several spikes in a step need reset='subtract'."
            )
        if self.v_drop is not None:
            if self.reset != "subtract":
                raise ModelError(
                    f"{kind} v_drop has no effect with reset={self.reset!r}. Set reset='subtract'."
                )
            require(f"{kind} v_drop", self.v_drop, self.v_drop > 0, "It must be above 0.")
        elif self.spiking and self.reset != "none":
            rule = "It must lie below v_threshold, or the neuron would never stop firing."
            require(f"{kind} v_reset", self.v_reset, self.v_reset < self.v_threshold, rule)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LIF(IntegrateAndFire):
    """Leaky integrate-and-fire neurons. Times are in ms; each number may be an array with one per neuron.

    ::

        tau_syn[k] di_k/dt = -i_k
        tau_mem    dv/dt   = v_rest - v + resistance * (sum_k i_k + bias)
        tau_adapt  dw/dt   = -w

    A neuron fires when ``v > v_threshold + w``. The constructor turns each number into a read-only array.

    Parameters
    ----------
    tau_mem
        ``inf`` makes an integrate-and-fire neuron without a leak.
    tau_syn
        0 makes a current that lasts one step. A tuple gives one receptor for each entry.
    resistance
        ``None`` stands for the resistance at which a unit current adds 1 to ``v`` in one step.
    v_threshold
        ``None`` or ``inf`` makes a leaky integrator, which never fires and sends its voltage.
    reset
        ``"value"`` sets ``v`` to `v_reset`; ``"subtract"`` lowers it by `v_drop`, by default
        ``v_threshold - v_reset``; ``"none"`` leaves it.
    v_init, v_min
        The voltage at the start, by default `v_rest`; and the lowest that integration may reach, by default none.
    fire
        ``">="`` fires at the threshold too.
    max_spikes
        With ``reset="subtract"``, a neuron fires up to so many times in a step, as its voltage allows.
    refractory
        How long a neuron neither integrates nor fires, counted as in Brian2 from the start of the spike's own step. It
        rounds down to whole steps.
    adaptation, tau_adapt
        What each spike adds to ``w``, and how slowly that fades.
    method
        ``"exact"`` or ``"euler"`` integration.
    """

    tau_mem: Any = 10
    tau_syn: Any = 0
    resistance: Any = None
    v_rest: Any = 0
    v_init: Any = None
    bias: Any = 0
    refractory: Any = 0
    adaptation: Any = 0
    tau_adapt: Any = 100
    method: str = "exact"

    def __post_init__(self) -> None:
        super().__post_init__()

        def checked(name: str, value: Any) -> Array:
            array = per_neuron(f"LIF {name}", value, self.size, infinite=name.startswith("tau"))
            return frozen(array.astype(float, copy=False))

        for name in ("tau_mem", "tau_adapt", "v_rest", "v_reset", "bias", "refractory", "adaptation"):
            self._set(**{name: checked(name, getattr(self, name))})
        self._set(v_threshold=self._finite_threshold())
        for name in ("resistance", "v_threshold", "v_init", "v_drop", "v_min"):
            if getattr(self, name) is not None:
                self._set(**{name: checked(name, getattr(self, name))})
        taus = self.tau_syn if isinstance(self.tau_syn, tuple) else (self.tau_syn,)
        whole_number("The number of LIF receptors in tau_syn", len(taus), 1, MAX_RECEPTORS)
        self._set(tau_syn=tuple(checked("tau_syn", tau) for tau in taus))

        one_of("LIF method", self.method, ("exact", "euler"))
        require("LIF tau_mem", self.tau_mem, self.tau_mem > 0, "It must be above 0 ms, or inf for no leak.")
        require("LIF tau_adapt", self.tau_adapt, self.tau_adapt > 0, "It must be above 0 ms.")
        require("LIF refractory", self.refractory, self.refractory >= 0, "It must be at least 0 ms.")
        for tau in self.tau_syn:
            require("LIF tau_syn", tau, tau >= 0, "It must be at least 0 ms.")
        if self.resistance is not None:
            rule = "With a resistance, no current would reach v. Set resistance=None or a finite tau_mem."
            require("LIF tau_mem", self.tau_mem, np.isfinite(self.tau_mem), rule)
        self._check_firing()

    def _finite_threshold(self) -> Array | None:
        if self.v_threshold is None:
            return None
        threshold = per_neuron("LIF v_threshold", self.v_threshold, self.size, infinite=True)
        if (never := np.isposinf(threshold)).all():
            return None
        rule = (
            "A population fires or sends its voltage as a whole. Give the neurons that never fire their own."
        )
        require("LIF v_threshold", threshold, ~never, rule)
        return threshold

    @property
    def receptors(self) -> tuple[int | str, ...]:
        return (*range(len(self.tau_syn)), "v")

    @property
    def held(self) -> tuple[str, ...]:
        return ("v",) if self.spiking and self.refractory.any() else ()

    @property
    def parameters(self) -> dict[str, Array]:
        """Receptor k's time constant is ``tau_syn<k>``."""
        names = (
            "tau_mem",
            "resistance",
            "v_rest",
            "bias",
            "v_threshold",
            "v_reset",
            "v_drop",
            "v_min",
            "adaptation",
            "tau_adapt",
        )
        found = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return found | {f"tau_syn{k}": tau for k, tau in enumerate(self.tau_syn)}

    @property
    def initial_parameters(self) -> dict[str, str]:
        return {"v_rest" if self.v_init is None else "v_init": "v"}

    @property
    def optional_variables(self) -> dict[str, int | None]:
        currents: dict[str, int | None] = {f"i{k}": k for k in range(len(self.tau_syn))}
        return currents | ({"w": None} if self.spiking else {})

    def coefficient_graph(self, parameters: Collection[str], receiving: Collection[int | str]) -> Graph:
        return _coefficient_graph(tuple(parameters), self.method)

    def dynamics(
        self, dt: float, receiving: Collection[int | str], arithmetic: Arithmetic | None
    ) -> Dynamics:
        coefficients = self.coefficients(dt) | {"refractory": refractory_steps(self.refractory, dt)}
        return self._declare(coefficients, self.v_rest if self.v_init is None else self.v_init, receiving)

    @property
    def voltage_span(self) -> float:
        return (self.spiking and float(np.mean(abs(self.v_threshold - self.v_reset)))) or 1.0

    def input_gain(self, receptor: int | str, dt: float) -> float:
        found = self.coefficients(dt)
        gain = abs(found[f"g{receptor}"]) / np.maximum(1 - found["b"], 1 / LONGEST_MEMORY)
        if receptor != "v":
            gain = gain / np.maximum(1 - found[f"a{receptor}"], 1 / LONGEST_MEMORY)
        return float(np.mean(gain) / self.voltage_span / DEFAULT_GAIN) or 1.0

    def bias_gain(self, dt: float) -> float:
        return (self.replace(tau_syn=0) if self.tau_syn[0].any() else self).input_gain(0, dt)

    def highest_rate(self, dt: float) -> float:
        if not self.refractory.any():
            return self.most_spikes
        return self.most_spikes * float(np.mean(1 / np.maximum(refractory_steps(self.refractory, dt), 1)))

    def learnable(self, dt: float) -> dict[str, Any]:
        shortest, adaptive = (
            dt * (1.001 if self.method == "euler" else 0.1),
            self.spiking and self.adaptation.any(),
        )
        names = (
            name
            for name in self.parameters
            if name.startswith(_LEARNABLE) and (adaptive or "adapt" not in name)
        )
        lowest: dict[str, Any] = {name: shortest if name.startswith("tau") else -np.inf for name in names}
        if self.spiking and self.v_drop is None and self.reset != "none":
            lowest["v_threshold"] = self.v_reset + 0.01 * (self.v_threshold - self.v_reset)
        return lowest

    def with_parameters(self, parameters: Mapping[str, Any]) -> Self:
        changes = dict(parameters)
        taus = tuple(changes.pop(f"tau_syn{k}", tau) for k, tau in enumerate(self.tau_syn))
        return self.replace(**changes, tau_syn=taus)

    def silenced(self, chosen: Array) -> Self:
        return self.replace(v_threshold=np.where(chosen, _OUT_OF_REACH, self.v_threshold))

    def linearized(self) -> Self | None:
        kept = {name: getattr(self, name) for name in ("tau_mem", "tau_syn", "resistance", "method")}
        return None if self.spiking else type(self)(self.size, v_threshold=None, **kept)

    def scaled(self, factors: Array) -> Self:
        voltages = {name: x for name, x in vars(self).items() if name == "bias" or name.startswith("v_")}
        return self.replace(**{name: x * factors for name, x in voltages.items() if np.any(x)})

    def for_step(self, dt: float) -> Self:
        """Refractory periods go if all are shorter than a step."""
        longest = self.refractory.max()
        return self.replace(refractory=0) if 0 < longest < dt and not refractory_steps(longest, dt) else self

    def check(self, what: str, dt: float, arithmetic: Arithmetic | None) -> None:
        rest, limit = self.refractory, MAX_REFRACTORY_STEPS
        require(f"{what}: refractory", rest, rest <= limit * dt, f"It must be at most {limit:,} steps.")
        if self.for_step(dt) is not self:
            raise ModelError(
                f"{what}: refractory={exact(rest.max())} ms rounds down to 0 steps at dt={dt:g} ms, and would "
                f"have no effect. Set refractory={dt:g} or refractory=0, or lower dt."
            )
        if self.method == "euler":
            taus = [("tau_mem", self.tau_mem), *(("tau_syn", tau) for tau in self.tau_syn)]
            taus += [("tau_adapt", self.tau_adapt)] if self.adaptation.any() else []
            rule = f"Euler's method overshoots below dt={dt:g} ms. Use method='exact', or lower dt."
            for name, tau in taus:
                require(f"{what}: {name}", tau, (tau == 0) | (tau >= dt), rule)


@cache
def _coefficient_graph(parameters: tuple[str, ...], method: str) -> Graph:
    return trace(
        lambda p: _coefficients(p, method == "exact"), dict.fromkeys((*parameters, "dt"), np.float64)
    )


def _coefficients(p: Values, exactly: bool) -> Values:
    """A step is ``i_k = a_k * i_k + x_k``, then ``v = b * v + sum(g_k * i_k) + c``, and ``w = rho * w``."""

    def rate(tau: Value) -> Value:
        return p["dt"] / where(tau > 0, tau, 1)

    def decay(tau: Value) -> Value:
        return where(tau > 0, native_exp(-rate(tau)) if exactly else 1 - rate(tau), 0)

    one, leak_rate = p["dt"].tracer.lift(1, p["dt"].dtype), rate(p["tau_mem"])
    b, leak = decay(p["tau_mem"]), -native_expm1(-leak_rate) if exactly else leak_rate
    unit_gain = p["resistance"] * leak if "resistance" in p else one
    found = {"b": b, "c": leak * p["v_rest"] + unit_gain * p["bias"], "gv": one}
    for k, tau in ((name.removeprefix("tau_syn"), p[name]) for name in p if name.startswith("tau_syn")):
        found[f"a{k}"], found[f"g{k}"] = decay(tau), unit_gain
        if exactly and "resistance" in p:
            # tau_syn / (tau_syn - tau_mem) * (a - b), in a form that survives equal time constants.
            gap = leak_rate - rate(tau)
            slower, apart = where(gap > 0, decay(tau), b), where(gap > 0, gap, -gap)
            small, large = where(apart < 1e-5, apart, 0), where(apart < 1e-5, 1, apart)
            spread = where(apart < 1e-5, 1 - small / 2 + small * small / 6, -native_expm1(-large) / large)
            found[f"g{k}"] = where(tau > 0, p["resistance"] * leak_rate * slower * spread, unit_gain)
    found |= {name: p[name] for name in ("v_min", "v_reset", "adaptation") if name in p}
    if "v_threshold" in p:
        drop = p.get("v_drop", p["v_threshold"] - p["v_reset"])
        found |= {"threshold": p["v_threshold"], "v_drop": drop, "rho": decay(p["tau_adapt"])}
    return found


@dataclass(frozen=True)
class LifStep:
    """The step in floats. An integer rule overrides the arithmetic, and keeps the order of events in `__call__`."""

    receptors: tuple[int, ...]
    fire: str
    reset: str
    max_spikes: int

    def __call__(self, p: Values, old: Values, x: Values) -> tuple[Values, Values]:
        v, new = self.integrate(p, old, x)
        if "v_min" in p:
            v = maximum(v, p["v_min"])
        if not self.max_spikes:
            v = self.without_firing(v)
            return {"sent": v}, new | {"v": self.jumped(v, p, x)}

        refractory = old["wait"] > 0 if "wait" in old else v.tracer.lift(False, BOOL)
        v, threshold = where(refractory, old["v"], v), p["threshold"]
        if "w" in old:
            new["w"] = self.decay(old["w"], p["rho"])
            threshold = threshold + new["w"]
        fired = (v > threshold if self.fire == ">" else v >= threshold) & ~refractory
        distance, spikes = v - threshold, fired.astype(v.dtype)
        if self.max_spikes > 1:
            drops = self.whole_drops(stop_gradient(distance), stop_gradient(p["v_drop"]))
            spikes = where(fired, clip(drops, 1, self.max_spikes), 0)
        sent = where(refractory, 0, surrogate(spikes, distance))

        # As in Brian2, a refractory period begins with the spike itself.
        deaf = refractory | (fired & (p["refractory"] > 0)) if "wait" in old else refractory
        v = where(deaf, v, self.jumped(v, p, x))
        # The reset uses `spikes`, which has no derivative: a surrogate through it destabilises training.
        if self.reset == "value":
            v = where(fired, p["v_reset"], v)
        elif self.reset == "subtract":
            v = self.saturate(v - spikes * p["v_drop"])
        if "w" in old:
            new["w"] = self.settle(new["w"] + sent * p["adaptation"])
        if "wait" in old:
            new["wait"] = maximum(where(fired, p["refractory"], old["wait"]) - 1, 0)
        return {"sent": sent, "fired": fired, "distance": distance, "refractory": refractory}, new | {"v": v}

    def integrate(self, p: Values, old: Values, x: Values) -> tuple[Value, dict[str, Value]]:
        """Return the voltage before the threshold, and the next currents."""
        v, new = self.decay(old["v"], p["b"]), {}
        for k in self.receptors:
            kept = self.decay(old[f"i{k}"], p[f"a{k}"]) if f"i{k}" in old else None
            new[f"i{k}"], rise = self.current(x[f"x{k}"], kept, p[f"g{k}"])
            v = v + rise
        return self.settle(v + p["c"]), new

    def jumped(self, v: Value, p: Values, x: Values) -> Value:
        """The voltage with what arrived on receptor "v", on which this step's spikes never depend."""
        return self.saturate(v + p["gv"] * x["xv"]) if "xv" in x else v

    def decay(self, value: Value, factor: Value) -> Value:
        return value * factor

    def current(self, x: Value, kept: Value | None, gain: Value) -> tuple[Value, Value]:
        """Return the next current, and what it adds to the voltage."""
        current = x if kept is None else flush(kept + x)
        return current, gain * current

    def saturate(self, value: Value) -> Value:
        return value

    def settle(self, value: Value) -> Value:
        """A variable that decays, as it is stored."""
        return flush(value)

    def without_firing(self, v: Value) -> Value:
        return v

    def whole_drops(self, distance: Value, drop: Value) -> Value:
        """How many subtractive resets bring the voltage below the threshold."""
        return -floor(-distance / drop) if self.fire == ">" else floor(distance / drop) + 1
