"""Our step has one order. Brian2 sorts its objects by ``order=`` and name, which must give the same values."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from eventsnn.validation.importing.expressions import Namespace
from eventsnn.validation.importing.objects import (
    NeuronUpdater,
    Pathway,
    Summed,
    SynapseUpdater,
    is_regular,
    written,
)
from eventsnn.validation.importing.obstacles import Obstacles, label
from eventsnn.validation.importing.pathways import observed


def mentioned(part: Any, scope: Namespace) -> set[Any]:
    """The variables in the text of a pathway, a sum, a `run_regularly` or a state updater."""
    if is_regular(part):
        texts = [part.abstract_code]
    elif isinstance(part, Pathway | Summed):
        texts = [part.code if isinstance(part, Pathway) else part.expression.code]
    else:
        texts = [part.group.equations[name].expr.code for name in part.group.equations.diff_eq_names]
    scope = scope.of(part.group)
    return {part.group.variables[name] for text in texts for name in scope.variables_in(text)}


def check_integration(objects: Sequence[Any], scope: Namespace, obstacles: Obstacles) -> None:
    """A sum reads the values of the last step, neurons read the new sums, and synapses the neurons' new values."""
    updaters = NeuronUpdater | SynapseUpdater
    early = [part for part in objects if isinstance(part, updaters | Summed) or is_regular(part)]
    for place, reader in enumerate(early):
        reads = set() if is_regular(reader) else mentioned(reader, scope)
        for other, writer in enumerate(early):
            if writer is reader or (isinstance(reader, NeuronUpdater) and not isinstance(writer, Summed)):
                continue
            if (other < place) != isinstance(reader, Summed):
                continue
            for name in sorted(variable.name for variable in reads.intersection(_changed(writer))):
                what = f"the sum {reader.target_varname}" if isinstance(reader, Summed) else "its integration"
                when = "after" if other < place else "before"
                remedy = "" if is_regular(writer) else _remedy(reader, writer)
                obstacles.note(
                    reader.group,
                    f"{what} reads {name} {when} {label(writer.group)} changes it in the same step.{remedy}",
                )


def _remedy(reader: Any, writer: Any) -> str:
    for part in (reader, writer):
        if isinstance(part, Summed):  # Onto a subgroup, Brian2 takes a sum later than onto a whole group.
            return f" Lower the order of summed_updaters[{part.target_varname!r}] in {label(part.group)}."
    return " Give the synapses a higher order=."


def _changed(part: Any) -> Iterator[Any]:
    yield from written(part)
    if isinstance(part, NeuronUpdater | SynapseUpdater):
        yield from (part.group.variables[name] for name in part.group.equations.diff_eq_names)


def check_event_driven(objects: Sequence[Any], scope: Namespace, obstacles: Obstacles) -> None:
    """Ours are always up to date. Brian2's are only while the synapse's own pathways run, and from the values then."""
    kinds = NeuronUpdater | SynapseUpdater | Summed | Pathway
    runners = [part for part in objects if isinstance(part, kinds) or is_regular(part)]
    for synapses in (part for part in objects if getattr(part, "event_driven", None)):
        equations, variables = synapses.event_driven, synapses.variables
        lazy = {variables[name] for name in equations.diff_eq_names}
        slopes = " + ".join(equations[name].expr.code for name in equations.diff_eq_names)
        read = {variables[name] for name in scope.of(synapses).variables_in(slopes)}
        for part in runners:
            if isinstance(part, Pathway) and part.group.name == synapses.name:
                continue
            for name in sorted(one.name for one in lazy & mentioned(part, scope)):
                obstacles.note(
                    synapses, f"{name} is event-driven, and {label(part.group)} uses it between events."
                )
            for name in sorted(one.name for one in (read - lazy).intersection(_changed(part))):
                obstacles.note(
                    synapses, f"an event-driven equation reads {name}, which changes between events."
                )


def check_pathways(
    feeders: Sequence[Any],
    static: Collection[str],
    grouped: Collection[str],
    scope: Namespace,
    obstacles: Obstacles,
) -> None:
    """Each ``on_post`` follows all ``on_pre``, in their order. Synapses that are `grouped` run last of all."""
    plastic = [part for part in feeders if part.name not in static]
    first = [part.group.name for part in plastic]
    ours = {
        part.name: (part.group.name in grouped, part.prepost == "post", first.index(part.group.name))
        for part in plastic
    }
    writes = {part.name: set(written(part)) for part in feeders}
    sees = {part.name: seen_by(part, scope) for part in plastic}
    for place, early in enumerate(feeders):
        for late in feeders[place + 1 :] if early.name in ours else ():
            # What is static takes its turn among the on_pre, where that matters.
            if ours[early.name][:2] == (False, False) and late.name in static:
                continue
            if late.name in ours and ours[early.name] <= ours[late.name]:
                continue
            shared = sees[early.name] & writes[late.name] | writes[early.name] & sees.get(late.name, set())
            for name in sorted(variable.name for variable in shared):
                obstacles.note(
                    early.group,
                    f"its on_{early.prepost} uses {name} before {late.name!r} does, and here would after. "
                    "Change the order of one of them.",
                )


def seen_by(pathway: Any, scope: Namespace) -> set[Any]:
    """The variables for which it matters what was added to them before the pathway runs."""
    return {pathway.group.variables[name] for name in observed(scope.of(pathway.group), pathway.code)}
