"""What the figures need besides the models and the summary, saved beside them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eventsnn.data import Dataset
from eventsnn.model import Network
from eventsnn.model.part import Part


@dataclass(frozen=True, eq=False)
class Material(Part):
    """Only what the chosen figures show, so that a result holds no more of the data than its page.

    Attributes
    ----------
    samples
        The raw ``x`` and ``y`` of the ``"sample"``, the ``"cases"`` and the circuit's ``"survey"``.
    snapshots
        The network after so many batches.
    shape
        Of a sample, if it is an image.
    """

    samples: Mapping[str, Mapping[str, Any]]
    snapshots: Mapping[str, Network]
    shape: tuple[int, ...] | None

    def data(self, name: str) -> Dataset:
        return Dataset(**self.samples[name])
