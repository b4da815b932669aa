"""A network's arrays on the GPU, and the launches that run a batch of samples through some steps."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.gpu import BFLOAT16, SIMULATED, Device, Launch
from eventsnn.ops.cuda.buffers import CudaRows, Slots, Stepped, width_of
from eventsnn.ops.dropout import Dropout
from eventsnn.ops.encoders.cuda import encode
from eventsnn.ops.encoders.sources import Source
from eventsnn.ops.keys import noise_stream
from eventsnn.ops.layouts import weights_in
from eventsnn.ops.neurons.cuda import CudaPopulation, sweep
from eventsnn.runtime.cuda.plan import CudaPlan
from eventsnn.runtime.schedule import Stage

# A thread keeps several loads in flight: of a chunk of steps or, on a cycle, of several samples.
_CHUNKS, _LANES = (10, 8, 5), 4
_LANES_FROM = 2**18  # neurons times samples: with fewer, the threads would not fill the GPU


class CudaProgram:
    """Holds `steps` steps of `batch` samples.

    Parameters
    ----------
    taped
        The populations whose state is kept over time: at every step, or with `chunked` at every chunk.
    bfloat16
        Spikes and weights are bfloat16, for the tensor cores. The caller then fills `weights`.
    """

    def __init__(
        self,
        device: Device,
        plan: CudaPlan,
        batch: int,
        steps: int,
        *,
        taped: Collection[str] = (),
        chunked: bool = True,
        bfloat16: bool = False,
        dropout: float = 0,
    ) -> None:
        self.device, self.plan, self.batch, self.steps = device, plan, batch, steps
        kinds = np.int32, np.uint32, np.int32, np.uint32, np.int64
        self.slots = Slots(batch, *(device.zeros(batch, kind) for kind in kinds))
        flat = np.zeros(plan.size, BFLOAT16 if bfloat16 else plan.dtype)
        for synapses in () if bfloat16 else plan.synapses:
            flat[synapses.offset + synapses.places] = weights_in(synapses.projection, plan.dtype).ravel()
        self.weights = device.upload(flat)

        chunk = min(_CHUNKS, key=lambda size: -steps % size) if chunked and steps > 2 else 1
        self._padded_steps = steps + -steps % chunk
        self.senders = {projection.source for projection in plan.projections}
        self.sent = {
            name: self.rows(name, flat.dtype if name in self.senders else plan.dtype, plan.history[name])
            for name in plan.populations
        }
        dropped = plan.dropouts(dropout)
        self.cells = {
            name: self._population(
                name, chunk if stage.stride >= steps else 1, name in taped, dropped.get(name)
            )
            for stage in plan.stages
            for name in stage.populations
            if name in plan.cells
        }

    def rows(self, name: str, dtype: Any, history: int = 0, spare: int = 0) -> CudaRows:
        size = self.plan.populations[name].size
        array = self.device.zeros((history + self._padded_steps + spare) * self.batch * width_of(size), dtype)
        return CudaRows(array, size, history, self.batch)

    def per_neuron(self, name: str, values: Array) -> Any:
        padded = np.zeros(self.sent[name].width, values.dtype)
        padded[: self.sent[name].size] = values
        return self.device.upload(padded)

    def _population(self, name: str, chunk: int, taped: bool, dropout: Dropout | None) -> CudaPopulation:
        cell, sent, zeros = self.plan.cells[name], self.sent[name], self.device.zeros
        rows = self._padded_steps // chunk + 1 if taped else 1
        coefficients, initial, biases = (
            {key: self.per_neuron(name, values) for key, values in group.items()}
            for group in (cell.coefficients, cell.initial, cell.biases)
        )
        has_lanes = chunk == 1 and self.batch % _LANES == 0 and (SIMULATED or sent.row >= _LANES_FROM)
        cells = CudaPopulation(
            self.device,
            self.slots,
            cell.model,
            sent,
            {key: self.rows(name, self.plan.dtype) for key in cell.model.inputs},
            coefficients,
            initial,
            biases,
            state={key: zeros(rows * sent.row, start.dtype) for key, start in cell.initial.items()},
            counts=zeros(sent.row, np.int32),
            chunk=chunk,
            taped=taped,
            lanes=_LANES if has_lanes else 1,
            dropout=dropout,
            dt=self.plan.dt,
            stream=noise_stream(name),
        )
        if name == self.plan.output:
            cells.readout, cells.latency = self.plan.network.readout, self.plan.network.latency
            cells.scores, cells.peak_steps = zeros(sent.row, np.float64), zeros(sent.row, np.int64)
        return cells

    def encoders(self, sources: Mapping[str, Source]) -> Callable[[int], list[Launch]]:
        """Copy input to the GPU. The result gives the launches that encode it from a given step on."""
        parts = [
            encode(self.device, source, self.slots, self.sent[name], self.steps)
            for name, source in sources.items()
        ]
        return lambda first: [launch for part in parts for launch in part(first)]

    def loop(self, body: Sequence[Stepped], stride: int, reverse: bool = False) -> list[Launch]:
        """Unroll a loop over all steps, each turn of which covers `stride` of them."""
        starts = range(0, self.steps, stride)[:: -1 if reverse else 1]
        return [launch for t in starts for part in body for launch in part(t, min(t + stride, self.steps))]

    def forward(self, fresh: bool = True) -> list[Launch]:
        return [launch for stage in self.plan.stages for launch in self._stage(stage, fresh)]

    def _stage(self, stage: Stage, fresh: bool) -> list[Launch]:
        # The first delivery to each input starts its sums from the bias.
        biases = {update.population: dict(self.cells[update.population].biases) for update in stage.updates}

        def delivery(number: int, stride: int) -> Stepped:
            synapses, edge = self.plan.synapses[number], self.plan.projections[number]
            sums, bias = (
                self.cells[edge.target].sums[synapses.input],
                biases[edge.target].pop(synapses.input, None),
            )
            most = min(stride, self.steps)
            return synapses.delivery(self.device, self.weights, self.sent[edge.source], sums, bias, most)

        hoisted, body = [delivery(number, self.steps) for number in stage.entering], []
        for update in stage.updates:
            body += [
                delivery(number, stage.stride) for number in update.incoming if number not in stage.entering
            ]
            body.append(sweep(self.cells[update.population], fresh))
        return self.loop(hoisted, self.steps) + self.loop(body, stage.stride)
