"""One function a figure. Each draws on the Matplotlib axes given, or on new ones, and returns them."""

from eventsnn.plot.activity import raster, rate, voltage
from eventsnn.plot.classes import confusion, metrics, metrics_table
from eventsnn.plot.codes import dendrogram, mapping
from eventsnn.plot.learning import accuracy, error, gradients, loss
from eventsnn.plot.overlay import overlay
from eventsnn.plot.pareto import pareto
from eventsnn.plot.sample import image, outputs
from eventsnn.plot.synapses import hinton, matrix, receptive_fields, weight_change, weights
from eventsnn.plot.tradeoff import tradeoff
from eventsnn.plot.wiring import circuit

__all__ = [
    "accuracy", "circuit", "confusion", "dendrogram", "error", "gradients", "hinton", "image", "loss", "mapping",
    "matrix", "metrics", "metrics_table", "outputs", "overlay", "pareto", "raster", "rate", "receptive_fields",
    "tradeoff", "voltage", "weight_change", "weights",
]  # fmt: skip
