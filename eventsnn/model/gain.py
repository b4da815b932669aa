"""How strongly a population answers its input, which sets the scale of its weights."""

import numpy as np

from eventsnn.model.coefficients import coefficients, parameters
from eventsnn.model.populations import LIF, Group

_LONGEST_MEMORY = 30  # steps: a longer one is cut short by the next spike, or by the sample's end
_DEFAULT_GAIN = 1 / -np.expm1(-0.1)


def voltage_span(population: Group) -> float:
    """The typical distance from the reset to the threshold; 1 for what does not fire."""
    if isinstance(population, LIF) and population.spiking:
        return float(np.mean(abs(population.v_threshold - population.v_reset))) or 1.0
    return 1.0


def input_gain(population: Group, receptor: int | str, dt: float) -> float:
    """How far a steady input moves the voltage toward the threshold, beside the default `LIF` at ``dt=1``."""
    if not isinstance(population, LIF):
        return 1.0
    found = coefficients(parameters(population), population.method, dt)
    gain = abs(found[f"g{receptor}"]) / np.maximum(1 - found["b"], 1 / _LONGEST_MEMORY)
    if receptor != "v":
        gain = gain / np.maximum(1 - found[f"a{receptor}"], 1 / _LONGEST_MEMORY)
    return float(np.mean(gain) / voltage_span(population) / _DEFAULT_GAIN) or 1.0
