"""Rules that any range of targets can draw for itself, with the same result however the targets are divided."""

import hashlib
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from eventsnn.checks import Array, one_of, real_number, whole_number
from eventsnn.errors import FileError, ModelError
from eventsnn.model.connectivity.distributions import Distribution
from eventsnn.model.csr import row_blocks
from eventsnn.model.part import Part
from eventsnn.model.populations import MAX_NEURONS

GENERATOR_VERSION = 1
MAX_RULE_SYNAPSES = 2**40
_BLOCK = 2**16  # synapses


@dataclass(frozen=True)
class ConnectionRule(Part):
    """Each target draws its sources from `start` to `stop`, with replacement. A subclass says how many.

    Every draw makes `per_pair` synapses.
    """

    name: ClassVar[str]

    sources: int
    targets: int
    start: int
    stop: int
    self_connections: bool
    per_pair: int
    seed: int
    _: KW_ONLY
    version: int = GENERATOR_VERSION

    def __post_init__(self) -> None:
        if self.version != GENERATOR_VERSION:
            raise FileError(
                f"The stored {self.name} rule is for version {self.version!r} of the generator, and this eventsnn has "
                f"version {GENERATOR_VERSION}. Upgrade eventsnn."
            )
        self._whole("sources", 1, MAX_NEURONS)
        self._whole("targets", 1, MAX_NEURONS)
        self._whole("start", 0, self.sources - 1)
        self._whole("stop", self.start + 1, self.sources)
        self._set(
            seed=whole_number("The connections' seed", self.seed, 0, 2**63 - 1),
            per_pair=whole_number("The number of synapses per_pair", self.per_pair, 1),
            self_connections=bool(self.self_connections),
        )
        if self.synapse_count > MAX_RULE_SYNAPSES:
            raise ModelError(
                f"That makes {self.synapse_count:,} synapses, and a rule holds at most {MAX_RULE_SYNAPSES:,}. "
                "Connect fewer, or split the population."
            )

    @property
    def synapse_count(self) -> int:
        raise NotImplementedError

    def draws(self, targets: range) -> Array:
        """How many sources each of these targets draws."""
        raise NotImplementedError

    @property
    def barred(self) -> range:
        """The targets that must skip the source of their own index."""
        return range(0) if self.self_connections else range(self.targets)[self.start : self.stop]

    def key(self, purpose: str) -> np.uint64:
        """Each purpose has a stream of its own, so that other weights leave the pattern as it is."""
        text = f"{self.name} {self.seed} {self.sources} {self.targets} {self.start} {purpose}"
        return np.uint64(int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little"))

    def blocks(self, targets: range) -> Iterator[tuple[int, Array, Array]]:
        """Yield, for consecutive targets, the first one, the start of each one's synapses, and their sources."""
        from eventsnn.model.connectivity.kernels import draw_sources

        starts, key = np.append(0, np.cumsum(self.draws(targets))), self.key("source")
        # A row counts too, so that the blocks hold every target and none holds too many.
        for low, high in row_blocks(starts * self.per_pair + np.arange(starts.size), _BLOCK):
            first, indptr = targets.start + low, starts[low : high + 1] - starts[low]
            sources = draw_sources(key, first, indptr, range(self.start, self.stop), self.self_connections)
            yield (
                first,
                indptr * self.per_pair,
                sources.repeat(self.per_pair) if self.per_pair > 1 else sources,
            )

    def _no_choice(self) -> ModelError:
        return ModelError(
            f"With self_connections=False, target {self.start} has no source to choose. Allow more sources."
        )


@dataclass(frozen=True)
class FixedTotal(ConnectionRule):
    name = "fixed_total"

    count: int

    def __post_init__(self) -> None:
        self._set(count=whole_number("The number of synapses", self.count, 0, MAX_RULE_SYNAPSES))
        super().__post_init__()
        if self.count and (self.stop - self.start) * self.targets == len(self.barred):
            raise self._no_choice()

    @property
    def synapse_count(self) -> int:
        return self.count * self.per_pair

    def draws(self, targets: range) -> Array:
        from eventsnn.model.connectivity.kernels import split_total

        shape = self.stop - self.start, self.targets
        return split_total(self.key("degree"), self.count, shape, self.barred, targets)


@dataclass(frozen=True)
class FixedInDegree(ConnectionRule):
    name = "fixed_in_degree"

    degree: int

    def __post_init__(self) -> None:
        self._set(degree=whole_number("The in-degree", self.degree, 0))
        super().__post_init__()
        if self.degree and self.barred and self.stop - self.start == 1:
            raise self._no_choice()

    @property
    def synapse_count(self) -> int:
        return self.degree * self.targets * self.per_pair

    def draws(self, targets: range) -> Array:
        return np.full(len(targets), self.degree)


@dataclass(frozen=True)
class RuleValues(Part):
    """The weights or the delays of a rule's synapses: one number for all, or drawn from a distribution."""

    rule: ConnectionRule
    quantity: str
    value: float | Distribution
    dtype: str

    def __post_init__(self) -> None:
        if not isinstance(self.rule, FixedTotal | FixedInDegree):
            raise ModelError(f"The synapses' rule is {self.rule!r}. Make one with es.connect.")
        what = f"The synapses' {one_of('The drawn quantity', self.quantity, ('weight', 'delay'))}"
        one_of(f"{what} dtype", self.dtype, ("float32", "float64"))
        if not isinstance(self.value, Distribution):
            self._set(value=real_number(what, self.value))
        with np.errstate(over="ignore"):
            if not np.isfinite(self.range).all():
                raise ModelError(
                    f"{what} is {self.value!r}, which {self.dtype} does not hold. Scale it down."
                )
        if self.quantity == "delay" and self.range[0] < 0:
            remedy = " Give the distribution a bound, such as low=0.1." * isinstance(self.value, Distribution)
            raise ModelError(f"{what} is {self.value!r}. A delay must be at least 0 ms.{remedy}")

    @property
    def range(self) -> Array:
        """The least and the greatest value that can be drawn."""
        value = self.value
        ends = (
            (value.support.least, value.support.greatest) if isinstance(value, Distribution) else [value] * 2
        )
        return np.array(ends, self.dtype)

    def draw(self, first: int, indptr: Array) -> Array:
        """The values of one of the rule's blocks. One number has the shape ``()``."""
        if not isinstance(self.value, Distribution):
            return np.array(self.value, self.dtype)
        from eventsnn.model.connectivity.kernels import draw_values

        return draw_values(self.value, self.rule.key(self.quantity), first, indptr, np.dtype(self.dtype))
