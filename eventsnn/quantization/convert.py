"""`quantize`: choose the arithmetic, convert each layer, and refuse to lose anything whole."""

from typing import Any

import numpy as np

from eventsnn.checks import one_of, whole_number
from eventsnn.errors import SettingError, UnsupportedError
from eventsnn.model import Arithmetic, Constant, Network, Population, Projection
from eventsnn.quantization import calibration, relays
from eventsnn.quantization.layer import Layer

TARGETS = ("generic",)
STATE_BITS = (24, 32)
DECAY_BITS = (16, 24, 30)
FINE = 128  # a number that spans so many units is kept to within half a percent
COARSE = 4  # below so many units it is as good as lost


def quantize(network: Network, data: Any, *, target: str = "generic", bits: int = 8) -> Network:
    """Return the same graph in integers, with its encoder, scaling, readout and classes.

    Parameters
    ----------
    data
        What the voltage scales are calibrated on: a `Dataset`, or the input that `simulate` takes. At most
        1,024 of its samples are used. ``None`` for a network without an Input.
    bits
        The width of a weight, from 2 to 16. The widths of state and decay follow from what the network needs.
    """
    one_of("quantize target", target, TARGETS, SettingError)
    bits = whole_number("quantize bits", bits, 2, 16, SettingError)
    if not isinstance(network, Network):
        raise SettingError(f"quantize takes an es.Network, not a {type(network).__name__}.")
    if network.arithmetic is not None:
        raise UnsupportedError(
            "The network is already quantised. Quantise the float network that it came from."
        )
    calibration.refuse_what_has_no_integer_form(network)
    seen = calibration.peaks(network, data)
    signals = calibration.signals(network, seen, bits)
    layers = [Layer(network, name, signals) for name in network.populations if name not in network.inputs]

    # Wide weights, and weights on counts that stand for real values, need a finer voltage to tell them apart.
    graded = [
        name for name in signals if name not in network.inputs and not network.populations[name].spiking
    ]
    wide = bits > 8 or bool(graded) or isinstance(network.encoder, Constant)
    signed = {name: signal for name, signal in signals.items() if signal.signed}
    for state_bits in (relays.MOST_STATE_BITS,) if signed else STATE_BITS[wide:]:
        units = {layer: layer.units(seen, state_bits, bits) for layer in layers}
        spans = [
            (span, layer.name, what)
            for layer in layers
            for what, span in layer.resolutions(units[layer]).items()
        ]
        # A decay's rounding costs up to a unit a step, so a long memory needs more units as well.
        if all(span >= FINE for span, *_ in spans) and _least_leak(layers)[0] > 2**-10:
            break
    if spans and min(spans)[0] < COARSE:
        span, name, what = min(spans)
        raise UnsupportedError(
            f"Population {name!r}: {what} is {span:.2g} units of a {state_bits}-bit voltage, and would be "
            "rounded away. Set it to 0, raise it, or lower that population's largest weights and voltages."
        )

    arithmetic = Arithmetic(target, bits, state_bits, _decay_bits(layers))
    populations: dict[str, Population] = dict(network.populations)
    projections: dict[int, Projection] = {}
    for layer in layers:
        populations[layer.name], converted = layer.convert(units[layer], arithmetic)
        projections |= converted
    for place, before in enumerate(network.projections):
        if before.values.any() and not projections[place].values.any():
            raise UnsupportedError(
                f"{before.label}: at {bits} bits every weight rounds to 0 beside the larger ones on its "
                f"receptor (its own reach {abs(before.values).max():g}). Use more bits, give it a receptor "
                "of its own, or remove it."
            )
    listed = [projections[place] for place in sorted(projections)]
    for name, signal in signed.items():
        relays.insert(name, signal.unit, signal.most, populations, listed)
    return network.replace(populations=populations, projections=listed, arithmetic=arithmetic)


def _least_leak(layers: list[Layer]) -> tuple[float, str, str]:
    """The smallest fraction above 0 that anything loses in a step, with its population and time constant."""
    leaks = [
        (float(np.min(1 - decay, where=decay < 1, initial=1)), layer.name, what)
        for layer in layers
        for what, decay in layer.decays.items()
    ]
    return min(leaks, default=(1.0, "", ""))


def _decay_bits(layers: list[Layer]) -> int:
    leak, name, what = _least_leak(layers)
    if leak * 2 ** DECAY_BITS[-1] < COARSE:
        raise UnsupportedError(
            f"Population {name!r}: {what} lasts {1 / leak:.3g} steps, and its leak would be rounded away. "
            "Set it to inf, or shorten it."
        )
    return next((bits for bits in DECAY_BITS if leak * 2**bits >= FINE), DECAY_BITS[-1])
