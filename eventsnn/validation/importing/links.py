"""Linked variables. The group that owns one sends it in each step, to an input of the group that reads it."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from eventsnn.validation.importing.neurons import TranslatedGroup
from eventsnn.validation.importing.obstacles import refuse


def send_linked(
    reader: TranslatedGroup, name: str, groups: Mapping[str, Any], order: list[str], jumped: Collection[Any]
) -> None:
    """Make the owner of the linked variable `name` send what Brian2 would read.

    `order` names the groups as Brian2 integrates them, and `jumped` holds the variables that synapses add to.
    """
    link, group = reader.links[name], reader.group
    what = f"{name} is linked to {link.variable.name} of {link.source!r}"
    source = _sender(groups, link.source, group, what)

    reads = partial(reader.scope.reads, name)
    reset = getattr(group, "event_codes", {}).get("spike")
    if reads(*(runner.abstract_code for runner in reader.regular)) and source.update:
        refuse(group, f"{what}, and the run_regularly of both groups may act on it.")
    if reads(reset) and link.variable in jumped:
        refuse(group, f"{what}, and the reset reads it after synapses have added to it.")
    # Whether each use comes after the owner's integration.
    after = {False} if reads(*(runner.abstract_code for runner in reader.regular)) else set()
    after |= {True} if reader.is_read_late(name) else set()
    if reads(group._refractory, *(one.expr.code for one in reader.slopes.values())):
        after.add(order.index(link.source) < order.index(group.name))
    if len(after) > 1 and link.variable.name in source.slopes:
        refuse(
            group,
            f"{what}, and is read both before and after that group's integration. Give that group a lower order=.",
        )
    sends = link.variable.name + "_before_" * (after == {False} and link.variable.name in source.slopes)
    _check_free(source, sends, group, what)
    # A recording is for the end of a step, after the owner's integration and its synapses.
    if sends != link.variable.name or any(
        variable in jumped and source.scope.reads(own, link.variable.name)
        for own, variable in source.group.variables.items()
    ):
        reader.subexpressions = [one for one in reader.subexpressions if not reads(one)]
    if source.sends is None and sends != link.variable.name:
        source.update.append(f"{sends} = {link.variable.name}")
    source.sends = sends


def send_shared(synapses: Any, variable: Any, groups: Mapping[str, Any]) -> None:
    """Make the owner of a variable that synapses link to send it, as it is after the integration."""
    what = f"it links to {variable.name} of {variable.owner.name!r}"
    source = _sender(groups, variable.owner.name, synapses, what)
    _check_free(source, variable.name, synapses, what)
    source.sends = variable.name


def _sender(groups: Mapping[str, Any], name: str, reader: Any, what: str) -> TranslatedGroup:
    source = groups.get(name)
    if not isinstance(source, TranslatedGroup) or source.threshold or name == reader.name:
        refuse(
            reader, f"{what}, which changes, and so must belong to another NeuronGroup without a threshold."
        )
    return source


def _check_free(source: TranslatedGroup, sends: str, reader: Any, what: str) -> None:
    if source.sends not in (None, sends):
        refuse(
            reader, f"{what}, and another link takes another value from that group, which can send only one."
        )
