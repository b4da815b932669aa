"""Adapting a `State` to a network that was changed since. It goes on as Brian2 would, or is refused."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from eventsnn.checks import Array, exact, finite
from eventsnn.errors import DataError, UnsupportedError
from eventsnn.model import Spikes
from eventsnn.runtime.lowered_network import Carryover, LoweredNetwork, projection_keys
from eventsnn.runtime.state import State

_ANEW = "or begin a new run, with the state's values as v_init or initial."


def carryover_of(state: State, lowered: LoweredNetwork) -> Carryover | None:
    """Return what a run must keep of the network that left the state, if anything. Refuse delays that cannot change."""
    lingering = tuple(
        f"{name}.{key}"
        for name, cell in lowered.cells.items()
        for key in lowered.populations[name].optional_variables
        if key not in cell.initial and f"{name}.{key}" in state.variables
    )
    added: tuple[tuple[int, int], ...] = ()
    if (old := state.parameters) is not None and not _same(old, lowered.parameters):
        _require_valid(state, old)
        if not np.isclose(old["dt"], lowered.dt, rtol=1e-12, atol=0):
            raise DataError(
                f"The state was run with dt={exact(old['dt'])} ms, and this network has dt={exact(lowered.dt)} ms. "
                f"Its clock, delays and refractory periods count in steps. Keep dt, {_ANEW}"
            )
        added = tuple(_added_projections(state, lowered, old))
    return Carryover(lingering, added) if lingering or added else None


def refuse_carryover(carryover: Carryover, lowered: LoweredNetwork) -> NoReturn:
    needs = [f"the state's {key}, which nothing feeds now" for key in carryover.variables]
    needs += [
        f"{lowered.projections[n].label}, which is newer than spikes in flight" for n, _ in carryover.added
    ]
    raise UnsupportedError(f"device='cuda' cannot go on with {needs[0]}. Run on the CPU.")


def adapted_state(state: State, lowered: LoweredNetwork) -> State:
    """Return the state as a network needs it that was lowered with its carryover."""
    starting = {
        f"{name}.{key}": np.zeros((state.samples, cell.size), cell.initial[key].dtype)
        for name, cell in lowered.cells.items()
        for key in lowered.populations[name].optional_variables
        if key in cell.initial and f"{name}.{key}" not in state.variables
    }
    old, new = state.parameters, lowered.parameters
    if old is None or (_same(old, new) and not starting):
        return state
    variables = {**state.variables, **starting}
    for name, cell in lowered.cells.items():
        # Any other misfit is left to `State.fitted_to`.
        if _neurons_in(state, name) != (cell.size,):
            continue
        if (key := f"{name}.v_scale") in old.keys() & new.keys() and np.any(old[key] != new[key]):
            raise DataError(
                f"The state's {name}.v is in other units than this network's: its v_scale differs. "
                "Give a state from a run of the same quantised network."
            )
        idle = np.zeros((state.samples, cell.size), np.int32)
        if "wait" not in cell.initial:
            variables.pop(f"{name}.wait", None)
        elif (
            f"{name}.refractory" in new and (wait := variables.get(f"{name}.wait", idle)).shape == idle.shape
        ):
            variables[f"{name}.wait"] = _refractory_counters(state, name, wait, old, new)
    in_flight = {
        name: _last_steps(state.in_flight.get(name), (state.samples, steps, lowered.populations[name].size))
        for name, steps in lowered.history.items()
        if steps
    }
    return state.replace(variables=variables, in_flight=in_flight, parameters=new)


def _neurons_in(state: State, name: str) -> tuple[int, ...]:
    """The shape of one sample of a population's variables."""
    return next((x.shape[1:] for key, x in state.variables.items() if key.partition(".")[0] == name), ())


def _same(old: Mapping[str, Array], new: Mapping[str, Array]) -> bool:
    return old.keys() == new.keys() and all(_equal(old[key], values) for key, values in new.items())


def _equal(old: Any, new: Array) -> bool:
    return old is new or np.array_equal(old, new)


def _require_valid(state: State, parameters: Mapping[str, Array]) -> None:
    for key in {"dt", *parameters}:
        neurons = _neurons_in(state, key.partition(".")[0])
        shapes = [(2,)] if key.endswith(".delay") else [(), neurons] if key.count(".") == 1 else [()]
        if (
            key not in parameters
            or finite(f"The state's {key}", parameters[key], DataError).shape not in shapes
        ):
            raise DataError(f"The state's parameters have no sound {key!r}. Give a state as a run left it.")


def _refractory_counters(
    state: State, name: str, wait: Array, old: Mapping[str, Array], new: Mapping[str, Array]
) -> Array:
    """A period counts from the spike, which the state knows only of neurons that are still refractory."""
    if f"{name}.refractory" not in old and wait.any():
        raise DataError(
            f"Population {name!r}: the state has refractory neurons, and not the period that they count down. "
            f"Keep refractory as it was, {_ANEW}"
        )
    before, after = (one.get(f"{name}.refractory", np.int32(0)) for one in (old, new))
    if (longer := (after > before) & (wait == 0)).any() and state.step:
        neuron = np.argwhere(longer)[0, 1]
        then, now = (np.broadcast_to(steps, wait.shape[1])[neuron] for steps in (before, after))
        raise DataError(
            f"Population {name!r}: refractory is {now:,} steps for neuron {neuron:,}, and was {then:,} in the state, "
            f"which does not tell when that neuron last fired. Keep or shorten the period, {_ANEW}"
        )
    return np.where(wait > 0, np.maximum(wait + (after - before), 0), 0)


def _added_projections(
    state: State, lowered: LoweredNetwork, old: Mapping[str, Array]
) -> Iterator[tuple[int, int]]:
    """Yield the number of each projection that earlier events could still reach, and the step at which it was added.

    A spike keeps the delay that it was sent with, and the engine knows only the present one.
    """
    keys, new = list(projection_keys(lowered.projections)), lowered.parameters
    former = _former_keys(keys, old, new)
    for number, (projection, key) in enumerate(zip(lowered.projections, keys, strict=True)):
        sent, delays = state.in_flight.get(projection.source), new[f"{key}.delay"]
        if not isinstance(sent, Spikes):
            continue
        added = old.get(f"{former[key]}.added") if key in former else state.step
        if key in former and not _equal(before := old[f"{former[key]}.delay"], delays):
            reach = max(before[0], delays[0])
            if recent := int((sent.step >= sent.steps - reach).sum()):
                raise DataError(
                    f"{projection.label} has other delays than the state was run with, and {recent:,} event(s) of "
                    f"{projection.source!r} lie within the last {reach:,} step(s), so they would arrive at the wrong "
                    "time. Change it after a pause of that length, or drop what is in flight with "
                    "state.replace(in_flight={})."
                )
        elif added is not None:
            ages = sent.steps - sent.step
            if ((ages > state.step - int(added)) & (ages <= delays[0])).any():
                yield number, min(int(added), state.step)


def _former_keys(keys: list[str], old: Mapping[str, Array], new: Mapping[str, Array]) -> dict[str, str]:
    """Match projections with those of the state that had the same ends: the most alike first, and else in order."""
    unmatched, found = defaultdict(list), {}
    for key in (key.removesuffix(".delay") for key in old if key.endswith(".delay")):
        unmatched[key.rpartition(".")[0]].append(key)
    for parts in (("delay", "synapses"), ("delay",), ()):
        for key in (key for key in keys if key not in found):
            for candidate in (candidates := unmatched[key.rpartition(".")[0]]):
                if all(_equal(old.get(f"{candidate}.{part}"), new[f"{key}.{part}"]) for part in parts):
                    found[key] = candidate
                    candidates.remove(candidate)
                    break
    return found


def _last_steps(sent: Any, shape: tuple[int, int, int]) -> Any:
    """The events of as many last steps as `shape` has."""
    if sent is None:
        return Spikes(step=[], neuron=[], shape=shape)
    if not isinstance(sent, Spikes) or sent.neurons != shape[2] or sent.shape == shape:
        return sent
    kept = (step := sent.step + (shape[1] - sent.steps)) >= 0
    events = {name: getattr(sent, name)[kept] for name in ("sample", "neuron", "count")}
    return Spikes(step=step[kept], **events, shape=shape)
