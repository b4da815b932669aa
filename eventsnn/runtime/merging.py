"""Which projections of a stage are delivered together, and when. Neither changes the order of a sum."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from eventsnn.model import Projection
from eventsnn.model.weights import shortest_delay
from eventsnn.ops.sparse.layout import target_range
from eventsnn.runtime.schedule import Stage, Update


def waits_for_source(stage: Stage, projection: Projection, dt: float) -> bool:
    """Whether it delivers events that were sent within the same turn of the stage's loop."""
    within = projection.source in stage.populations and projection.synapse_count > 0
    return within and shortest_delay(projection, dt) < stage.stride


def merged_deliveries(
    stage: Stage, projections: Sequence[Projection], dt: float, mergeable: Collection[int]
) -> dict[Update, list[tuple[int, ...]]]:
    """Return the groups of projections to deliver before each update, in order.

    A `mergeable` projection is delivered as early as its source and the order of the sums allow, together with the
    others from that source. Any other is delivered alone, just before its target's update.
    """
    fired = {update.population: turn for turn, update in enumerate(stage.updates) if update.fires}
    ranks = {name: rank for rank, name in enumerate(stage.sources)}
    groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for latest, update in enumerate(stage.updates):
        earliest: dict[Any, int] = defaultdict(int)
        by_receptor = sorted(update.incoming, key=lambda n: str(projections[n].receptor))
        for (receptor, source), alike in groupby(
            by_receptor, lambda n: (projections[n].receptor, projections[n].source)
        ):
            numbers = list(alike)
            for number, depth in zip(numbers, _depths([projections[n] for n in numbers]), strict=True):
                if number in mergeable:
                    ready = fired[source] + 1 if waits_for_source(stage, projections[number], dt) else 0
                    earliest[receptor] = max(earliest[receptor], ready)
                else:
                    earliest[receptor] = latest
                own = -1 if number in mergeable else number
                groups[earliest[receptor], ranks[source], depth, own].append(number)
    found: dict[Update, list[tuple[int, ...]]] = {update: [] for update in stage.updates}
    for key in sorted(groups):
        found[stage.updates[key[0]]].append(tuple(groups[key]))
    return found


def _depths(parallel: Sequence[Projection]) -> list[int]:
    """Number projections onto one receptor, so that each is above the earlier ones that may reach the same neurons."""
    if len(parallel) == 1:
        return [0]
    covered, depths = np.zeros(parallel[0].weights.shape[1], np.int32), []
    for reached in map(target_range, parallel):
        depths.append(int(covered[reached.start : reached.stop].max(initial=0)))
        covered[reached.start : reached.stop] = depths[-1] + 1
    return depths
