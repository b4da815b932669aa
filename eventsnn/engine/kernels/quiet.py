"""Kernels that step only those neurons of a population that receive something or may yet fire.

A neuron's record holds its stamp, its state and its inputs. The stamp is `NOW` plus the step before which that
state held, and is negative while the neuron is listed as `awake`. All kernels here run one step a call.
"""

from typing import Any

import numpy as np

from eventsnn.engine.jit import Arguments, invoke, traced
from eventsnn.engine.jit.machine import lowest_bit
from eventsnn.engine.kernels.buffers import ORIGIN, SAMPLE, bucket, close, each_neuron, row
from eventsnn.engine.step import step
from eventsnn.engine.trace import Value, differs, equal, flush, maximum, minimum, where

NOW = 2**50
LEAP_BITS = 10
# The places in a population's `pace`: whether it is quiet, and the events since the last decision.
QUIET, EVENTS = range(2)
EPOCH = 32

State = dict[str, Value]


def _read(a: Arguments, values: Any, origin: Any) -> State:
    return {
        name: values[origin + 1 + k].astype(rows.data.dtype) for k, (name, rows) in enumerate(a.state.items())
    }


def _saved_at(a: Arguments, neuron: Any) -> Any:
    return (a.cursor[SAMPLE] * a.size + neuron) * (1 + len(a.form.state))


def _leap(a: Arguments, state: State, idle: Value) -> State:
    """The state after so many steps without input, from one table for whole thousands and one for the rest."""
    size, decaying = 1 << LEAP_BITS, [name for name in state if name not in ("v", "wait")]
    for line in (idle & (size - 1), minimum(idle >> LEAP_BITS, size - 1) + size):
        place, later = line * (1 + 2 * len(decaying)), dict(state)
        later["v"] = state["v"] + a.leaps[place] * (a.rest - state["v"])
        for k, name in enumerate(decaying):
            later["v"] = later["v"] + a.leaps[place + 1 + 2 * k] * state[name]
            later[name] = a.leaps[place + 2 + 2 * k] * state[name]
        state = later
    return state


def _caught_up(a: Arguments, t: Any, neuron: Any) -> State:
    record = neuron * a.width
    return _leap(a, _read(a, a.records, record), t + NOW - abs(a.records[record]).astype(np.int64))


def _keep(a: Arguments, since: Any, neuron: Any, state: State) -> Value:
    """Write a record, and return 1 if the neuron must stay awake: it is refractory, or could reach threshold."""
    highest = maximum(state["v"], a.rest)
    for name, peak in a.peaks.items():
        highest = highest + maximum(peak * state[name], 0)
    restless = ~(highest < each_neuron(a.safe, neuron, None))
    if "wait" in state:
        restless = restless | (state["wait"] > 0)
    record, stamp = neuron * a.width, (since + NOW).astype(np.float64)
    a.records[record] = where(restless, -stamp, stamp)
    for k, value in enumerate([*state.values(), *[0] * len(a.form.inputs)]):
        a.records[record + 1 + k] = value
    return restless.astype(np.int64)


@traced
def _step(a: Arguments, t: Any, neuron: Any) -> tuple[Value, Value]:
    neuron = a.tracer.index(neuron)
    origin = neuron * a.width + 1 + len(a.form.state)
    sent, state = step(
        a.form,
        {name: each_neuron(value, neuron, None) for name, value in a.coefficients.items()},
        {name: x if name == "wait" else flush(x) for name, x in _caught_up(a, t, neuron).items()},
        {name: a.records[origin + k] for k, name in enumerate(a.form.inputs)},
    )
    return differs(sent, 0), _keep(a, t + 1, neuron, state)


def step_awake(a: Arguments, t: int, stop: int) -> None:
    """Step the awake neurons. Their spikes are sorted by way of a bit for each neuron, and one for each word."""
    kept, fired = 0, False
    for listed in range(a.count[0]):
        neuron = a.awake[listed]
        fires, restless = _step(a, t, neuron)
        a.awake[kept] = neuron
        kept += restless
        if fires:
            fired = True
            a.marks[neuron >> 6] |= 1 << (neuron & 63)
            a.pages[neuron >> 12] |= 1 << (neuron >> 6 & 63)
    a.count[0] = kept
    end = row(a.queue, t)
    for page in range(a.low >> 12, (a.high + 4095) >> 12 if fired else 0):
        while a.pages[page]:
            word = (page << 6) + lowest_bit(a.pages[page])
            a.pages[page] &= a.pages[page] - 1
            while a.marks[word]:
                a.queue.neurons[end] = (word << 6) + lowest_bit(a.marks[word])
                a.marks[word] &= a.marks[word] - 1
                end += 1
    close(a.queue, t, end)


@traced
def _defer(a: Arguments, t: Any, neuron: Any) -> Value:
    state = {name: rows.data[row(rows, t) + neuron] for name, rows in a.state.items()}
    if a.saved is not None:
        origin = _saved_at(a, neuron)
        idle, earlier = a.saved[origin].astype(np.int64), _read(a, a.saved, origin)
        # A user may have changed the variables, which then count.
        agrees = idle >= 0
        for name, value in _leap(a, earlier, maximum(idle, 0)).items():
            agrees = agrees & equal(value, state[name])
        t, state = (
            where(agrees, t - idle, t),
            {name: where(agrees, earlier[name], state[name]) for name in state},
        )
    return _keep(a, t, neuron, state)


def defer(a: Arguments, t: int, stop: int) -> None:
    """Move the state from its rows into records, which may go on from the `saved` ones of an earlier run."""
    count = 0
    for neuron in range(a.low, a.high):
        a.awake[count] = neuron
        count += _defer(a, t, neuron)
    a.count[0] = count


@traced
def _expose(a: Arguments, t: Any, k: Any) -> None:
    neuron = k if a.chosen is None else a.chosen[k]
    for name, value in _caught_up(a, t, neuron).items():
        a.state[name].data[row(a.state[name], t) + neuron] = value
    if a.saved is not None:
        record, origin = neuron * a.width, _saved_at(a, neuron)
        a.saved[origin] = (t + NOW).astype(np.float64) - abs(a.records[record])
        for column in range(1, 1 + len(a.form.state)):
            a.saved[origin + column] = a.records[record + column]


def expose(a: Arguments, start: int, stop: int) -> None:
    """While quiet, write the state before step `stop` to its rows, and perhaps save the records as they are."""
    if a.pace[QUIET] and (stop - 1 - a.phase) % a.every == 0:
        for k in range(a.low, a.high):
            _expose(a, stop, k)


def choose(a: Arguments, t: int, stop: int) -> None:
    """Run a step as busy or as quiet. The choice is made anew at fixed steps, from the events in between."""
    if t == stop:
        return
    if (a.cursor[ORIGIN] + t) % EPOCH == 0 and a.cursor[ORIGIN] + t > 0:
        quiet = a.pace[EVENTS] < (a.busy_from if a.pace[QUIET] else a.quiet_below)
        if quiet and not a.pace[QUIET]:
            invoke(a.to_quiet, t, t)
        elif not quiet:
            invoke(a.to_busy, t, t)
        a.pace[QUIET] = quiet
        a.pace[EVENTS] = 0
    if a.pace[QUIET]:
        invoke(a.quiet, t, stop)
    else:
        invoke(a.busy, t, stop)


def weigh(a: Arguments, start: int, stop: int) -> None:
    """Estimate the events that a projection delivers."""
    for t in range(start, stop):
        first, last = bucket(a.queue, t - a.delay)
        a.pace[EVENTS] += (last - first) * a.fan_out


def resume(a: Arguments, start: int, stop: int) -> None:
    for k in range(2):
        a.pace[k] = a.paces[a.cursor[SAMPLE] * a.stride + k]
    if a.pace[QUIET]:
        invoke(a.to_quiet, 0, 0)


def keep_pace(a: Arguments, start: int, stop: int) -> None:
    for k in range(2):
        a.paces[2 * a.cursor[SAMPLE] + k] = a.pace[k]
