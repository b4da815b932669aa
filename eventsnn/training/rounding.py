"""Quantisation-aware training between two calibrations: rounding the master's parameters at fixed scales."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import INT32_MAX, Array
from eventsnn.model import Network
from eventsnn.model.arithmetic import LOIHI_UNIT
from eventsnn.model.weights import per_weight
from eventsnn.ops.neurons.backward_sweep import FloatStep
from eventsnn.ops.neurons.lowering import lower
from eventsnn.ops.neurons.model import trace_model
from eventsnn.quantization.chips import LOIHI_BIAS
from eventsnn.quantization.units import unit_sent
from eventsnn.runtime.plan import Plan
from eventsnn.training.learnable import Parameter
from eventsnn.training.parameters import Parameters


class _Bias(NamedTuple):
    """Only the change since calibration is rounded, because `quantize` put corrections of its own into `integers`."""

    integers: Array
    real: Array
    slope: Array
    most: int
    grain: int = 1

    def rounded(self, real: Array) -> Array:
        change = np.rint((real.astype(float) - self.real) * self.slope / self.grain) * self.grain
        return np.asarray(np.clip(self.integers + change, -self.most, self.most), np.int32)


class Rounding:
    """Has the scales of `chip`, which was quantised from `master`. `integers` are its weights as of `update`."""

    def __init__(self, parameters: Parameters, master: Network, chip: Network) -> None:
        assert chip.arithmetic is not None
        self.parameters, self.master, self.chip, self.arithmetic = parameters, master, chip, chip.arithmetic
        self.sent = {name: unit_sent(master, chip, name) for name in master.populations}
        self.integers = [edge.values for edge in chip.projections]
        self._gains: dict[str, dict[str, Array]] = {}
        self._units: dict[str, dict[str, Array]] = {}
        for name in master.populations:
            if name not in master.inputs:
                self._scale_population(name)
        self._steps = [
            per_weight(edge, self._units[edge.target][f"x{edge.receptor}"] / self.sent[edge.source]).astype(
                np.float32
            )
            for edge in chip.projections
        ]
        self._biases = {one.label: self._scale_bias(one) for one in parameters.all if one.field == "bias"}

    def _scale_population(self, name: str) -> None:
        """Find the float step's gains, and the scale that dequantises each variable and input."""
        cells: Any = self.chip.populations[name]
        real, integers = (lower(one, name, np.float64).coefficients for one in (self.master, self.chip))
        gains, units, one = {}, dict.fromkeys(("v", "w", "c"), cells.v_scale), 2**self.arithmetic.decay_bits
        for before, after in zip(self.master.projections, self.chip.projections, strict=True):
            if after.target != name:
                continue
            k, gain, entering = after.receptor, real.get(f"g{before.receptor}", np.ones(())), 1.0
            if self.arithmetic.rule == "xylo" and k != "v":
                # Input decays once as it enters, and the weights make up for the decay's coarse grid.
                entering = integers[f"a{k}"] / one
                gain = gain * (1 - entering) / np.maximum(1 - real.get(f"a{before.receptor}", 0), 1 / one)
            gains[f"g{k}"], units[f"i{k}"] = gain, cells.v_scale / np.where(gain == 0, 1, gain)
            units[f"x{k}"] = units[f"i{k}"] * np.where(gain == 0, 1, integers[f"g{k}"]) * entering
        self._gains[name], self._units[name] = gains, units

    def _scale_bias(self, one: Parameter) -> _Bias:
        if isinstance(one.owner, int):
            edge = self.chip.projections[one.owner]
            unit = self._units[edge.target][f"x{edge.receptor}"]
            return _Bias(edge.bias, self.master.projections[one.owner].bias, 1 / unit, INT32_MAX)
        before: Any = self.master.populations[one.owner]
        after: Any = self.chip.populations[one.owner]
        raised = {**self.master.populations, one.owner: before.replace(bias=before.bias + 1)}
        low, high = (
            lower(network, one.owner, np.float64).coefficients["c"]
            for network in (self.master, self.master.replace(populations=raised))
        )
        grid = (
            [LOIHI_BIAS, LOIHI_UNIT]
            if self.arithmetic.rule == "loihi"
            else [2 ** (self.arithmetic.state_bits - 1) - 1]
        )
        return _Bias(after.bias, before.bias, (high - low) / after.v_scale, *grid)

    def float_step(self, name: str, plan: Plan) -> FloatStep:
        """The step that is differentiated on the dequantised tape: a straight-through estimator."""
        cell, units, real = plan.cells[name], self._units[name], dict(self._gains[name])
        master = lower(self.master, name, np.float32)
        inputs = {key: 0 for key in cell.biases if key.startswith("x")}
        # A neuron with no state is differentiated as it is, and not as the spiking one that stands for it.
        assert cell.dynamics.float_step is not None
        twin = replace(cell.dynamics, step=cell.dynamics.float_step) if master.initial else master.dynamics
        most_spikes = self.chip.populations[name].most_spikes if master.initial else 0
        model = trace_model(replace(twin, inputs=inputs), most_spikes, np.float32)
        for key, values in cell.coefficients.items():
            if re.fullmatch(r"b|rho|a\d+", key):
                real[key] = values / 2**self.arithmetic.decay_bits
            elif key not in ("c", "refractory", *real):
                real[key] = values * units["v"]
        real, units = (
            {key: plan.pad(name, np.asarray(values, np.float32)) for key, values in group.items()}
            for group in (real, units)
        )
        return FloatStep(model, plan.coefficients[name] | real, units)

    def _weights(self, one: Parameter, flat: Array | None) -> Array:
        assert isinstance(one.owner, int)
        top = 2 ** (self.arithmetic.weight_bits - 1) - 1
        integers = self.parameters.natural(one, flat) / self._steps[one.owner]
        np.clip(np.rint(integers, out=integers), -top, top, out=integers)
        return np.asarray(integers, self.integers[one.owner].dtype)

    def update(self) -> None:
        for one in self.parameters.all:
            if one.field == "weights" and isinstance(one.owner, int):
                self.integers[one.owner] = self._weights(one, None)

    def move_toward_integers(self, distance: float) -> None:
        """Move the master's weights toward their integers: by `distance` for each step that they are off."""
        for one in self.parameters.all:
            if one.field == "weights" and isinstance(one.owner, int):
                weights, gap = self.parameters.natural(one), self.dequantized(one.owner)
                gap -= weights
                gap *= np.minimum(distance * one.scale / abs(self._steps[one.owner]), 1)
                weights += gap

    def dequantized(self, number: int) -> Array:
        """A projection's integer weights in the float network's units."""
        return np.asarray(self.integers[number] * self._steps[number], np.float32)

    def _bias(self, one: Parameter, flat: Array | None = None) -> Array:
        return self._biases[one.label].rounded(self.parameters.natural(one, flat))

    def biases(self, name: str) -> dict[str, Array]:
        """The learned ``c`` of a population and the biases of its inputs, as the parameters stand."""
        own = self.parameters.of(name).get("bias")
        found = {"c": self._bias(own)} if own else {}
        for number, edge in enumerate(self.chip.projections):
            if edge.target == name and edge.bias is not None:
                one, key = self.parameters.of(number).get("bias"), f"x{edge.receptor}"
                found[key] = found.get(key, 0) + (self._bias(one) if one else edge.bias)
        return found

    def to_network(self, flat: Array) -> Network:
        populations, projections = dict(self.chip.populations), list(self.chip.projections)
        for one in self.parameters.all:
            if isinstance(one.owner, str):
                populations[one.owner] = populations[one.owner].replace(bias=self._bias(one, flat))
            elif one.field == "bias":
                projections[one.owner] = projections[one.owner].replace(bias=self._bias(one, flat))
            else:
                edge = projections[one.owner]
                projections[one.owner] = edge.replace(weights=edge.shaped(self._weights(one, flat)))
        return self.chip.replace(populations=populations, projections=projections)
