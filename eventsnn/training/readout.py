"""The output layer of a regression: its scale and its offset start at those of the targets."""

from dataclasses import replace
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.data import Dataset, Splits
from eventsnn.data.splitting import spread
from eventsnn.inference.prediction import infer
from eventsnn.model import Conv, Network, Population
from eventsnn.model.weights import per_weight
from eventsnn.training.learnable import learnable
from eventsnn.training.objective import Objective, whole_output
from eventsnn.training.settings import Settings

_SAMPLES = 128
_TRAINED = 0.1  # the share of the targets' variance that a network explains if it is left as it is
_SMALL_SPREAD = 1 / 4  # of the widest output's
_RESOLUTION = 1e-4  # of an output's largest target: a smaller spread is lost in float32, or is rounding noise
_LEAST_SPREAD = 0.5  # of the targets': gradients reach the hidden layers only through these weights


def output_factors(network: Network, data: Splits, settings: Settings) -> Array | None:
    """How much less each output's targets vary than the widest's, if any vary so little that they would be ignored.

    Training then works on a network and on targets in which each output is divided by its factor. Those are powers
    of two, so the way back is exact.
    """
    name, cells = network.output, network.populations[network.output]
    parts = [part for part in (data.train, data.validation) if part]
    if (
        settings.loss != "squared-error"
        or settings.rounds
        or settings.weight_bounds is not None
        or not cells.linearized()
        or not data.train
        or any(part.labelled or part.y.shape[-1] != cells.size for part in parts)
        or any(one.target == name for one in network.background)
        or any(
            edge.source == name
            or (edge.target == name and (isinstance(edge.weights, Conv) or edge.is_summed))
            for edge in network.projections
        )
    ):
        return None
    y = data.train.y.reshape(-1, cells.size)
    spreads = y.std(axis=0, dtype=float)
    small = (spreads < _SMALL_SPREAD * spreads.max()) & (spreads > _RESOLUTION * abs(y).max(axis=0))
    if not small.any():
        return None
    return np.asarray(2 ** np.rint(np.log2(np.where(small, spreads / spreads.max(), 1))))


def scaled(network: Network, factors: Array) -> Network:
    """The network that sends `factors` times as much at its output."""
    return _with_output(network, network.populations[network.output].scaled(factors), factors)


def divided(data: Splits, factors: Array) -> Splits:
    train, validation = data.train, data.validation
    return Splits(
        replace(train, y=train.y / factors), validation and replace(validation, y=validation.y / factors)
    )


def calibrated(
    network: Network, data: Dataset, objective: Objective, factors: Array | None, **how: Any
) -> Network:
    """Fit one factor on the weights into the output, and its biases, to the targets by least squares.

    Only what is learned may change, and a network that already follows the targets does not. Any other starts
    from the weights that it had before it was divided by the `output_factors`.
    """
    name, data = network.output, spread(data, _SAMPLES)
    learned = {(one.owner, one.field) for one in learnable(network, objective.settings, objective.units)}
    if any(
        edge.source == name
        or edge.is_summed
        or (number, "weights") not in learned
        or (edge.bias is not None and (number, "bias") not in learned)
        for number, edge in enumerate(network.projections)
        if name in (edge.source, edge.target)
    ):
        return network

    def answers(cells: Population, gain: float, y: Array | None = None) -> Array:
        """A row for each sample or, of a trace, for each step of it. `y` takes the place of the output."""
        changed = _with_output(network, cells, gain)
        if data.y.ndim == 2:
            return infer(changed, data.x, whole=False, **how).scores if y is None else y
        output, lengths = whole_output(changed, data, **how)
        output, lengths = output[:, network.latency :], lengths - network.latency
        return (output if y is None else y)[np.arange(output.shape[1]) < lengths[:, None]].astype(float)

    cells = network.populations[name]
    wanted = answers(cells, 1, data.y)
    if np.mean((answers(cells, 1) - wanted) ** 2) <= (1 - _TRAINED) * wanted.var(axis=0).mean():
        return network

    network = network if factors is None else _with_output(network, cells, factors)
    blank, rests = cells.linearized(), "v_rest" in cells.parameters
    assert blank is not None
    drive, bias_response, offsets = (
        answers(blank, 1),
        answers(blank.replace(bias=1), 0),
        (name, "bias") in learned,
    )
    if offsets:
        cells = cells.replace(bias=0)
        if rests and network.readout == "peak" and not objective.function:
            cells = cells.replace(v_rest=data.y.min(axis=0), v_init=None)  # No peak is below the start.
        elif rests and (np.ptp(bias_response, axis=0).any() or (name, "tau_mem") in learned):
            # A bias takes time to act. Where that shows, far targets need the resting voltage moved to them.
            cells = _resting_near(cells, data.y / objective.summed_steps, objective.units.of(name))
    wanted = wanted - answers(cells, 0)

    def bias_for(values: Array) -> Array:
        return np.asarray(
            offsets * (values * bias_response).sum(axis=0) / ((bias_response**2).sum(axis=0) + 1e-300)
        )

    x, y = (values - bias_for(values) * bias_response for values in (drive, wanted))
    gain = objective.units.of(name)  # if nothing arrives, there is nothing to measure
    if np.linalg.norm(x) > 1e-4 * np.linalg.norm(drive) and y.any():
        gain = max(np.vdot(x, y) / np.vdot(x, x), _LEAST_SPREAD * np.linalg.norm(y) / np.linalg.norm(x))
    elif drive.any():  # The samples or their targets are all alike.
        gain = _LEAST_SPREAD * objective.units.score / np.sqrt(np.mean(drive**2))
    return _with_output(
        network, cells.replace(bias=cells.parameters["bias"] + bias_for(wanted - gain * drive)), gain
    )


def _resting_near(cells: Population, y: Array, unit: float) -> Population:
    rest, start = cells.parameters["v_rest"], getattr(cells, *cells.initial_parameters)
    rows = y.reshape(-1, cells.size)
    far = (start < rows.min(axis=0) - unit) | (start > rows.max(axis=0) + unit)
    if not far.any():
        return cells
    level = (y if y.ndim == 2 else y[:, 0]).mean(axis=0)
    return cells.replace(v_rest=np.where(far, level, rest), v_init=np.where(far, level, start))


def _with_output(network: Network, cells: Population, gain: float | Array) -> Network:
    """The network with this output population, and all that arrives there times `gain`, which may be one a neuron."""
    projections = list(network.projections)
    for number, edge in enumerate(projections):
        if edge.target == network.output:
            gains = np.asarray(gain, np.result_type(edge.values, np.float32))
            bias = None if edge.bias is None else edge.bias * gains
            projections[number] = edge.replace(
                weights=edge.shaped(edge.values * per_weight(edge, gains)), bias=bias
            )
    return network.replace(
        populations={**network.populations, network.output: cells}, projections=projections
    )
