"""Populations as Brian2 groups. The samples of a batch lie side by side in one group."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from eventsnn.checks import Array
from eventsnn.model import LIF, Network, Neurons, Rate, Spikes
from eventsnn.model.populations import Group, require_model
from eventsnn.validation.equations import Equations, lif_equations
from eventsnn.validation.neurons import arriving, neurons_equations, variable_names
from eventsnn.validation.runtime import b2, state
from eventsnn.validation.updaters import exponential_step, with_given_noise

# The order of a population's work within its own slot of Brian2's schedule.
BIAS, INPUTS, SAVE, SUBEXPRESSIONS, UPDATE = range(5)
# Each statement of an update takes two places: one for itself, and one before it from which to watch.
INTEGRATE, INSPECT, FINISH, NORMALISE, THRESHOLD, SETTLE, REMEMBER, DELIVER = range(100_000, 100_008)
# In the "synapses" slot, voltage jumps are added after all deliveries.
JUMP = 2**30

_ACTIVATIONS = {
    "linear": "{}",
    "relu": "clip({}, 0, inf)",
    "sigmoid": "1 / (1 + exp(clip(-({}), -700, 700)))",
    "tanh": "tanh({})",
    "softmax": "{}",
}


@dataclass(frozen=True)
class Brian2Population:
    """A population in Brian2, with its slot in the schedule.

    `values` returns what the events of the current step carry, one value for each of ``group.spikes``.
    It is ``None`` where all are single spikes. `names` has Brian2's name for each of the user's.
    """

    group: Any
    slot: str
    values: Callable[[], Array] | None
    names: Mapping[str, str] = field(default_factory=dict)

    def sent(self) -> Array:
        """Return what each neuron has sent in the current step."""
        row = np.zeros(len(self.group))
        row[self.group.spikes] = 1 if self.values is None else self.values()
        return row


def input_cells(spikes: Spikes, clock: Any, slot: str) -> Brian2Population:
    order = np.argsort(spikes.step, kind="stable")
    neurons, steps = (spikes.sample * spikes.neurons + spikes.neuron)[order], spikes.step[order]
    group = b2.SpikeGeneratorGroup(
        spikes.batch * spikes.neurons,
        neurons,
        steps * clock.dt,
        sorted=True,
        clock=clock,
        when=slot,
        order=THRESHOLD,
        name=slot,
    )
    if (spikes.count == 1).all():
        return Brian2Population(group, slot, None)
    counts, now = spikes.count[order], state(clock, "timestep")

    def values() -> Array:
        first, last = np.searchsorted(steps, np.array([now[0], now[0] + 1], steps.dtype))
        return np.asarray(counts[first:last])

    return Brian2Population(group, slot, values)


class Chore(NamedTuple):
    """Statements that a group runs in every step, beside its equations."""

    label: str
    code: str
    when: str
    order: int


def population_equations(network: Network, name: str, slot: str) -> tuple[Equations, list[Chore]]:
    population = network.populations[name]
    incoming = [projection for projection in network.projections if projection.target == name]
    fed = network.receiving(name)
    if isinstance(population, LIF):
        model = lif_equations(population, [k for k in fed if isinstance(k, int)], network.dt)
        if "v" in fed:
            model.lines.append("jump : volt")
            model.jumps = ["v += jump", "jump = 0 * volt"]
    elif isinstance(population, Neurons):
        model = neurons_equations(population, fed, network.dt)
    else:
        model = _rate_equations(require_model(name, population, Rate, "Brian2's translation"))
    biases = []
    for k, projection in enumerate(incoming):
        if projection.bias is not None:
            variable, unit = receiver(population, projection.receptor)
            biases.append(f"{variable} += {model.constant(f'projection_bias{k}', projection.bias, unit)}")
    for k, projection in enumerate(network.projections):
        for n, line in enumerate(projection.plasticity.definition.summed if projection.plasticity else ()):
            if (end := projection.neuron_writes[line.name])[0] == name:
                variable, unit = receiver(population, end[1])
                model.lines.append(f"{summed_variable(k, n)} : 1")
                biases.append(f"{variable} += {summed_variable(k, n)} * {unit}")

    chores = []

    def regularly(label: str, statements: list[str], when: str, order: int) -> None:
        if statements:
            chores.append(Chore(label, "\n".join(statements), when, order))

    regularly("biases", biases, slot, BIAS)
    regularly("inputs", model.inputs, slot, INPUTS)
    # Within one block, Brian2 may keep a subexpression's value though a statement has changed what it reads.
    for k, statement in enumerate(model.before_integration):
        regularly(f"update{k}", [statement], slot, UPDATE + 2 * k + 1)
    regularly("finish", model.after_integration, slot, FINISH)
    regularly("jump", model.jumps, "synapses", JUMP)
    if isinstance(population, LIF) and model.jumps and model.refractory:
        # Brian2 holds every neuron refractory in the step of its spike; ours only with a period of a step.
        awake = ["not_refractory = not_refractory or timestep(t_refractory, dt) < 1"]
        regularly("awake", awake, slot, REMEMBER)
    return model, chores


def neuron_cells(network: Network, name: str, batch: int, clock: Any, slot: str) -> Brian2Population:
    population = network.populations[name]
    model, chores = population_equations(network, name, slot)
    group = _group(model, population.size, batch, clock, slot)
    for chore in chores:
        group.run_regularly(chore.code, when=chore.when, order=chore.order, name=f"{slot}_{chore.label}")
    if model.linear:
        step = exponential_step(group, model.linear)
        group.contained_objects.append(b2.NetworkOperation(step, clock=clock, when=slot, order=INSPECT))
    names = variable_names(population) if isinstance(population, Neurons) else {}
    if "sent" not in group.variables:
        return Brian2Population(group, slot, None, names)
    sent = state(group, "sent")
    if isinstance(population, Rate) and population.activation == "softmax":

        def normalise() -> None:
            sent[:] = softmax(sent.reshape(batch, -1), axis=1).ravel()

        group.contained_objects.append(
            b2.NetworkOperation(normalise, clock=clock, when=slot, order=NORMALISE)
        )
    return Brian2Population(group, slot, lambda: sent[group.spikes], names)


def watched(group: Any, expression: str, when: str, order: int = 0) -> Array:
    """Return an array to which Brian2 writes the expression's values in every step."""
    name = f"es_watched{len(group.variables)}"
    group.variables.add_array(name, size=len(group), dtype=np.float64)
    group.run_regularly(f"{name} = {expression}", when=when, order=order)
    return np.asarray(state(group, name))


def receiver(population: Group, receptor: int | str) -> tuple[str, str]:
    """Return the variable that a receptor's synapses add to, and its unit."""
    if isinstance(population, Neurons):
        return arriving(population, receptor), "1"
    return ("jump", "volt") if receptor == "v" else (f"i{receptor}", "amp")


def summed_variable(projection: int, line: int) -> str:
    """Brian2 sets a summed variable, so each sum has its own, which is then added to the receptor."""
    return f"es_sum{projection}x{line}"


def _rate_equations(rate: Rate) -> Equations:
    model = Equations(["i0 : amp", "sent : 1"], threshold="sent != 0")
    drive = f"(i0 + {model.constant('bias', rate.bias, 'amp')}) / amp"
    model.after_integration = [f"sent = {_ACTIVATIONS[rate.activation].format(drive)}", "i0 = 0 * amp"]
    return model


def _group(model: Equations, size: int, batch: int, clock: Any, slot: str) -> Any:
    group = b2.NeuronGroup(
        size * batch,
        "\n".join(model.declarations),
        method=with_given_noise(str(model.method)) if model.is_noisy else model.method,
        threshold=model.threshold,
        reset=model.reset,
        refractory=model.refractory,
        clock=clock,
        namespace={},
        name=slot,
    )
    for name, values in model.first_values.items():
        state(group, name)[:] = np.tile(values, batch) if np.ndim(values) else values
    if "t_refractory" in model.constants:
        # Brian2's own starting value, -10,000 s, is not before every refractory period.
        state(group, "lastspike")[:] -= state(group, "t_refractory")
    if group.subexpression_updater is not None:
        group.subexpression_updater.when, group.subexpression_updater.order = slot, SUBEXPRESSIONS
    group.state_updater.when, group.state_updater.order = slot, INTEGRATE
    group.thresholder["spike"].when, group.thresholder["spike"].order = slot, THRESHOLD
    return group
