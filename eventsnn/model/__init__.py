"""Networks and their parts, as inert and immutable data."""

from eventsnn.model.conv import Conv
from eventsnn.model.encoders import Encoder, Poisson, Scaling
from eventsnn.model.feedforward import feedforward
from eventsnn.model.integer import Arithmetic, IntegerLIF
from eventsnn.model.network import Network, Population
from eventsnn.model.populations import LIF, Input, Rate
from eventsnn.model.projections import Background, Projection
from eventsnn.model.spikes import Spikes

__all__ = [
    "LIF",
    "Arithmetic",
    "Background",
    "Conv",
    "Encoder",
    "Input",
    "IntegerLIF",
    "Network",
    "Poisson",
    "Population",
    "Projection",
    "Rate",
    "Scaling",
    "Spikes",
    "feedforward",
]
