"""Learning a network's parameters from samples."""

from eventsnn.training.loop import Fit, Record, train
from eventsnn.training.settings import Settings

__all__ = ["Fit", "Record", "Settings", "train"]
