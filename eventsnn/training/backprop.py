"""Backpropagation through time: the gradient of a batch, found by the engine's own forward pass."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed, aligned, lanes_of
from eventsnn.engine.layouts import lay_out
from eventsnn.engine.plan import Plan
from eventsnn.engine.threads import Crew, thread_count
from eventsnn.memory import require_memory
from eventsnn.training.backward import Shards
from eventsnn.training.kernels import updates
from eventsnn.training.kernels.sources import ROWS
from eventsnn.training.layouts import backward_of, own_weights
from eventsnn.training.objective import Objective
from eventsnn.training.parameters import Parameters
from eventsnn.training.populations import Learned
from eventsnn.training.projections import Dense
from eventsnn.training.rounding import Rounding
from eventsnn.training.settings import Settings
from eventsnn.training.worker import Batch, Bench, Worker

_MAX_SHARDS = 16
_WEIGHTS_WORTH_SHARING = 2**14  # fewer stay in the first cache
_SMALL_TAPE_BYTES = 2**24


class Outcome(NamedTuple):
    """Of a batch: the sum of its losses and of its steps, and each thread's count of each population's events."""

    loss: float
    scores: Array
    steps: int
    events: list[list[int]]


class Backprop:
    """Fills ``parameters.gradient``. A thread holds the tapes of at most four samples, however large the batch.

    A batch is cut into shards by its size and the network's alone, and the shards are summed in order, so the
    number of threads changes no bit. With a `rounding`, the forward pass is that of its integer network.
    """

    def __init__(
        self,
        parameters: Parameters,
        objective: Objective,
        settings: Settings,
        size: int,
        example: Batch,
        threads: int | None,
        rounding: Rounding | None = None,
    ) -> None:
        self.parameters, self.objective, self.settings = parameters, objective, settings
        network, self.dtype, steps = parameters.network, parameters.values.dtype, example.source.steps
        self.rounding, delayed = rounding, any(one.field == "delay" for one in parameters.all)
        if rounding:
            plan = self.plan = Plan(rounding.chip, rounding.chip.dtype)
            in_floats = [lay_out(network, projection, self.dtype) for projection in plan.projections]
            for number, (whole, real) in enumerate(zip(plan.synapses, in_floats, strict=True)):
                real.load(rounding.worth(number))
                own_weights(whole)
        else:
            plan = self.plan = Plan(parameters.to_network() if delayed else network, self.dtype)
            in_floats = plan.synapses
        self.layouts = [backward_of(synapses, self.dtype) for synapses in in_floats]
        self.learned = {
            name: Learned(parameters, name, set(cell.coefficients), plan.projections)
            for name, cell in plan.cells.items()
        }
        for name, learned in self.learned.items():
            for key in learned.wanted:
                self._holder(name, key)[key] = aligned(plan.width(name), plan.dtype)

        self.shards = self._lay_out_shards(size, size * steps * plan.work)
        count, elements = self.shards.sums.shape
        self.total = aligned(elements, self.dtype)
        self.crew = Crew(thread_count(threads, count, 6 * size * steps * plan.work))
        rows = sum(
            plan.width(n) * (len(cell.form.state + cell.form.inputs) + 1) for n, cell in plan.cells.items()
        )
        tape = steps * rows * self.dtype.itemsize
        require_memory(
            f"The tape of {steps:,} steps", self.crew.size * tape, "Use fewer steps, neurons or threads."
        )

        outputs = network.populations[network.output].size
        self.bench = Bench(
            network,
            settings,
            plan,
            self.layouts,
            self.shards,
            keys=np.zeros(size, np.uint32),
            scores=np.zeros((size, outputs)),
            targets=np.zeros((size, outputs)),
            weights=np.ones(size),
            losses=np.zeros(size),
            output=np.zeros((size * objective.function, steps, outputs), self.dtype),
            descending=np.ones(1, np.int64),
            rounding=rounding,
        )
        abreast = (
            settings.rule == "bptt"
            and size >= ROWS * count
            and tape <= _SMALL_TAPE_BYTES
            and self._loops_densely()
        )
        self.workers = [Worker(self.bench, example, ROWS if abreast else 1) for _ in range(self.crew.size)]
        self._reduce = Call(
            updates.reduce_shards,
            shards=self.shards.sums,
            shard_size=elements,
            count=count,
            total=self.total,
            scale=self.dtype.type(1),
            lanes=Fixed(lanes_of(self.dtype)),
        )
        for number, (layout, edge) in enumerate(zip(self.layouts, plan.projections, strict=True)):
            layout.load(rounding.worth(number) if rounding else edge.values)
        self.load()

    def _holder(self, name: str, key: str) -> dict[str, Any]:
        return (self.plan.biases if key.startswith("x") else self.plan.coefficients)[name]

    def _loops_densely(self) -> bool:
        """Whether a large matrix lies on a cycle too tight to take several of its steps at once."""
        return any(
            stage.stride < ROWS and {edge.source, edge.target} <= set(stage.populations)
            for edge, layout in zip(self.plan.projections, self.layouts, strict=True)
            if isinstance(layout, Dense) and layout.size >= _WEIGHTS_WORTH_SHARING
            for stage in self.plan.stages
        )

    def _lay_out_shards(self, batch: int, work: float) -> Shards:
        size, lanes = 0, lanes_of(self.dtype)

        def claim(elements: int) -> int:
            nonlocal size
            size, start = size + -(-elements // lanes) * lanes, size
            return start

        weights, delays = (
            {n: claim(layout.size) for n, layout in enumerate(self.layouts) if field in self.parameters.of(n)}
            for field in ("weights", "delay")
        )
        coefficients = {
            name: {key: claim(self.plan.width(name)) for key in learned.wanted}
            for name, learned in self.learned.items()
        }
        # As many as keeps the cost of summing them, and of starting each, small beside the work itself.
        count = min(2 ** int(np.log2(np.clip(work / (8 * size + 400_000), 2, _MAX_SHARDS))), batch)
        return Shards(aligned(count * size, self.dtype).reshape(count, size), weights, delays, coefficients)

    def load(self) -> None:
        """Bring the kernels' weights and coefficients up to date with the parameters."""
        rounding = self.rounding
        for number in self.shards.weights:
            if rounding is None:
                self.layouts[number].load(self._weights(number))
                continue
            self.plan.synapses[number].load(rounding.whole[number])
            if self.plan.projections[number].source in self.plan.cells:  # No gradient goes back to an Input.
                self.layouts[number].load(rounding.worth(number))
        for name, cell in self.learned.items():
            found = {} if not cell.wanted else rounding.biases(name) if rounding else cell.current()
            for key in cell.wanted:
                self._holder(name, key)[key][: self.plan.cells[name].size] = found[key]

    def _weights(self, number: int) -> Array:
        learned = self.parameters.of(number).get("weights")
        return self.parameters.natural(learned) if learned else self.plan.projections[number].values

    def _run(self, batch: Batch) -> None:
        count, shards, claims = len(batch.numbers), len(self.shards.sums), itertools.count()

        def job(thread: int) -> None:
            self.workers[thread].load(batch)
            while (shard := next(claims)) < shards and not self.crew.stopping.is_set():
                self.workers[thread].run(
                    batch.source, shard, shard * count // shards, (shard + 1) * count // shards
                )

        self.crew.each(job)

    def gradient(self, batch: Batch) -> Outcome:
        """Find the gradient of the batch's mean loss."""
        bench, count, extra, y = self.bench, len(batch.numbers), 0.0, self.objective.y[batch.numbers]
        if self.rounding:
            peaks = {name: feed.peak for name, feed in batch.feeds.items()}
            self.plan.check_sums(peaks, self.rounding.arithmetic.state_bits)
        bench.keys[:count], bench.losses[:] = batch.keys, 0
        if self.objective.function:
            # A loss in Python needs the whole batch's output first, so the forward pass runs twice.
            bench.output[:], bench.descending[0] = 0, 0
            self._run(batch)
            unit = self.rounding.sent[self.parameters.network.output] if self.rounding else 1
            extra, by_output = self.objective.evaluate(bench.output[:count] * unit, y, batch.source.lengths)
            bench.output[:count], bench.descending[0] = by_output * count, 1
        else:
            bench.targets[:count], bench.weights[:count] = self.objective.targets(y)
        self._run(batch)

        scale = 1 / count
        if self.settings.rule == "perceptron":
            # From the squared error's gradient to outer(input rate, error).
            scale *= bench.scores.shape[1] / 2 / max(batch.source.steps, 1)
        if self._reduce.arguments["scale"] != self.dtype.type(scale):
            self._reduce.rebind(scale=self.dtype.type(scale))
        self.crew.share(self._reduce, self.total.size, lanes_of(self.dtype))
        with np.errstate(all="ignore"):  # The loop looks for what is not finite, and names it.
            self._distribute()
        loss, events = (
            extra * count + sum(bench.losses[:count].tolist()),
            [worker.events for worker in self.workers],
        )
        return Outcome(loss, bench.scores[:count].copy(), sum(batch.source.lengths.tolist()), events)

    def _distribute(self) -> None:
        parameters = self.parameters
        for field, offsets in (("weights", self.shards.weights), ("delay", self.shards.delays)):
            for number, offset in offsets.items():
                layout, one = self.layouts[number], parameters.of(number)[field]
                found = layout.gradient(self.total[offset : offset + layout.size], one.initial)
                if self.rounding and (unit := self.rounding.sent[self.plan.projections[number].source]) != 1:
                    found = found * unit
                parameters.view(one, parameters.gradient)[...] = (
                    found * self._weights(number) if field == "delay" else found
                )
        for name, places in self.shards.coefficients.items():
            size = self.plan.cells[name].size
            if places:
                self.learned[name].chain(
                    {key: self.total[offset : offset + size] for key, offset in places.items()}
                )
