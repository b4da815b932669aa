"""Backpropagation through time: the gradient of a batch, found by the engine's own forward pass."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.jit import Call, Fixed, Table, aligned, lanes_of
from eventsnn.engine.kernels.buffers import SHARD
from eventsnn.engine.plan import Plan
from eventsnn.engine.program import Program
from eventsnn.engine.randomness import PROBABILITY_BITS
from eventsnn.engine.sources import Source
from eventsnn.engine.threads import Crew, thread_count
from eventsnn.memory import require_memory
from eventsnn.model.gain import voltage_span
from eventsnn.training.backward import BackwardPass, Shards
from eventsnn.training.kernels import losses, neurons, updates
from eventsnn.training.layouts import backward_of
from eventsnn.training.objective import Objective
from eventsnn.training.parameters import Parameters
from eventsnn.training.populations import Learned
from eventsnn.training.settings import STEEPNESS, Settings

_MAX_SHARDS = 16


@dataclass(frozen=True)
class Batch:
    """Encoded samples, with a random key for each and their numbers in the data set."""

    feeds: dict[str, Source]
    keys: Array
    numbers: Array

    @property
    def source(self) -> Source:
        """Any of the feeds, which agree in their lengths."""
        return next(iter(self.feeds.values()))


@dataclass(frozen=True)
class Outcome:
    loss: float
    scores: Array
    events: Array


class Backprop:
    """Fills ``parameters.gradient``. It holds one sample's tape a thread, whatever the size of the batch.

    A batch is cut into shards by its size and the network's alone, and the shards are summed in order, so the
    number of threads changes no bit.
    """

    def __init__(
        self,
        parameters: Parameters,
        objective: Objective,
        settings: Settings,
        example: Batch,
        threads: int | None,
    ) -> None:
        self.parameters, self.objective, self.settings = parameters, objective, settings
        self.network, self.dtype = parameters.network, parameters.values.dtype
        delayed = any(one.field == "delay" for one in parameters.all)
        plan = self.plan = Plan(parameters.to_network() if delayed else self.network, self.dtype)
        self.layouts = [backward_of(synapses, self.dtype) for synapses in plan.synapses]
        self.learned = {
            name: Learned(parameters, name, set(cell.coefficients)) for name, cell in plan.cells.items()
        }
        for name, learned in self.learned.items():
            for key in learned.wanted:
                self._holder(name, key)[key] = aligned(plan.width(name), self.dtype)

        batch, steps = len(example.numbers), example.source.steps
        self.shards = self._lay_out_shards(batch, batch * steps * plan.work)
        self.total = aligned(self.shards.sums.shape[1], self.dtype)
        self.crew = Crew(thread_count(threads, len(self.shards.sums), 6 * batch * steps * plan.work))
        rows = sum(
            plan.width(name) * (len(cell.form.state + cell.form.inputs) + 1)
            for name, cell in plan.cells.items()
        )
        size = self.crew.size * steps * rows * self.dtype.itemsize
        require_memory(f"The tape of {steps:,} steps", size, "Use fewer steps, neurons or threads.")

        outputs = self.network.populations[self.network.output].size
        self.scores, self.targets = np.zeros((batch, outputs)), np.zeros((batch, outputs))
        self.losses, self.weights, self.keys = np.zeros(batch), np.ones(batch), np.zeros(batch, np.uint32)
        self.output = np.zeros((batch * objective.function, steps, outputs), self.dtype)
        self.descending = np.ones(1, np.int64)
        self.counters: dict[str, list[Array]] = {name: [] for name in plan.cells}
        self.programs = [self._program(example) for _ in range(self.crew.size)]
        self._reduce = Call(
            updates.reduce_shards,
            shards=self.shards.sums,
            shard_size=self.total.size,
            count=len(self.shards.sums),
            total=self.total,
            scale=self.dtype.type(1),
            lanes=Fixed(lanes_of(self.dtype)),
        )
        for layout, projection in zip(self.layouts, plan.projections, strict=True):
            layout.load(projection.values)
        self.load()

    def _holder(self, name: str, key: str) -> dict[str, Any]:
        return (self.plan.biases if key.startswith("x") else self.plan.coefficients)[name]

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

    def _program(self, example: Batch) -> Program:
        plan, network, settings, real = self.plan, self.network, self.settings, self.dtype.type
        hidden = [name for name, cell in plan.cells.items() if name != network.output]
        keep = {
            name: aligned(plan.width(name), self.dtype)
            for name in hidden
            if settings.dropout and plan.cells[name].form.activation != "softmax"
        }
        pulls = {
            name: aligned(plan.width(name), self.dtype)
            for name in hidden
            if settings.rate_penalty and plan.cells[name].form.spiking
        }
        program = Program(plan, example.feeds, tape=max(example.source.steps, 1), keep=keep, keys=self.keys)
        program.start_from(None, {})
        cursor, readout = program.cursor, program.read_out(network, self.scores)
        for name, counters in self.counters.items():
            counters.append(program.count_events(name))
        for stream, (name, factors) in enumerate(keep.items()):
            odds = {
                "limit": np.uint32(settings.dropout * 2**PROBABILITY_BITS),
                "scale": real(1 / (1 - settings.dropout)),
            }
            program.begin.append(
                Call(
                    neurons.draw_dropout,
                    keep=factors,
                    keys=self.keys,
                    stream=np.uint32(stream),
                    **odds,
                    width=plan.width(name),
                    lanes=program.lanes,
                    cursor=cursor,
                )
            )
        penalties = [
            Call(
                neurons.penalise_rates,
                queue=program.queues[name],
                size=plan.cells[name].size,
                pull=pull,
                keep=keep.get(name, pull),
                drops=name in keep,
                weight=settings.rate_penalty,
                target=settings.target_rate,
                losses=self.losses,
                cursor=cursor,
            )
            for name, pull in pulls.items()
        ]
        steepness = settings.steepness or STEEPNESS[settings.surrogate]
        spans = {
            name: voltage_span(cells) if settings.normalize else 1 for name, cells in plan.populations.items()
        }
        surrogate = {
            name: {"surrogate": settings.surrogate, "steepness": real(steepness / span)}
            for name, span in spans.items()
        }
        backward = BackwardPass(program, self.layouts, self.shards, pulls, surrogate)
        by_sent = backward.by_sent[network.output]
        rest = (
            penalties + backward.calls()
            if settings.rule == "bptt"
            else backward.perceptron_calls(network.output)
        )
        if not self.objective.function:
            loss = Call(
                losses.score_loss,
                **{key: value for key, value in readout.arguments.items() if key != "queue"},
                cross_entropy=settings.loss == "cross-entropy",
                targets=self.targets,
                weights=self.weights,
                losses=self.losses,
                by_score=aligned(self.scores.shape[1], np.float64),
                by_sent=by_sent,
            )
            program.end += [loss, *rest]
        else:
            output = {
                "output": self.output,
                "steps": example.source.steps,
                "size": self.scores.shape[1],
                "cursor": cursor,
            }
            write = Call(losses.write_output, queue=program.queues[network.output], **output)
            given = Call(losses.given_gradient, by_sent=by_sent, **output)
            program.end.append(
                Call(losses.switch, flag=self.descending, on=Table([given, *rest]), off=Table([write]))
            )
        return program

    def load(self) -> None:
        """Bring the kernels' weights and coefficients up to date with the parameters."""
        for number in self.shards.weights:
            self.layouts[number].load(self._weights(number))
        for name, cell in self.learned.items():
            for key, values in cell.current().items() if cell.wanted else ():
                self._holder(name, key)[key][: self.plan.cells[name].size] = values

    def _weights(self, number: int) -> Array:
        learned = self.parameters.of(number).get("weights")
        return self.parameters.natural(learned) if learned else self.plan.projections[number].values

    def _run(self, batch: Batch) -> None:
        count, steps, shards = len(batch.numbers), max(batch.source.steps, 1), len(self.shards.sums)
        claims = itertools.count()

        def job(thread: int) -> None:
            program = self.programs[thread]
            for counters in self.counters.values():
                counters[thread][0] = 0
            program.load(batch.feeds, batch.source.lengths, batch.source.steps)
            while (shard := next(claims)) < shards and not self.crew.stopping.is_set():
                program.cursor[SHARD] = shard
                program.run(shard * count // shards * steps, (shard + 1) * count // shards * steps)

        self.crew.each(job)

    def gradient(self, batch: Batch) -> Outcome:
        """Find the gradient of the batch's mean loss."""
        count, extra, y = len(batch.numbers), 0.0, self.objective.y[batch.numbers]
        self.keys[:count], self.losses[:] = batch.keys, 0
        if not self.objective.function:
            self.targets[:count], self.weights[:count] = self.objective.targets(y)
        else:
            # A loss in Python needs the whole batch's output first, so the forward pass runs twice.
            self.output[:], self.descending[0] = 0, 0
            self._run(batch)
            extra, by_output = self.objective.evaluate(self.output[:count].copy(), y, batch.source.lengths)
            self.output[:count], self.descending[0] = by_output * count, 1
        self._run(batch)

        scale = 1 / count
        if (
            self.settings.rule == "perceptron"
        ):  # from the squared error's gradient to outer(input rate, error)
            scale *= self.scores.shape[1] / 2 / max(batch.source.steps, 1)
        if self._reduce.arguments["scale"] != self.dtype.type(scale):
            self._reduce.rebind(scale=self.dtype.type(scale))
        self.crew.share(self._reduce, self.total.size, lanes_of(self.dtype))
        with np.errstate(all="ignore"):  # The loop looks for what is not finite, and names it.
            self._distribute()
        events = np.array(
            [sum(int(counter[0]) for counter in counters) for counters in self.counters.values()]
        )
        return Outcome(extra + float(self.losses[:count].sum()) / count, self.scores[:count], events)

    def _distribute(self) -> None:
        parameters = self.parameters
        for field, offsets in (("weights", self.shards.weights), ("delay", self.shards.delays)):
            for number, offset in offsets.items():
                layout, one = self.layouts[number], parameters.of(number)[field]
                found = layout.gradient(self.total[offset : offset + layout.size], one.initial)
                parameters.view(one, parameters.gradient)[...] = (
                    found * self._weights(number) if field == "delay" else found
                )
        for name, offsets in self.shards.coefficients.items():
            size = self.plan.cells[name].size
            self.learned[name].chain(
                {key: self.total[offset : offset + size] for key, offset in offsets.items()}
            )
