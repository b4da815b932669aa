"""A `LIF` as Brian2 model text, written from the differential equations.

Nothing here may come from the engine's coefficients: a mistake that both shared would pass every check.
One unit of voltage is a volt and one of current an ampere, so that no scaling rounds a value.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import expm

from eventsnn.checks import Array
from eventsnn.model import LIF

MS = 1e-3
_FASTEST = 1e20  # dt / tau


@dataclass
class Equations:
    """What a ``NeuronGroup`` is made from. `constants` maps a name to its values and their SI unit."""

    lines: list[str] = field(default_factory=list)
    constants: dict[str, tuple[Any, str]] = field(default_factory=dict)
    method: str | Callable[..., str] = "euler"
    threshold: str | None = None
    reset: str = ""
    refractory: str | bool = False
    initial: dict[str, Any] = field(default_factory=dict)
    # Statements, in the order in which they run. The threshold comes before the jumps.
    inputs: list[str] = field(default_factory=list)
    before_integration: list[str] = field(default_factory=list)
    after_integration: list[str] = field(default_factory=list)
    jumps: list[str] = field(default_factory=list)
    draws: dict[str, str] = field(default_factory=dict)  # variables for random numbers: "rand" or "randn"
    linear: list[str] = field(default_factory=list)  # the variables that `exponential_step` integrates
    # The distance from firing, and the statement of `before_integration` that decides it, if one does.
    margin: tuple[str, int | None] | None = None
    prefix: str = "es_"  # of the names that the translation adds

    @property
    def declarations(self) -> list[str]:
        """The equations, and a line for each constant."""
        return self.lines + [
            f"{name} : {unit} ({'constant' if np.ndim(values) else 'constant, shared'})"
            for name, (values, unit) in self.constants.items()
        ]

    @property
    def is_noisy(self) -> bool:
        return any(re.search(r"\bxi_", line) for line in self.lines)

    @property
    def first_values(self) -> dict[str, Any]:
        return {name: values for name, (values, _) in self.constants.items()} | self.initial

    def constant(self, name: str, values: Any, unit: str) -> str:
        self.constants[name] = (values, unit)
        return name


def lif_equations(lif: LIF, receptors: Collection[int], dt: float) -> Equations:
    """Return the model of a population whose `receptors` receive anything. `dt` is in ms."""
    model = Equations(initial={"v": lif.v_rest if lif.v_init is None else lif.v_init})
    if lif.spiking:
        _fire(model, lif)
    _integrate(model, lif, sorted(receptors), dt)
    if lif.v_min is not None:
        floor = model.constant("v_min", lif.v_min, "volt")
        model.after_integration.append(f"v = clip(v, {floor}, inf * volt)")
    if not lif.spiking:
        model.lines.append("sent : 1")
        model.after_integration.append("sent = v / volt")
        model.threshold = "sent != 0"
    elif lif.max_spikes > 1:
        # One spike for each whole drop that still leaves v past the threshold, and one more.
        drops = f"(v - ({_level(lif)})) / v_drop"
        count = f"ceil({drops})" if lif.fire == ">" else f"floor({drops}) + 1"
        model.lines.append("sent : 1")
        model.after_integration.append(f"sent = clip({count}, 1, {lif.max_spikes})")
    return model


def _level(lif: LIF) -> str:
    return "v_threshold + w" if lif.adaptation.any() else "v_threshold"


def _fire(model: Equations, lif: LIF) -> None:
    model.constant("v_threshold", lif.v_threshold, "volt")
    model.threshold = f"v {lif.fire} {_level(lif)}"
    model.margin = f"(v - ({_level(lif)})) / volt", None
    each, resets = "sent * " if lif.max_spikes > 1 else "", []
    if lif.reset == "value":
        resets.append(f"v = {model.constant('v_reset', lif.v_reset, 'volt')}")
    elif lif.reset == "subtract":
        drop = lif.v_threshold - lif.v_reset if lif.v_drop is None else lif.v_drop
        resets.append(f"v -= {each}{model.constant('v_drop', drop, 'volt')}")
    if lif.adaptation.any():
        resets.append(f"w += {each}{model.constant('adaptation', lif.adaptation, 'volt')}")
    model.reset = "\n".join(resets)
    if lif.refractory.any():
        model.refractory = model.constant("t_refractory", lif.refractory * MS, "second")


def _integrate(model: Equations, lif: LIF, receptors: list[int], dt: float) -> None:
    # A current with tau_syn = 0 holds for one step, as if it never decayed, and is then cleared.
    currents: dict[str, Any] = {
        f"i{k}": np.where(lif.tau_syn[k] > 0, lif.tau_syn[k], np.inf) for k in receptors
    }
    decaying = {}
    for k in receptors:
        lasts = lif.tau_syn[k] > 0
        if lasts.any():
            decaying[f"i{k}"] = model.constant(f"tau_syn{k}", currents[f"i{k}"] * MS, "second")
            model.lines.append(f"di{k}/dt = -i{k} / tau_syn{k} : amp")
        else:
            model.lines.append(f"i{k} : amp")
        if not lasts.all():
            model.after_integration.append(f"i{k} *= {model.constant(f'lasts{k}', lasts, '1')}")
    if lif.spiking and lif.adaptation.any():
        decaying["w"] = model.constant("tau_adapt", lif.tau_adapt * MS, "second")
        model.lines.append("dw/dt = -w / tau_adapt : volt")
    currents[model.constant("bias", lif.bias, "amp")] = np.inf

    leaks = np.isfinite(lif.tau_mem).any()
    # Euler's method is exact where nothing decays.
    euler = lif.method == "euler" or not (leaks or decaying)
    slopes = {}  # the terms of dv/dt, by the current that drives each
    for name, tau in currents.items():
        if lif.resistance is not None:
            slopes[name] = f"{model.constant('R', lif.resistance, 'ohm')} * {name} / tau_mem"
        elif euler:
            slopes[name] = f"{name} * ohm / dt"
        else:
            # The capacitance at which one ampere adds one volt in a step.
            capacitance = model.constant(f"C_{name}", response(lif.tau_mem, tau, dt), "farad")
            slopes[name] = f"{name} / {capacitance}"
    if leaks:
        model.constant("tau_mem", lif.tau_mem * MS, "second")
        slopes["leak"] = f"({model.constant('v_rest', lif.v_rest, 'volt')} - v) / tau_mem"
    flag = " (unless refractory)" if model.refractory else ""
    model.lines.append(f"dv/dt = {' + '.join(slopes.values())} : volt{flag}")

    if euler:
        model.method = "euler"
    elif _solvable(lif.tau_mem, [currents[name] for name in decaying if name != "w"], dt):
        model.method = "exact"
    else:
        rises = []
        for name, slope in slopes.items():
            if name in currents and lif.resistance is None:
                # The response cancels the capacitance, and both are 0 for time constants far below dt.
                rises.append(f"{name} * ohm")
            else:
                rise = response(lif.tau_mem, currents.get(name, np.inf), dt)
                rises.append(f"{model.constant(f'response_{name}', rise, 'second')} * {slope}")
        decays = [f"{name} *= exp(-dt / {tau})" for name, tau in decaying.items()]
        model.method = lambda *_, **__: "\n".join([f"v = v + {' + '.join(rises)}", *decays])


def _solvable(tau_mem: Array, tau_syn: list[Array], dt: float) -> bool:
    """Whether Brian2's symbolic solution keeps about 12 digits, and is found quickly.

    It divides by ``tau_mem - tau_syn``, and multiplies exponentials that may overflow.
    """
    leak, rates = dt / tau_mem, [dt / tau for tau in tau_syn]
    return (
        len(rates) <= 3
        and all(((rate > 1e-4) & (rate < 20)).all() for rate in (leak, *rates))
        and all((abs(rate - leak) > 1e-3 * leak + 1e-4).all() for rate in rates)
    )


def response(tau_mem: Any, tau: Any, dt: float) -> Array:
    """Return v after a step of ``dv/dt = -v / tau_mem + x, dx/dt = -x / tau`` from v = 0, x = 1, in seconds.

    It is the numerical exponential of that system's matrix, which holds for any time constants.
    """
    rates = np.array(np.broadcast_arrays(dt / tau_mem, dt / tau))
    # SciPy overflows at larger rates, where the response is inversely proportional to the faster one.
    excess = np.maximum(rates.max(axis=0) / _FASTEST, 1)
    leak, decay = np.minimum(rates, _FASTEST)
    matrix = np.ones((*leak.shape, 2, 2))
    matrix[..., 0, 0], matrix[..., 1, 1] = -leak, -decay
    # SciPy's shortcut for triangular matrices divides by the difference of the diagonal. Avoid it when small.
    matrix[..., 1, 0] = np.where(abs(leak - decay) < 1e-3 * leak, 1e-300, 0)
    return np.asarray(expm(matrix)[..., 0, 1] / excess * dt * MS)
