"""What the statements of synapses do: which only add constants, and which depend on the order in which they run."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import sympy

from eventsnn.checks import Array
from eventsnn.errors import Error
from eventsnn.validation.importing.expressions import Namespace, split_statements
from eventsnn.validation.runtime import state

ADDING = ("+=", "-=")


def pairs(synapses: Any) -> tuple[Array, Array]:
    """Each synapse's source and target, counted in the whole groups."""
    return state(synapses, "_synaptic_pre"), state(synapses, "_synaptic_post")


def delay_steps(pathway: Any) -> Array:
    """As Brian2's queue rounds, with no guard: 0.15 ms is one step of 0.1 ms."""
    return np.array(np.asarray(state(pathway, "delay"), float) / pathway.clock.dt_ + 0.5, np.int64)


def static_weights(scope: Namespace, pathway: Any) -> dict[Any, Array] | None:
    """The constant that an ``on_pre`` adds to each variable of its target, or None if it does anything else."""
    variables, found = scope.group.variables, {}
    if pathway.prepost != "pre":
        return None
    with suppress(Error):  # The translation as a plastic synapse meets a real fault again.
        for name, value in scope.statements(pathway.code):
            if variables.indices[name.name] != "_postsynaptic_idx" or variables[name.name] in found:
                return None
            found[variables[name.name]] = scope.constant(sympy.expand_mul(value - name), "on_pre")
        return found
    return None


def observed(scope: Namespace, code: str) -> Iterator[str]:
    """The variables that statements read or set, and do not merely add to."""
    for _, name, operator, text in split_statements(code):
        yield from scope.variables_in(text if operator in ADDING else f"{name} + {text}")
