"""`simulate` on the CPU: threads take samples or, for a single large one, parts of its populations."""

from collections.abc import Callable

import numpy as np

from eventsnn.engine.jit import Call
from eventsnn.engine.job import Job
from eventsnn.engine.kernels import observers
from eventsnn.engine.kernels.quiet import QUIET
from eventsnn.engine.program import Program
from eventsnn.engine.recording import EventLog
from eventsnn.engine.seats import Board, Seat
from eventsnn.engine.team import Team, team_size
from eventsnn.engine.threads import Crew, thread_count
from eventsnn.progress import progress_bar

_NANOSECONDS_WORTH_A_BAR = 1e9


def simulate(job: Job, threads: int | None, progress: bool | None) -> None:
    plan, state, probes, lengths, samples, steps = (
        job.plan,
        job.state,
        job.probes,
        job.lengths,
        job.samples,
        job.steps,
    )
    logs = {probe.name: EventLog(plan, probe.name, probe.neurons) for probe in probes if not probe.variable}
    tails = {name: EventLog(plan, name, tail=tail) for name, tail in plan.history.items() if tail}
    shapes = {
        name: (samples, plan.cells[name].size, 1 + len(plan.cells[name].initial)) for name in plan.resting
    }
    resumed = {
        name: state.deferred_of(name, shape) if state else (None, None) for name, shape in shapes.items()
    }
    deferred = {name: (np.zeros((samples, 2)), np.zeros(shape)) for name, shape in shapes.items()}

    def build(seat: Seat | None) -> Program:
        traced = [(probe.population, probe.variable) for probe in probes]
        program = Program(
            plan, job.feeds, traced=traced, seed=job.seed, origin=job.origin, seat=seat, defers=True
        )
        program.start_from(job.variables, job.flying)
        program.begin += [deferral.start(*resumed[name]) for name, deferral in program.deferrals.items()]
        if seat:
            # The leader reads what the others write, before the first step and after each.
            program.begin.append(seat.meeting(program.cursor))
            program.body += [seat.meeting(program.cursor)] * bool(job.traces)
        if program.leads:
            observe(program)
        return program

    def observe(program: Program) -> None:
        for name, deferral in program.deferrals.items():
            program.end += deferral.finish(*deferred[name])
        for log in (*logs.values(), *tails.values()):
            log.attach(program)
        for trace in job.traces.values():
            trace.attach(program)
        for name, totals in job.counts.items():
            queue, stride = program.queues[name], totals.shape[1]
            program.body.append(
                Call(observers.tally, queue=queue, cursor=program.cursor, totals=totals, stride=stride)
            )
        for (name, key), values in job.finals.items():
            rows, size = program.state[name][key], values.shape[1]
            program.end.append(
                Call(observers.keep_variable, rows=rows, cursor=program.cursor, values=values, size=size)
            )

    work = plan.work * samples * steps
    progress = False if progress is None and work < _NANOSECONDS_WORTH_A_BAR else progress
    members = team_size(plan, thread_count(threads, 1024, work)) if samples == 1 else 1
    if members > 1:
        board = Board(plan, members)
        programs = [build(seat) for seat in board.seats]
        walk = Team(board, programs, lengths, steps).walk
    else:
        programs = [build(None) for _ in range(thread_count(threads, samples, work))]
        for program in programs:
            program.load({}, lengths, steps)

        def walk(crew: Crew, after_slice: Callable[[int, int, int], None]) -> None:
            crew.walk(programs, samples, steps, after_slice)

    with (
        progress_bar("Simulating", samples * max(steps, 1), progress) as advance,
        Crew(len(programs)) as crew,
    ):

        def collect(thread: int, start: int, stop: int) -> None:
            for log in (*logs.values(), *tails.values()):
                log.drain(thread, start)
            advance(stop - start)

        walk(crew, collect)

    for name, (paces, records) in deferred.items():
        records.flags.writeable = False
        job.deferred.update(
            {f"{name}.paces": paces} | ({f"{name}.records": records} if paces[:, QUIET].any() else {})
        )
    job.spikes.update({name: log.spikes(job.leading, lengths) for name, log in logs.items()})
    job.in_flight.update({name: log.spikes((samples, log.tail)) for name, log in tails.items()})
