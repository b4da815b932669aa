"""From a rule's graphs, which speak of present values, to graphs of the values as they are stored.

An event-driven variable of a synapse is stored as of its `LAST_UPDATE`, as in Brian2. One of a neuron is stored as of
the start of the present *epoch*, a fixed number of steps: a new value is propagated back to then. All neurons thus
share one decay factor in each step, and are swept only once an epoch.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from eventsnn.compiler.graph import Graph
from eventsnn.compiler.passes import collect_factors, eliminate_dead_code, hoist, trace
from eventsnn.compiler.random import DISTRIBUTIONS, fold_in
from eventsnn.compiler.ranges import fold
from eventsnn.compiler.trace import Value, Values, flush
from eventsnn.model.equations.expressions import REAL
from eventsnn.model.equations.step import retyped
from eventsnn.ops.neurons.model import RANDOM_WORD
from eventsnn.ops.plasticity.table import SYNAPSE

LAST_UPDATE = "lastupdate.step"
# What a graph may read besides the rule's own names: the step, and the steps that an epoch has had and has in all.
STEP, PHASE, EPOCH = "context.step", "context.phase", "context.epoch"


@dataclass(frozen=True)
class StoredForm:
    """`event_driven` has each such variable with its owner, and `draws` each random number with its distribution."""

    advance: Graph | None
    event_driven: tuple[tuple[str, str], ...]
    draws: tuple[tuple[str, str], ...]

    def _advanced(self, values: Values, steps: Value, chosen: Callable[[str], bool]) -> dict[str, Value]:
        names = [name for name, owner in self.event_driven if chosen(owner)]
        if self.advance is None or not names:
            return {}
        return eliminate_dead_code(self.advance, names)({**values, "elapsed": steps * values["dt"]})

    def _present(self, stored: Values) -> dict[str, Value]:
        since, word = (stored[STEP] - stored[LAST_UPDATE]).astype(REAL), stored[RANDOM_WORD]
        present = dict(stored) | self._advanced(stored, since, SYNAPSE.__eq__)
        present |= self._advanced(stored, stored[PHASE], SYNAPSE.__ne__)
        for k, (name, distribution) in enumerate(self.draws):
            own = fold_in(word, word.tracer.lift(k, word.dtype)) if k else word
            present[name] = DISTRIBUTIONS[distribution](own).astype(REAL)
        return present

    def _traced(self, function: Callable[[Values], Values], inputs: Mapping[str, Any]) -> Graph:
        context = {STEP: np.int64, LAST_UPDATE: np.int64, RANDOM_WORD: np.uint32}
        reals = dict.fromkeys([*(self.advance.inputs if self.advance else ()), "dt", PHASE, EPOCH], REAL)
        return trace(function, reals | dict(inputs) | context)

    @lru_cache(maxsize=256)  # noqa: B019
    def event(self, statements: Graph) -> Graph:
        def run(stored: Values) -> Values:
            present = self._present(stored)
            new = statements(present)
            present |= new
            if own := {name: present[name] for name, owner in self.event_driven if owner == SYNAPSE}:
                new |= own | {LAST_UPDATE: stored[STEP]}
            changed = {owner for name, owner in self.event_driven if name in new} - {SYNAPSE}
            return new | self._advanced(present, -stored[PHASE], changed.__contains__)

        return self._traced(run, statements.inputs)

    @lru_cache(maxsize=256)  # noqa: B019
    def reading(self, graph: Graph) -> Graph:
        """For a graph that changes no event-driven variable."""
        return self._traced(lambda stored: graph(self._present(stored)), graph.inputs)

    @lru_cache(maxsize=256)  # noqa: B019
    def new_epoch(self) -> Graph:
        return self._traced(lambda stored: self._advanced(stored, stored[EPOCH], SYNAPSE.__ne__), {})


@lru_cache(maxsize=256)
def hoisted(
    graph: Graph, constants: frozenset[str], decaying: Collection[str], dtype: np.dtype[Any]
) -> tuple[dict[str, Graph], Graph]:
    """Return a float64 graph for each value that depends only on `constants`, and the rest in this dtype."""
    varying = graph.inputs.keys() - constants
    invariant, rest = hoist(fold(collect_factors(fold(graph, {}), varying), {}), varying)
    rest = retyped(rest, dtype)

    def flushed(values: Values) -> Values:
        return {name: flush(x) if name in decaying else x for name, x in rest(values).items()}

    parts = {name: eliminate_dead_code(invariant, [name]) for name in invariant.outputs}
    return parts, trace(flushed, rest.inputs | {STEP: np.int64})
