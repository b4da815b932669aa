"""Networks and their parts, as inert and immutable data."""

from eventsnn.model import neurons, synapses
from eventsnn.model.arithmetic import Arithmetic
from eventsnn.model.conv import Conv
from eventsnn.model.encoders import (
    Constant,
    Delta,
    Encoder,
    FilterBank,
    Latency,
    Poisson,
    PopulationCode,
)
from eventsnn.model.equations.neurons import Neurons
from eventsnn.model.feedforward import feedforward
from eventsnn.model.integer import IntegerLIF
from eventsnn.model.layout import ImageLayout
from eventsnn.model.lif import LIF
from eventsnn.model.network import Network, Population
from eventsnn.model.plasticity.plasticity import Plasticity
from eventsnn.model.populations import Input
from eventsnn.model.projections import Background, Projection
from eventsnn.model.rate import Rate
from eventsnn.model.scaling import Scaling
from eventsnn.model.schema import Camera, Column, Columns, Pixels, Schema, Sound
from eventsnn.model.spikes import Spikes

__all__ = [
    "LIF",
    "Arithmetic",
    "Background",
    "Camera",
    "Column",
    "Columns",
    "Constant",
    "Conv",
    "Delta",
    "Encoder",
    "FilterBank",
    "ImageLayout",
    "Input",
    "IntegerLIF",
    "Latency",
    "Network",
    "Neurons",
    "Pixels",
    "Plasticity",
    "Poisson",
    "Population",
    "PopulationCode",
    "Projection",
    "Rate",
    "Scaling",
    "Schema",
    "Sound",
    "Spikes",
    "feedforward",
    "neurons",
    "synapses",
]
