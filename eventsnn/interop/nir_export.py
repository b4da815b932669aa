"""From a float network to a NIR graph."""

import io
import math
from typing import Any

import nir
import numpy as np

from eventsnn.checks import Array
from eventsnn.errors import UnsupportedError
from eventsnn.interop.nir_file import KEY, MS_PER_SECOND, VERSION, channel_last
from eventsnn.interop.nir_neurons import from_lif
from eventsnn.interop.nir_plan import NodePlan, distinct_delays, needs_delay_node, refuse_what_nir_lacks
from eventsnn.interop.nir_weights import expanded, with_impulse_response
from eventsnn.memory import require_memory
from eventsnn.model import Conv, Network, Projection
from eventsnn.model.network import refuse_plasticity, require_network
from eventsnn.model.timing import delay_steps
from eventsnn.model.weights import to_dense
from eventsnn.runtime.input_order import input_layout

_KEEPING_MAPS = "A convolution stays one if it follows no matrix and has a square kernel. Or export ONNX."


def to_nir(network: Network) -> Any:
    """Return a float network as a ``nir.NIRGraph``, with times in seconds.

    The graph's metadata holds dt, and each neuron's holds the method and the reset, so `load` needs no settings.
    What NIR lacks, such as a refractory period or adaptation, is refused by name.
    """
    require_network("to_nir", network)
    refuse_plasticity(network, "NIR")
    return Exporter(network).graph()


def to_bytes(network: Network) -> bytes:
    content = io.BytesIO()
    nir.write(content, to_nir(network))
    return content.getvalue()


class Exporter:
    """`shapes` are NIR's. ``order[name][k]`` is our index of NIR's neuron k."""

    def __init__(self, network: Network) -> None:
        self.network, self.nodes, self.edges = network, dict[str, Any](), list[tuple[str, str]]()
        self.plan = NodePlan(network)
        refuse_what_nir_lacks(self.plan)
        cells, maps = network.populations, self.plan.maps
        self.incoming, self.aliases = self.plan.incoming, self.plan.aliases
        self.shapes = {
            name: (maps[name][2], *maps[name][:2]) if name in maps else (one.size,)
            for name, one in cells.items()
        }
        self.order = {name: channel_last(math.prod(shape), shape[0]) for name, shape in self.shapes.items()}
        for alias, source in self.aliases.items():
            channels = self.incoming[alias][0].weights.target_shape[2]
            self.order[alias] = channel_last(cells[alias].size, channels)
            self.shapes[source], self.order[source] = self.shapes[alias], np.arange(cells[source].size)

    def graph(self) -> Any:
        network = self.network
        for name in network.populations:
            if name not in self.aliases:
                self._population(name)
        self._chain(network.output, "output", nir.Output(np.array(self.shapes[network.output])))
        stored: dict[str, Any] = {"version": VERSION, "dt": network.dt, "readout": network.readout}
        if network.latency:
            stored["latency"] = network.latency
        if network.classes:
            stored["classes"] = [network.classes[k] for k in self.order[network.output]]
        try:
            # On copies, since the check adds an Output to every population that feeds none.
            nir.NIRGraph(dict(self.nodes), list(self.edges))
        except ValueError as error:
            raise UnsupportedError(
                f"nir.read would refuse this network's graph ({error}). It finds the shapes by following the "
                "projections from an Input. Connect one, or choose another format."
            ) from error
        return nir.NIRGraph(self.nodes, self.edges, metadata={KEY: stored}, type_check=False)

    def _chain(self, before: str, name: str, node: Any) -> str:
        while name in self.nodes or name in self.network.populations:
            name += "_"
        self.nodes[name] = node
        self.edges.append((before, name))
        return name

    def _population(self, name: str) -> None:
        shape, order = self.shapes[name], self.order[name]
        if name in self.network.inputs:
            layout = input_layout(self.network, name) if len(shape) == 1 else None
            metadata = {KEY: {"layout": dict(vars(layout))}} if layout else {}
            self.nodes[name] = nir.Input(np.array(shape), metadata=metadata)
            return

        def spread(values: Any) -> Any:
            return (
                np.broadcast_to(values, order.size)[order].reshape(shape)
                if isinstance(values, np.ndarray | np.floating)
                else values
            )

        bias, ends = self.plan.biases[name][order], list[str]()
        for part in self.incoming[name]:
            _, factor = self.plan.pools.get(part.source, ("", 1))
            for delay in distinct_delays(part, self.network.dt):
                values = part.values if factor == 1 else part.values * factor
                if part.delays.ndim:
                    values = values * (delay_steps(part.delays, self.network.dt) == delay)
                ends += self._projection(part, part.shaped(values), delay, bias * (not ends))
        if (cells := self.network.populations[name]).has_state:
            kind, fields, stored = from_lif(name, cells, self.network.dt)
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

    def _projection(self, part: Projection, weights: Any, delay: int, bias: Array) -> list[str]:
        """Add its nodes, and return those that feed the target."""
        label, shape = f"{part.source}_to_{part.target}", self.shapes[part.source]
        end = self.aliases.get(part.source, part.source)
        if needs_delay_node(part, delay):
            seconds = np.full(shape, delay * self.network.dt / MS_PER_SECOND)
            end = self._chain(end, f"{label}_delay", nir.Delay(seconds))
        if part.target in self.plan.pools:
            sizes = map(np.array, (weights.kernel.shape[:2], weights.stride, weights.padding))
            return [self._chain(end, label, getattr(nir, self.plan.pools[part.target][0])(*sizes))]
        if part.target in self.plan.varied_biases and bias.any():
            branch = self._bias_branch(end, weights.source_shape, part.target)
            return [self._chain(end, label, _convolution(weights)), branch]
        if len(self.shapes[part.target]) > 1:
            return [self._chain(end, label, _convolution(weights, bias))]
        if len(shape) > 1:
            end = self._chain(end, f"{label}_flat", nir.Flatten({"input": np.array(shape)}, start_dim=0))
        remedy = _KEEPING_MAPS if isinstance(weights, Conv) else "Export ONNX."
        require_memory(f"{part.label} as NIR's dense matrix", 32 * math.prod(weights.shape), remedy)
        matrix = np.ascontiguousarray(to_dense(weights)[self.order[part.source]].T, self.network.dtype)
        # Never Linear, which Sinabs leaves out and SpiNNaker2 refuses after pooling.
        return [self._chain(end, label, nir.Affine(matrix, bias.astype(matrix.dtype)))]

    def _bias_branch(self, before: str, shape: tuple[int, int, int], name: str) -> str:
        """Give each neuron of a feature map its own bias: a constant 1, and a kernel that holds the biases.

        A Scale node would be plainer, but snnTorch has none.
        """
        dtype, (height, width, channels) = self.network.dtype, shape
        one = _convolution(Conv(np.zeros((1, 1, channels, 1), dtype), shape, max(height, width)), np.ones(1))
        one.metadata = {KEY: {"constant": True}}
        biases = with_impulse_response(self.plan.biases[name].reshape(self.plan.maps[name]).astype(dtype))
        return self._chain(self._chain(before, f"{name}_one", one), f"{name}_bias", _convolution(biases))


def _convolution(conv: Conv, bias: Array | None = None) -> Any:
    full, stored = expanded(conv), dict[str, Any]({"fixed": True} if conv.fixed else {})
    if full.kernel.shape != conv.kernel.shape:
        stored |= {"groups": conv.groups, "window": np.array(conv.kernel.shape[:2])}
    kernel = full.kernel.astype(np.promote_types(conv.dtype, np.float32))
    maps = kernel.shape[3]
    return nir.Conv2d(
        full.source_shape[:2],
        np.ascontiguousarray(kernel.transpose(3, 2, 0, 1)),
        full.stride,
        full.padding,
        1,
        1,
        (np.zeros(maps) if bias is None else bias.reshape(maps, -1)[:, 0]).astype(kernel.dtype),
        metadata={KEY: stored} if stored else {},
    )
