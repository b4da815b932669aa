"""The step of a whole network in C, with each population's update traced from the engine's own."""

import numpy as np

from eventsnn.compiler.backends.c import FLOAT64, INT64, UINT32, Type, type_name
from eventsnn.compiler.operations import UNBOUNDED, Interval
from eventsnn.compiler.ranges import limits
from eventsnn.compiler.trace import Value, Values
from eventsnn.errors import UnsupportedError
from eventsnn.export.c.body import Body
from eventsnn.export.c.dense import padded
from eventsnn.export.c.floats import rounding_test
from eventsnn.export.c.queues import SpikeQueue
from eventsnn.export.c.synapses import Delivery, deepest_read
from eventsnn.export.c.text import Code, block, each, narrowest, quoted
from eventsnn.export.context import context, refuse_background
from eventsnn.model import Network
from eventsnn.model.encoders import largest_count
from eventsnn.ops.neurons.lowering import LoweredPopulation
from eventsnn.quantization.overflow import input_limit
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.schedule import stages, summation_order


class StepFunction:
    """Adds ``step`` to the code. `queues` and `places` say where the state holds each of the `variables`."""

    def __init__(self, code: Code, network: Network) -> None:
        refuse_background(network, "the C")
        self.code, self.network, self.dtype = code, network, network.dtype
        self.floats, self.type = network.arithmetic is None, type_name(self.dtype)
        self.cells = LoweredNetwork(network, self.dtype).cells
        self.labels = {name: f"p{k}" for k, name in enumerate(network.populations)}
        self.input_type, self.input_range = (self.dtype, UNBOUNDED) if self.floats else _counts(network)
        self.queues = {name: self._queue(name) for name in network.populations}
        self.deliveries = [
            Delivery(code, network, place, self.queues[network.projections[place].source])
            for place in summation_order(network)
        ]
        self.places: dict[str, str] = {}
        self.inputs = sum(network.populations[name].size for name in network.inputs)
        self.outputs = network.populations[network.output].size
        self.score_type = FLOAT64 if self.floats else INT64
        code.member("output", self.dtype, self.outputs, note="what the output sent in the last step")
        code.member("scores", self.score_type, self.outputs, note="the readout so far; for a mean, the sum")
        code.member("steps", INT64, note="since the last reset")
        if network.is_random:
            code.member("key", UINT32, note="of the noise")
        self._step()

    def _queue(self, name: str) -> SpikeQueue:
        network, size, sent = self.network, self.network.populations[name].size, self.input_range
        if lowered := self.cells.get(name):
            sent = lowered.dynamics.ranges.get("sent", (0, 1) if lowered.model.binary else UNBOUNDED)
        lags = [deepest_read(part, network) for part in network.projections if part.source == name]
        return SpikeQueue(self.code, self.labels[name], size, self.dtype, sent, max(lags, default=0))

    def _step(self) -> None:
        code, network, upper = self.code, self.network, self.code.prefix.upper()
        lines, first, sums_size = [] if network.inputs else ["(void)input;"], 0, 1
        if self.floats:
            code.functions.append(rounding_test(self.dtype))
            lines.append("if (!s->steps && !rounds_as_written()) return -2;")
            lines += [each("j", self.inputs, "if (!isfinite(input[j])) return -1;")] if network.inputs else []
        elif network.inputs and self.input_range != limits(self.input_type):
            low, high = self.input_range
            beyond = " || ".join([f"input[j] > {high}", *[f"input[j] < {low}"] * (low < 0)])
            lines.append(each("j", self.inputs, f"if ({beyond}) return -1;"))
        for name in network.inputs:
            taking = self._sending(name, [f"const {self.type} sent = input[j];"])
            self._function("take", name, taking, f", const {code.prefix}_count *input")
            lines.append(f"take_{self.labels[name]}(s, input + {first});")
            first += network.populations[name].size
        for stage in stages(network):
            # A late population keeps its sums until the stage has fired. All others share theirs.
            offset, afterwards = 0, list[str]()
            for name in stage.populations:
                if name not in network.inputs:
                    now, later, end = self._population(name, offset, name in stage.split_updates)
                    lines, afterwards, sums_size = lines + now, afterwards + later, max(sums_size, end)
                    offset = end if later else offset
            lines += afterwards
        code.member("sums", self.dtype, sums_size)
        first_scored = f"s->steps == {upper}_LATENCY" if network.latency else "!s->steps"
        score = {
            "peak": f"if ({first_scored} || s->output[j] > s->scores[j]) s->scores[j] = s->output[j];",
            "final": "s->scores[j] = s->output[j];",
        }.get(network.readout, "s->scores[j] += s->output[j];")
        code.macros |= {"INPUTS": self.inputs, "OUTPUTS": self.outputs}
        if self.floats:
            given, refusal = (
                "values",
                (
                    "a value is not finite. A first step returns -2 if the compiler or the processor rounds otherwise "
                    "than eventsnn: compile with -ffp-contract=off, and do not flush denormals"
                ),
            )
        else:
            code.macros["MAX_COUNT"] = self.input_range[1]
            given, refusal = "counts", f"a count is larger than {upper}_MAX_COUNT and a sum could overflow"
        scoring, late = each("j", self.outputs, score), ""
        if network.latency:
            code.macros["LATENCY"] = network.latency
            scoring = block(f"if (s->steps >= {upper}_LATENCY)", scoring)
            late = (
                f" The output is {upper}_LATENCY steps late: run so many more after a sample, on any counts."
            )
        order = ", then ".join(map(quoted, network.inputs)) or "no Input"
        code.public(
            f"Run one step of {network.dt:g} ms on {upper}_INPUTS {given}: those of {order}. Returns 0, or -1 "
            f"with the state unchanged if {refusal}.{late}",
            f"int {code.prefix}_step({code.state_arg}, const {code.prefix}_count *input)",
            *lines,
            scoring,
            *(queue.advance for queue in self.queues.values()),
            "s->steps++;",
            "return 0;",
        )

    def _function(self, verb: str, name: str, lines: list[str], more: str = "") -> None:
        head = f"/* {quoted(name)} */\nstatic void {verb}_{self.labels[name]}({self.code.state_arg}{more})"
        self.code.functions.append(block(head, *lines))

    def _sending(self, name: str, lines: list[str]) -> list[str]:
        """A loop over a population that queues what `lines` send."""
        return self.queues[name].push_loop(*lines, "s->output[j] = sent;" * (name == self.network.output))

    def _population(self, name: str, offset: int, late: bool) -> tuple[list[str], list[str], int]:
        """Return its calls, those that must wait for the end of the stage, and the end of its sums."""
        code, label, lowered = self.code, self.labels[name], self.cells[name]
        size, body, jumps = lowered.size, Body(code), self.network.populations[name].jumps
        now: list[str] = []
        later: list[str] = []
        inputs: dict[str, Value] = {}
        for receptor in (key[1:] for key in lowered.biases if key.startswith("x")):
            calls = later if late and receptor in jumps else now
            found = self._input(name, receptor, offset, body, calls)
            inputs, offset = {**inputs, **found}, offset + len(found) * padded(size)

        state, stores = self._state(name, lowered, body)
        coefficients = {key: body.stored(f"{label}_{key}", v) for key, v in lowered.coefficients.items()}
        opening = []
        if lowered.model.reads_context:
            # As locals, which no store can change, they let the compiler take the step's keys out of the loop.
            key = "s->key" if self.network.is_random else "0"
            opening = [
                "const int64_t step = s->steps;",
                f"const uint32_t key = {key};",
                "(void)step, (void)key;",
            ]
            read = body.input("key", UINT32), body.read("step", 0, 2**62, INT64), body.input("j", UINT32)
            coefficients |= context(name, self.network.dt, *read)
        outputs, after = lowered.model(coefficients, state, inputs)
        sending, keeping = (
            {f"const {self.type} sent = {{}};": outputs["sent"]},
            {stores[k]: after[k] for k in after},
        )
        lines, first = body.statements(sending if late else sending | keeping), list[str]()
        if lowered.model.softmax:
            first, lines = self._softmax(label, size, lines)
        self._function("fire", name, [*opening, *first, *self._sending(name, lines)])
        now.append(f"fire_{label}(s);")
        if late:
            loop = each("j", size, *body.statements(keeping))
            code.functions.append(block(f"static void settle_{label}({code.state_arg})", *opening, loop))
            later.append(f"settle_{label}(s);")
        return now, later, offset

    def _input(self, name: str, receptor: str, offset: int, body: Body, calls: list[str]) -> Values:
        """Add the calls that sum what arrives on a receptor. Each input that it gives has a row of sums."""
        lowered, key, place = self.cells[name], f"x{receptor}", f"s->sums[{offset} + j]"
        incoming = [
            one
            for one in self.deliveries
            if (one.projection.target, str(one.projection.receptor)) == (name, receptor)
        ]
        size, bias = lowered.size, body.stored(f"{self.labels[name]}_{key}", lowered.biases[key])
        if self.floats:  # The engine's sums begin with the bias.
            calls.append(each("j", size, *body.statements({f"{place} = {{}};": bias})))
            inputs = {key: body.input(place, self.dtype)}
        else:
            calls.append(each("j", padded(size), f"{place} = 0;"))
            low, high = sum((one.sum_range for one in incoming), np.zeros((2, size), np.int64))
            inputs = {key: body.read(place, low.min(), high.max()) + bias}
        for end in (f"low{receptor}", f"high{receptor}") if f"low{receptor}" in lowered.biases else ():
            place = f"s->sums[{offset + len(inputs) * padded(size)} + j]"
            calls.append(each("j", size, f"{place} = {lowered.biases[end]};"))
            inputs[end] = body.read(place, *lowered.dynamics.ranges[end])
        calls += [f"{one.function}(s, s->sums + {offset});" for one in incoming if one.function]
        return inputs

    def _state(self, name: str, lowered: LoweredPopulation, body: Body) -> tuple[Values, dict[str, str]]:
        """Return each state variable, and the statement that stores it."""
        code, label, state, stores = self.code, self.labels[name], {}, {}
        for key, initial in lowered.initial.items():
            bounds = lowered.dynamics.ranges.get(key, limits(initial.dtype))
            dtype = initial.dtype if self.floats else narrowest(*bounds)
            place = code.member(f"{label}_{key}", dtype, lowered.size, note=f"{key} of {quoted(name)}")
            self.places[f"{name}.{key}"], state[key] = place, body.read(f"{place}[j]", *bounds, initial.dtype)
            stores[key] = f"{place}[j] = ({type_name(dtype)}){{}};"
            if initial.any():
                value = body.stored(f"{label}_{key}_init", initial)
                code.initializers.append(each("j", lowered.size, *body.statements({stores[key]: value})))
        return state, stores

    def _softmax(self, label: str, size: int, lines: list[str]) -> tuple[list[str], list[str]]:
        """Return the passes that take the softmax of what `lines` send, and the line that sends that."""
        powers = self.code.member(f"{label}_powers", FLOAT64, size)
        return [
            "double peak = -INFINITY, total = 0;",
            each("j", size, *lines, f"{powers}[j] = sent;", "if (sent > peak) peak = sent;"),
            each("j", size, f"total += {powers}[j] = exp({powers}[j] - peak);"),
        ], [f"const {self.type} sent = ({self.type})({powers}[j] / total);"]


def _counts(network: Network) -> tuple[Type, Interval]:
    """The type of an integer network's input, and the counts with which no sum can overflow."""
    most = largest_count(network.encoder)
    dtype = np.dtype(np.uint8 if network.encoder and most <= 255 else np.int16)
    if (limit := input_limit(network)) < most:
        raise UnsupportedError(
            f"An input count of {most} could overflow a neuron's 32-bit sum, or is more than the target takes, "
            "so C cannot repeat the network. Quantise it to fewer bits, or lower the encoder's counts."
        )
    low, high = limits(dtype)
    return dtype, (max(low, -limit), min(high, limit))
