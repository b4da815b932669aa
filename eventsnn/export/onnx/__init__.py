"""``step.onnx`` and ``sequence.onnx``, as docs/export.md describes them."""

from eventsnn.export.onnx.checking import runners
from eventsnn.export.onnx.files import render

__all__ = ["render", "runners"]
