"""The one MPI collective that eventsnn uses, called from kernels so that a run never returns to Python for a step.

Whatever the processes are doing, their next collective is an allgather of `HEAD` words. So one that fails can join it
from anywhere, with its error in place of a message, and nobody is left waiting.
"""

import ctypes
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, Kernel, aligned, invoke
from eventsnn.compiler.jit.intrinsics import call_c, store_release, yield_address, yield_core
from eventsnn.runtime.spike_exchange import LENGTH, Mailbox, announce, message

# A process sends int32 words: how many, whether it has failed, and its payload.
SIZE, FAILED, PAYLOAD = range(3)
HEAD = 256
# What a call leaves in `outcome`: the words between two processes' messages, who failed plus 1, and MPI's error code.
STRIDE, FAILED_RANK, ERROR = range(3)
# A poll takes under a microsecond, and the shortest sleep some 50. Patience is renewed after so many calls.
_PATIENCE, _LEAST_PATIENCE, _RENEWED_EVERY = 512, 2, 256


class Allgather(Kernel):
    """Give every process what each has `sent`. If any message is longer than its head, all are sent again in full.

    MPI's own waiting spins, which is ruinous on oversubscribed cores. Yielding helps little, because Linux schedules
    each process that a launcher starts as a group of its own. So this sleeps once it has polled for its `patience`,
    which halves whenever it runs out.
    """

    sent: Array
    received: Array
    outcome: Array
    patience: Array
    calls: Array
    processes: int
    comm: int
    int32: int
    iallgather: int
    test: int
    yield_function: int
    sleep_function: int
    request: Array
    done: Array
    status: Array

    @classmethod
    def of(cls, comm: Any, words: int, outcome: Array) -> "Allgather":
        """With room for a payload of so many words, which every process must give alike."""
        from mpi4py import MPI

        # The symbols of the MPI library that mpi4py has loaded are found through its module.
        library, capacity = ctypes.CDLL(MPI.__file__), max(PAYLOAD + words, HEAD)
        iallgather, test, sleep = (
            ctypes.cast(function, ctypes.c_void_p).value or 0
            for function in (library.MPI_Iallgather, library.MPI_Test, ctypes.CDLL(None).usleep)
        )
        return cls(
            sent=aligned(capacity, np.int32),
            received=aligned(comm.size * capacity, np.int32),
            outcome=outcome,
            patience=aligned(1, np.int64),
            calls=aligned(1, np.int64),
            processes=comm.size,
            comm=comm.handle,  # A handle is an int or a pointer. Either is passed as one word.
            int32=MPI.INT32_T.handle,
            iallgather=iallgather,
            test=test,
            yield_function=yield_address(),
            sleep_function=sleep,
            request=aligned(1, np.int64),
            done=aligned(1, np.int32),
            status=aligned(16, np.int64),
        )

    def run(a, start: int, stop: int) -> None:
        if a.calls[0] % _RENEWED_EVERY == 0:
            a.patience[0] = _PATIENCE
        a.calls[0] += 1
        stride, longest = 0, HEAD
        while stride < longest and not (a.outcome[FAILED_RANK] or a.outcome[ERROR]):
            stride, polls, a.done[0] = longest, 0, 0
            error = call_c(
                a.iallgather, a.sent, stride, a.int32, a.received, stride, a.int32, a.comm, a.request
            )
            while not (error or a.done[0]):
                if polls > a.patience[0]:
                    call_c(a.sleep_function, 1)
                elif polls:
                    yield_core(a.yield_function)
                error, polls = call_c(a.test, a.request, a.done, a.status), polls + 1
            if polls > a.patience[0]:
                a.patience[0] = max(a.patience[0] // 2, _LEAST_PATIENCE)
            a.outcome[STRIDE], a.outcome[ERROR] = stride, error
            for process in range(0 if error else a.processes):
                longest = max(longest, a.received[process * stride + SIZE])
                if a.received[process * stride + FAILED] and not a.outcome[FAILED_RANK]:
                    a.outcome[FAILED_RANK] = process + 1


class TransferMessages(Kernel):
    """Send the messages of this process's `threads`, and put those of all other processes in the mailbox."""

    mailbox: Mailbox
    process: int
    threads: int
    allgather: CallTable
    sent: Array
    received: Array
    outcome: Array

    @classmethod
    def of(cls, mailbox: Mailbox, local: range, allgather: Allgather) -> Call:
        return cls(
            mailbox=mailbox,
            process=local.start // len(local),
            threads=len(local),
            allgather=CallTable([allgather]),
            sent=allgather.sent,
            received=allgather.received,
            outcome=allgather.outcome,
        )

    def run(a, exchange: int, stop: int) -> None:
        mailbox, end = a.mailbox, PAYLOAD
        # A message goes without its number, which comes before its length and is written last.
        for partition in range(a.process * a.threads, (a.process + 1) * a.threads):
            origin = message(mailbox, exchange, partition) + LENGTH
            size = mailbox.words[origin] - LENGTH
            for k in range(size):
                a.sent[end + k] = mailbox.words[origin + k]
            end += size
        a.sent[SIZE] = end
        invoke(a.allgather, 0, 0)
        if a.outcome[FAILED_RANK] or a.outcome[ERROR]:
            store_release(mailbox.aborted, 0, 1)
            return
        for process in range(mailbox.partitions // a.threads):
            first = process * a.outcome[STRIDE] + PAYLOAD
            for thread in range(0 if process == a.process else a.threads):
                origin = message(mailbox, exchange, process * a.threads + thread) + LENGTH
                size = a.received[first] - LENGTH
                for k in range(size):
                    mailbox.words[origin + k] = a.received[first + k]
                announce(mailbox, exchange, process * a.threads + thread)
                first += size
