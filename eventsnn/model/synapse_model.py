"""A rule between two populations: what its names stand for there, and how few copies of each variable it needs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, one_of
from eventsnn.compiler.passes import eliminate_dead_code
from eventsnn.errors import ModelError
from eventsnn.model.equations.functions import CONSTANTS
from eventsnn.model.equations.syntax import Line
from eventsnn.model.plasticity.definition import RECEPTOR
from eventsnn.model.plasticity.plasticity import Plasticity
from eventsnn.model.plasticity.tracing import Ends, SynapseGraphs, traced_synapse
from eventsnn.model.populations import Group
from eventsnn.model.projections import Projection

Owner = Literal["shared", "source", "target", "synapse"]


@dataclass(frozen=True, kw_only=True, eq=False)
class SynapseModel(SynapseGraphs):
    """A plastic projection's graphs and their numbers. All that runs or trains it works from this.

    Attributes
    ----------
    initial, constants
        The first values of the variables but ``w``, and the other numbers that a graph reads: each one number, or one
        for each of its `owner`.
    owner
        What each variable and constant has one value for. A source's variable has one for each delay too.
    adds
        The population and receptor of each output ``"add."`` and ``"set."``.
    reads
        The population and state variable of each input that is a neuron's state.
    linked
        The population of each input that is what a population sends.
    draws
        The random numbers, each with its distribution.
    early
        Whether `on_pre` runs before the target integrates, since it adds to an input. Else it runs after the threshold.
    """

    initial: Mapping[str, Array]
    constants: Mapping[str, Array]
    owner: Mapping[str, Owner]
    adds: Mapping[str, tuple[str, int | str]]
    reads: Mapping[str, tuple[str, str]]
    linked: Mapping[str, str]
    draws: Mapping[str, str]
    early: bool
    projection: Projection

    @property
    def variables(self) -> dict[str, Array]:
        """The first values of all. This draws the weights of a connectivity rule."""
        return {"w": self.projection.values, **self.initial}

    @property
    def learns(self) -> bool:
        return any("w" in graph.outputs for graph in self.graphs)

    @property
    def reads_only_spikes(self) -> bool:
        adds_to_target = all(name.startswith("add.") and name.endswith("_post") for name in self.adds)
        return adds_to_target and not (self.reads or self.linked or self.summed)


def is_early(projection: Projection, populations: Mapping[str, Group]) -> bool:
    assert projection.plasticity is not None
    written = projection.neuron_writes
    lines = projection.plasticity.definition.pathways.get("on_pre", ())
    ends = (written[line.name] for line in lines if line.name in written)
    return any(receptor not in populations[whose].jumps for whose, receptor in ends)


def bind(
    projection: Projection,
    populations: Mapping[str, Group],
    receiving: Mapping[str, Collection[int | str]],
    dt: float,
) -> SynapseModel:
    """`receiving` has the receptors that receive anything, by population."""
    return _Binding(projection, populations, receiving).model(dt)


class _Binding:
    def __init__(
        self,
        projection: Projection,
        populations: Mapping[str, Group],
        receiving: Mapping[str, Collection[int | str]],
    ) -> None:
        assert projection.plasticity is not None
        self.projection, self.populations, self.receiving = projection, populations, receiving
        self.rule: Plasticity = projection.plasticity
        self.definition = self.rule.definition
        self.state: dict[str, tuple[str, str]] = {}
        self.constants: dict[str, Array] = {}
        self.subexpressions: dict[str, Line] = {}

    def _error(self, line: Line, reason: str) -> ModelError:
        return ModelError(f"{self.projection.label}: {line.error(reason)}")

    def model(self, dt: float) -> SynapseModel:
        projection, definition = self.projection, self.definition
        for name, line in definition.neuron_reads.items():
            self._read(name, line)
        receptors = projection.neuron_writes
        for reason in (*self._faults_of_ends(), *self._faults_of_writes()):
            raise reason
        receptor = f"{projection.receptor}_post"
        receptors = {receptor if name == RECEPTOR else name: found for name, found in receptors.items()}
        held = frozenset(name for name, (whose, x) in receptors.items() if x in self.populations[whose].held)
        ends = Ends(receptor, frozenset(self.state), held, tuple(self.subexpressions.values()))
        try:
            graphs = traced_synapse(definition, ends)
        except ModelError as error:
            raise ModelError(f"{projection.label}: {error}") from None
        if early := is_early(projection, self.populations):
            self._check_early(graphs)

        read = dict.fromkeys(name for graph in graphs.graphs for name in graph.inputs)
        initial = {name: self.rule.initial.get(name, np.zeros(())) for name in definition.variables[1:]}
        numbers = dict(self._numbers(read, dt))
        written = (name for graph in graphs.graphs for name in graph.outputs if "." in name)
        state = self.state | {name: (whose, str(x)) for name, (whose, x) in receptors.items()}
        owner: dict[str, Owner] = {name: whose for name, (_, whose) in numbers.items()}
        owner["w"] = "synapse"
        for name, values in initial.items():
            owner[name] = "synapse" if values.ndim else "shared"
        return SynapseModel(
            **vars(graphs),
            initial=initial,
            constants={name: values for name, (values, _) in numbers.items()},
            owner=_widened(owner, graphs, ("t", "elapsed", *self.rule.linked)),
            adds={name: receptors[name.partition(".")[2]] for name in written},
            reads={name: state[name] for name in read if name in state},
            linked=self.rule.linked,
            draws=definition.draws,
            early=early,
            projection=projection,
        )

    def _read(self, full: str, line: Line) -> None:
        """Find out what the name of a neuron's stands for. `line` is the rule's."""
        whose, name = self.projection.neurons_name(full)
        cells, side = self.populations[whose], full.removeprefix(name)
        steady = {x: y for x, y in cells.parameters.items() if x not in self.receiving.get(whose, ())}
        if full in self.definition.own:
            raise self._error(
                line, f"It needs the {name} of {whose!r}, and defines {full} itself. Rename that."
            )
        if name in cells.jumps:
            self.state[full] = whose, name
        elif name in steady:
            self.constants[full] = steady[name]
        elif name in cells.subexpressions:
            formula = replace(line, kind="subexpression", name=full, source=cells.subexpressions[name])
            names = {x: x + side for x in formula.reads if x not in ("t", "dt")}
            self.subexpressions[full] = formula.renamed(names)
            for other in (other for other in names.values() if other not in self.subexpressions):
                self._read(other, line)
        elif name in ("i", "N", *CONSTANTS) and name not in cells.receptors:
            known = {**CONSTANTS, "N": cells.size}
            self.constants[full] = np.asarray(np.arange(cells.size) if name == "i" else known[name], float)
        else:
            readable = ", ".join((*cells.jumps, *steady, *cells.subexpressions)) or "nothing"
            raise self._error(
                line,
                f"It needs {name!r}, which neither the rule nor {whose!r} keeps. Correct the name, or give it in "
                f"parameters. Of {whose!r}, a synapse can read {readable}.",
            )

    def _is_jump(self, full: str) -> bool:
        whose, receptor = self.projection.neuron_writes[full]
        return receptor in self.populations[whose].jumps

    def _faults_of_ends(self) -> Iterator[ModelError]:
        projection, definition, what = self.projection, self.definition, self.projection.label
        source, target = self.populations[projection.source], self.populations[projection.target]
        for pathway, cells, name in (
            ("on_pre", source, projection.source),
            ("on_post", target, projection.target),
        ):
            if pathway in definition.pathways and cells.receptors and not cells.spiking:
                yield ModelError(
                    f"{what}: its plasticity acts on the spikes of {name!r} ({pathway}), which does not fire. "
                    "For input in every step, write a summed variable."
                )
        if "on_pre" not in definition.pathways and projection.delay_range[1]:
            yield ModelError(f"{what} has a delay, and its plasticity has no on_pre to delay. Set delay=0.")
        if RECEPTOR not in definition.neuron_writes and (projection.bias is not None or projection.receptor):
            yield ModelError(
                f"{what} has a receptor or a bias, and its plasticity sends nothing to {RECEPTOR}. "
                "Leave them out, or set transmit=True."
            )
        if RECEPTOR in definition.neuron_writes and (name := f"{projection.receptor}_post") in definition.own:
            yield ModelError(f"{what}: its plasticity defines {name}, which names the receptor. Rename that.")
        for name, whose in self.rule.linked.items():
            size = self.populations[
                one_of(f"{what}: Plasticity linked[{name!r}]", whose, self.populations)
            ].size
            if size > 1:
                yield ModelError(
                    f"{what}: Plasticity linked[{name!r}] is {whose!r}, which has {size} neurons, and must have one. "
                    "Add them up in an es.Rate(1)."
                )
        for name, line in definition.temporaries.items():
            if name in target.jumps:
                yield self._error(
                    line, f"The target has {name} too. Write {name}_post, or choose another name."
                )

    def _faults_of_writes(self) -> Iterator[ModelError]:
        written = self.projection.neuron_writes
        for field, lines in {"summed": self.definition.summed, **self.definition.pathways}.items():
            names: dict[tuple[str, int | str], str] = {}
            for line in (line for line in lines if line.name in written):
                whose, receptor = written[line.name]
                cells, side = self.populations[whose], line.name.rpartition("_")[2]
                transmits = (field, side) == ("on_pre", "post") and line.increment is not None
                if receptor not in cells.receptors:
                    known = ", ".join(map(repr, cells.receptors)) or "none"
                    yield self._error(line, f"{whose!r} has no receptor {receptor!r}. It has {known}.")
                elif field == "summed" and receptor in cells.jumps:
                    yield self._error(
                        line,
                        f"{receptor!r} is a state variable of {whose!r}, and a sum goes to an input: a LIF's "
                        "current, or a name that Neurons read and do not declare.",
                    )
                elif field != "summed" and receptor not in cells.jumps and not transmits:
                    yield self._error(
                        line,
                        f"{receptor!r} is an input of {whose!r}, to which only on_pre can add, in the target.",
                    )
                if field != "summed" and names.setdefault((whose, receptor), side) != side:
                    yield self._error(
                        line, f"{field} writes to {receptor!r} at both ends, within one population."
                    )

    def _check_early(self, graphs: SynapseGraphs) -> None:
        assert graphs.on_pre is not None
        written = self.projection.neuron_writes
        others = [
            x.name for x in self.definition.pathways["on_pre"] if x.name in written and self._is_jump(x.name)
        ]
        others += [name for name in graphs.on_pre.inputs if name in self.state and name.endswith("_pre")]
        if others:
            raise ModelError(
                f"{self.projection.label}: on_pre adds to an input, so it runs before the neurons are updated, and "
                f"cannot use {others[0]}. Add to a state variable instead."
            )

    def _numbers(self, read: Collection[str], dt: float) -> Iterator[tuple[str, tuple[Array, Owner]]]:
        """Yield each constant that is read, with its values and their owner."""
        projection, weights = self.projection, self.projection.weights
        sources, targets = weights.shape
        for name in read:
            values, owner = None, "synapse"
            if name in self.definition.own:
                values = self.rule.parameters.get(name)
            elif name in self.constants:
                values, owner = self.constants[name], "source" if name.endswith("_pre") else "target"
            elif name in ("dt", "N"):
                values = dt if name == "dt" else projection.synapse_count
            elif name in ("i", "j"):
                values, owner = (
                    (np.arange(sources), "source") if name == "i" else (np.arange(targets), "target")
                )
            elif name == "N_outgoing":
                values, owner = np.diff(weights.indptr) if sparse.issparse(weights) else targets, "source"
            elif name == "N_incoming":
                values = (
                    np.bincount(weights.indices, minlength=targets) if sparse.issparse(weights) else sources
                )
                owner = "target"
            if values is not None:
                yield name, (np.asarray(values, float), owner if np.ndim(values) else "shared")  # type: ignore[misc]


def _wider(a: Owner, b: Owner) -> Owner:
    return a if b in (a, "shared") else b if a == "shared" else "synapse"


def _widened(first: Mapping[str, Owner], graphs: SynapseGraphs, shared: Collection[str]) -> dict[str, Owner]:
    """A variable differs between whatever the events that write it, and the values that it reads, differ between."""
    owner: dict[str, Owner] = {**first, "sent_pre": "source", "sent_post": "target"}
    owner |= dict.fromkeys(shared, "shared")
    causes = [
        (graphs.on_pre, ["sent_pre"]),
        (graphs.on_post, ["sent_post"]),
        (graphs.advance, []),
        (graphs.step, []),
    ]
    edges = []
    for graph, event in causes:
        for name in (name for name in (graph.outputs if graph else ()) if name in first):
            assert graph is not None
            read = eliminate_dead_code(graph, [name]).inputs
            edges += [(other, name) for other in (*event, *read)]
            # Coupled event-driven variables are advanced together, from one time.
            edges += [(name, other) for other in read if graph is graphs.advance and other in graph.outputs]
    while stale := {
        to: x for of, to in edges if (x := _wider(owner[to], owner.get(of, "synapse"))) != owner[to]
    }:
        owner |= stale
    return {name: owner[name] for name in first}
