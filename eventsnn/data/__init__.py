"""Data sets, the files that they come in, and their splits."""

from eventsnn.data.dataset import Dataset, Splits
from eventsnn.data.sources import BUILT_IN, load_dataset

__all__ = ["BUILT_IN", "Dataset", "Splits", "load_dataset"]
