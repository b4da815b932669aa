"""The event-driven variables that are kept once a neuron, outside the kernels. `graphs` explains their epochs."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.numpy import evaluate
from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import hoist

_LONGEST = 256  # steps
_GROWTH = 16  # at most, of a value that is propagated back over an epoch: it costs 4 bits


@lru_cache(maxsize=256)
def _split(propagator: Graph) -> tuple[Graph, Graph]:
    """The decay factors and offsets, and the affine map that applies them."""
    return hoist(propagator, propagator.outputs)


class Epochs:
    """`length` is in steps, and a power of two."""

    def __init__(
        self, propagator: Graph, constants: Mapping[str, Array], dt: float, dtype: np.dtype[Any]
    ) -> None:
        (self._factors, self._map), self._constants, self._dt, self._dtype = (
            _split(propagator),
            constants,
            dt,
            dtype,
        )
        # A table takes less time than a short run's two evaluations would.
        uniform = not any(values.ndim for values in constants.values())
        self._table = self._factors_after(np.arange(-_LONGEST, _LONGEST + 1)) if uniform else None
        self.length = _LONGEST
        while self.length > 1 and not (self._is_tame(self.length) and self._is_tame(-self.length)):
            self.length //= 2

    def _factors_after(self, steps: Any) -> dict[str, Array]:
        return evaluate(self._factors, {**self._constants, "elapsed": steps * self._dt})

    def _is_tame(self, steps: int) -> bool:
        # The first sample is 0, and each other has 1 in one variable.
        units = np.eye(len(self._map.outputs) + 1)[1:, :, None]
        found = self.advanced(dict(zip(self._map.outputs, units, strict=True)), steps)
        with np.errstate(invalid="ignore"):
            return all((abs(values - values[0]) <= _GROWTH).all() for values in found.values())

    def advanced(self, values: Mapping[str, Array], steps: Any) -> dict[str, Array]:
        """Propagate ``[batch, neurons]`` values over at most an epoch, forward or back."""
        if self._table is None:
            factors = self._factors_after(steps)
        else:
            factors = {name: x[steps + _LONGEST] if x.ndim else x for name, x in self._table.items()}
        found = evaluate(self._map, {**factors, **values})
        with np.errstate(over="ignore"):
            return {name: x.astype(self._dtype, copy=False) for name, x in found.items()}
