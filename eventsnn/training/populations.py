"""The link between a population's learned parameters and the coefficients that its step uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import LIF, Projection
from eventsnn.model.coefficients import coefficients
from eventsnn.model.coefficients import parameters as lif_parameters
from eventsnn.training.learnable import Parameter
from eventsnn.training.parameters import Parameters

_NUDGE = 1e-30


class Learned:
    """Finds the coefficients, and the biases of the inputs, that depend on what one population learns."""

    def __init__(
        self, parameters: Parameters, name: str, used: set[str], as_run: Sequence[Projection] = ()
    ) -> None:
        """`as_run` are the projections of an integer network, whose receptors may be others."""
        self.parameters, network = parameters, parameters.network
        self.population, self.own = network.populations[name], parameters.of(name)
        self.biases = [
            (
                f"x{(as_run or network.projections)[number].receptor}",
                projection.bias,
                parameters.of(number).get("bias"),
            )
            for number, projection in enumerate(network.projections)
            if projection.target == name and projection.bias is not None
        ]
        # A change to a parameter may leave a coefficient's derivative 0 only by chance, so look at its formula.
        reached = {key for field in self.own for key in self._reached(field)}
        self.wanted = sorted(reached & used | {key for key, _, learned in self.biases if learned})
        self._constant_slopes: dict[str, dict[str, Array]] = {}

    def _coefficients(self, **changed: Array) -> dict[str, Array]:
        values = {
            field: self.parameters.natural(one).astype(float) for field, one in self.own.items()
        } | changed
        if not isinstance(self.population, LIF):
            return {"c": values["bias"]} if values else {}
        known = lif_parameters(self.population) | values
        return coefficients(known, self.population.method, self.parameters.network.dt)

    def _reached(self, field: str) -> list[str]:
        nudged = self._coefficients(**{field: self.parameters.natural(self.own[field]).astype(complex)})
        return [key for key, value in nudged.items() if value.dtype.kind == "c"]

    @property
    def only_bias(self) -> bool:
        return list(self.own) == ["bias"] and self.wanted == ["c"]

    def bias_line(self) -> tuple[Array, Array]:
        """The slope and the offset of ``c`` as a function of the bias."""
        offset = self._coefficients(bias=np.zeros(self.population.size))["c"]
        return self._slopes(self.own["bias"])["c"], offset

    def current(self) -> dict[str, Any]:
        """The wanted coefficients and biases, for the parameters as they stand."""
        found: dict[str, Any] = self._coefficients()
        for key, fixed, learned in self.biases:
            found[key] = found.get(key, 0) + (self.parameters.natural(learned) if learned else fixed).astype(
                float
            )
        return {key: found[key] for key in self.wanted}

    def _slopes(self, one: Parameter) -> dict[str, Array]:
        """Each coefficient's derivative by a parameter. A complex step gives it to the last bit."""
        value = self.parameters.natural(one).astype(float)
        nudge = _NUDGE * (np.where(one.movable, value, 0) if one.logarithmic else 1)
        nudged = self._coefficients(**{one.field: value + 1j * nudge})
        return {key: nudged[key].imag / _NUDGE for key in self.wanted if np.iscomplexobj(nudged.get(key, 0))}

    def chain(self, by: dict[str, Array]) -> None:
        """Turn the gradients by the wanted coefficients into those by the parameters."""
        parameters = self.parameters
        linear = not any(one.logarithmic for one in self.own.values())
        for field, one in self.own.items():
            if not linear or field not in self._constant_slopes:
                self._constant_slopes[field] = self._slopes(one)
            slopes = self._constant_slopes[field]
            parameters.view(one, parameters.gradient)[:] = sum(
                by[key] * slope for key, slope in slopes.items()
            )
        for key, _, learned in self.biases:
            if learned:
                parameters.view(learned, parameters.gradient)[:] = by[key]
