"""``step.onnx`` and ``sequence.onnx``, traced from the engine's own step.

A population's values are named ``state.cells.v``, ``next.cells.v``, ``sent.cells`` and so on. No population's
name holds a dot, so none of them can clash.
"""

from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eventsnn.compiler.backends.onnx.builder import IR_VERSION, declared, element_type
from eventsnn.compiler.backends.onnx.hashing import HashingBuilder
from eventsnn.compiler.backends.onnx.int32 import Int32Builder
from eventsnn.compiler.passes import dependents
from eventsnn.compiler.random import fold_in, mix
from eventsnn.compiler.trace import Value, Values, where
from eventsnn.errors import UnsupportedError
from eventsnn.export.context import context, refuse_background
from eventsnn.export.onnx.synapses import BYTE, OnnxSynapses, Presynaptic
from eventsnn.model import Network
from eventsnn.model.encoders import largest_count
from eventsnn.ops.dense.saturating import saturating_terms
from eventsnn.ops.neurons.lowering import LoweredPopulation
from eventsnn.ops.neurons.model import RANDOM_WORD, next_name
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.schedule import summation_order

VERSION = 1
UINT32 = np.dtype(np.uint32)
MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes


def input_name(network: Network, name: str) -> str:
    return "input" if len(network.inputs) == 1 else f"input.{name}"


def render(network: Network) -> dict[str, bytes]:
    refuse_background(network, "an ONNX graph")
    builder = _StepGraph(network)
    if (size := sum(len(tensor.raw_data) for tensor in builder.graph.tensors.values())) > MAX_BYTES:
        raise UnsupportedError(f"The network takes {size:,} bytes, and an ONNX file holds 2 GB. Quantise it.")
    graph = builder.finish()
    graphs = {"step.onnx": graph, "sequence.onnx": builder.sequence(graph)}
    return {name: _file(network, one, builder.graph.opset) for name, one in graphs.items()}


def _file(network: Network, graph: onnx.GraphProto, opset: int) -> bytes:
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=IR_VERSION,
        producer_name="eventsnn",
        producer_version=version("eventsnn"),
        model_version=VERSION,
    )
    helper.set_model_props(
        model, {"dt": repr(network.dt), "readout": network.readout, "latency": str(network.latency)}
    )
    return bytes(model.SerializeToString())


def _is_nearly_identity(number: float) -> bool:
    """onnxruntime drops a Mul by a single stored number that is 1 in float32, and an Add of one that is 0 there."""
    return abs(number) < 2 and number not in (0, 1) and np.float32(number) in (0, 1)


class _StepGraph:
    def __init__(self, network: Network) -> None:
        self.network, self.graph, self.dtype = network, HashingBuilder(), network.dtype
        self.state: dict[str, tuple[Any, list[int]]] = {}  # the dtype and shape, without the batch axis
        self.margins: list[str] = []
        lowered = LoweredNetwork(network, self.dtype)
        self.cells = lowered.cells
        self.sources = {name: self._source(name) for name in network.populations}
        self.inputs = {
            input_name(network, name): (self.sources[name].dtype, network.populations[name].size)
            for name in network.inputs
        }
        # Without an Input, something must still say how many samples and steps there are.
        self.inputs = self.inputs or {"input": (self.dtype, 1)}
        for name in network.populations:
            if name not in network.inputs:
                self._population(name)
            if longest := lowered.history[name]:
                self._delay_line(name, longest)
        sent = (
            self.sources[network.output].now if network.output in network.inputs else f"sent.{network.output}"
        )
        self.graph.node("Cast", self._use_all_inputs(sent), to=element_type(self.dtype), name="output")

    def _source(self, name: str) -> Presynaptic:
        network, past = self.network, f"state.{self._past(name)}"
        now = input_name(network, name) if name in network.inputs else f"sent.{name}"
        if network.arithmetic is None:
            return Presynaptic(now, past, self.dtype)
        if name in network.inputs:
            most = network.arithmetic.max_input
            if network.encoder and largest_count(network.encoder) <= 255:
                return Presynaptic(now, past, BYTE, 0, min(most, 255))
            return Presynaptic(now, past, self.dtype, -most, most)
        low, high = self.cells[name].dynamics.ranges["sent"]
        if low >= 0 and high <= 255:
            return Presynaptic(self.graph.cast(now, BYTE), past, BYTE, low, high)
        return Presynaptic(now, past, self.dtype, low, high)

    def _past(self, name: str) -> str:
        """The name of a population's delay line, which gives way to a variable."""
        return f"{name}.past" + ".line" * (name in self.cells and "past" in self.cells[name].initial)

    def _counter(self, name: str, operator: str, operand: int) -> Value:
        """An int32 state that belongs to no population, ``[batch, 1]``."""
        value = self._add_state(name, np.int32, 1)
        self.graph.node(operator, value.ref, self.graph.constant(operand, np.int32), name=f"next.{name}")
        return value

    @cached_property
    def _started(self) -> Value:
        return self._counter("started", "Max", 1)

    @cached_property
    def _steps(self) -> Value:
        return self._counter("steps", "Add", 1)

    @cached_property
    def _key(self) -> Value:
        """Of each sample's noise. Its number is its row in the batch, counted from ``state.sample``."""
        graph = self.graph
        seed, first = (self._counter(name, "BitwiseOr", 0).astype(UINT32) for name in ("seed", "sample"))
        ones = graph.batched(graph.constant(1, UINT32), first.ref, 1)
        row = Value(graph, graph.node("CumSum", ones, graph.constant(0)), UINT32) - 1
        key: Value = fold_in(mix(seed), first + row)
        return key

    def _add_state(self, name: str, dtype: Any, *shape: int) -> Value:
        self.state[name] = dtype, list(shape)
        return Value(self.graph, f"state.{name}", dtype)

    def _use_all_inputs(self, output: str) -> str:
        """Add to the output a 0 from each input or state that nothing reads, such as a voltage that decays at once.

        A Scan whose step ignores one does not load in tract, and may give other numbers in OpenVINO.
        """
        graph = self.graph
        read = graph.needs([output, *(f"next.{name}" for name in self.state)], but="Shape")
        for name in (*self.inputs, *(f"state.{name}" for name in self.state)):
            if name not in read:
                first = graph.node("Slice", name, *map(graph.constant, ([0], [1], [1])))
                never = graph.cast(graph.node("Less", first, first), self.dtype)
                output = graph.node("Add", graph.cast(output, self.dtype), never)
        return output

    def _zeros(self, size: int) -> str:
        return self.graph.batched(self.graph.constant(0, self.dtype), next(iter(self.inputs)), size)

    def _population(self, name: str) -> None:
        graph, lowered = self.graph, self.cells[name]

        def stored(key: str, values: Any) -> Value:
            tensor = graph.tensor(values, f"population.{name}.{key}")
            if values.size == 1 and _is_nearly_identity(values.item()):
                tensor = graph.batched(tensor, next(iter(self.inputs)), 1)
            return Value(graph, tensor, values.dtype)

        state = {
            key: self._add_state(f"{name}.{key}", start.dtype, lowered.size)
            for key, start in lowered.initial.items()
        }
        for key, start in lowered.initial.items():
            if start.any():  # A host then starts from zeros, whatever the network.
                state[key] = where(self._started > 0, state[key], stored(f"{key}_init", start))

        incoming = [
            OnnxSynapses(graph, self.network, place, self.sources[part.source])
            for place in summation_order(self.network)
            if (part := self.network.projections[place]).target == name
        ]
        inputs = {}
        for key, bias in lowered.biases.items():
            terms = [term for synapses in incoming if synapses.key == key for term in synapses.sums()]
            values = [stored(f"{key}_bias", bias)] if bias.any() else []
            values += [Value(graph, term, self.dtype) for term in terms or [self._zeros(lowered.size)]]
            inputs[key] = sum(values[1:], values[0])
        for synapses in incoming:
            if terms_of_order := saturating_terms(self.network, part := synapses.projection):
                low, high = f"low{part.receptor}", f"high{part.receptor}"
                inputs[low], inputs[high] = synapses.saturated(
                    [inputs[low], inputs[high]], *terms_of_order, -int(lowered.biases[low])
                )

        if self.network.arithmetic:
            outputs, after = self._integer_step(name, lowered, state, inputs, incoming)
        else:
            coefficients = {key: stored(key, values) for key, values in lowered.coefficients.items()}
            outputs, after = self._float_step(name, lowered, coefficients, state, inputs)
        graph.node(
            "Softmax" if lowered.model.softmax else "Identity", outputs["sent"].ref, name=f"sent.{name}"
        )
        for key, value in after.items():
            graph.node("Identity", value.ref, name=f"next.{name}.{key}")
        if "distance" in outputs:
            self.margins.append(graph.node("Identity", outputs["distance"].ref, name=f"margin.{name}"))

    def _float_step(
        self, name: str, lowered: LoweredPopulation, coefficients: Values, state: Values, inputs: Values
    ) -> tuple[Values, dict[str, Value]]:
        graph, model, like = self.graph, lowered.model, next(iter(self.inputs))
        if model.reads_context:
            neurons = graph.tensor(np.arange(lowered.size, dtype=np.int32), f"population.{name}.neuron.index")
            key = self._key if RANDOM_WORD in model.graph.inputs else graph.lift(0, UINT32)
            read = key, self._steps.astype(UINT32), Value(graph, neurons, UINT32)
            coefficients = {**coefficients, **context(name, self.network.dt, *read)}

        def kept(index: int, operands: list[Value]) -> Value | None:
            node = model.graph.nodes[index]
            if node.operation != "constant" or not _is_nearly_identity(node.value):
                return None
            return Value(graph, graph.batched(graph.constant(node.value, node.dtype), like, 1), node.dtype)

        # What depends on no state and no input still lacks the axes of a result.
        shaped = dependents(model.graph, [*state, *inputs])
        outputs = {
            key: one
            if model.graph.outputs[key] in shaped
            else Value(graph, graph.batched(one.ref, like, lowered.size), one.dtype)
            for key, one in model(coefficients, state, inputs, kept)[0].items()
        }
        return outputs, {key: outputs[next_name(key)] for key in state}

    def _integer_step(
        self,
        name: str,
        lowered: LoweredPopulation,
        state: Values,
        inputs: Values,
        incoming: list[OnnxSynapses],
    ) -> tuple[Values, dict[str, Value]]:
        integers = Int32Builder(self.graph, lowered.size, self._zeros(lowered.size))
        ranges: dict[str, Any] = {key: (bias.astype(np.int64),) * 2 for key, bias in lowered.biases.items()}
        ranges |= lowered.dynamics.ranges
        for synapses in incoming:
            (low, high), (fall, rise) = ranges[synapses.key], synapses.range()
            ranges[synapses.key] = low + fall, high + rise

        def ranged(values: Values) -> Values:
            return {key: integers.read(one.ref, *ranges[key]) for key, one in values.items()}

        def plain(value: Value) -> Value:
            return Value(self.graph, integers.name(value), self.dtype)

        coefficients = {
            key: integers.stored(f"population.{name}.{key}", values)
            for key, values in lowered.coefficients.items()
        }
        outputs, after = lowered.model(coefficients, ranged(state), ranged(inputs))
        return {"sent": plain(outputs["sent"])}, {key: plain(value) for key, value in after.items()}

    def _delay_line(self, name: str, longest: int) -> None:
        graph, source = self.graph, self.sources[name]
        self._add_state(self._past(name), source.dtype, longest, self.network.populations[name].size)
        # Even a line of one step is cut from a longer one: in OpenVINO's Scan, a state that is a mere view of
        # the input changes with the next input.
        now = graph.node("Unsqueeze", source.now, graph.constant([1]))
        line = graph.node("Concat", now, source.past, axis=1)
        graph.node(
            "Slice", line, *map(graph.constant, ([0], [longest], [1])), name=f"next.{self._past(name)}"
        )

    def _inputs_and_output(self, *axes: str) -> tuple[list[onnx.ValueInfoProto], onnx.ValueInfoProto]:
        inputs = [declared(name, dtype, [*axes, size]) for name, (dtype, size) in self.inputs.items()]
        return inputs, declared(
            "output", self.dtype, [*axes, self.network.populations[self.network.output].size]
        )

    def _states(self, prefix: str) -> list[onnx.ValueInfoProto]:
        return [
            declared(f"{prefix}.{name}", dtype, ["batch", *shape])
            for name, (dtype, shape) in self.state.items()
        ]

    def finish(self) -> onnx.GraphProto:
        inputs, output = self._inputs_and_output("batch")
        exposed = [f"sent.{name}" for name in self.network.populations if name not in self.network.inputs]
        return self.graph.finish(
            "step", inputs + self._states("state"), [output, *self._states("next")], exposed + self.margins
        )

    def sequence(self, step_graph: onnx.GraphProto) -> onnx.GraphProto:
        """Scan the step. The steps become the first axis, since some runtimes scan no other."""
        body, count = onnx.GraphProto(), len(self.inputs)
        body.CopyFrom(step_graph)
        # Scan wants the state first, and names that differ from those outside it.
        del body.input[:], body.output[:]
        body.input.extend([*step_graph.input[count:], *step_graph.input[:count]])
        body.output.extend([*step_graph.output[1:], step_graph.output[0]])
        inner = {name: f"step.{name}" for name in (*self.inputs, "output")}
        for value in (*body.input, *body.output):
            value.name = inner.get(value.name, value.name)
        for node in body.node:
            for names in (node.input, node.output):
                names[:] = [inner.get(name, name) for name in names]

        nodes, tensors = [helper.make_node("Shape", [next(iter(self.inputs))], ["batch"], end=1)], []
        for name, (dtype, shape) in self.state.items():
            zero = numpy_helper.from_array(np.zeros(1, dtype))
            tensors.append(numpy_helper.from_array(np.array(shape, np.int64), f"size.{name}"))
            nodes.append(helper.make_node("Concat", ["batch", f"size.{name}"], [f"shape.{name}"], axis=0))
            nodes.append(
                helper.make_node("ConstantOfShape", [f"shape.{name}"], [f"first.{name}"], value=zero)
            )
        nodes += [
            helper.make_node("Transpose", [name], [f"steps.{name}"], perm=[1, 0, 2]) for name in self.inputs
        ]
        scan = helper.make_node(
            "Scan",
            [*(f"first.{name}" for name in self.state), *(f"steps.{name}" for name in self.inputs)],
            [*(f"last.{name}" for name in self.state), "steps.output"],
            body=body,
            num_scan_inputs=count,
        )
        nodes += [scan, helper.make_node("Transpose", ["steps.output"], ["output"], perm=[1, 0, 2])]
        inputs, output = self._inputs_and_output("batch", "steps")
        return helper.make_graph(nodes, "sequence", inputs, [output], tensors)
