"""The engine and Brian2 side by side, a window of steps at a time, so that memory stays bounded.

Equations may be chaotic, and then no two simulators agree for long. So Brian2 starts each step of `Neurons` from the
engine's variables. A rounding error cannot grow, and a fault shows in the step in which it acts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from eventsnn.analysis.blas import one_blas_thread
from eventsnn.analysis.comparison import Difference, differences, earliest
from eventsnn.analysis.spike_distances import aligned
from eventsnn.checks import Array
from eventsnn.errors import DataError, UnsupportedError
from eventsnn.model import LIF, Network, Neurons
from eventsnn.model.populations import Group
from eventsnn.model.projections import projection_names
from eventsnn.progress import Advance
from eventsnn.runtime.simulation import Run, simulate
from eventsnn.runtime.state import State
from eventsnn.validation.drive import Drive
from eventsnn.validation.groups import INSPECT, SETTLE, watched
from eventsnn.validation.rounding import Referee, StepReferee, can_round, threshold_scale
from eventsnn.validation.runtime import b2, runtime_target
from eventsnn.validation.translation import build
from eventsnn.validation.verdict import VOLTAGE_TOLERANCE

# Samples times steps times neurons held at once. Each takes about 60 bytes.
WINDOW_VALUES = 2**22
# The least scale of voltages. Far below it, either side may flush a value or a factor to 0.
_UNDERFLOW = 1e-150
# Of a population's largest variable. One that stays below it on both sides is 0 but for cancellation.
_CANCELLATION = 1e-13


@dataclass
class LockstepTally:
    spikes: int = 0
    mismatches: int = 0
    first: Difference | None = None
    voltage_error: float = 0.0
    roundings: int = 0
    float32_spikes: int | None = 0  # None if float32 overflows
    scales: dict[str, float] = field(default_factory=dict)


def batch_size(network: Network, steps: int) -> int:
    """Return how many samples can run at once."""
    inputs = sum(network.populations[name].size for name in network.inputs)
    copied = sum(projection.delays.size for projection in network.projections if projection.delays.ndim)
    largest = max(_neurons(network) * min(steps, 256), inputs * steps // 4, copied, 1)
    return max(WINDOW_VALUES // largest, 1)


def _neurons(network: Network) -> int:
    """Each counts once for every recording that it has beside what it sends, or once. So does a plastic synapse."""
    groups = (cells for name, cells in network.populations.items() if name not in network.inputs)
    models = network.synapse_models.values()
    synaptic = sum(one.projection.synapse_count * (1 + len(one.initial)) for one in models)
    return synaptic + sum(cells.size * max(len(_variables(cells)), 1) for cells in groups)


def _variables(cells: Group) -> tuple[str, ...]:
    if isinstance(cells, Neurons):
        definition = cells.definition
        return (*definition.variables, *definition.subexpressions, *definition.temporaries)
    return ("v",) if isinstance(cells, LIF) else ()


class Lockstep:
    """Compares one batch, whose first sample has the number `offset`, and adds what it finds to `tally`."""

    def __init__(
        self, network: Network, drive: Drive, offset: int, tally: LockstepTally, seed: int, target: str
    ) -> None:
        self.network, self.drive, self.offset, self.tally = network, drive, offset, tally
        self.model = model = build(network, drive, seed, target)
        self.seed = seed
        self.senders = [name for name in model.cells if name not in network.inputs]
        self.variables = {
            f"{name}.{variable}": self._values(name, variable)
            for name in self.senders
            for variable in _variables(network.populations[name])
        }
        self.followed = [
            f"{name}.{variable}"
            for name, cells in network.populations.items()
            if isinstance(cells, Neurons)
            for variable in cells.definition.variables
        ]
        names = projection_names(network.projections)
        for k, synapses in network.synapse_models.items():
            if synapses.projection.synapse_count:
                self._add_synapses(names[k], ("w", *synapses.initial))
        self.lengths = drive.lengths
        self.spiking = [name for name in self.senders if network.populations[name].spiking]
        # The window's steps, and its recordings by name, [batch, steps, neurons].
        self.start = self.stop = 0
        self.engine: dict[str, Array] = {}
        self.brian: dict[str, Array] = {}
        model.every_step(self._record)
        for name in self.spiking:
            cells = network.populations[name]
            if isinstance(cells, Neurons):
                self._add_step_referee(name, cells)
            elif isinstance(cells, LIF) and can_round(network, name, drive):
                self._add_referee(name, cells)

    def _values(self, name: str, variable: str) -> Array:
        group, variable = self.model.cells[name].group, self.model.name(name, variable)
        if variable not in group.equations.subexpr_names:
            return self.model.values(name, variable)
        with runtime_target():
            return watched(group, variable, "after_resets").reshape(self.drive.batch, -1)

    def _add_synapses(self, name: str, variables: tuple[str, ...]) -> None:
        """Event-driven variables are linear between events, and Brian2 keeps its own."""
        with runtime_target():
            advanced = self.model.plastic[name].watch()
        for variable in variables:
            key, own = f"{name}.{variable}", self.model.name(name, variable)
            self.variables[key] = advanced.get(own, self.model.values(name, own)).reshape(
                self.drive.batch, -1
            )
            self.followed += [key] * (own not in advanced)

    def run(self, threads: int | None, advance: Advance) -> None:
        windows = self._windows(threads, advance)

        def turn() -> None:
            if self.model.step == self.stop:
                next(windows)

        # Brian2 runs through all the windows at once, because each of its starts takes a fifth of a second.
        self.model.every_step(turn, "start")
        if self.drive.steps:
            # Its products are small, and BLAS's idle threads would spin on the engine's cores.
            with one_blas_thread(), np.errstate(all="ignore"):
                try:
                    self.model.run()
                except b2.BrianObjectException as error:
                    raise UnsupportedError(f"Brian2 cannot run these equations: {error.__cause__}") from error
        for _ in windows:  # This compares the last window, and any that Brian2 did not reach.
            pass

    def _windows(self, threads: int | None, advance: Advance) -> Iterator[None]:
        """Run the engine through a window, yield for Brian2 to follow, and compare."""
        network, drive = self.network, self.drive
        length = max(WINDOW_VALUES // max(drive.batch * _neurons(network), 1), 1)
        states: dict[str, State] = {}
        for self.start in range(0, drive.steps, length):
            self.stop = min(self.start + length, drive.steps)
            steps, inputs = self.stop - self.start, drive.window(self.start, self.stop) or None
            run = partial(
                simulate, network, inputs, steps=steps, threads=threads, seed=self.seed, progress=False
            )
            double = run(
                state=states.get("float64"), record=[*self.senders, *self.variables], dtype="float64"
            )
            states["float64"] = double.state
            self._take(double, steps)
            yield
            self._compare()
            if self.tally.float32_spikes is not None:
                try:
                    single = run(state=states.get("float32"), record=self.spiking, dtype="float32")
                except DataError:
                    self.tally.float32_spikes = None
                else:
                    states["float32"] = single.state
                    for name in self.spiking:
                        _, ours, others = aligned(double.spikes[name], single.spikes[name])
                        self.tally.float32_spikes += int(abs(ours - others).sum())
            advance(drive.batch * steps / drive.steps)

    def _take(self, run: Run, steps: int) -> None:
        for name in (*self.senders, *self.variables):
            values = run.traces[name] if name in self.variables else run.spikes[name].to_dense()
            self.engine[name] = values = values.reshape(self.drive.batch, steps, -1)
            # The first window is the longest, and fresh memory is slow.
            self.brian[name] = self.brian[name][:, :steps] if self.start else np.empty(values.shape)
            self.brian[name].fill(np.nan)

    def _add_referee(self, name: str, lif: LIF) -> None:
        referee = Referee(self.model, name, lif)

        def settle() -> None:
            self.tally.roundings += referee.settle(self.engine[name][:, self.model.step - self.start])

        self.model.every_step(settle, self.model.cells[name].slot, INSPECT)

    def _add_step_referee(self, name: str, neurons: Neurons) -> None:
        referee = StepReferee(self.model, name, neurons)

        def settle() -> None:
            step = self.model.step
            self.tally.roundings += referee.settle(
                self.engine[name][:, step - self.start], step < self.lengths
            )

        self.model.every_step(settle, self.model.cells[name].slot, SETTLE)

    def _record(self) -> None:
        step = self.model.step - self.start
        for name in self.senders:
            self.brian[name][:, step] = self.model.cells[name].sent().reshape(self.drive.batch, -1)
        for name, values in self.variables.items():
            self.brian[name][:, step] = values
        running = self.model.step < self.lengths[:, None]
        for name in self.followed:
            np.copyto(self.variables[name], self.engine[name][:, step], where=running)

    def _compare(self) -> None:
        tally, found = self.tally, []
        for theirs in self.brian.values():
            # Brian2 runs on past the end of a short sample, where the engine records zeros.
            theirs[self.start + np.arange(theirs.shape[1]) >= self.lengths[:, None]] = 0
        for name, theirs in self.brian.items():
            ours, tolerance = self.engine[name], 0.0
            if name in self.spiking:
                tally.spikes += int(theirs.sum())
            else:
                if not self.spiking and name in self.senders:
                    tally.spikes += self._activity(name, theirs)
                if name in self.variables and name not in self.followed:
                    # A subexpression may be undefined at times, and harm nothing.
                    undefined = (np.isnan(ours) & np.isnan(theirs)) | (np.isinf(ours) & (ours == theirs))
                    ours[undefined] = theirs[undefined] = 0
                scale = self._scale(name, theirs)
                tolerance = VOLTAGE_TOLERANCE * scale
                with np.errstate(invalid="ignore", over="ignore"):
                    error = _largest(ours - theirs)
                    if error > tolerance and self._is_cancellation(name, ours, theirs):
                        continue
                    tally.voltage_error = float(np.maximum(tally.voltage_error, error / scale))
                if error <= tolerance:
                    continue
            first, count = differences(name, ours, theirs, tolerance)
            found.append(first)
            tally.mismatches += count
        if tally.first is None and (first := earliest(found)):
            tally.first = replace(first, sample=first.sample + self.offset, step=first.step + self.start)

    def _activity(self, name: str, sent: Array) -> int:
        """Count the values other than 0. Of `Neurons`, which may rest at any level, only those that have changed."""
        if isinstance(self.network.populations[name], Neurons):
            sent = sent[:, 1:][abs(np.diff(sent, axis=1)) > VOLTAGE_TOLERANCE * abs(sent[:, 1:])]
        return int(np.count_nonzero(sent))

    def _is_cancellation(self, name: str, ours: Array, theirs: Array) -> bool:
        """Whether both sides hold only what is left of terms that cancel, as in ``a * v - a * v_rest`` at rest."""
        prefix = name.partition(".")[0] + "."
        sizes = [self._scale(key, self.brian[key]) for key in self.followed if key.startswith(prefix)]
        return all(_largest(values) < _CANCELLATION * max(sizes, default=0) for values in (ours, theirs))

    def _scale(self, name: str, values: Array) -> float:
        """Return the largest finite magnitude in Brian2's recording so far, or a threshold's if larger."""
        population, least = name.partition(".")[0], self.tally.scales.get(name, _UNDERFLOW)
        if isinstance(lif := self.network.populations.get(population), LIF) and lif.spiking:
            least = max(least, threshold_scale(lif, self.brian[population].any(axis=(0, 1))))
        if not np.isfinite(largest := _largest(values)):
            largest = _largest(values[np.isfinite(values)])
        self.tally.scales[name] = scale = float(max(largest, least))
        return scale


def _largest(values: Array) -> float:
    """The largest magnitude, or NaN if there is one."""
    return abs(float(np.maximum(values.max(initial=0), -values.min(initial=0))))  # abs, since -0 may win
