"""Kernels that hand out work."""

from eventsnn.engine.jit import Arguments, invoke
from eventsnn.engine.jit.calls import invoke_one
from eventsnn.engine.jit.machine import count_up, give_way, observe, raise_to

# The places in a learner's clock, which counts within the batches that were loaded together.
BATCH, SAMPLES, HALTED = range(3)
_SPINS = 2000


def take_jobs(a: Arguments, most: int, total: int) -> None:
    """Take up to `most` of the `total` jobs, which go round and round the list. `claims` counts each one's rounds.

    In each phase a thread begins with its own share, whose data is still in its cache, and then helps the others
    from the far end of theirs.
    """
    while True:
        finished = observe(a.finished, 0)
        if finished >= total:
            return
        lap = finished // a.jobs.size
        first, size = a.firsts[finished - lap * a.jobs.size], a.sizes[finished - lap * a.jobs.size]
        low, high = a.thread * size // a.threads, (a.thread + 1) * size // a.threads
        for k in range(size):
            place = low + k if low + k < high else high - 1 - k
            job = first + place + size * (place < 0)
            if observe(a.claims, job) <= lap and raise_to(a.claims, job, lap + 1) <= lap:
                if not a.clock[HALTED]:
                    invoke_one(a.jobs, job, a.starts[job], a.stops[job])
                count_up(a.finished, 0)
                most -= 1
                if most == 0:
                    return
        spins = 0
        while observe(a.finished, 0) < lap * a.jobs.size + first + size:
            spins += 1
            if spins > _SPINS:
                give_way(a.yields)


def walk_shard(a: Arguments, shard: int, stop: int) -> None:
    """Add the gradients of a share of the batch's samples to a shard.

    With several tapes, as many samples of one length go forward one by one, and back abreast.
    """
    origin = a.clock[BATCH] * a.batch_size
    count = min(a.batch_size, a.clock[SAMPLES] - origin)
    first, last = origin + shard * count // a.shards, origin + (shard + 1) * count // a.shards
    a.shard[0] = shard * a.shard_size
    if a.walks.size == 1:
        invoke(a.walks, first * a.steps, last * a.steps)
        return
    while first < last:
        alike = 1
        while alike < min(a.walks.size, last - first) and a.lengths[first + alike] == a.lengths[first]:
            alike += 1
        taken = alike if alike == a.walks.size else 1
        for tape in range(taken):
            invoke_one(a.walks, tape, (first + tape) * a.steps, (first + tape + 1) * a.steps)
        if a.descending[0]:
            invoke_one(a.backward, int(taken > 1), 0, a.lengths[first])
        first += taken
