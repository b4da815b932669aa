"""From float to integer: choose the arithmetic, convert each layer, and refuse what would round to 0."""

from dataclasses import replace
from typing import Any

import numpy as np

from eventsnn.analysis.blas import one_blas_thread
from eventsnn.checks import Array
from eventsnn.errors import SettingError, UnsupportedError
from eventsnn.model import Arithmetic, Constant, Network, Population, Projection
from eventsnn.model.network import refuse_plasticity, require_network
from eventsnn.quantization import bursts, calibration, relays, weight_rounding
from eventsnn.quantization.calibration import OutputRange, Peaks
from eventsnn.quantization.chips import convert_for_chip
from eventsnn.quantization.fit.limits import check_fit, check_limits
from eventsnn.quantization.latency import retimed
from eventsnn.quantization.layer import MIN_LSBS, FloatLayer
from eventsnn.quantization.targets import Target, TargetLike, load_target
from eventsnn.quantization.units import with_units

STATE_BITS = (24, 32)
DECAY_BITS = (16, 24, 30)
ENOUGH_LSBS = 128  # a number of so many LSBs is kept to within half a percent


def convert(
    network: Network,
    data: Any,
    *,
    target: TargetLike = "generic",
    bits: int | None = None,
    scales: str | None = None,
    compensate: bool | None = None,
    threads: int | None = None,
) -> Network:
    """`quantize` without its check of accuracy. By default only narrow weights are compensated."""
    target = load_target(target)
    require_network("quantize", network, SettingError)
    refuse_plasticity(network, "quantize")
    if network.arithmetic is not None:
        raise UnsupportedError(
            "The network is already quantised. Quantise the float network that it came from."
        )
    bits, per_layer = target.choose(bits, scales)
    calibration.refuse_what_has_no_integer_form(network, check_limits(network, target, bits=bits).refusal)
    given, network = network, retimed(network, target)
    compensate = bits <= weight_rounding.MAX_BITS if compensate is None else compensate
    observed, signals = _calibrate(network, data, target, bits, compensate, threads)
    if target.rule == "xylo":
        bursts.refuse_changed_firing(given, target, data, observed, threads)
    layers = [
        FloatLayer(network, name, signals, per_layer=per_layer, sum_bits=target.sum_bits)
        for name in network.populations
        if name not in network.inputs
    ]

    populations: dict[str, Population] = dict(network.populations)
    projections: dict[int, Projection] = {}
    if target.rule == "generic":
        arithmetic, units = _widths(network, layers, observed, signals, target, bits)
        if target.sum_bits < 32 and network.inputs:
            # The proof that such sums cannot overflow holds up to this count, so `simulate` takes no more.
            arithmetic = arithmetic.replace(max_input=min(signals[name].most for name in network.inputs))
        refusals: list[str] = []
        for layer in layers:
            populations[layer.name], converted = layer.convert(units[layer], arithmetic)
            projections |= converted
    else:
        arithmetic = target.arithmetic(bits, 0, 0)
        neurons, projections, refusals = convert_for_chip(layers, observed, target, arithmetic, per_layer)
        populations |= neurons
    refusals += [
        f"{before.label}: at {bits} bits every weight rounds to 0 beside the larger ones on its receptor, the "
        f"bias or the threshold (its own reach {abs(before.values).max():g}). Use more bits, give it a receptor "
        "of its own, or remove it."
        for place, before in enumerate(network.projections)
        if before.values.any() and not projections[place].values.any()
    ]
    if refusals:
        raise UnsupportedError(" ".join(refusals))
    listed = [projections[place] for place in sorted(projections)]
    for name, signal in signals.items():
        if signal.signed:
            relays.insert(name, signal.unit, signal.most, populations, listed)
    whole = network.replace(populations=populations, projections=listed, arithmetic=arithmetic)
    # Relays add neurons, counts and receptors, and rounding adds to sums.
    check_fit(whole, target).require()
    return with_units(whole, data)


def _calibrate(
    network: Network, data: Any, target: Target, bits: int, compensate: bool, threads: int | None
) -> tuple[Peaks, dict[str, OutputRange]]:
    moments: dict[str, Any] = {
        part.source: 0
        for part in network.projections
        if compensate
        if isinstance(part.weights, np.ndarray) and len(part.weights) <= weight_rounding.MAX_SOURCES
    }
    with one_blas_thread():
        observed = calibration.peaks(network, data, moments, threads)
    signals = calibration.signals(network, observed, bits)
    for name in network.inputs if target.max_input else ():
        if not network.encoder and observed[name].max() > target.max_input:
            raise UnsupportedError(
                f"Input {name!r} carries a count of {observed[name].max():g}, and {target.name} takes at most "
                f"{target.max_input} in a step. Use shorter steps, or clip the counts yourself."
            )
        signals[name] = replace(signals[name], most=target.max_input or 1)
    return observed, {name: replace(signal, moments=moments.get(name)) for name, signal in signals.items()}


def _widths(
    network: Network,
    layers: list[FloatLayer],
    observed: Peaks,
    signals: dict[str, OutputRange],
    target: Target,
    bits: int,
) -> tuple[Arithmetic, dict[FloatLayer, Array]]:
    """Choose the widths that the target leaves open, and each neuron's scale."""
    # Wide weights, and weights on counts that stand for real values, need a finer voltage to tell them apart.
    graded = [
        name for name in signals if name not in network.inputs and not network.populations[name].spiking
    ]
    wide = bits > 8 or bool(graded) or isinstance(network.encoder, Constant)
    signed = any(signal.signed for signal in signals.values())
    widths = (relays.MAX_STATE_BITS,) if signed else STATE_BITS[wide:]
    for state_bits in (target.state_bits,) if target.state_bits else widths:
        units = {layer: layer.units(observed, state_bits, bits) for layer in layers}
        spans = [
            (span, layer.name, what)
            for layer in layers
            for what, span in layer.resolutions(units[layer]).items()
        ]
        # A decay's rounding costs up to a unit a step, so a long memory needs more units as well.
        if all(span >= ENOUGH_LSBS for span, *_ in spans) and _least_leak(layers)[0] > 2**-10:
            break
    if spans and min(spans)[0] < MIN_LSBS:
        span, name, what = min(spans)
        size, cause = next(layer for layer in layers if layer.name == name).largest()
        raise UnsupportedError(
            f"Population {name!r}: {what} is {span:.2g} units of a {state_bits}-bit voltage, and would be "
            f"rounded away beside its {cause} of {size:.3g}. Lower that, or raise the smaller number or set it to 0."
        )
    return target.arithmetic(bits, state_bits, _decay_bits(layers, target)), units


def _least_leak(layers: list[FloatLayer]) -> tuple[float, str, str]:
    """The smallest fraction above 0 that anything loses in a step, with its population and time constant."""
    leaks = [
        (float(np.min(1 - decay, where=decay < 1, initial=1)), layer.name, what)
        for layer in layers
        for what, decay in layer.decays.items()
    ]
    return min(leaks, default=(1.0, "", ""))


def _decay_bits(layers: list[FloatLayer], target: Target) -> int:
    leak, name, what = _least_leak(layers)
    if leak * 2 ** (target.decay_bits or DECAY_BITS[-1]) < MIN_LSBS:
        raise UnsupportedError(
            f"Population {name!r}: {what} lasts {1 / leak:.3g} steps, and its leak would be rounded away. "
            "Set it to inf, or shorten it."
        )
    return next((bits for bits in DECAY_BITS if leak * 2**bits >= ENOUGH_LSBS), DECAY_BITS[-1])
