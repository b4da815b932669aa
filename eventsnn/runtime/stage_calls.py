"""The calls that take a thread through one stage: the deliveries to each population, and its step."""

from collections.abc import Collection, Iterable, Mapping
from itertools import chain

import numpy as np

from eventsnn.compiler.jit import Call, CallTable, Fixed, aligned
from eventsnn.ops import control
from eventsnn.ops.buffers import Fill, Queue
from eventsnn.ops.keys import RandomKeys
from eventsnn.ops.neurons.model import around_jumps, next_name
from eventsnn.ops.neurons.sweep import ForwardSweep, Softmax, StepContext
from eventsnn.ops.tiles import tiling
from eventsnn.runtime.buffers import ThreadBuffers
from eventsnn.runtime.delivery import GroupDelivery, SumsOf
from eventsnn.runtime.lazy_update import LazyUpdate
from eventsnn.runtime.merging import waits_for_source
from eventsnn.runtime.plan import LARGE
from eventsnn.runtime.plastic_calls import plastic_calls
from eventsnn.runtime.schedule import Stage, Update
from eventsnn.runtime.summed import summed_calls

# From so many bytes a variable on, a population's state has outgrown L2.
_ALTERNATES_FROM = 2**17


def stage_calls(
    buffers: ThreadBuffers, stage: Stage, lazy_updates: Mapping[str, LazyUpdate], keys: RandomKeys
) -> list[Call]:
    plan = buffers.plan
    fills = [
        Fill(rows=buffers.sums[name][key], width=plan.width(name), value=bias, lanes=buffers.lanes)
        for name in stage.populations
        for key, bias in buffers.biases.get(name, {}).items()
        if buffers.tape
    ]
    # Only a tape has room for a whole block's input. Background, summed and saturating input fix the order of the sums.
    hoists = buffers.tape and not plan.backgrounds and not stage.plastic and plan.dtype.kind != "i"
    hoisted = [(number,) for number in stage.entering if hoists]
    early = [delivery.into_rows() for delivery in _deliveries(buffers, hoisted)]
    calls = _turn(buffers, stage, hoisted, lazy_updates, keys)
    if stage.stride < plan.block:
        calls = [control.Repeat(body=CallTable(calls), stride=stage.stride)]
    return fills + early + calls


def _turn(
    buffers: ThreadBuffers,
    stage: Stage,
    hoisted: Collection[tuple[int, ...]],
    lazy_updates: Mapping[str, LazyUpdate],
    keys: RandomKeys,
) -> list[Call]:
    """One turn of the stage's loop. Partitions exchange spikes at its end, and sooner only where a delivery waits."""
    plan = buffers.plan
    incoming = [n for update in stage.updates for n in update.incoming]
    incoming += [n for n in stage.plastic if plan.plastic[n].on_pre]
    waiting = {n for n in incoming if waits_for_source(stage, plan.projections[n], plan.dt)}
    softmax = {name for name in stage.populations if name in plan.cells and plan.cells[name].model.softmax}
    awaited = softmax | {plan.projections[n].source for n in waiting}
    chunked = plan.chunk_of(stage) < min(stage.stride, plan.block)
    unsent: list[str] = []
    at_end: list[str] = []

    def exchange(names: list[str]) -> list[Call]:
        queues = {name: buffers.queues[name] for name in names}
        names.clear()
        return buffers.partition.exchange(queues, buffers.cursor) if buffers.partition and queues else []

    groups = {
        update: [one for one in plan.deliveries[update] if one not in hoisted] for update in stage.updates
    }
    deliveries = {update: _deliveries(buffers, groups[update]) for update in stage.updates}
    calls = summed_calls(buffers, stage)
    # The first rows come from memory while the background is drawn.
    calls += [call for update in stage.updates[:1] for one in deliveries[update] for call in one.prefetches()]
    for name in (name for name in stage.populations if name in plan.cells and name not in lazy_updates):
        calls += _backgrounds(buffers, name, buffers.sums[name].__getitem__, keys)
    before_sweep, on_post = plastic_calls(buffers, stage, keys)
    resets: list[Call] = []
    for update in stage.updates:
        name = update.population
        numbers = chain(update.plastic, *groups[update])
        if any(n in waiting and plan.projections[n].source in unsent for n in numbers):
            calls += exchange(unsent)
        *delivering, sweep = _update(buffers, stage, update, deliveries[update], lazy_updates.get(name), keys)
        calls += delivering + before_sweep[update]
        (resets if stage.coupled and update.commits else calls).append(sweep)
        if update.fires:
            (at_end if chunked and name not in awaited else unsent).append(name)
        if name in softmax:
            calls += exchange(unsent) + _softmax(buffers, name)
    calls += on_post + resets + exchange(unsent)
    return (
        [control.Repeat(body=CallTable(calls), stride=plan.chunk_of(stage)), *exchange(at_end)]
        if chunked and calls
        else calls
    )


def replay_calls(buffers: ThreadBuffers, stage: Stage, keys: RandomKeys) -> list[Call]:
    """Compute a tape's states and events again from its inputs, which takes no delivery."""
    calls: list[Call] = []
    for name in (name for name in stage.populations if name in buffers.plan.cells):
        whole = Update(name, incoming=(), fires=True, commits=True)
        calls += [_sweep(buffers, stage, whole, buffers.queues[name], keys), *_softmax(buffers, name)]
    return calls


def _update(
    buffers: ThreadBuffers,
    stage: Stage,
    update: Update,
    deliveries: list[GroupDelivery],
    lazy_update: LazyUpdate | None,
    keys: RandomKeys,
) -> list[Call]:
    name = update.population
    partition, queue = buffers.partition, buffers.queues[name]
    outbox = partition.outbox(name, queue.graded) if partition else queue
    step = _sweep(buffers, stage, update, outbox, keys)
    if lazy_update is None:
        return [*(delivery.into_rows() for delivery in deliveries), step]
    own = [delivery for delivery in deliveries if delivery.targets == {name}]
    into_rows, into_records = (
        [*_backgrounds(buffers, name, sums, keys), *(delivery.into(sums) for delivery in own)]
        for sums in (buffers.sums[name].__getitem__, lazy_update.sums)
    )
    others = [delivery.into_rows() for delivery in deliveries if delivery not in own]
    return others + lazy_update.step_calls([*into_rows, step], into_records, outbox)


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
            key: buffers.shared_row(name, key, np.dtype(first.graph.nodes[index].dtype))
            for key, index in first.graph.outputs.items()
            if key in second.graph.inputs or key in first.exposed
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
        rarely_fires=stage.cyclic and sum(plan.cells[one].size for one in stage.populations) >= LARGE,
        alternates=len(own) * plan.dtype.itemsize >= _ALTERNATES_FROM,
    )


def _softmax(buffers: ThreadBuffers, name: str) -> list[Call]:
    cell = buffers.plan.cells[name]
    if not cell.model.softmax:
        return []
    return [Softmax(queue=buffers.queues[name], size=cell.size, scratch=aligned(cell.size, np.float64))]


def _backgrounds(buffers: ThreadBuffers, name: str, sums: SumsOf, keys: RandomKeys) -> list[Call]:
    return [
        background.delivery(sums(background.key), buffers.neurons(name), keys)
        for background in buffers.plan.backgrounds
        if background.target == name
    ]


def _deliveries(buffers: ThreadBuffers, groups: Iterable[tuple[int, ...]]) -> list[GroupDelivery]:
    sources = ((buffers.plan.projections[group[0]].source, group) for group in groups)
    return [
        GroupDelivery(buffers, group) for source, group in sources if source not in buffers.constant_inputs
    ]
