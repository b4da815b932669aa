"""Data sets, the files that they come in, and their splits."""

from eventsnn.data.catalogue import BUILT_IN
from eventsnn.data.dataset import Dataset, Splits
from eventsnn.data.sources import load_dataset

__all__ = ["BUILT_IN", "Dataset", "Splits", "load_dataset"]
