"""A rule's weights or delays as a CSR array that is drawn only if someone reads it."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, adopted
from eventsnn.errors import ModelError
from eventsnn.memory import require_memory
from eventsnn.model.connectivity.rules import RuleValues
from eventsnn.model.csr import MAX_SYNAPSES, FrozenCsr, with_pattern


class LazyCsr(FrozenCsr):
    """Its shape, dtype and number of entries come from the rule. Make one with `lazy_csr`."""

    values: RuleValues
    _pattern: Any

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.values.dtype)

    @property
    def data(self) -> Array:
        data: Array = self._drawn.data
        return data

    @property
    def indices(self) -> Array:
        indices: Array = (self._drawn if self._pattern is None else self._pattern).indices
        return indices

    @property
    def indptr(self) -> Array:
        indptr: Array = (self._drawn if self._pattern is None else self._pattern).indptr
        return indptr

    def has_pattern_of(self, other: Any) -> bool:
        """Two rules are compared without drawing them."""
        if isinstance(other, LazyCsr):
            return self.values.rule == other.values.rule
        return (
            sparse.issparse(other)
            and (self.shape, self.nnz) == (other.shape, other.nnz)
            and np.array_equal(self.indptr, other.indptr)
            and np.array_equal(self.indices, other.indices)
        )

    def sharing(self, pattern: Any) -> "LazyCsr":
        """Return it with the indices of an array that has its pattern. What it has drawn is kept."""
        matrix = lazy_csr(self.values)
        matrix.__dict__.update(self.__dict__, _pattern=pattern)
        return matrix

    def _getnnz(self, axis: int | None = None) -> Any:
        return self.values.rule.synapse_count if axis is None else super()._getnnz(axis)

    @cached_property
    def _drawn(self) -> sparse.csr_array:
        rule, count = self.values.rule, self.nnz
        what, remedy = (
            f"An array of the {rule.name} rule's {count:,} synapses",
            "Only a simulation does without it.",
        )
        if count > MAX_SYNAPSES:
            raise ModelError(f"{what} is too large: one holds at most {MAX_SYNAPSES:,}. {remedy}")
        require_memory(
            what, 2 * count * (4 + self.dtype.itemsize) + 4 * rule.sources + 32 * rule.targets, remedy
        )
        data, sources = np.empty(count, self.dtype), np.empty(count, np.int32)
        starts = np.zeros(rule.targets + 1, np.int32)
        for first, indptr, drawn in rule.blocks(range(rule.targets)):
            starts[first : first + indptr.size] = starts[first] + indptr
            span = slice(starts[first], starts[first] + drawn.size)
            data[span], sources[span] = self.values.draw(first, indptr), drawn
        # A counting sort, which keeps the repeats of a pair in their order.
        matrix = sparse.csc_array((data, sources, starts), self.shape).tocsr()
        matrix.indices, matrix.indptr = adopted(matrix.indices), adopted(matrix.indptr)
        return with_pattern(adopted(matrix.data), matrix if self._pattern is None else self._pattern)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return lazy_csr, (self.values, self._pattern)


def lazy_csr(values: RuleValues, pattern: Any = None) -> LazyCsr:
    """`pattern` is as for `LazyCsr.sharing`."""
    matrix = sparse.csr_array((1, 1))
    shape = values.rule.sources, values.rule.targets
    vars(matrix).update(values=values, _pattern=pattern, _shape=shape)
    matrix.__class__ = LazyCsr
    return cast(LazyCsr, matrix)
