"""What carries input to a population: projections from other populations, and background noise."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, exact, finite, frozen, numbers, real_number, require, whole_number
from eventsnn.errors import ModelError
from eventsnn.model.connectivity.arrays import LazyCsr, lazy_csr
from eventsnn.model.connectivity.rules import RuleValues
from eventsnn.model.conv import Conv
from eventsnn.model.csr import FrozenCsr, checked_csr, values_at, with_pattern
from eventsnn.model.part import Part
from eventsnn.model.plasticity.definition import RECEPTOR
from eventsnn.model.plasticity.plasticity import Plasticity
from eventsnn.model.populations import per_neuron

MAX_BACKGROUND_MEAN = 10**6
MAX_VARYING_MEAN = 700  # exp(-mean) must be a normal float64


def _checked_receptor(what: str, receptor: Any) -> int | str:
    named = isinstance(receptor, str) and receptor.isidentifier()
    return str(receptor) if named else whole_number(f"{what} receptor", receptor, 0)


def _is_rule(weights: Any, delay: Any) -> bool:
    if not isinstance(weights, LazyCsr):
        return False
    if isinstance(delay, LazyCsr):
        return delay.has_pattern_of(weights)
    return np.isscalar(delay) or getattr(delay, "shape", None) == ()


@dataclass(frozen=True, eq=False, repr=False)
class Projection(Part):
    """Synapses from one population to another, or to itself.

    Parameters
    ----------
    weights
        ``[source, target]``: a NumPy array, a SciPy sparse array or a `Conv`. Each entry of a sparse array is a
        synapse, and a pair of neurons may have several.
    delay
        In ms, rounded to the nearest step: one number, an array shaped like the weights, or for sparse weights a flat
        array in the order of their ``.data``.
    receptor
        The index of the target's synaptic current, or ``"v"`` to add straight to its voltage. For `Neurons`,
        the name of a state variable or of an input.
    bias
        Added to the receptor's input at every step: one number, or one for each target neuron.
    plasticity
        The synapses' own model. Each of the `values` is then a synapse, even a 0 in a dense matrix.
    """

    source: str
    target: str
    weights: Any
    _: KW_ONLY
    delay: Any = 0
    receptor: int | str = 0
    bias: Any = None
    plasticity: Plasticity | None = None

    def __post_init__(self) -> None:
        weights, what = self.weights, f"{self.label}: weights"
        if not isinstance(weights, Conv) and not sparse.issparse(weights):
            weights = frozen(finite(what, weights))
        if len(weights.shape) != 2:
            raise ModelError(f"{what} have shape {weights.shape}. They must be [source, target].")
        if isinstance(weights, LazyCsr) and isinstance(self.delay, LazyCsr) and not self.is_rule:
            raise ModelError(
                f"{what} and delay are from different rules. Take both from one call of a builder."
            )
        self._set(
            weights=checked_csr(what, weights) if sparse.issparse(weights) and not self.is_rule else weights
        )
        if self.weights.dtype.kind != "f" and self.has_repeats:
            # SciPy adds up a pair's entries in their own type.
            self._set(weights=self.shaped(self.values.astype(np.int64, copy=False)))
        self._set(
            delay=self._checked_delay(weights), receptor=_checked_receptor(f"{self.label}:", self.receptor)
        )
        if self.bias is not None:
            self._set(bias=per_neuron(f"{self.label}: bias", self.bias, weights.shape[1]))
        if self.plasticity is not None:
            self._set(plasticity=self._checked_plasticity(weights))

    @classmethod
    def _from_stored(cls, fields: dict[str, Any]) -> Self:
        """Refuse what would make the constructor draw a rule, and what no projection stores."""
        weights, delay = (
            lazy_csr(one) if isinstance(one, RuleValues) else one
            for one in (fields["weights"], fields.get("delay", 0))
        )
        if isinstance(weights, LazyCsr):
            if not _is_rule(weights, delay):
                raise ValueError("a projection's delays are not those of its rule")
        elif isinstance(delay, LazyCsr):
            if not sparse.issparse(weights) or (weights.shape, weights.nnz) != (delay.shape, delay.nnz):
                raise ValueError("the rule of a projection's delays does not fit its weights")
            delay = delay.sharing(weights := checked_csr("A projection's weights", weights))
        return cls(**fields | {"weights": weights, "delay": delay})

    def _checked_delay(self, given_weights: Any) -> Any:
        what, weights, rule = f"{self.label}: delay", self.weights, "A delay must be at least 0 ms."
        if isinstance(self.delay, LazyCsr) and self.delay.has_pattern_of(weights):
            require(what, least := self.delay.values.range[0], least >= 0, rule)
            return self.delay.sharing(weights)
        if callable(self.delay):
            raise ModelError(
                f"{what} is {self.delay!r}. Give that to the builder in es.connect, which draws the delays."
            )
        values = self._for_each_synapse(what, self.delay, given_weights)
        require(what, values, finite(what, values) >= 0, rule)
        is_aligned = type(self.delay) is FrozenCsr and values is self.delay.data
        return self.delay if is_aligned else self.shaped(values)

    def _checked_plasticity(self, given_weights: Any) -> Plasticity:
        rule, what = self.plasticity, f"{self.label}: plasticity"
        if not isinstance(rule, Plasticity):
            raise ModelError(
                f"{what} is {rule!r}. Give an es.Plasticity, such as es.synapses.stdp(), or None."
            )
        if isinstance(self.weights, Conv):
            raise ModelError(
                f"{what} needs a weight for each synapse, and a Conv shares them. Give its to_sparse()."
            )
        aligned = {
            field: {
                name: self._for_each_synapse(f"{what} {field}[{name!r}]", given, given_weights)
                for name, given in values.items()
            }
            for field, values in (("parameters", rule.parameters), ("initial", rule.initial))
            if any(given.ndim for given in values.values())
        }
        return rule.replace(**aligned) if aligned else rule

    def _for_each_synapse(self, what: str, given: Any, given_weights: Any) -> Array:
        """Return one number, or an array shaped like `values`."""
        weights = self.weights
        array: Any = given if sparse.issparse(given) else numbers(what, given)
        if array.dtype == np.float16:  # It overflows in the checks, and SciPy has no such type.
            array = array.astype(np.float32)
        shapes = [] if isinstance(weights, Conv) else [weights.shape]
        if getattr(given_weights, "format", None) in ("coo", "csr", "csc") and not sparse.issparse(array):
            shapes.append((self.synapse_count,))
        if array.shape and array.shape not in shapes:
            forms = [
                "one number",
                "an array of the weights' shape {}",
                "a value for each of their {0[0]:,} entries",
            ]
            allowed = ", or ".join(
                form.format(shape) for form, shape in zip(forms, [(), *shapes], strict=False)
            )
            raise ModelError(f"{what} has shape {array.shape}. Give {allowed}.")
        if not array.shape or not (sparse.issparse(weights) or sparse.issparse(array)):
            values = frozen(array)
        elif array.ndim == 1:
            values = checked_csr(what, given_weights, array).data
        elif not sparse.issparse(array):
            values = array[weights.tocoo().coords]
        elif sparse.issparse(weights):
            values = values_at(what, checked_csr(what, array), weights)
        else:
            every_pair = sparse.csr_array(np.ones(weights.shape, bool))
            values = frozen(values_at(what, checked_csr(what, array), every_pair).reshape(weights.shape))
        return values

    @property
    def label(self) -> str:
        return f"Projection {self.source!r} -> {self.target!r}"

    def neurons_name(self, name: str) -> tuple[str, str]:
        """The population and its own name for what `plasticity` calls ``x_pre`` or ``x_post``."""
        name, _, side = name.rpartition("_")
        return self.source if side == "pre" else self.target, name

    @cached_property
    def neuron_writes(self) -> dict[str, tuple[str, int | str]]:
        """Each population and receptor that it writes to, by the name that `plasticity` has for it."""
        names = self.plasticity.definition.neuron_writes if self.plasticity else [RECEPTOR]
        return {x: (self.target, self.receptor) if x == RECEPTOR else self.neurons_name(x) for x in names}

    @property
    def is_summed(self) -> bool:
        """Whether its plasticity has a summed variable."""
        return bool(self.plasticity and self.plasticity.definition.summed)

    @property
    def is_rule(self) -> bool:
        """Whether it holds a rule in place of its synapses. Reading `values` or `delays` then draws them."""
        return _is_rule(self.weights, self.delay)

    @property
    def values(self) -> Array:
        """The stored weights: the matrix, the sparse array's data, or the kernel."""
        weights = self.weights.kernel if isinstance(self.weights, Conv) else self.weights
        values: Array = weights.data if sparse.issparse(weights) else weights
        return values

    @property
    def delays(self) -> Array:
        """The delays in ms: one number, or an array shaped like `values`."""
        delays: Array = self.delay.data if sparse.issparse(self.delay) else self.delay
        return delays

    @cached_property
    def has_repeats(self) -> bool:
        """Whether some pair of neurons has several synapses, or by a rule may have."""
        return self.is_rule or (sparse.issparse(self.weights) and not self.weights.has_canonical_format)

    @cached_property
    def synapse_count(self) -> int:
        """The number of `values`, zeros among them. A kernel's weights count once."""
        return int(self.weights.nnz if self.is_rule else self.values.size)

    @cached_property
    def delay_range(self) -> tuple[float, float]:
        """The shortest and the longest delay in ms, or (0, 0) if there is none. For a rule, those that it can draw."""
        delays = self.delay.values.range if isinstance(self.delay, LazyCsr) else self.delays
        return (float(delays.min()), float(delays.max())) if self.delay.size else (0.0, 0.0)

    def shaped(self, values: Array) -> Any:
        """Return an array that is shaped like `values` in the form of the weights. One number stays as it is."""
        if not np.ndim(values):
            return values
        if isinstance(self.weights, Conv):
            return self.weights.replace(kernel=values)
        return with_pattern(values, self.weights) if sparse.issparse(self.weights) else values

    def __repr__(self) -> str:
        weights = self.weights
        if isinstance(weights, Conv):
            form = repr(weights)
        else:
            form = f"{weights.shape[0]}x{weights.shape[1]} {weights.dtype}"
            form += f", {self.synapse_count:,} synapses" if sparse.issparse(weights) else ""
        low, high = self.delay_range
        if high:
            form += f", delay={low:g}" + (f"..{high:g}" if high > low else "")
        form += f", receptor={self.receptor!r}" if self.receptor else ""
        form += f", {self.plasticity!r}" if self.plasticity else ""
        return f"Projection({self.source!r} -> {self.target!r}, {form})"


def projection_names(projections: Iterable[Projection]) -> list[str]:
    """``"source->target"``, with ``#2``, ``#3``, ... for further projections between the same two."""
    seen: Counter[str] = Counter()
    names = []
    for projection in projections:
        name = f"{projection.source}->{projection.target}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names


@dataclass(frozen=True, eq=False)
class Background(Part):
    """Independent Poisson input to each neuron of `target`, drawn as the run goes and never stored.

    In each step a neuron receives a Poisson number of spikes of `weight`, with mean ``sources * rate * dt``.

    Parameters
    ----------
    rate
        In Hz: one number, or one for each neuron. With an `interval`, ``[times]`` or ``[times, neurons]``.
    receptor
        As for a `Projection`.
    interval
        How long each row of `rate` holds, in ms from the start of the first run. The last holds from then on.
    """

    target: str
    rate: Any
    weight: float
    _: KW_ONLY
    sources: int = 1
    receptor: int | str = 0
    interval: float | None = None

    def __post_init__(self) -> None:
        if self.interval is not None:
            self._set(interval=real_number(f"{self.label}: interval", self.interval, 0, above=True))
        self._set(
            rate=self._checked_rate(),
            weight=real_number(f"{self.label}: weight", self.weight),
            sources=whole_number(f"{self.label}: sources", self.sources, 1),
            receptor=_checked_receptor(f"{self.label}:", self.receptor),
        )

    def _checked_rate(self) -> Any:
        what, timed = f"{self.label}: rate", self.interval is not None
        if not timed and not np.iterable(self.rate):
            return real_number(what, self.rate, 0)
        rate = finite(what, self.rate)
        if not rate.size or rate.ndim not in ((1, 2) if timed else (1,)):
            raise ModelError(
                f"{what} has shape {rate.shape}. Give one number or [neurons], or with interval= "
                "[times] or [times, neurons]."
            )
        require(what, rate, rate >= 0, "It must be at least 0 Hz.")
        return frozen(rate.astype(float, copy=False))

    @property
    def label(self) -> str:
        return f"Background of {self.target!r}"

    @property
    def varies(self) -> bool:
        """Whether its rate is an array, over neurons or time."""
        return isinstance(self.rate, np.ndarray)

    @cached_property
    def _highest_rate(self) -> float:
        return float(np.max(self.rate))

    def mean(self, dt: float) -> float:
        """The spikes that a neuron receives in a step of `dt` ms, on average, at the highest rate."""
        return self.sources * self._highest_rate * dt / 1000

    def check(self, neurons: int, dt: float) -> None:
        """Refuse what does not go with the size of its target, or a network's step."""
        if np.shape(self.rate)[self.interval is not None :] not in ((), (neurons,)):
            raise ModelError(
                f"{self.label}: rate has shape {self.rate.shape}, and there are {neurons:,} neurons. "
                "Give one rate for each, or interval= for a rate that varies in time."
            )
        most = MAX_VARYING_MEAN if self.varies else MAX_BACKGROUND_MEAN
        if self.mean(dt) > most:
            raise ModelError(
                f"{self.label}: sources * rate * dt is {exact(self.mean(dt))} spikes a step, and must be at most "
                f"{most:,}{' if the rate is an array' * self.varies}. The rate is in Hz; give steady input as a bias."
            )
