"""From a float network to a NIR graph."""

import io
import math
from typing import Any

import nir
import numpy as np
from scipy import sparse

from eventsnn.checks import Array
from eventsnn.errors import ModelError, UnsupportedError
from eventsnn.interop.nir_file import KEY, MS_PER_SECOND, VERSION, places
from eventsnn.interop.nir_neurons import from_lif
from eventsnn.interop.nir_weights import Shape, transposition
from eventsnn.memory import require_memory
from eventsnn.model import LIF, Conv, Network, Projection, Rate
from eventsnn.model.timing import delay_steps


def to_nir(network: Network) -> Any:
    """Return a float network as a ``nir.NIRGraph``, with times in seconds.

    The graph's metadata holds dt, and each neuron's holds the method and the reset, so `load` needs no settings.
    What NIR lacks, such as a refractory period or adaptation, is refused by name.
    """
    if not isinstance(network, Network):
        raise ModelError(f"to_nir takes an es.Network, not a {type(network).__name__}.")
    return Exporter(network).graph()


def to_bytes(network: Network) -> bytes:
    content = io.BytesIO()
    nir.write(content, to_nir(network))
    return content.getvalue()


class Exporter:
    """`shapes` are NIR's. ``order[name][k]`` is our index of NIR's neuron k. `aliases` need no node."""

    def __init__(self, network: Network) -> None:
        _refuse_what_nir_lacks(network)
        self.network, self.nodes, self.edges = network, dict[str, Any](), list[tuple[str, str]]()
        cells = network.populations
        self.incoming: dict[str, list[Projection]] = {name: [] for name in cells}
        for part in network.projections:
            self.incoming[part.target].append(part)
        self.neurons = {
            name: from_lif(name, one, network.dt) for name, one in cells.items() if isinstance(one, LIF)
        }
        self.biases = {
            name: np.zeros(one.size)
            + (self.neurons[name][3] if name in self.neurons else getattr(one, "bias", 0))
            + sum(part.bias for part in self.incoming[name] if part.bias is not None)
            for name, one in cells.items()
        }
        self.aliases = {name: self.incoming[name][0].source for name in cells if self._only_reorders(name)}
        self.shapes = self._shapes()
        self.order = {name: places(math.prod(shape), shape[0]) for name, shape in self.shapes.items()}
        for alias, source in self.aliases.items():
            self.order[alias] = places(cells[alias].size, self.incoming[alias][0].weights.target_shape[2])
            self.shapes[source], self.order[source] = self.shapes[alias], np.arange(cells[source].size)

    def graph(self) -> Any:
        network = self.network
        for name in network.populations:
            if name not in self.aliases:
                self._population(name)
        self._chain(network.output, "output", nir.Output(np.array(self.shapes[network.output])))
        stored: dict[str, Any] = {"version": VERSION, "dt": network.dt, "readout": network.readout}
        if network.classes:
            stored["classes"] = [network.classes[k] for k in self.order[network.output]]
        # Checking types would add an Output to every population that feeds none.
        return nir.NIRGraph(self.nodes, self.edges, metadata={KEY: stored}, type_check=False)

    def _only_reorders(self, name: str) -> bool:
        """Whether it just turns a channel-first Input into the channel-last order that a `Conv` takes."""
        network, cells, parts = self.network, self.network.populations[name], self.incoming[name]
        if (
            not isinstance(cells, Rate)
            or len(parts) != 1
            or self.biases[name].any()
            or name == network.output
        ):
            return False
        conv, source = parts[0].weights, parts[0].source
        if not isinstance(conv, Conv) or source not in network.inputs or conv.shape[0] != cells.size:
            return False
        turn = transposition(cells.size, conv.target_shape[2]) if conv.source_shape[2] == 1 else None
        return (
            turn is not None
            and (conv.source_shape, conv.padding) == (turn.source_shape, turn.padding)
            and np.array_equal(conv.kernel, turn.kernel)
            and not parts[0].delays.any()
            and sum(part.source == source for part in network.projections) == 1
        )

    def _shapes(self) -> dict[str, Shape]:
        """NIR cannot reshape a vector, so a feature map is one that only convolutions of feature maps reach."""
        network, maps = self.network, {}
        starts = {*network.inputs, *self.aliases}
        for part in reversed(network.projections):
            if isinstance(part.weights, Conv) and part.target not in self.aliases:
                maps[part.target] = part.weights.target_shape
                if part.source in starts:
                    maps[part.source] = part.weights.source_shape
        for alias in self.aliases.keys() & maps.keys():
            if maps[alias][2] != self.incoming[alias][0].weights.target_shape[2]:
                del maps[alias]

        def is_map(name: str) -> bool:
            shared_bias = not np.ptp(self.biases[name].reshape(-1, maps[name][2]), axis=0).any()
            return shared_bias and all(
                isinstance(part.weights, Conv)
                and (part.weights.source_shape, part.weights.target_shape)
                == (maps.get(part.source), maps[name])
                for part in self.incoming[name]
            )

        while flat := [name for name in maps if name not in starts and not is_map(name)]:
            maps = {name: shape for name, shape in maps.items() if name not in flat}
        return {
            name: (maps[name][2], *maps[name][:2]) if name in maps else (cells.size,)
            for name, cells in network.populations.items()
        }

    def _chain(self, before: str, name: str, node: Any) -> str:
        while name in self.nodes or name in self.network.populations:
            name += "_"
        self.nodes[name] = node
        self.edges.append((before, name))
        return name

    def _population(self, name: str) -> None:
        shape, order = self.shapes[name], self.order[name]
        if name in self.network.inputs:
            self.nodes[name] = nir.Input(np.array(shape))
            return

        def spread(values: Any) -> Any:
            return (
                np.broadcast_to(values, order.size)[order].reshape(shape)
                if isinstance(values, np.ndarray | np.floating)
                else values
            )

        bias, ends = self.biases[name][order], list[str]()
        if bias.any() and not self.incoming[name]:
            raise UnsupportedError(
                f"Population {name!r} has a bias and no input to carry it in NIR. Use v_rest."
            )
        for part in self.incoming[name]:
            for delay in (
                np.unique(steps := delay_steps(part.delays, self.network.dt)) if part.delays.size else [0]
            ):
                weights = part.shaped(part.values * (steps == delay)) if part.delays.ndim else part.weights
                ends.append(self._projection(part, weights, int(delay), bias * (not ends)))
        if name in self.neurons:
            kind, fields, stored, _ = self.neurons[name]
            metadata = {KEY: {key: spread(value) for key, value in stored.items()}}
            node = getattr(nir, kind)(
                **{key: spread(value) for key, value in fields.items()}, metadata=metadata
            )
        else:
            node = nir.Scale(np.ones(shape))
            if len(ends) == 1:
                # The weights themselves stand for a linear population, as a pooling node does.
                node, (before, _) = self.nodes.pop(ends[0]), self.edges.pop()
                ends = [before]
            node.metadata = {KEY: node.metadata.get(KEY, {}) | {"population": True}}
        self.nodes[name] = node
        self.edges += [(end, name) for end in ends]

    def _projection(self, part: Projection, weights: Any, delay: int, bias: Array) -> str:
        label, shape = f"{part.source}_to_{part.target}", self.shapes[part.source]
        end = self.aliases.get(part.source, part.source)
        # Every reader gives a loop one step by itself, and few know the Delay node.
        if delay > (part.source == part.target):
            seconds = np.full(shape, delay * self.network.dt / MS_PER_SECOND)
            end = self._chain(end, f"{label}_delay", nir.Delay(seconds))
        if len(self.shapes[part.target]) > 1:
            return self._chain(end, label, _convolution(weights, bias))
        if len(shape) > 1:
            end = self._chain(end, f"{label}_flat", nir.Flatten({"input": np.array(shape)}, start_dim=0))
        require_memory(f"{part.label} as NIR's dense matrix", 32 * math.prod(weights.shape), "Export ONNX.")
        weights = weights.to_sparse() if isinstance(weights, Conv) else weights
        matrix = (weights.toarray() if sparse.issparse(weights) else weights)[self.order[part.source]].T
        matrix = np.ascontiguousarray(matrix, self.network.dtype)
        node = nir.Affine(matrix, bias.astype(matrix.dtype)) if bias.any() else nir.Linear(matrix)
        return self._chain(end, label, node)


def _convolution(conv: Conv, bias: Array) -> Any:
    kernel, (*plane, channels) = conv.kernel, conv.source_shape
    window, maps = kernel.shape[:2], kernel.shape[3]
    if conv.fixed and conv.groups == channels == maps and not bias.any():
        for kind, weight in ((nir.SumPool2d, 1), (nir.AvgPool2d, 1 / math.prod(window))):
            if (kernel.astype(float) == weight).all():
                return kind(np.array(window), np.array(conv.stride), np.array(conv.padding))
    kernel = kernel.astype(np.promote_types(kernel.dtype, np.float32))
    return nir.Conv2d(
        tuple(plane),
        np.ascontiguousarray(kernel.transpose(3, 2, 0, 1)),
        conv.stride,
        conv.padding,
        1,
        conv.groups,
        bias.reshape(maps, -1)[:, 0].astype(kernel.dtype),
        metadata={KEY: {"fixed": True}} if conv.fixed else {},
    )


def _refuse_what_nir_lacks(network: Network) -> None:
    if network.arithmetic is not None:
        raise UnsupportedError("NIR has no integer arithmetic. Export the float network that this came from.")
    lacking = [f"{noise.label} is random input" for noise in network.background]
    lacking += [f"{part.label} has receptor='v'" for part in network.projections if part.receptor == "v"]
    for name, cells in network.populations.items():
        if isinstance(cells, Rate) and cells.activation != "linear":
            lacking.append(f"Population {name!r} has a {cells.activation} activation")
        if "/" in name:
            lacking.append(f"Population {name!r} has a slash in its name")
    if lacking:
        raise UnsupportedError(f"{lacking[0]}, which NIR cannot hold. Remove it, or choose another format.")
