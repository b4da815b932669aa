"""Which of a Brian2 network's objects can be read at all, and which variables they change."""

from collections.abc import Iterator
from typing import Any

from eventsnn.errors import ModelError, UnsupportedError
from eventsnn.validation.importing.expressions import split_statements
from eventsnn.validation.importing.obstacles import Obstacles, refuse, whole
from eventsnn.validation.runtime import b2

Pathway = b2.synapses.synapses.SynapticPathway
Summed = b2.synapses.synapses.SummedVariableUpdater
NeuronUpdater = b2.groups.neurongroup.StateUpdater
SynapseUpdater = b2.synapses.synapses.StateUpdater
_SCHEDULE = ["start", "groups", "thresholds", "synapses", "resets", "end"]
_EARLY = ("start", "before_start", "after_start", "before_groups")
_MONITORS = (b2.EventMonitor, b2.StateMonitor, b2.PopulationRateMonitor)
# What can be read, the slot in which it must run, and what its owner calls it. Groups themselves do nothing.
_KINDS = {
    b2.NeuronGroup: (None, "it"),
    b2.Subgroup: (None, "it"),
    b2.PoissonGroup: (None, "it"),
    b2.Synapses: (None, "it"),
    b2.SpikeGeneratorGroup: ("thresholds", "it"),
    NeuronUpdater: ("groups", "its integration"),
    b2.groups.neurongroup.Thresholder: ("thresholds", "its threshold"),
    b2.groups.neurongroup.Resetter: ("resets", "its reset"),
    SynapseUpdater: ("groups", "its integration"),
    Summed: ("groups", "its summed variable"),
    Pathway: ("synapses", "its on_{}"),
    b2.PoissonInput: ("synapses", "it"),
}


def checked_objects(network: Any, obstacles: Obstacles) -> list[Any]:
    """Return the active objects that can be read, in the order in which they run."""
    with obstacles.noted():
        if list(network.schedule) != _SCHEDULE or b2.prefs.legacy.refractory_timing:
            raise UnsupportedError(
                f"The Brian2 network needs the schedule {_SCHEDULE}, and legacy.refractory_timing off."
            )
    objects = [part for part in network.sorted_objects if not isinstance(part, _MONITORS)]
    groups = [part for part in objects if isinstance(part, b2.NeuronGroup)]
    if not groups:
        raise ModelError("The Brian2 network has no NeuronGroup. Add its objects: Network(collect()).")
    readable = []
    for part in objects:
        with obstacles.noted():
            _check(part, groups[0])
            readable += [part] * part.active
    return readable


def is_regular(part: Any) -> bool:
    """Whether it is a `run_regularly`, or computes subexpressions that are ``(constant over dt)``."""
    return type(part) in (b2.CodeRunner, b2.groups.neurongroup.SubexpressionUpdater)


def written(part: Any) -> Iterator[Any]:
    """The variables that an object's statements write."""
    if isinstance(part, b2.PoissonInput):
        yield part._group.variables[part.target_var]
        return
    if isinstance(part, Summed):
        yield part.target_var
        return
    if isinstance(part, b2.NeuronGroup):
        group, code = part, part.event_codes.get("spike") or ""
    elif isinstance(part, Pathway):
        group, code = part.synapses, part.code
    elif is_regular(part):
        group, code = part.group, part.abstract_code
    else:
        return
    yield from (group.variables[name] for _, name, _, _ in split_statements(code) if name in group.variables)


def _check(part: Any, first: Any) -> None:
    kind = next((kind for kind in _KINDS if isinstance(part, kind)), None)
    # Brian2 makes objects of its own for a group's work. The user knows only the group.
    owner = part.group if isinstance(part, b2.CodeRunner) and kind is not b2.PoissonInput else part
    absent = kind in (SynapseUpdater, Summed) and not owner.active
    if not part.active and (absent or kind in (None, b2.Synapses, Pathway, b2.PoissonInput)):
        return  # Synapses and noise that are switched off are simply absent. Half a group is not.
    if isinstance(whole(owner), b2.SpatialNeuron):
        refuse(owner, "it has compartments, and only point neurons can be read.")
    if (event := getattr(part, "event", "spike")) != "spike":
        refuse(owner, f"it has the custom event {event!r}.")
    if is_regular(part):
        _check_regular(part, first)
        return
    if kind is None:
        refuse(owner, "it runs Python code during the run.")
    slot, subject = _KINDS[kind]
    subject = subject.format(getattr(part, "prepost", ""))
    if not part.active:
        refuse(owner, f"{subject} is not active. Activate it, or remove the group from the network.")
    if slot not in (None, part.when):
        refuse(owner, f"{subject} runs in the slot {part.when!r}, and not in {slot!r}.")
    if part.clock.dt_ != first.clock.dt_:
        refuse(owner, f"its dt is {part.clock.dt}, and that of {first.name!r} is {first.clock.dt}.")


def _check_regular(part: Any, first: Any) -> None:
    owner, what = part.group, f"run_regularly({_one_line(part.abstract_code)!r})"
    if not isinstance(whole(owner), b2.NeuronGroup | b2.PoissonGroup | b2.Synapses):
        refuse(owner, f"{what} changes it during the run, which only neurons and synapses can do.")
    if part.when not in _EARLY:
        refuse(owner, f"{what} runs in the slot {part.when!r}, and not at the start of a step.")
    steps = part.clock.dt_ / first.clock.dt_
    if abs(steps - round(steps)) > 1e-9 * steps:
        refuse(owner, f"{what} runs every {part.clock.dt}, which is no multiple of dt = {first.clock.dt}.")


def _one_line(code: str) -> str:
    return "; ".join(statement for statement, *_ in split_statements(code))
