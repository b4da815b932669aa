"""What quantising cost, layer by layer."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from eventsnn.analysis.replay import ReplayBatch, Values, Window, batches
from eventsnn.analysis.spike_distances import aligned
from eventsnn.checks import Array
from eventsnn.data import Dataset, Splits
from eventsnn.errors import SettingError
from eventsnn.inference.prediction import decide, infer
from eventsnn.model import Arithmetic, Constant, Network
from eventsnn.model.weights import per_weight
from eventsnn.ops.neurons.lowering import lower
from eventsnn.quantization import relays
from eventsnn.quantization.fit.limits import columns
from eventsnn.quantization.latency import in_order_of_source, with_merged_synapses
from eventsnn.quantization.overflow import input_limit
from eventsnn.quantization.units import integer_lif, unit_sent
from eventsnn.quantization.verdict import metric_of, sample_losses, with_targets


@dataclass
class LayerCost:
    """A population, with the projections into it. Errors are fractions."""

    weights: int = 0
    weight_error: float = 0.0  # the root mean square of the change, over that of the weights
    weights_clipped: int = 0
    weights_zeroed: int = 0
    biases_zeroed: int = 0
    leak_error: float = 0.0  # the largest change in what a decay takes in a step
    voltage_error: float = 0.0  # the root mean square of the change, over that of the voltage
    saturations: int = 0  # values of the state that reached the end of their range, or wrapped round
    spikes: int = 0  # in the float network
    spikes_changed: int = 0  # spikes that one network has and the other lacks: one that moved counts twice


@dataclass(frozen=True)
class QuantizationCost:
    """The predictions and accuracies are ``None`` unless the data had class labels, and the NRMSE unless targets."""

    arithmetic: Arithmetic
    input_limit: int
    layers: dict[str, LayerCost]
    samples: int
    latency: int = 0  # how many steps later the output is
    predictions_changed: int | None = None
    accuracy_float: float | None = None
    accuracy_integer: float | None = None
    nrmse_float: float | None = None
    nrmse_integer: float | None = None

    def summary(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        a = self.arithmetic
        errors = ["weight error", "leak error", "voltage error"]
        rows = [["layer", *errors, "clipped", "zeroed", "saturations", "spikes", "changed"]]
        for name, layer in self.layers.items():
            counts = [layer.weights_clipped, layer.weights_zeroed + layer.biases_zeroed, layer.saturations]
            counts += [layer.spikes, layer.spikes_changed]
            errors = [f"{share:.2%}" for share in (layer.weight_error, layer.leak_error, layer.voltage_error)]
            rows.append([name, *errors, *map("{:,}".format, counts)])
        lines = [
            f"{a.target}: {a.weight_bits}-bit weights, {a.state_bits}-bit state, {a.decay_bits}-bit decays. "
            f"No sum can overflow for input counts up to {self.input_limit:,}.",
            *columns(rows),
        ]
        if self.latency:
            lines.append(
                f"The output is {self.latency} step{'s' * (self.latency > 1)} later. "
                "Spikes are compared at the same lateness."
            )
        if self.predictions_changed is not None:
            lines.append(
                f"{self.predictions_changed:,} of {self.samples:,} predictions changed. "
                f"Accuracy: {self.accuracy_float:.2%} in floats, {self.accuracy_integer:.2%} in integers."
            )
        if self.nrmse_float is not None:
            lines.append(f"NRMSE: {self.nrmse_float:.3f} in floats, {self.nrmse_integer:.3f} in integers.")
        return "\n".join(lines)


def cost(
    float_network: Network, integer_network: Network, data: Any, *, threads: int | None = None
) -> QuantizationCost:
    """Compare a network with what `quantize` made of it, on a `Dataset` or on what `simulate` takes.

    This is what rounding lost. `eventsnn.cost` is another thing: the operations and energy of an inference.
    """
    if not isinstance(float_network, Network) or not isinstance(integer_network, Network):
        raise SettingError("cost takes two of es.Network: the float one, and then the integer one.")
    arithmetic = integer_network.arithmetic
    if float_network.arithmetic is not None or arithmetic is None:
        raise SettingError("cost takes the float network first, and then the integer one.")
    original, float_network = float_network, with_merged_synapses(float_network)
    if arithmetic.rule == "xylo":
        float_network = in_order_of_source(float_network)
    owners = relays.owners(float_network, integer_network)
    if _graph(float_network, {}) != _graph(integer_network, owners):
        raise SettingError("The two networks differ in their graphs. Give the one that quantize was given.")
    latency = integer_network.latency - float_network.latency
    # Spikes are compared with those of a float network that is just as late.
    pairs = zip(float_network.projections, integer_network.projections, strict=False)
    float_network = float_network.replace(
        projections=[real.replace(delay=whole.delay) for real, whole in pairs],
        encoder=integer_network.encoder,
        latency=integer_network.latency,
    )
    names = [name for name in float_network.populations if name not in float_network.inputs]
    layers = {name: _parameter_errors(float_network, integer_network, name) for name in names}

    squares = {name: np.zeros(2) for name in names}
    samples, data = 0, data.train if isinstance(data, Splits) else data
    for batch in batches(float_network, data, threads=threads):
        samples += len(batch.indices)
        whole = _quantized_input(batch, integer_network)
        last: Values = {}
        for before, after in zip(batch.replay(float_network), whole.replay(integer_network), strict=True):
            for relay, name in owners.items():
                layers[name].saturations += _saturations(integer_network, float_network, relay, after)
            for name, layer in layers.items():
                squares[name] += _voltage_squares(integer_network, name, before, after)
                if arithmetic.rule == "generic":
                    layer.saturations += _saturations(integer_network, float_network, name, after)
                else:
                    layer.saturations += _chip_overflows(integer_network, name, after, last)
                if float_network.populations[name].spiking:
                    _, old, new = aligned(before.events[name], after.events[name])
                    layer.spikes += int(old.sum())
                    layer.spikes_changed += int(abs(old - new).sum())
            last = {name: values[:, -1:] for name, values in after.traces.items()}

    for name, (change, voltage) in squares.items():
        layers[name].voltage_error = float(np.sqrt(change / voltage)) if voltage else 0.0
    answered = with_targets(original, data) if isinstance(data, Dataset) else None
    answers = _answers(original, integer_network, answered, threads) if answered else {}
    return QuantizationCost(arithmetic, input_limit(integer_network), layers, samples, latency, **answers)


def _answers(real: Network, integer: Network, data: Dataset, threads: int | None) -> dict[str, Any]:
    if not data.labelled:
        old, new = (sample_losses(real, one, data, threads) for one in (real, integer))
        return {"nrmse_float": metric_of(False, old), "nrmse_integer": metric_of(False, new)}
    old, new = (
        decide(infer(one, data.x, threads=threads, whole=one is real).scores) for one in (real, integer)
    )
    return {
        "predictions_changed": (old != new).sum().item(),
        "accuracy_float": np.mean(old == data.y).item(),
        "accuracy_integer": np.mean(new == data.y).item(),
    }


def _voltage_squares(integer: Network, name: str, before: Window, after: Window) -> Array:
    """The summed squares of the change in a population's voltage, and of the voltage. A Rate has none."""
    if (real := before.traces.get(f"{name}.v")) is None:
        return np.zeros(2)
    change = after.traces[f"{name}.v"] * integer_lif(integer, name).v_scale - real
    return np.array([np.vdot(change, change), np.sum(np.square(real, dtype=float))])


def _quantized_input(batch: ReplayBatch, network: Network) -> ReplayBatch:
    """The input that an integer network takes in place of the float network's."""
    if not isinstance(network.encoder, Constant):
        return batch
    levels = network.encoder.levels
    inputs = {name: one.replace(count=np.rint(one.count * levels)) for name, one in batch.inputs.items()}
    return replace(batch, inputs=inputs)


def _graph(network: Network, owners: dict[str, str]) -> Any:
    """The graph without its relays. Of each pair of them, the first stands for their owner."""
    firsts = {
        relay: name for name, relay in {name: relay for relay, name in reversed(owners.items())}.items()
    }
    sizes = {name: one.size for name, one in network.populations.items() if name not in owners}
    return sizes, [
        (firsts.get(part.source, part.source), part.target, part.receptor == "v", part.values.shape)
        for part in network.projections
        if part.target not in owners and part.source not in owners.keys() - firsts
    ]


def _is_rate_coded(before: Network, after: Network, name: str) -> bool:
    """Whether the population's spikes stand for a real value: those of a Rate, or of a relay."""
    fired = name in before.populations and before.populations[name].spiking
    return after.populations[name].spiking and not fired


def _saturations(network: Network, original: Network, name: str, values: Window) -> int:
    assert network.arithmetic is not None
    limit, neurons = 2 ** (network.arithmetic.state_bits - 1), integer_lif(network, name)
    state = [found for key, found in values.traces.items() if key.startswith(f"{name}.")]
    ends = [
        (found == -limit) | (found == limit - 1)
        for found in state
        if found.min() == -limit or found.max() == limit - 1
    ]
    if _is_rate_coded(original, network, name):
        # One that has sent its largest count and still stands at its threshold was cut off.
        ends.append(values[f"{name}.v"] >= neurons.v_threshold)
    return int(sum(map(np.count_nonzero, ends)))


def _chip_overflows(network: Network, name: str, values: Window, last: Values) -> int:
    """A chip's state seldom ends a step at the end of its range: it wraps, decays or fires from there."""
    assert network.arithmetic is not None
    cell, one = lower(network, name, np.float64), 2**network.arithmetic.decay_bits
    p, limit = cell.coefficients, 2 ** (network.arithmetic.state_bits - 1)

    def kept(key: str, factor: Array) -> Array:
        now = values[f"{name}.{key}"]
        first = last.get(f"{name}.{key}", np.zeros_like(now[:, :1]))
        return np.asarray(np.concatenate([first, now[:, :-1]], axis=1) * (factor / one))

    count, unbounded = 0, kept("v", p["b"]) + p["c"]
    for k in (name[1:] for name in cell.initial if name.startswith("i")):
        current, factor = values[f"{name}.i{k}"], p[f"a{k}"]
        unbounded = unbounded + current
        if f"low{k}" in cell.biases:
            count += int(np.sum((current != 0) & (abs(current) >= (limit - 1) * factor / one - 1)))
        else:
            count += int(np.sum(abs(current - kept(f"i{k}", factor)) > limit))
    at_end = abs(values[f"{name}.v"]) >= limit - 1
    return int(
        count + np.count_nonzero(at_end | (abs(unbounded) >= (network.arithmetic.highest_threshold or limit)))
    )


def _parameter_errors(before: Network, after: Network, name: str) -> LayerCost:
    """Measure what was lost in the numbers themselves, in the float network's volts."""
    assert after.arithmetic is not None
    old, new = lower(before, name, np.float64).coefficients, lower(after, name, np.int32).coefficients
    neurons, layer = integer_lif(after, name), LayerCost()
    error = total = 0.0
    one, qmax = 2**after.arithmetic.decay_bits, 2 ** (after.arithmetic.weight_bits - 1) - 1
    decays = [(old[key], new.get(key, 0) / one) for key in ("b", "rho") if key in old]
    for real, whole in zip(before.projections, after.projections, strict=False):
        if real.target != name:
            continue
        was, now = old.get(f"a{real.receptor}", np.zeros(())), new.get(f"a{whole.receptor}", 0) / one
        decays.append((was, now))
        gain = new[f"g{whole.receptor}"] * neurons.v_scale
        if after.arithmetic.rule == "xylo":
            # Its weights are scaled to keep a spike's whole charge, whatever became of the decay.
            gain = gain * now / (1 - now) * np.maximum(1 - was, 1 / one)
        step = per_weight(whole, gain) / unit_sent(before, after, whole.source)
        wanted = real.values * per_weight(real, old.get(f"g{real.receptor}", np.ones(())))
        change = whole.values * step - wanted
        error, total = error + float(np.sum(change**2)), total + float(np.sum(wanted**2))
        layer.weights += real.values.size
        layer.weights_clipped += int(np.sum(abs(wanted) > (qmax + 0.500001) * abs(step)))
        layer.weights_zeroed += int(np.sum((real.values != 0) & (whole.values == 0)))
    layer.weight_error = (error / total) ** 0.5 if total else 0.0
    layer.biases_zeroed = int(np.broadcast_to((old["c"] != 0) & (new["c"] == 0), neurons.size).sum())
    for was, now in decays:
        layer.leak_error = max(
            layer.leak_error, float(np.max(abs(now - was) / np.where(was < 1, 1 - was, 1)))
        )
    return layer
