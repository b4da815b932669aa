"""One function a figure. Each draws on the Matplotlib axes given, or on new ones, and returns them."""

from eventsnn.plot.activity import raster, rate, voltage
from eventsnn.plot.learning import accuracy, confusion, loss

__all__ = ["accuracy", "confusion", "loss", "raster", "rate", "voltage"]
