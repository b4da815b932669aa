"""The programs behind `vjp`, and their reuse.

A training loop makes a new network at every step, and building its programs takes longer than a small batch does.
So they are kept by the network's structure, and each call loads its own weights and coefficients into them.
"""

import hashlib
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.compiler.jit import aligned
from eventsnn.model import Conv, Network
from eventsnn.ops.encoders.sources import Source
from eventsnn.ops.layouts import weights_in
from eventsnn.runtime.backprop import Backprop, SeparatePasses
from eventsnn.runtime.backward_plan import BackwardPlan
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.named_gradients import NamedGradients
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.surrogates import Surrogate
from eventsnn.runtime.threads import ThreadPool

_MOST_POOLS_KEPT = 16
_MOST_BYTES_KEPT = 2**28


class VjpCall(NamedTuple):
    """A network and its checked input, with each sample's length and random key. What runs is it `with_factors`."""

    network: Network
    running: Network
    lowered: LoweredNetwork
    feeds: dict[str, Source]
    lengths: Array
    steps: int
    keys: Array


class VjpOptions(NamedTuple):
    wrt: tuple[str, ...] | None
    surrogate: Surrogate
    threads: int | None


class CompiledVjp:
    """Both passes for networks of one structure, and input of one shape. One thread may use it at a time."""

    def __init__(self, call: VjpCall, options: VjpOptions, saves: bool | None) -> None:
        network, dtype, (wrt, surrogate, threads) = call.running, call.lowered.dtype, options
        plan = self.plan = Plan(network, dtype, trainable=True)
        for name, cell in plan.cells.items():  # One value a lane, so that any other can be loaded.
            plan.coefficients[name] = {key: plan.pad(name, x) for key, x in cell.coefficients.items()}
            plan.biases[name] = {key: plan.pad(name, x) for key, x in cell.biases.items()}
        self._named = NamedGradients(call.network, plan, wrt)
        shapes, batch_size = surrogate.shapes(network, plan.stages), max(len(call.lengths), 1)
        backward = self.backward_plan = BackwardPlan(
            plan, self._named.wanted, surrogate.kind, shapes, batch_size, call.steps
        )
        self.backprop = Backprop(backward, call.feeds, threads, aligned(3, np.int64))

        self._weights = [np.zeros(edge.values.shape, dtype) for edge in network.projections]
        self._gradients = {number: np.zeros_like(self._weights[number]) for number in backward.weights}
        gathering = [
            task
            for number, gradient in self._gradients.items()
            for task in backward.unpack_gradient(number, backward.weights[number], gradient)
        ]
        self.passes = SeparatePasses(self.backprop, [gathering], saves)
        loading = [
            task
            for layout, values in zip(backward.layouts, self._weights, strict=True)
            for task in layout.pack_weights(values)
        ]
        self._loading = self.backprop.queue([loading], sum(values.size for values in self._weights))
        self._surrogate = surrogate
        self._loaded: Network | None = None

    @contextmanager
    def _running(self, call: VjpCall) -> Iterator[ThreadPool]:
        plan = self.plan
        self.backprop.load(call.feeds, call.lengths, call.keys)
        with ThreadPool(self.backprop.threads) as pool:
            if self._loaded is not call.network:
                for values, edge in zip(self._weights, call.running.projections, strict=True):
                    values[...] = weights_in(edge, plan.dtype)
                for name, cell in call.lowered.cells.items():
                    lanes = plan.coefficients[name] | plan.biases[name] | plan.initial[name]
                    for key, values in (cell.coefficients | cell.biases | cell.initial).items():
                        lanes[key][: cell.size] = values
                self.backward_plan.set_surrogates(
                    self._surrogate.kind, self._surrogate.shapes(call.running, plan.stages)
                )
                self._loading.run(pool)
                self._loaded = call.network
            yield pool

    def forward(self, call: VjpCall, saved: Array) -> Array:
        with self._running(call) as pool:
            return self.passes.forward(pool, saved)

    def backward(self, call: VjpCall, saved: Array, grad_output: Array) -> dict[str, Any]:
        with self._running(call) as pool:
            grad_inputs = self.passes.backward(pool, saved, grad_output)
        return self._named.of(call.network, self.backward_plan, self._gradients) | grad_inputs


class VjpPool:
    """The idle `CompiledVjp` objects of one structure, and the memory of the last tapes that were let go.

    A pool lives while a `backward` function needs it, or while it is among those last used and they are small.
    """

    _by_structure: ClassVar[WeakValueDictionary[Hashable, "VjpPool"]] = WeakValueDictionary()
    _recent: ClassVar[list["VjpPool"]] = []

    def __init__(self, call: VjpCall, options: VjpOptions) -> None:
        first = CompiledVjp(call, options, saves=None)
        self._options, self._idle, self._words = options, [first], first.passes.saved_words
        self._bytes = 4 * self._words + 2 * first.backward_plan.shards.nbytes  # roughly
        self.spare: deque[Array] = deque(maxlen=1)

    @classmethod
    def of(cls, call: VjpCall, options: VjpOptions) -> "VjpPool":
        key = options, _structure(call)
        pool = cls._by_structure.get(key) or cls._by_structure.setdefault(key, cls(call, options))
        recent = [*dict.fromkeys([pool, *cls._recent])][:_MOST_POOLS_KEPT]
        totals = accumulate(one._bytes for one in recent)
        cls._recent = [one for one, total in zip(recent, totals, strict=True) if total <= _MOST_BYTES_KEPT]
        return pool

    @contextmanager
    def borrowed(self, call: VjpCall) -> Iterator[CompiledVjp]:
        """After an exception, such as Ctrl-C, its buffers are in no known state, and it is not taken back."""
        try:
            compiled = self._idle.pop()
        except IndexError:
            compiled = CompiledVjp(call, self._options, saves=self._words > 0)
        yield compiled
        self._idle.append(compiled)

    def tape_memory(self) -> Array:
        """Fresh pages take about as long to get as a forward pass takes to fill them."""
        try:
            return self.spare.pop()
        except IndexError:
            return aligned(self._words, np.int32)


def _structure(call: VjpCall) -> Hashable:
    """All that is built into a `CompiledVjp`, and cannot be loaded."""
    network, lowered = call.running, call.lowered
    parts: list[Any] = [network.dt, network.output, lowered.dtype, len(call.lengths), call.steps]
    parts += (value for noise in network.background for value in astuple(noise))
    parts += ((name, feed.kind) for name, feed in call.feeds.items())
    for name, cells in network.populations.items():
        parts += name, cells.size, cells.coefficient_graph(cells.parameters, network.receiving(name))
        parts += cells.initial_parameters
    parts += (cell.model for cell in lowered.cells.values())
    for edge in network.projections:
        parts += edge.source, edge.target, edge.receptor, edge.values.shape, edge.bias is None, edge.delays
        if sparse.issparse(edge.weights):
            parts += edge.weights.indptr, edge.weights.indices
        elif isinstance(edge.weights, Conv):
            parts += (value for field, value in vars(edge.weights).items() if field != "kernel")
    for model in network.synapse_models.values():
        parts += model.summed, *model.adds.items(), *model.constants.values(), *model.initial.values()
    return tuple(_digest(part) if isinstance(part, np.ndarray) else part for part in parts)


def _digest(array: Array) -> Hashable:
    return array.dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()
