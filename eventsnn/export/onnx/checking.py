"""The exported ONNX files, running in onnxruntime.

Each file runs as it is for all that it returns. What it keeps to itself is read from a second copy, in
memory, whose nodes are the same and which has more outputs.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from eventsnn.analysis.replay import Batch, Values
from eventsnn.checks import Array, require
from eventsnn.errors import DataError, Error, FileError
from eventsnn.export.comparison import Runner
from eventsnn.export.onnx.files import VERSION, input_name
from eventsnn.model import Network


def runners(network: Network, folder: Path) -> list[Runner]:
    return [_Step(network, folder / "step.onnx"), _Sequence(network, folder / "sequence.onnx")]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path, or export again.") from error
    except Exception as error:  # those of protobuf and onnxruntime have no base of their own
        raise FileError(
            f"{path} is damaged, cut short or not made from this network ({error}). Export it again."
        ) from error


class _Session:
    def __init__(self, network: Network, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors arrive as exceptions
        # Several sessions take turns with the engine, and waiting threads would spin on its cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.network, self.outputs = network, [value.name for value in model.graph.output]
        self.session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.inputs = {value.name: value.type.tensor_type for value in model.graph.input}

    def zeros(self, name: str, *leading: int) -> Array:
        declared = self.inputs[name]
        shape = [*leading, *(size.dim_value for size in declared.shape.dim[len(leading) :])]
        return np.zeros(shape, helper.tensor_dtype_to_np_dtype(declared.elem_type))

    def feed(self, inputs: Values, prefix: str, *leading: int) -> Values:
        if not inputs:
            return {f"{prefix}input": self.zeros(f"{prefix}input", *leading)}
        feed = {}
        for name, values in inputs.items():
            key = prefix + input_name(self.network, name)
            dtype = helper.tensor_dtype_to_np_dtype(self.inputs[key].elem_type)
            if dtype == np.uint8 and not 0 <= values.min() <= values.max() <= 255:
                rule = "The ONNX files of a network with this encoder take counts from 0 to 255."
                require(f"Input {name!r}", values, (values >= 0) & (values <= 255), rule, DataError)
            feed[key] = np.ascontiguousarray(values, dtype)
        return feed

    def run(self, feed: Values) -> Values:
        return dict(zip(self.outputs, self.session.run(None, feed), strict=True))


class _File(Runner):
    prefix = ""  # of the step graph's input and output

    def __init__(self, network: Network, path: Path) -> None:
        self.network, self.path = network, path
        with _reading(path):
            model = onnx.load_model_from_string(path.read_bytes())
            self.plain = _Session(network, model)
            if model.model_version != VERSION:
                raise FileError(
                    f"{path} has format version {model.model_version}, and this eventsnn reads {VERSION}. "
                    "Export it again."
                )
            graph = self._step_graph(model)
            hidden = [
                name for node in graph.node for name in node.output if name.startswith(("sent.", "margin."))
            ]
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
            watched = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
            self.watched = _Session(network, watched)

    def _step_graph(self, model: onnx.ModelProto) -> Any:
        return model.graph

    def begin(self, batch: Batch) -> None:
        self.size, self.steps = len(batch.indices), 0
        with _reading(self.path):
            self.state = {
                name: self.watched.zeros(name, self.size)
                for name in self.watched.inputs
                if name.startswith("state.")
            }

    @abstractmethod
    def _returned(self, feed: Values) -> Values:
        """What the file itself returns for this step."""

    def step(self, inputs: Values) -> Values:
        with _reading(self.path):
            feed = self.watched.feed(inputs, self.prefix, self.size) | self.state
            results = self.watched.run(feed) | self._returned(feed)
            self.state = {name: results[f"next.{name.removeprefix('state.')}"] for name in self.state}
            output = results.pop("output")
        self.steps += 1
        found = {}
        for name, values in results.items():
            kind, _, rest = name.partition(".")
            if kind in ("next", "sent", "margin"):
                found[f"{rest}.margin" if kind == "margin" else rest] = values
        return found | {self.network.output: output}


class _Step(_File):
    def _returned(self, feed: Values) -> Values:
        return self.plain.run(feed)


class _Sequence(_File):
    prefix = "step."

    def _step_graph(self, model: onnx.ModelProto) -> Any:
        (scan,) = (node for node in model.graph.node if node.op_type == "Scan")
        return helper.get_node_attr_value(scan, "body")

    def begin(self, batch: Batch) -> None:
        super().begin(batch)
        inputs = {name: spikes.to_dense() for name, spikes in batch.inputs.items()}
        with _reading(self.path):
            self.output = self.plain.run(self.plain.feed(inputs, "", self.size, batch.steps))["output"]

    def _returned(self, feed: Values) -> Values:
        return {"output": self.output[:, self.steps]}
