"""What training reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import Network
from eventsnn.model.part import Part

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Record(Part):
    """Means over the batches since the record before. What was not measured is ``None``.

    Attributes
    ----------
    epoch, batch
        How many are done.
    rates
        Spikes a neuron a step, for each spiking population.
    gradient_norms
        For each learned array, before clipping.
    """

    epoch: float
    batch: int
    loss: float
    accuracy: float | None
    validation_loss: float | None
    validation_accuracy: float | None
    rates: Mapping[str, float]
    gradient_norms: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Tally(Part):
    """Sums over some batches. `events` follows the populations that are no Input, `norms` the parameters."""

    batches: int = 0
    samples: int = 0
    steps: int = 0
    loss: float = 0.0
    correct: int = 0
    events: Any = 0
    norms: Any = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.loss + np.sum(self.norms)))


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of `train`.

    Attributes
    ----------
    network
        What the forward pass ran: an integer network, if it was trained for a target.
    master
        The float network that the optimiser changed. Without a target it is `network` itself.
    history
        A `Record` for every epoch, unless `record_every` says otherwise.
    seconds
        How long `train` took.
    stopped
        Why: ``"finished"``, ``"stop_loss"``, ``"stop_error"``, ``"patience"``, ``"callback"`` or ``"diverged"``.
    snapshots
        The network after so many batches, as `snapshot_every` asked.
    problems
        What went wrong on the way, each of which was a warning too.
    """

    network: Network
    master: Network
    history: list[Record]
    seconds: float
    stopped: str = "finished"
    snapshots: dict[int, Network] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        last = self.history[-1] if self.history else None
        reached = f"{last.epoch:g} epochs, loss {last.loss:.4g}" if last else "no batches"
        if last and last.validation_accuracy is not None:
            reached += f", validation accuracy {last.validation_accuracy:.2%}"
        return f"Fit({reached}, {self.seconds:.1f} s, {self.stopped})"
