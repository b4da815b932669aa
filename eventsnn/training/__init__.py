"""Learning a network's parameters from samples."""

from eventsnn.training.history import Fit, Record
from eventsnn.training.loop import train
from eventsnn.training.settings import Settings

__all__ = ["Fit", "Record", "Settings", "train"]
