"""A plastic projection as Brian2 ``Synapses``, with the user's own equations and statements.

Of the engine's side this takes the lines, whose variable each name is, and the choice of integration methods.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.model import LIF, Network, Neurons
from eventsnn.model.equations.functions import CONSTANTS
from eventsnn.model.equations.syntax import Line
from eventsnn.validation.equations import MS, Equations
from eventsnn.validation.groups import BIAS, JUMP, REMEMBER, Brian2Population, receiver, summed_variable
from eventsnn.validation.neurons import TIME, Writer, is_free, solve, variable_names
from eventsnn.validation.runtime import b2, state
from eventsnn.validation.synapses import edges, remember_sent
from eventsnn.validation.updaters import exponential_step, with_given_noise

PREFIX = "es_syn_"  # In Brian2, no name of a synapse's may be one of its neurons' too.
_TAKEN = (
    "j",
    "delay",
    "lastupdate",
    "N_incoming",
    "N_outgoing",
    "pre",
    "post",
    "source",
    "target",
    "sent_at",
)


@dataclass(frozen=True)
class Brian2Synapses:
    """`names` has Brian2's name for each of the user's."""

    group: Any
    names: Mapping[str, str]

    def watch(self) -> dict[str, Array]:
        """Return arrays to which Brian2 writes each event-driven variable as an event in this step would find it."""
        group, arrays = self.group, {}
        if group.event_driven is not None:
            code = re.sub(r"\bdt\b", "(t - lastupdate)", b2.exact(group.event_driven, group.variables))
            for name in group.event_driven.diff_eq_names:
                group.variables.add_array(now := f"{PREFIX}now_{name}", size=len(group), dtype=np.float64)
                code, arrays[name] = re.sub(rf"(?m)^{name} =", f"{now} =", code), state(group, now)
            group.run_regularly(code, when="after_resets")
        return arrays


def plastic_synapses(
    network: Network, index: int, cells: Mapping[str, Brian2Population], batch: int
) -> Brian2Synapses:
    return _PlasticTranslation(network, index, cells, batch).built()


class _PlasticTranslation:
    def __init__(
        self, network: Network, index: int, cells: Mapping[str, Brian2Population], batch: int
    ) -> None:
        self.network, self.index, self.cells, self.batch = network, index, cells, batch
        self.projection = projection = network.projections[index]
        assert projection.plasticity is not None
        self.rule, self.definition = projection.plasticity, projection.plasticity.definition
        self.source, self.target = cells[projection.source], cells[projection.target]
        self.i, self.j, weights = edges(projection.weights)
        self.model, self.stepped = Equations(prefix=PREFIX), Equations(prefix=f"{PREFIX}stepped_")
        self.names = self._own_names()
        self.write = Writer(self.definition.subexpressions, self.names | self._other_names(), spells_out=True)
        for name, values in self.rule.parameters.items():
            self.model.constant(self.names[name], values, "1")
        self.model.initial = {
            self.names[x]: values for x, values in {"w": weights, **self.rule.initial}.items()
        }

    def _own_names(self) -> dict[str, str]:
        taken = {*_TAKEN, *dir(b2.Synapses), *self.source.group.variables, *self.target.group.variables}
        return {
            name: name if is_free(name) and name not in taken else f"{PREFIX}{name}_{k}"
            for k, name in enumerate(sorted({*self.definition.own, *self.definition.temporaries}))
        }

    def _other_names(self) -> dict[str, str]:
        (sources, targets), definition = self.projection.weights.shape, self.definition
        names = {
            "t": f"{PREFIX}t",
            "dt": self.model.constant(f"{PREFIX}dt", self.network.dt, "1"),
            "i": f"1.0 * (i % {sources})",
            "j": f"1.0 * (j % {targets})",
            "N": f"{len(self.i)}.0",
            "sent_pre": "1" if self.source.values is None else f"sent_at(t - {PREFIX}lag, i)",
            "sent_post": "1" if self.target.values is None else "sent_post",
        }
        for k, name in enumerate(definition.draws):
            names[name] = f"{PREFIX}draw{k}" if name.startswith("rand") else f"xi_{k} * ms**0.5"
        names |= {name: self._of_neuron(name) for name in definition.neuron_reads}
        return {name: text for name, text in names.items() if name not in self.names}

    def _of_neuron(self, full: str) -> str:
        whose, name = self.projection.neurons_name(full)
        cells, side = self.network.populations[whose], full.removeprefix(name)
        if isinstance(cells, LIF) and name == "v":
            return f"v{side} / volt"
        if isinstance(cells, Neurons) and name in variable_names(cells):
            names = {x: f"es_{x}" for x in ("t", "dt", "i", "N")} | variable_names(cells)
            write = Writer(
                cells.definition.subexpressions, {x: y + side for x, y in names.items()}, spells_out=True
            )
            return write.number(ast.Name(name))
        values = {**CONSTANTS, "i": np.arange(cells.size), "N": cells.size, **cells.parameters}[name]
        by_synapse = np.broadcast_to(np.asarray(values), cells.size)[self.i if side == "_pre" else self.j]
        return self.model.constant(f"{PREFIX}{full}_", by_synapse, "1")

    def _declare(self) -> None:
        definition, model, names = self.definition, self.model, self.names
        chosen = self.network.synapse_models[self.index]
        lazy = chosen.advance.outputs if chosen.advance else ()

        def equations(flag: str, variables: list[str]) -> list[str]:
            rates = {names[x]: self.write.number(definition.differentials[x].tree) for x in variables}
            return [f"d{name}/dt = ({rate}) / ms : 1 ({flag})" for name, rate in rates.items()]

        plain = (*definition.variables, *definition.temporaries, *definition.linked)
        model.lines += [f"{names[name]} : 1" for name in plain if name not in definition.differentials]
        model.lines += [f"{PREFIX}new : 1"] * any(not x.increment for x in definition.statements)
        model.lines += [f"{PREFIX}draw{k} : 1" for k in range(len(definition.draws))]
        model.lines += [TIME.replace("es_t ", f"{PREFIX}t ").replace("es_dt", f"{PREFIX}dt")] * (
            "t" in definition.reads
        )
        model.lines += equations("clock-driven", [x for x in definition.differentials if x not in lazy])
        model.method = chosen.method
        if chosen.step and chosen.method == "exact":
            solve(model)
        if lazy:
            self._declare_event_driven(equations("event-driven", list(lazy)))
        for k, line in enumerate(definition.summed):
            total = f"{summed_variable(self.index, k)}_{line.name.rpartition('_')[2]}"
            model.lines.append(f"{total} = {self.write.number(line.tree)} : 1 (summed)")

    def _declare_event_driven(self, lines: list[str]) -> None:
        """Where Brian2's symbolic solution would fail or lose digits, SciPy's matrix exponential steps them."""
        stepped = self.stepped
        stepped.lines, stepped.constants = list(lines), self.model.constants
        stepped.constant(f"{stepped.prefix}dt", self.network.dt, "1")
        solve(stepped)
        if stepped.linear:
            lines = [f"{name} : 1" for name in stepped.linear] + stepped.lines[len(lines) :]
        self.model.lines += lines

    def _step_event_driven(self, group: Any) -> None:
        assert callable(self.stepped.method)
        group.run_regularly(self.stepped.method(), when="before_start")
        step = exponential_step(group, self.stepped.linear, self.stepped.prefix)

        def advance() -> None:
            if state(group.clock, "timestep")[0]:  # An event in the first step finds the initial values.
                step()

        group.contained_objects.append(b2.NetworkOperation(advance, clock=group.clock, when="start"))

    def _destination(self, line: Line) -> tuple[str, str, str]:
        """The neuron's variable that a statement writes, its unit, and 1 or 0 for whether it takes that."""
        whose, receptor = self.projection.neuron_writes[line.name]
        cells = self.network.populations[whose]
        variable, unit = receiver(cells, receptor)
        if receptor in cells.jumps:  # Not by way of a sum, since the next synapse may read it.
            variable = self.cells[whose].names.get(str(receptor), str(receptor))
        side = line.name.rpartition("_")[2]
        is_held = self.cells[whose].group.variables[variable].conditional_write is not None
        return f"{variable}_{side}", unit, f"int(not_refractory_{side})" if is_held else "1"

    def _pathway(self, name: str) -> Iterator[str]:
        lines, written = self.definition.pathways.get(name, ()), self.definition.neuron_writes
        if self.definition.neuron_reads:
            # Brian2's NumPy code takes synapses in turn, as its compiled code does, only if a read precedes a write.
            for k, line in enumerate(line for line in lines if line.name in written):
                yield f"{PREFIX}before{k} = {self._destination(line)[0]}"
        for line in lines:
            if line.name not in written:
                value = self.write.number(line.tree)
                yield f"{self.names[line.name]} = {'+' * value.isidentifier()}{value}"
                continue
            variable, unit, awake = self._destination(line)
            if line.increment is not None:
                yield f"{variable} += ({self.write.number(line.increment)}) * {awake} * {unit}"
            else:  # In one statement, Brian2 would cancel the units, and then miss them.
                value = self.write.number(line.tree)
                yield f"{PREFIX}new = ({value}) * {awake} + {variable} / {unit} * (1 - {awake})"
                yield f"{variable} = {PREFIX}new * {unit}"

    def built(self) -> Brian2Synapses:
        model, source, clock = self.model, self.source, self.source.group.clock
        delays = (self.projection.delays.astype(float).ravel() + 1e-6 * self.network.dt) * MS
        delays = np.broadcast_to(delays, self.i.shape)
        if graded := source.values is not None and "sent_pre" in self.definition.reads:
            model.constant(f"{PREFIX}lag", delays, "second")
        self._declare()
        group = b2.Synapses(
            source.group,
            self.target.group,
            "\n".join(model.declarations),
            on_pre="\n".join(self._pathway("on_pre")) or None,
            on_post="\n".join(self._pathway("on_post")) or None,
            method=with_given_noise(str(model.method), PREFIX) if model.is_noisy else model.method,
            clock=clock,
            namespace={},
            codeobj_class=b2.NumpyCodeObject if graded else None,
            name=f"projection{self.index}",
        )
        if not self.i.size:
            group.active = False
            return Brian2Synapses(group, self.names)
        copies, (sources, targets) = np.arange(self.batch)[:, None], self.projection.weights.shape
        group.connect(i=(copies * sources + self.i).ravel(), j=(copies * targets + self.j).ravel())
        for name, values in model.first_values.items():
            state(group, name)[:] = np.tile(np.ravel(values), self.batch) if np.ndim(values) else values
        self._schedule(group, delays)
        if graded:
            remember_sent(group, source, float(delays.max()))
        for name, whose in self.rule.linked.items():
            self._link(group, state(group, self.names[name]).reshape(self.batch, -1), self.cells[whose])
        return Brian2Synapses(group, self.names)

    def _schedule(self, group: Any, delays: Array) -> None:
        """All populations have integrated and fired before the slot "thresholds". Static jumps come first."""
        if group.state_updater is not None:
            group.state_updater.when = "thresholds"
        if self.stepped.linear:
            self._step_event_driven(group)
        if self.model.linear:
            step = exponential_step(group, self.model.linear, PREFIX)
            group.contained_objects.append(
                b2.NetworkOperation(step, clock=group.clock, when="after_thresholds")
            )
        for name in self.definition.pathways:
            # Brian2's own test of refractoriness confuses the source with the target.
            getattr(group, name.removeprefix("on_")).override_conditional_write = ["not_refractory"]
        if "on_post" in self.definition.pathways:
            group.post.order = JUMP + 1 + len(self.network.projections) + self.index
        if "on_pre" in self.definition.pathways:
            group.pre.order = JUMP + 1 + self.index
            if not self.network.is_jump(self.projection):
                group.pre.when, group.pre.order = (
                    self.target.slot,
                    BIAS - len(self.network.projections) + self.index,
                )
                order = list(self.cells)
                if order.index(self.projection.source) >= order.index(self.projection.target):
                    delays = delays - self.network.dt * MS  # It finds the spikes of the step before.
            state(group.pre, "delay")[:] = np.tile(delays, self.batch)

    def _link(self, group: Any, values: Array, sender: Brian2Population) -> None:
        def copy() -> None:
            values[:] = sender.sent()[:, None]

        group.contained_objects.append(
            b2.NetworkOperation(copy, clock=group.clock, when=sender.slot, order=REMEMBER)
        )
