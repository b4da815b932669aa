"""Recording a variable of plastic synapses."""

from typing import cast

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call
from eventsnn.errors import SettingError
from eventsnn.ops.plasticity.table import TARGET
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.plan import Plan
from eventsnn.runtime.plastic_calls import PlasticCalls
from eventsnn.runtime.program import Program
from eventsnn.runtime.recording import Trace


class SynapseTrace(Trace):
    """Each partition records the chosen synapses onto its own neurons."""

    def _prepare(self, lowered: LoweredNetwork) -> None:
        if self.probe.weights is not None:
            raise SettingError(
                f"The probe of {self.probe.name!r} has weights, which are for neurons. Sum the synapses' traces."
            )
        self.rule = cast(Plan, lowered).rule_named(self.probe.population)
        self.population = self.rule.projection.target
        self._targets = self.rule.table.places(TARGET)[self.chosen]
        self._allocate(self.chosen.size, lowered.dtype)

    def columns(self, neurons: range) -> Array:
        return np.flatnonzero((self._targets >= neurons.start) & (self._targets < neurons.stop))

    def attach(self, program: Program) -> Call:
        columns = self.columns(program.neurons(self.population))
        call = PlasticCalls(program, self.rule.number, program.keys).trace(
            self.probe.variable,
            self.chosen[columns],
            columns_of_trace=columns,
            width=self.chosen.size,
            **self.arguments,
        )
        program.body.append(call)
        return call
