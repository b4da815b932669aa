"""The spike exchange between the threads and processes that share one network.

Each thread owns a partition: a range of every population's neurons, and the synapses onto them. It packs their events
into a message, publishes that, waits for the messages of all other partitions, and unpacks them into queues of its own.
So every neuron sums its input in the same order as on one thread.

A short message lies in the cache line of the word that announces it, so an exchange moves one line each way. Messages
are double-buffered: none is overwritten before its readers have published their next.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import LINE, Call, CallTable, Fixed, Kernel, aligned, invoke, traced
from eventsnn.compiler.jit.intrinsics import load_acquire, store_release, yield_address, yield_core
from eventsnn.ops.buffers import STOP, Index, Queue, bucket, close, row
from eventsnn.ops.tiles import tiling
from eventsnn.runtime.plan import Plan

# A message's header, in int32 words: the number of its exchange in the first two, its length, and a request to stop.
# For each population and step there follow the number of events, their neurons and, if they are graded, their values.
LENGTH, _STOP, HEADER = 2, 3, 4
# A partition's counters: the exchanges that it has published, the words packed for the next, and its long waits.
_EXCHANGES, _PACKED, _STALLS = range(3)
_SPINS = 50_000
_STALLS_ALLOWED = 16


class Mailbox(NamedTuple):
    """Two messages of each partition, ``[2, partitions, capacity]`` words. The first three fields view one memory."""

    words: Array
    numbers: Array  # int64
    values: Array  # in the network's dtype
    words_per_value: Fixed
    partitions: int
    capacity: int
    aborted: Array


@traced
def message(mailbox: Mailbox, exchange: Index, partition: Index) -> Any:
    """Where a message starts."""
    return ((exchange & 1) * mailbox.partitions + partition) * mailbox.capacity


@traced
def announce(mailbox: Mailbox, exchange: Index, partition: Index) -> None:
    store_release(mailbox.numbers, message(mailbox, exchange, partition) >> 1, exchange)


def neuron_range(plan: Plan, name: str, index: int, count: int) -> range:
    """One of `count` shares of a population. Whole tiles avoid false sharing."""
    size = plan.populations[name].size
    tiles, width = tiling(size, plan.dtype)
    low, high = (k * tiles // count * width for k in (index, index + 1))
    return range(low, min(high, size))


class SharedState:
    """What one process's partitions share: the mailbox, and the `buffers` of the neurons' state.

    Among several `processes`, which all have as many threads, `transfer` makes the call that brings their messages.
    """

    def __init__(
        self,
        plan: Plan,
        threads: int,
        process: int = 0,
        processes: int = 1,
        transfer: Callable[[Mailbox, range], Call] | None = None,
    ) -> None:
        self.plan, self.local = plan, range(process * threads, (process + 1) * threads)
        self.mailbox = _mailbox(plan, processes * threads)
        self.transfer = [transfer(self.mailbox, self.local)] if transfer else []
        self.buffers: dict[Any, Any] = {}
        self.partitions = [Partition(self, index) for index in self.local]

    def abort(self) -> None:
        """Let every thread of this process leave its kernel, and exchange no more."""
        self.mailbox.aborted[0] = 1

    def reopen(self) -> None:
        """For another run, after one in which all partitions made all their exchanges."""
        self.mailbox.aborted[0] = 0


def _mailbox(plan: Plan, partitions: int) -> Mailbox:
    """Room for a block in which every neuron sends at every step. Only the pages that are used take memory."""
    per_value, step = plan.dtype.itemsize // 4, 0
    senders = [(name, cell.model.binary) for name, cell in plan.cells.items()]
    senders += [(terms.partner, False) for _, terms in plan.summed for _ in terms.partner_graph.outputs]
    for name, binary in senders:
        tiles, width = tiling(plan.cells[name].size, plan.dtype)
        step += 2 + -(-tiles // partitions) * width * (1 if binary else 1 + per_value)
    capacity = -(-4 * (HEADER + plan.block * step) // LINE) * LINE // 4
    words = aligned(2 * partitions * capacity, np.int32)
    views = words, words.view(np.int64), words.view(plan.dtype)
    return Mailbox(*views, Fixed(per_value), partitions, capacity, aligned(1, np.int64))


class Partition:
    """One thread's share: number `index` of `count`, over all threads of all processes.

    The first of each process `leads` it. Setting ``stop_request[0]`` stops all after the block of their next exchange.
    """

    def __init__(self, shared: SharedState, index: int) -> None:
        self.shared, self.index, self.count = shared, index, shared.mailbox.partitions
        self.leads = index == shared.local.start
        self.stop_request, self._counters = aligned(1, np.int64), aligned(3, np.int64)
        self._unread = aligned(self.count, np.int64)
        self._outboxes: dict[str, Queue] = {}

    def neurons(self, name: str) -> range:
        """It may be empty, and always starts on a tile."""
        return neuron_range(self.shared.plan, name, self.index, self.count)

    def outbox(self, name: str, graded: bool) -> Queue:
        """Where the partition's neurons send, for up to a block of steps. ``"cells.x"`` is a further one of cells."""
        if name not in self._outboxes:
            plan, neurons = self.shared.plan, self.neurons(name.partition(".")[0])
            self._outboxes[name] = Queue.of(plan.block, len(neurons), plan.dtype, graded)
        return self._outboxes[name]

    def exchange(self, queues: Mapping[str, Queue], cursor: Array) -> list[Call]:
        """Fill these populations' queues from all partitions' outboxes, for the steps of the call.

        Every partition must make the same exchanges in the same order. One of no queues is a barrier.
        """
        shared, counters, unread = self.shared, self._counters, self._unread
        own: dict[str, Any] = {"mailbox": shared.mailbox, "counters": counters, "partition": self.index}
        transfer: Sequence[Call] = shared.transfer if self.leads else []
        return [
            *(Pack(outbox=self.outbox(name, queue.graded), **own) for name, queue in queues.items()),
            Publish(stop_request=self.stop_request, **own),
            Wait(
                mailbox=shared.mailbox,
                counters=counters,
                first=shared.local.start,
                threads=len(shared.local),
                transfer=CallTable(transfer),
                unread=unread,
                cursor=cursor,
                yield_function=yield_address(),
            ),
            *(Unpack(mailbox=shared.mailbox, unread=unread, queue=queue) for queue in queues.values()),
        ]

    def resume(self) -> None:
        """Forget why the run stopped."""
        self.stop_request[0] = self._counters[_STALLS] = 0


class Pack(Kernel):
    """Append a population's events to the next message."""

    mailbox: Mailbox
    counters: Array
    partition: int
    outbox: Queue

    def run(a, start: int, stop: int) -> None:
        mailbox, outbox, per_value = a.mailbox, a.outbox, a.mailbox.words_per_value
        if mailbox.aborted[0]:
            return
        origin = message(mailbox, a.counters[_EXCHANGES] + 1, a.partition) + HEADER
        end = origin + a.counters[_PACKED]
        for t in range(start, stop):
            first, last = bucket(outbox, t)
            mailbox.words[end] = count = last - first
            for k in range(count):
                mailbox.words[end + 1 + k] = outbox.neurons[first + k]
            end += 1 + count
            if outbox.graded:
                place = (end + per_value - 1) // per_value
                for k in range(count):
                    mailbox.values[place + k] = outbox.values[first + k]
                end = (place + count) * per_value
        a.counters[_PACKED] = end - origin


class Publish(Kernel):
    """A thread that often waits long also asks to stop, because the others have probably been descheduled."""

    mailbox: Mailbox
    counters: Array
    partition: int
    stop_request: Array

    def run(a, start: int, stop: int) -> None:
        mailbox, exchange = a.mailbox, a.counters[_EXCHANGES] + 1
        if mailbox.aborted[0]:
            return
        origin = message(mailbox, exchange, a.partition)
        mailbox.words[origin + LENGTH] = HEADER + a.counters[_PACKED]
        mailbox.words[origin + _STOP] = a.stop_request[0] | (a.counters[_STALLS] > _STALLS_ALLOWED)
        announce(mailbox, exchange, a.partition)
        a.counters[_EXCHANGES], a.counters[_PACKED] = exchange, 0


class Wait(Kernel):
    """Spin, and then yield, until all messages are there: those of the `threads` from `first` on, and then the rest.

    Those come by `transfer`, which takes the exchange's number. If one thread of the process asks to stop, all do.
    """

    mailbox: Mailbox
    counters: Array
    first: int
    threads: int
    transfer: CallTable
    unread: Array  # where each message goes on
    cursor: Array
    yield_function: int

    def run(a, start: int, stop: int) -> None:
        mailbox, exchange = a.mailbox, a.counters[_EXCHANGES]
        spins, partition = 0, a.first
        for waited in range(mailbox.partitions):
            origin = message(mailbox, exchange, partition)
            while (
                not load_acquire(mailbox.aborted, 0) and load_acquire(mailbox.numbers, origin >> 1) < exchange
            ):
                spins += 1
                if spins > _SPINS:
                    yield_core(a.yield_function)
            if load_acquire(mailbox.aborted, 0):
                a.cursor[STOP] = 1
                return
            a.unread[partition] = origin + HEADER
            if waited < a.threads:
                a.cursor[STOP] |= mailbox.words[origin + _STOP]
            if waited == a.threads - 1:
                a.counters[_STALLS] += spins > _SPINS
                invoke(a.transfer, exchange, exchange)
            partition = partition + 1 if partition + 1 < mailbox.partitions else 0


class Unpack(Kernel):
    """Take a population's events from every message. The partitions' neurons ascend, so the buckets do too."""

    mailbox: Mailbox
    unread: Array
    queue: Queue

    def run(a, start: int, stop: int) -> None:
        mailbox, queue, per_value = a.mailbox, a.queue, a.mailbox.words_per_value
        if mailbox.aborted[0]:
            return
        for t in range(start, stop):
            end = row(queue, t)
            for partition in range(mailbox.partitions):
                word = a.unread[partition] + 1
                count = mailbox.words[word - 1]
                for k in range(count):
                    queue.neurons[end + k] = mailbox.words[word + k]
                word += count
                if queue.graded:
                    place = (word + per_value - 1) // per_value
                    for k in range(count):
                        queue.values[end + k] = mailbox.values[place + k]
                    word = (place + count) * per_value
                a.unread[partition], end = word, end + count
            close(queue, t, end)
