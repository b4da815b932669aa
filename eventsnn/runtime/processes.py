"""The MPI processes that share one simulation: they agree on the job, gather its results, and fail together."""

import atexit
import hashlib
import json
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from eventsnn import errors
from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, aligned
from eventsnn.errors import ClusterError, SettingError
from eventsnn.runtime.allgather import (
    ERROR,
    FAILED,
    FAILED_RANK,
    HEAD,
    PAYLOAD,
    SIZE,
    STRIDE,
    Allgather,
    TransferMessages,
)
from eventsnn.runtime.spike_exchange import Mailbox

_TEXT_BYTES = 4 * (HEAD - PAYLOAD)
_GATHER_BYTES = 2**22  # of a result at a time, so that gathering takes no second copy of it
# The exceptions that the other processes raise as they are. For any other they raise a ClusterError.
_PASSED_ON: dict[str, type[BaseException]] = {
    kind.__name__: kind
    for kind in (*errors.Error.__subclasses__(), MemoryError, KeyboardInterrupt)
    if kind.__module__ in ("builtins", errors.__name__)
}


class ProcessGroup:
    """Those of a communicator. All must make the same calls, and an error inside ``with`` is raised in all."""

    def __init__(self, comm: Any) -> None:
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is None or not isinstance(comm, mpi.Intracomm) or not comm:
            raise SettingError(
                f"comm is {comm!r:.80}. Give an intracommunicator of mpi4py, such as MPI.COMM_WORLD."
            )
        if not mpi.Is_initialized() or mpi.Is_finalized():
            raise SettingError("comm cannot be used before MPI.Init() or after MPI.Finalize().")
        self.comm, self.rank, self.count = comm, int(comm.rank), int(comm.size)
        if self.count > 1:
            _abort_if_script_fails()
        self._outcome = aligned(3, np.int64)
        # Made now, since a process that has run out of memory must still be able to say so.
        self._latest = self._short = Allgather.of(comm, 0, self._outcome)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.barrier()
        elif not self._outcome[FAILED_RANK:].any():
            name = next((one.__name__ for one in type(error).__mro__ if one.__name__ in _PASSED_ON), "")
            text = str(error) if name else f"{type(error).__name__}: {error}"
            self._send(self._short, f"{name} {text}".encode(errors="replace")[:_TEXT_BYTES], failed=True)

    def check(self) -> None:
        """Raise the error of the first process that has failed, if one has."""
        if code := int(self._outcome[ERROR]):
            raise ClusterError(f"MPI failed: {sys.modules['mpi4py.MPI'].Get_error_string(code)}")
        if failed_rank := int(self._outcome[FAILED_RANK]):
            name, _, text = _text(self._payloads()[failed_rank - 1]).partition(" ")
            raise _PASSED_ON.get(name, ClusterError)(f"Process {failed_rank - 1} of {self.count}: {text}")

    def barrier(self) -> None:
        self._share(b"")

    def agree(self, things: Mapping[str, str | int]) -> None:
        """Refuse a job of which the processes were given different `things`. A string is shown only if it is short."""
        first, *others = self._share_json(things)
        for rank, theirs in enumerate(others, 1):
            for name in (name for name in first if first[name] != theirs.get(name)):
                ours, other = first[name], theirs.get(name)
                values = f" ({ours} and {other})" if len(str(ours)) < 16 else ""
                raise SettingError(
                    f"Processes 0 and {rank} differ in {name}{values}. Every process must call simulate with the "
                    "same arguments, and seed whatever it draws."
                )

    def neighbours(self) -> int:
        """How many of the processes, with this one, may run on the same cores as it."""
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        own = hashlib.sha256(repr((platform.node(), cores)).encode()).hexdigest()
        return self._share_json(own).count(own)

    def least(self, number: int) -> int:
        return int(min(self._share_json(number)))

    def transfer(self, mailbox: Mailbox, local: range) -> Call:
        """The call that exchanges the `local` partitions' messages for the others'. `check` then follows it."""
        self._latest = Allgather.of(self.comm, len(local) * mailbox.capacity, self._outcome)
        return TransferMessages.of(mailbox, local, self._latest)

    def gather(self, values: Array, columns: Sequence[Array]) -> None:
        """Complete ``[rows, columns, ...]`` values, of which each process has computed its own `columns`."""
        row_bytes = max(map(len, columns)) * values[:1, :1].nbytes
        if not row_bytes:
            return
        rows = min(max(_GATHER_BYTES // (self.count * row_bytes), 1), len(values))
        allgather = Allgather.of(self.comm, -(-rows * row_bytes // 4), self._outcome)
        for first in range(0, len(values), rows):
            part = values[first : first + rows]
            payloads = self._share(part[:, columns[self.rank]].tobytes(), allgather)
            for own, payload in zip(columns, payloads, strict=True):
                shape = len(part), len(own), *part.shape[2:]
                part[:, own] = np.ndarray(shape, values.dtype, payload)

    def _share_json(self, value: Any) -> list[Any]:
        return [json.loads(_text(payload)) for payload in self._share(json.dumps(value).encode())]

    def _share(self, payload: bytes, allgather: Allgather | None = None) -> list[Array]:
        self.check()
        self._send(allgather or self._short, payload)
        self.check()
        return self._payloads()

    def _send(self, allgather: Allgather, payload: bytes, failed: bool = False) -> None:
        words = np.frombuffer(payload + bytes(-len(payload) % 4), np.int32)
        allgather.sent[SIZE], allgather.sent[FAILED] = PAYLOAD + words.size, failed
        allgather.sent[PAYLOAD : PAYLOAD + words.size] = words
        self._latest = allgather
        allgather()

    def _payloads(self) -> list[Array]:
        stride = self._outcome[STRIDE]
        messages = self._latest.received[: self.count * stride].reshape(self.count, stride)
        return [one[PAYLOAD : one[SIZE]] for one in messages]


@cache
def _abort_if_script_fails() -> None:
    """A process whose script ends with an exception would wait in MPI_Finalize, and the others in their next run."""
    from mpi4py.run import set_abort_status

    atexit.register(lambda: set_abort_status(getattr(sys, "last_value", None)))


def _text(payload: Array) -> str:
    return payload.tobytes().rstrip(b"\0").decode(errors="replace")
