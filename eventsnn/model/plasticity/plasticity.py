"""`Plasticity`: a synapse model that the user writes."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import finite, frozen, one_of
from eventsnn.errors import ModelError
from eventsnn.model.csr import checked_csr
from eventsnn.model.equations.integrators import METHODS
from eventsnn.model.part import FrozenDict, Part
from eventsnn.model.plasticity.definition import SynapseDefinition
from eventsnn.model.plasticity.tracing import Ends, traced_synapse


@dataclass(frozen=True, eq=False, repr=False)
class Plasticity(Part):
    """The synapses of a `Projection`, from equations in Brian2's syntax, in plain numbers with time in ms.

    ``w`` is the weight. ``x_pre`` and ``x_post`` are the neurons' ``x``, and ``receptor_post`` is the projection's
    receptor. A step computes summed variables, integrates neurons and then synapses, tests thresholds, and runs all
    `on_pre`, all `on_post`, and the resets.

    Parameters
    ----------
    equations
        Lines of ``dx/dt = ...``, subexpressions ``x = ...``, declarations ``x : 1``, and ``I_post = ... (summed)``,
        which adds to a neuron's input in every step. An equation is ``(event-driven)`` where that is exact, and else
        ``(clock-driven)``.
    on_pre, on_post
        The statements that run when the source's spike arrives, after the delay, and when the target fires.
    parameters, initial
        Constants, and the first values of variables, which are 0 by default: each a number, or one a synapse in any
        form that the projection's ``delay`` takes.
    method
        For clock-driven equations, as for `Neurons`.
    linked
        Names for what populations of one neuron send in the current step, such as ``{"reward": "dopamine"}``.
    transmit
        Whether a spike first adds ``w`` to the receptor, as in a static synapse. By default it does, unless `on_pre`
        writes to the target or an equation is summed.
    """

    equations: str = ""
    _: KW_ONLY
    on_pre: str = ""
    on_post: str = ""
    parameters: Any = None
    initial: Any = None
    method: str | None = None
    linked: Any = None
    transmit: bool | None = None

    def __post_init__(self) -> None:
        for field in ("parameters", "initial"):
            given = self._mapping(field).items()
            self._set(**{field: FrozenDict({x: _values(f"Plasticity {field}[{x!r}]", y) for x, y in given})})
        self._set(linked=FrozenDict(self._mapping("linked")))
        texts = {field: getattr(self, field) for field in ("equations", "on_pre", "on_post")}
        for field, text in (texts | {f"linked[{x!r}]": y for x, y in self.linked.items()}).items():
            if not isinstance(text, str):
                raise ModelError(f"Plasticity {field} is {text!r}. Give it as text.")
        if self.method is not None:
            one_of("Plasticity method", self.method, METHODS)
        if not isinstance(self.transmit, bool | None):
            raise ModelError(f"Plasticity transmit is {self.transmit!r}. Give True, False or None.")
        traced_synapse(self.definition, Ends())

    @cached_property
    def definition(self) -> SynapseDefinition:
        names = (*self.parameters,), (*self.initial,), (*self.linked,)
        texts = self.equations, self.on_pre, self.on_post
        return SynapseDefinition(*names, *texts, self.method, self.transmit).checked()

    def __repr__(self) -> str:
        parts = {"variables": self.definition.variables, "parameters": self.parameters, "linked": self.linked}
        return f"Plasticity({', '.join(f'{title}: ' + ' '.join(x) for title, x in parts.items() if x)})"


def _values(what: str, given: Any) -> Any:
    if sparse.issparse(given):
        return checked_csr(what, given)
    return frozen(finite(what, given).astype(np.float64, copy=False))
