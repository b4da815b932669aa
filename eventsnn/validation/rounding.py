"""Voltages that lie on their threshold, where float error alone decides whether a neuron fires.

A weight of 1 meets the default threshold of 1 exactly. Two correct simulators may round that either way, and
all that follows would differ. So Brian2's state is moved to the engine's side, and the case is counted.
That would hide an engine with the wrong comparison, so it must first decide an exact tie as the model says.
"""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import LIF, Network, Neurons
from eventsnn.runtime.simulation import simulate
from eventsnn.validation.drive import Drive
from eventsnn.validation.groups import SAVE, THRESHOLD
from eventsnn.validation.runtime import state
from eventsnn.validation.translation import Brian2Model

# Of the largest voltage or threshold: a tenth of the voltage tolerance, so that a move is no mismatch.
ROUNDING = 1e-10


def threshold_scale(lif: LIF, reached: Any = False) -> float:
    """The largest threshold. One out of reach counts as 1 at most, or it would excuse any error."""
    sizes = abs(lif.v_threshold)
    return float(np.where(reached, sizes, np.minimum(sizes, 1)).max())


def can_round(network: Network, name: str, drive: Drive) -> bool:
    """Whether the population's voltages can have rounding errors. If not, Brian2 alone decides a tie."""
    lif = network.populations[name]
    assert isinstance(lif, LIF)
    if np.isfinite(lif.tau_mem).any() or any(tau.any() for tau in lif.tau_syn) or lif.adaptation.any():
        return True
    terms = [lif.v_rest, lif.v_init, lif.v_reset, lif.v_min, lif.drop, lif.bias]
    terms += [np.asarray(noise.weight) for noise in network.background if noise.target == name]
    for projection in network.projections:
        if projection.plasticity and name in (projection.source, projection.target):
            return True
        if projection.target == name:
            if projection.source in drive.inputs:
                terms.append(drive.inputs[projection.source].count)
            elif not network.populations[projection.source].spiking:
                return True
            terms += [projection.values, projection.bias]
    # Sums of products of short binary fractions are exact.
    return any((term.astype(float) * 2**12 % 1).any() for term in terms if term is not None)


class Referee:
    """Settles the roundings of one population, between its integration and its threshold."""

    def __init__(self, model: Brian2Model, name: str, lif: LIF) -> None:
        self.name, self.lif, self.v = name, lif, model.values(name, "v")
        self.w = model.values(name, "w") if lif.adaptation.any() else None
        self.awake = model.values(name, "not_refractory") if lif.refractory.any() else True
        self.least_scale = threshold_scale(lif)

    @cached_property
    def engine_keeps_the_rule(self) -> bool:
        """Whether these neurons, held exactly on their threshold, fire in the engine as ``fire`` says."""
        lif = self.lif
        still = {"tau_mem": np.inf, "resistance": None, "bias": 0, "v_min": None, "method": "exact"}
        tie = Network({self.name: lif.replace(v_init=lif.v_threshold, **still)})
        counts = simulate(tie, steps=1, record=[], dtype="float64", progress=False).counts[self.name]
        return bool((counts == (lif.fire == ">=")).all())

    def settle(self, fired: Array) -> int:
        """Take the engine's spike counts, ``[batch, neurons]``; return how many of Brian2's changed."""
        lif, v = self.lif, self.v
        level: Any = lif.v_threshold if self.w is None else lif.v_threshold + self.w
        margin = ROUNDING * max(self.least_scale, v.max(), -v.min())
        # The engine's count is right where v lies above the first of these edges and below the second.
        edges = (
            (level, level)
            if lif.max_spikes == 1
            else (level + (fired - 1) * lif.drop, level + fired * lif.drop)
        )
        if lif.max_spikes == 1 and abs(v - level).min() > margin:
            return 0
        moved = 0
        for edge, side, applies in zip(edges, (1, -1), (fired > 0, fired < lif.max_spikes), strict=True):
            inside = (v - edge) * side
            agrees = inside >= 0 if (side > 0) == (lif.fire == ">=") else inside > 0
            near = applies & self.awake & (abs(inside) <= margin)
            if near.any() and not self.engine_keeps_the_rule:
                v[near] = np.broadcast_to(edge, v.shape)[near]  # Brian2's own comparison decides the tie
                continue
            v[near] = np.broadcast_to(edge + side * margin * 1e-3, v.shape)[near]
            moved += int(np.count_nonzero(near & ~agrees))
        return moved


class StepReferee:
    """Settles the roundings of `Neurons`, whose threshold may be any condition, after Brian2 has tested it.

    A spike that differs is a rounding if Brian2 gives the engine's when it takes the step again, with one of the
    neuron's variables or inputs moved in its eleventh digit.
    """

    def __init__(self, model: Brian2Model, name: str, neurons: Neurons) -> None:
        self.cells = model.cells[name]
        group = self.cells.group
        changing = (key for key, one in group.variables.items() if getattr(one, "array", False))
        self.arrays = {
            key: state(group, key)
            for key in changing
            if not group.variables[key].constant and not group.variables[key].scalar
        }
        self.movable = [key for x in neurons.receptors if (key := self.cells.names[str(x)]) in self.arrays]
        self.saved: dict[str, Array] = {}
        self.has_failed = False
        model.every_step(self._save, self.cells.slot, SAVE)

    def _save(self) -> None:
        self.saved = {key: values.copy() for key, values in self.arrays.items()}

    @cached_property
    def engine_keeps_the_rule(self) -> bool:
        """Whether the engine decides an exact tie as each comparison says."""
        ties = {rule: Neurons(1, "v : 1", threshold=f"v {rule} 0") for rule in (">", ">=", "<", "<=")}
        counts = simulate(Network(ties), steps=1, record=[], dtype="float64", progress=False).counts
        return all(counts[rule].all() == ("=" in rule) for rule in ties)

    def _step_again(self, start: dict[str, Array]) -> Array:
        for key, values in start.items():
            self.arrays[key][:] = values
        parts = [part for part in self.cells.group.contained_objects if part.when == self.cells.slot]
        for part in sorted(parts, key=lambda part: part.order):
            if SAVE < part.order <= THRESHOLD:
                part.run()
        return self.cells.sent()

    def settle(self, fired: Array, running: Array) -> int:
        """Take the engine's spikes, ``[batch, neurons]``, and the samples that have not ended; count the roundings."""
        wrong = ((self.cells.sent().reshape(fired.shape) != fired) & running[:, None]).ravel()
        if not (differing := int(wrong.sum())) or self.has_failed or not self.engine_keeps_the_rule:
            return 0
        for key, side in product(self.movable, (1, -1)):
            moved = self.saved[key] * (1 + side * ROUNDING / 10)
            settled = wrong & (self._step_again(self.saved | {key: moved}) == fired.ravel())
            self.saved[key][settled], wrong = moved[settled], wrong & ~settled
        self._step_again(self.saved)
        self.has_failed = bool(wrong.any())
        return differing - int(wrong.sum())
