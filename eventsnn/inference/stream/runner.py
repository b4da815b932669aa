"""One sample's program, kept alive between calls."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, CallTable, aligned
from eventsnn.inference.stream import kernels
from eventsnn.model import Network
from eventsnn.ops.encoders import sources
from eventsnn.ops.encoders.sources import Source
from eventsnn.runtime.continuation import carryover_of
from eventsnn.runtime.lazy_update import LazyState
from eventsnn.runtime.learned_weights import with_paused_learning
from eventsnn.runtime.plan import plan_for
from eventsnn.runtime.plastic_state import empty_synapses, ended_synapses, resumed_synapses
from eventsnn.runtime.program import Program
from eventsnn.runtime.projection_matching import CHECKSUMS
from eventsnn.runtime.recording import EventLog
from eventsnn.runtime.state import State, require_finite, sources_in_flight

# Taking the GIL back from a busy thread costs milliseconds, so a step shorter than this keeps it.
_NANOSECONDS_WORTH_THE_GIL = 100_000


class StreamRunner:
    """Runs on from a checked `start`. Only the Inputs that are `graded` may carry values other than 0 and 1."""

    def __init__(self, network: Network, start: State, graded: set[str], evidence: Array) -> None:
        network = with_paused_learning(network, start)[0] if start.synapses else network
        self.network, self.start, self.evidence = network, start, evidence
        self.plan = plan = plan_for(network, start.dtype, carryover_of(start, plan_for(network, start.dtype)))
        past_events = sources_in_flight(start, plan.dtype)
        self.graded = graded | {
            name for name in network.inputs if name in past_events and past_events[name].graded
        }
        self.peaks = {name: past_events[name].peak if name in past_events else 0 for name in network.inputs}
        silent = {
            name: replace(
                sources.silence(network.populations[name].size, 1, 0, plan.dtype), graded=name in self.graded
            )
            for name in network.inputs
        }
        self.program = program = Program(
            plan, silent, seed=start.seed, origin=start.step, lazy=True, check_every=1
        )
        self.stages = program.body[len(program.feeds) :]
        program.start_from(start.fitted_to(plan) | resumed_synapses(plan, start), past_events)
        for name, lazy_update in program.lazy_updates.items():
            program.begin += lazy_update.start(*start.lazy_state_of(name, plan.cells[name]))
        self.clock = aligned(3, np.int64)
        self.rewind()

    def rewind(self) -> None:
        self.clock[:] = 0
        for call in self.program.begin:
            call()

    @property
    def now(self) -> int:
        return int(self.clock[kernels.NOW])

    def advance(self, feeds: Mapping[str, Source], output: Array, margin: float = 0.0) -> Call:
        """Return the call that runs `feeds`, whose first step is the next one."""
        program, readout = self.program, self.network.readout
        calls = [
            feed.delayed(self.now).call(program.queues[name], program.cursor) for name, feed in feeds.items()
        ]
        return kernels.Advance(
            body=CallTable(calls + self.stages),
            clock=self.clock,
            block=1 if margin else self.plan.block,
            queue=program.queues[self.network.output],
            output=output,
            size=self.evidence.size,
            evidence=self.evidence,
            sums=readout in ("count", "mean"),
            peak=readout == "peak",
            margin=margin,
            diverged=program.divergence.found,
        )

    def step_from(self, frame: Array, output: Array) -> Callable[[], None]:
        """Return a function that runs one step on whatever `frame` then holds."""
        name, dtype = self.network.inputs[0], self.plan.dtype
        feed = sources.from_frames("The frame", np.zeros((1, 1, frame.size), np.uint8), dtype, repeated_for=1)
        feed = feed.rebound(values=frame)
        call = kernels.CheckFrame(
            frame=frame,
            size=frame.size,
            graded=name in self.graded,
            whole=dtype.kind == "i",
            limit=float(self.peaks[name] if dtype.kind == "i" else np.finfo(dtype).max),
            then=CallTable([self.advance({name: feed}, output)]),
            clock=self.clock,
        )
        # Converting the arguments at each call would take as long as the step of a small network.
        prototype = (
            ctypes.PYFUNCTYPE if self.plan.step_nanoseconds < _NANOSECONDS_WORTH_THE_GIL else ctypes.CFUNCTYPE
        )
        arguments = ctypes.c_void_p.from_param(call.entry[1]), *map(ctypes.c_int64.from_param, (0, 1))
        function: Any = prototype(None)(call.entry[0])
        function.call = call  # which owns the memory that the arguments point to
        return partial(function, *arguments)

    def variables(self) -> dict[str, Array]:
        """Views of the state. Those of an event-driven population are up to date only within `state`."""
        found = {
            f"{name}.{key}": rows.matrix[:, : cell.size]
            for name, cell in self.plan.cells.items()
            for key, rows in self.program.state[name].items()
        }
        require_finite(found)
        return found

    def state(self) -> State:
        program, tails = self.program, EventLog.tails(self.plan)
        kept = {name: LazyState.of(self.plan.cells[name], 1) for name in program.lazy_updates}
        program.end = [call for name, one in kept.items() for call in program.lazy_updates[name].finish(one)]
        program.save_synapses(stored := empty_synapses(self.plan, 1))
        for log in tails.values():
            log.attach(program)
        for call in program.end:
            call(0, self.now)
        for log in tails.values():
            log.drain(0, 0)
        step = self.start.step + self.now
        synapses, deferred = ended_synapses(self.plan, stored, np.array([step]), step)
        deferred |= {key: part for name, one in kept.items() for key, part in one.entries(name).items()}
        paused = {key: part for key, part in self.start.deferred.items() if key.endswith(CHECKSUMS)}
        return self.start.replace(
            step=step,
            variables=self.variables(),
            in_flight={name: log.spikes((1, log.tail)) for name, log in tails.items()},
            deferred=paused | deferred,
            synapses={**self.start.synapses, **synapses},
        )
