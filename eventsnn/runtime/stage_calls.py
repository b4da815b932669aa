"""The calls that take a thread through one stage: the deliveries to each population, and its step."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eventsnn.compiler.jit import Call, CallTable, Fixed, aligned
from eventsnn.ops import control
from eventsnn.ops.buffers import Fill, Queue
from eventsnn.ops.dense.saturating import Saturating
from eventsnn.ops.keys import RandomKeys
from eventsnn.ops.neurons.model import around_jumps, next_name
from eventsnn.ops.neurons.sweep import ForwardSweep, Softmax, StepContext
from eventsnn.ops.tiles import tiling
from eventsnn.runtime.buffers import ThreadBuffers
from eventsnn.runtime.lazy_update import LazyUpdate
from eventsnn.runtime.plan import LARGE
from eventsnn.runtime.schedule import Stage, Update

# From so many bytes a variable on, a population's state has outgrown L2.
_ALTERNATES_FROM = 2**17

_Sums = Callable[[str], Any]  # where a population's input is added up, by the input's name


def stage_calls(
    buffers: ThreadBuffers, stage: Stage, lazy_updates: Mapping[str, LazyUpdate], keys: RandomKeys
) -> list[Call]:
    plan = buffers.plan
    names = [name for name in stage.populations if name in plan.cells]
    fills = [
        Fill(rows=buffers.sums[name][key], value=bias, lanes=buffers.lanes)
        for name in names
        for key, bias in buffers.biases[name].items()
        if buffers.tape
    ]
    # Only a tape has room for a whole block's input. Background and saturating input fix the order of the sums.
    hoists = buffers.tape and not plan.backgrounds and plan.dtype.kind != "i"
    hoisted = stage.hoistable if hoists else ()
    early = [
        call for n in hoisted for call in _delivery(buffers, n, buffers.sums[plan.projections[n].target].get)
    ]
    calls: list[Call] = []
    for update in stage.updates:
        name, incoming = update.population, tuple(n for n in update.incoming if n not in hoisted)
        calls += _update(buffers, stage, replace(update, incoming=incoming), lazy_updates.get(name), keys)
        calls += _softmax(buffers, name)
    if stage.stride < plan.block:
        calls = [control.Repeat(body=CallTable(calls), stride=stage.stride)]
    return fills + early + calls


def replay_calls(buffers: ThreadBuffers, stage: Stage, keys: RandomKeys) -> list[Call]:
    """Compute a tape's states and events again from its inputs, which takes no delivery."""
    calls: list[Call] = []
    for name in (name for name in stage.populations if name in buffers.plan.cells):
        whole = Update(name, incoming=(), fires=True, commits=True)
        calls += [_sweep(buffers, stage, whole, buffers.queues[name], keys), *_softmax(buffers, name)]
    return calls


def _update(
    buffers: ThreadBuffers, stage: Stage, update: Update, lazy_update: LazyUpdate | None, keys: RandomKeys
) -> list[Call]:
    name = update.population
    partition, queue = buffers.partition, buffers.queues[name]
    outbox = partition.outbox(name, queue.graded) if partition else queue
    step = _sweep(buffers, stage, update, outbox, keys)
    calls = [*_deliveries(buffers, update, keys, buffers.sums[name].__getitem__), step]
    if lazy_update:
        calls = lazy_update.step_calls(calls, _deliveries(buffers, update, keys, lazy_update.sums), outbox)
    return calls + (partition.exchange({name: queue}, buffers.cursor) if partition and update.fires else [])


def _sweep(buffers: ThreadBuffers, stage: Stage, update: Update, outbox: Queue, keys: RandomKeys) -> Call:
    plan, name, own = buffers.plan, update.population, buffers.neurons(update.population)
    model, state, size = plan.swept_model(name), buffers.state[name], plan.cells[name].size
    stores = {next_name(key): rows for key, rows in state.items()}
    stores |= {model.observables[key]: rows for key, rows in buffers.recorded[name].items()}
    biases = {} if buffers.tape else buffers.biases[name]
    if update.fires != update.commits:  # Each of the two sweeps takes its part of the graph.
        jumps = tuple(f"x{key}" for key in plan.populations[name].jumps)
        first, second = around_jumps(model, tuple(stores), jumps)
        carried = {
            key: buffers.shared_row(name, key, dtype)
            for key, dtype in second.graph.inputs.items()
            if key in first.graph.outputs
        }
        model, state = first if update.fires else second, state | carried
        stores = {key: rows for key, rows in (stores | carried).items() if key in model.graph.outputs}
        late = {*jumps, *second.graph.inputs}
        biases = {key: bias for key, bias in biases.items() if (key in late) == update.commits}
    # A long step is a chain of dependent instructions. A whole tile at once keeps the processor busy.
    is_long = size >= LARGE and plan.cells[name].model.is_long
    return ForwardSweep(
        model=model,
        context=StepContext.of(name, model, plan.dt, keys),
        coefficients=plan.coefficients[name],
        state=state,
        stores=stores,
        inputs=buffers.sums[name],
        dropout_mask=buffers.dropout_mask.get(name),
        lanes=Fixed(tiling(size, plan.dtype)[1]) if is_long else buffers.lanes,
        size=size,
        low=own.start,
        high=own.stop,
        queue=outbox,
        sends=update.fires,
        biases=biases,
        rarely_fires=stage.cyclic and size >= LARGE,
        alternates=len(own) * plan.dtype.itemsize >= _ALTERNATES_FROM,
    )


def _softmax(buffers: ThreadBuffers, name: str) -> list[Call]:
    cell = buffers.plan.cells[name]
    if not cell.model.softmax:
        return []
    return [Softmax(queue=buffers.queues[name], size=cell.size, scratch=aligned(cell.size, np.float64))]


def _deliveries(buffers: ThreadBuffers, update: Update, keys: RandomKeys, sums: _Sums) -> list[Call]:
    calls = [
        background.delivery(sums(background.key), buffers.neurons(background.target), keys)
        for background in buffers.plan.backgrounds
        if background.target == update.population and update.fires
    ]
    return calls + [call for number in update.incoming for call in _delivery(buffers, number, sums)]


def _delivery(buffers: ThreadBuffers, number: int, sums: _Sums) -> list[Call]:
    synapses, edge = buffers.plan.synapses[number], buffers.plan.projections[number]
    if edge.source in buffers.constant_inputs:
        return []
    queue, own = buffers.queues[edge.source], buffers.neurons(edge.target)
    if isinstance(synapses, Saturating):
        return [synapses.ordered_delivery(queue, sums, own)]
    return [synapses.delivery(queue, sums(f"x{edge.receptor}"), own)]
