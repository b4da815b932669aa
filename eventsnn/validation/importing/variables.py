"""The variables of a group, and where and how the engine holds each."""

from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array

_ZERO, _ONE = np.zeros(()), np.ones(())


class Port(NamedTuple):
    """Where an addition to a Brian2 variable goes, and what one SI unit of it is worth there.

    Attributes
    ----------
    lag
        The steps to add to a delay. Brian2 delivers after it integrates, so for a `LIF`'s current it is 1.
    """

    receptor: int | str
    scale: Array = _ONE
    lag: int = 0


class Variable(NamedTuple):
    """The engine holds ``scale * (value - rest)`` under `key`, such as ``"cells.i0"``.

    Attributes
    ----------
    decay
        What a step leaves of a `LIF`'s current; ``None`` for other variables. Our step decays a current and delivers to
        it before it integrates, and Brian2's afterwards, so its value at the end of a step is ours of the next.
    unsettable
        Why it cannot be set, if it cannot.
    places
        For a variable of synapses, where the engine holds each, in Brian2's order of them.
    """

    key: str
    dimensions: Any
    scale: Array = _ONE
    rest: Array = _ZERO
    decay: Array | None = None
    unsettable: str = ""
    places: Array | None = None

    def from_engine(self, held: Array, neurons: Array | None = None) -> Array:
        """Return SI values. The last axis of `held` has all neurons, or the chosen `neurons`."""
        if (self.scale == 1).all() and not self.rest.any():
            return held
        scale, rest = (x if neurons is None or not x.ndim else x[neurons] for x in (self.scale, self.rest))
        values: Array = held / scale.astype(held.dtype) + rest.astype(held.dtype)
        return values

    def to_engine(self, values: Array, arriving: Array | float = 0.0) -> Array:
        """Return what a state must hold for SI `values`, if the next step delivers `arriving` to a current."""
        held: Array = self.scale * (values - self.rest)
        return held if self.decay is None else (held - arriving) / self.decay
