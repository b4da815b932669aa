"""Removing the least needed synapses, a few at a time, while the others learn to do without them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from eventsnn.analysis.operations import fan_out
from eventsnn.checks import Array
from eventsnn.errors import SettingError
from eventsnn.model import Conv, Network
from eventsnn.model.weights import coordinates
from eventsnn.training.parameters import Parameters
from eventsnn.training.settings import Settings

ROUNDS = 20
SHARE = 0.6  # of the batches; the rest only fine-tune


@dataclass(frozen=True)
class Budget:
    """At most `most` synapses in these projections: in all, or from `each` neuron of their one source."""

    what: str
    projections: tuple[int, ...]
    most: int
    each: bool = False


def budgets(network: Network, settings: Settings, prunable: list[int]) -> list[Budget]:
    """The limits for single neurons come first, so that those on totals remove no more than they must."""
    found, edges, fan, synapses = [], dict(enumerate(network.projections)), settings.fan_out, None
    if fan == "target":
        # A chip's limits are on the synapses among its hidden neurons.
        ends, fan, synapses = (
            {*network.inputs, network.output},
            settings.target.fan_out,
            settings.target.hidden_synapses,
        )
        edges = {number: edge for number, edge in edges.items() if not {edge.source, edge.target} & ends}
    for name in dict.fromkeys(edge.source for edge in edges.values()) if fan else ():
        leaving = tuple(number for number, edge in edges.items() if edge.source == name)
        found.append(Budget(f"The fan-out of {name!r}", leaving, int(fan or 0), each=True))
    for receptor in dict.fromkeys(edge.receptor for edge in edges.values()) if synapses else ():
        onto = tuple(number for number, edge in edges.items() if edge.receptor == receptor)
        found.append(Budget(f"Receptor {receptor} of the hidden neurons", onto, synapses or 0))
    if settings.sparsity:
        possible = sum(math.prod(network.projections[number].weights.shape) for number in prunable)
        most = math.floor((1 - settings.sparsity) * possible + 1e-6)
        found.append(Budget(f"sparsity={settings.sparsity:g}", tuple(prunable), most))
    return found


def _importance(weights: Array, gradient_squares: Array) -> Array:
    """Each square over the sum of those at least as large (LAMP), which makes layers of any scale comparable.

    A square is weighted by the size of its gradient: a large weight from a silent source is of no use.
    """
    squares = np.square(weights, dtype=float) * np.sqrt(gradient_squares.astype(float) + 1e-40)
    order, found = np.argsort(squares), np.empty(squares.size)
    ranked = np.cumsum(squares[order][::-1])[::-1]
    # Equal weights take the same score, so that the order among them, which machines differ in, is of no account.
    ranked = ranked[np.searchsorted(squares[order], squares[order])]
    found[order] = squares[order] / np.maximum(ranked, np.finfo(float).tiny)
    return found


class Pruner:
    """Keeps the layer ``"alive"`` of the parameters. Only matrices whose weights are learned lose synapses."""

    def __init__(self, parameters: Parameters, settings: Settings, batches: int) -> None:
        self.parameters, network = parameters, parameters.network
        self.prunable = {
            number: parameters.of(number)["weights"]
            for number, edge in enumerate(network.projections)
            if "weights" in parameters.of(number) and not isinstance(edge.weights, Conv)
        }
        if not self.prunable:
            raise SettingError(
                "There is nothing to prune: that takes a dense or sparse projection whose weights are learned."
            )
        self.alive = parameters.layer("alive")
        self.alive[:] = 1
        self.sources = {number: coordinates(network.projections[number])[0] for number in self.prunable}
        self.rooms = [(one, self._room(one)) for one in budgets(network, settings, list(self.prunable))]
        self.end = int(SHARE * batches)
        # What is left of the excess after so many batches. It falls as a cube: fast while there is much to spare.
        self.left = {-(-self.end * k // ROUNDS): (1 - k / ROUNDS) ** 3 for k in range(1, ROUNDS + 1)}
        self.after(0, np.zeros_like(self.alive))

    def _room(self, budget: Budget) -> Array:
        """What the synapses that stay anyway leave of a budget."""
        edges = self.parameters.network.projections
        staying = [
            fan_out(edges[number].weights) for number in budget.projections if number not in self.prunable
        ]
        sources = edges[budget.projections[0]].weights.shape[0] if budget.each else 1
        taken = sum((one if budget.each else one.sum() for one in staying), np.zeros(sources, np.int64))
        least = sum(number in self.prunable for number in budget.projections)
        if taken.max() + least > budget.most:
            raise SettingError(
                f"{budget.what} allows {budget.most:,} synapses, but {taken.max():,} are frozen or in a Conv, "
                f"and {least} other projections need one each. Allow more, or freeze less."
            )
        return np.asarray(budget.most - taken)

    def after(self, done: int, squares: Array) -> None:
        """Prune if it is due after so many batches. `squares` is the running mean of the squared gradient, or 0."""
        for budget, room in self.rooms if done in self.left else ():
            if numbers := [number for number in budget.projections if number in self.prunable]:
                self._cut(numbers, budget.each, room, self.left[done], squares)
        self.hold()

    def hold(self) -> None:
        """Set what was pruned back to 0."""
        self.parameters.values *= self.alive

    def _cut(self, numbers: list[int], each: bool, room: Array, left: float, squares: Array) -> None:
        parameters, places, scores, groups = self.parameters, [], [], []
        at_first = np.zeros_like(room)
        for number in numbers:
            one, group = self.prunable[number], self.sources[number] * each
            living = np.flatnonzero(parameters.view(one, self.alive))
            at_first += np.bincount(group, minlength=room.size)
            places.append(one.start + living)
            scores.append(_importance(parameters.values[places[-1]], squares[places[-1]]))
            groups.append(group[living])
        place, score, group = map(np.concatenate, (places, scores, groups))
        order = np.lexsort((-score, group))
        place, group = place[order], group[order]
        rank = np.arange(group.size) - np.searchsorted(group, np.arange(room.size))[group]
        allowed = room + left * np.maximum(at_first - room, 0)
        self.alive[place[rank >= allowed[group]]] = 0

    def thinned(self, network: Network, flat: Array) -> Network:
        """A network that was made from `flat`, with only the synapses that were alive then."""
        projections, alive = list(network.projections), self.parameters.layer("alive", flat)
        for number, one in self.prunable.items():
            if not any(number in budget.projections for budget, _ in self.rooms):
                continue
            edge, kept = projections[number], np.flatnonzero(self.parameters.view(one, alive))
            places = tuple(axis[kept] for axis in coordinates(edge))
            weights = sparse.coo_array((edge.values.ravel()[kept], places), shape=edge.weights.shape)
            delay = edge.delays.ravel()[kept] if edge.delays.ndim else edge.delays
            projections[number] = edge.replace(weights=weights, delay=delay)
        return network.replace(projections=projections)
