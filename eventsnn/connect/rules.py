"""Connectivity drawn by a rule."""

from typing import Any

import numpy as np
from scipy import sparse

from eventsnn.checks import Array, finite, numbers, real_number, require, whole_number
from eventsnn.connect.synapses import (
    Shape,
    Synapses,
    assemble,
    checked_row_starts,
    checked_shape,
    from_rule,
    generator,
    require_room,
    rows_of,
)
from eventsnn.errors import ModelError
from eventsnn.model.connectivity.rules import FixedInDegree, FixedTotal
from eventsnn.model.csr import MAX_SYNAPSES, row_blocks
from eventsnn.model.sorting import sorted_with_order

_DENSE = 0.2  # above this share of all pairs, shuffling them is quicker than drawing repeats again
_STANDS_FOR = 15
_PAIRS_AT_ONCE = 2**18


def random(
    sources: int,
    targets: int,
    probability: float,
    *,
    seed: int,
    weight: Any = 1.0,
    delay: Any = 0.0,
    part: slice | range | None = None,
    self_connections: bool = True,
    per_pair: int = 1,
    dtype: Any = "float64",
) -> Synapses:
    """Connect each pair of neurons independently, with one probability.

    Parameters
    ----------
    seed
        Give each projection its own: two that share one are wired alike.
    weight, delay
        A number, a distribution such as `Normal`, a value a synapse, a ``[source, target]`` array, or a function
        ``f(i, j, rng)``. Delays are in ms.
    part
        A slice or range of the sources. Only those connect, and the weights keep their whole shape.
    self_connections
        Whether source i may connect to target i.
    per_pair
        The synapses that each connection makes, each with its own weight and delay.
    dtype
        Of the weights: ``"float64"`` or ``"float32"``.
    """
    shape, probability = checked_shape(sources, targets), real_number("The probability", probability, 0, 1)
    rows = _part(part, sources)
    rng = generator(seed, "random", *shape, rows.start)
    barred = _barred(rows, range(targets), self_connections)
    degrees = rng.binomial(targets - (barred < targets), probability)
    starts, columns = _draw(degrees, targets, barred, rng)
    return _assembled(shape, rows, starts, columns, weight, delay, dtype, seed, per_pair)


def fixed_out_degree(
    sources: int,
    targets: int,
    degree: int,
    *,
    seed: int,
    repeats: bool = False,
    weight: Any = 1.0,
    delay: Any = 0.0,
    part: slice | range | None = None,
    self_connections: bool = True,
    per_pair: int = 1,
    dtype: Any = "float64",
) -> Synapses:
    """Connect each source to `degree` targets, which differ unless `repeats`. Other keywords are as for `random`."""
    shape, rows = checked_shape(sources, targets), _part(part, sources)
    rng = generator(seed, "out", *shape, rows.start)
    starts, columns = _draw_fixed("out-degree", degree, rows, range(targets), self_connections, rng, repeats)
    return _assembled(shape, rows, starts, columns, weight, delay, dtype, seed, per_pair)


def fixed_in_degree(
    sources: int,
    targets: int,
    degree: int,
    *,
    seed: int,
    repeats: bool = False,
    weight: Any = 1.0,
    delay: Any = 0.0,
    part: slice | range | None = None,
    self_connections: bool = True,
    per_pair: int = 1,
    dtype: Any = "float64",
) -> Synapses:
    """Connect each target from `degree` sources, which differ unless `repeats`. Other keywords are as for `random`.

    With `repeats` the result holds the rule, as that of `fixed_total` does.
    """
    shape, rows = checked_shape(sources, targets), _part(part, sources)
    if repeats:
        rule = FixedInDegree(*shape, rows.start, rows.stop, self_connections, per_pair, seed, degree)
        return from_rule(rule, weight, delay, dtype)
    rng = generator(seed, "in", *shape, rows.start)
    starts, columns = _draw_fixed("in-degree", degree, range(targets), rows, self_connections, rng)
    pattern = sparse.csc_array((np.zeros(columns.size, bool), columns, starts), (len(rows), targets)).tocsr()
    starts, columns = pattern.indptr, pattern.indices
    del pattern
    return _assembled(shape, rows, starts, columns, weight, delay, dtype, seed, per_pair)


def fixed_total(
    sources: int,
    targets: int,
    count: int,
    *,
    seed: int,
    weight: Any = 1.0,
    delay: Any = 0.0,
    part: slice | range | None = None,
    self_connections: bool = True,
    per_pair: int = 1,
    dtype: Any = "float64",
) -> Synapses:
    """Make `count` connections, each between a random pair, so that pairs repeat. The keywords are those of `random`.

    If `weight` and `delay` are numbers or named distributions, the result holds only the rule. Each thread or
    process of a simulation then draws its own synapses, and a file stores none.
    """
    shape, rows = checked_shape(sources, targets), _part(part, sources)
    rule = FixedTotal(*shape, rows.start, rows.stop, self_connections, per_pair, seed, count)
    return from_rule(rule, weight, delay, dtype)


def one_to_one(
    size: int,
    *,
    weight: Any = 1.0,
    delay: Any = 0.0,
    part: slice | range | None = None,
    per_pair: int = 1,
    dtype: Any = "float64",
    seed: int = 0,
) -> Synapses:
    """Connect source i to target i. The keywords are those of `random`; only functions use the seed."""
    shape, rows = checked_shape(size, size), _part(part, size)
    starts = np.arange(len(rows) + 1, dtype=np.int32)
    columns = np.arange(rows.start, rows.stop, dtype=np.int32)
    return _assembled(shape, rows, starts, columns, weight, delay, dtype, seed, per_pair)


def distance(
    sources: Any,
    targets: Any,
    radius: float,
    *,
    seed: int,
    probability: Any = 1.0,
    period: Any = None,
    weight: Any = 1.0,
    delay: Any = 0.0,
    part: slice | range | None = None,
    self_connections: bool = True,
    per_pair: int = 1,
    dtype: Any = "float64",
) -> Synapses:
    """Connect neurons that lie at most `radius` apart. Time grows with the number of such pairs.

    Parameters
    ----------
    sources, targets
        Positions, ``[neurons, dimensions]``, or ``[neurons]`` on a line.
    probability
        A number, or a function of an array of distances.
    period
        The length after which space wraps round: one number, or one for each dimension.
    """
    from scipy.spatial import KDTree

    here, there, period = _positions(sources, targets, period)
    shape, rows = checked_shape(len(here), len(there)), _part(part, len(here))
    # On a grid, rounding must not decide about the neighbours that lie at the radius itself.
    reach = real_number("The radius", radius, 0) * (1 + 1e-9)
    chance = None if callable(probability) else real_number("The probability", probability, 0, 1)
    rng, tree = generator(seed, "distance", *shape, rows.start), KDTree(there, boxsize=period)
    here = here[rows.start : rows.stop]
    # Counting the pairs takes as long as finding them, so a few sources stand for the rest.
    counts = tree.query_ball_point(here[::_STANDS_FOR], reach, return_length=True)
    require_room(int(counts.sum() * len(here) / counts.size * (chance or 0) / 2))
    candidates = np.cumsum(np.append(0, np.repeat(counts + 1, _STANDS_FOR)[: len(here)]))
    bits = shape[1].bit_length()
    degrees, found, count = np.zeros(len(rows), np.int64), [np.zeros(0, np.int32)], 0
    for first, last in row_blocks(candidates, _PAIRS_AT_ONCE):
        pairs = KDTree(here[first:last], boxsize=period).sparse_distance_matrix(
            tree, reach, output_type="ndarray"
        )
        places, order = sorted_with_order(pairs["i"] << bits | pairs["j"])
        i, j = places >> bits, places & (1 << bits) - 1
        keep = rng.random(i.size) < (_chances(probability, pairs["v"][order]) if chance is None else chance)
        if not self_connections:
            keep &= i + (rows.start + first) != j
        degrees[first:last] = np.bincount(i[keep], minlength=last - first)
        found.append(j[keep].astype(np.int32))
        require_room(count := count + found[-1].size)
    starts, columns = checked_row_starts(degrees), np.concatenate(found)
    del found
    return _assembled(shape, rows, starts, columns, weight, delay, dtype, seed, per_pair)


def _positions(sources: Any, targets: Any, period: Any) -> tuple[Array, Array, Array | None]:
    here, there = (finite("The positions", points).astype(float) for points in (sources, targets))
    if not (0 < here.ndim == there.ndim < 3 and here.shape[1:] == there.shape[1:] and here.size * there.size):
        raise ModelError(
            f"The positions have shapes {here.shape} and {there.shape}. "
            "Give each as [neurons, dimensions], with equal dimensions."
        )
    here, there = here.reshape(len(here), -1), there.reshape(len(there), -1)
    if period is None:
        return here, there, None
    period = finite("The period", period).astype(float)
    if period.shape not in ((), here.shape[1:]):
        raise ModelError(f"The period has shape {period.shape}. Give one number, or one for each dimension.")
    require("The period", period, period > 0, "It must be above 0.")
    # Twice, because a tiny negative position wraps to the period itself.
    return here % period % period, there % period % period, period


def _chances(probability: Any, apart: Array) -> Array:
    chances = numbers("The probability", probability(apart))
    if chances.shape not in ((), apart.shape):
        raise ModelError(f"The probability has shape {chances.shape}. Return one for each distance.")
    require("The probability", chances, (chances >= 0) & (chances <= 1), "It must lie from 0 to 1.")
    return chances


def _part(part: Any, sources: int) -> range:
    if part is None:
        return range(sources)
    if isinstance(part, slice | range) and part.step in (None, 1):
        for end in (part.start, part.stop):
            whole_number("An end of the sources' part", 0 if end is None else end, -sources, sources)
        if rows := range(sources)[part.start : part.stop]:
            return rows
    raise ModelError(
        f"The sources' part is {part!r}. Give a slice or range of one or more consecutive neurons."
    )


def _assembled(
    shape: Shape,
    rows: range,
    starts: Array,
    columns: Array,
    weight: Any,
    delay: Any,
    dtype: Any,
    seed: int,
    per_pair: int,
) -> Synapses:
    """`assemble` for a pattern of only these `rows`. All others are empty."""
    starts = np.pad(starts, (rows.start, shape[0] - rows.stop), "edge")
    return assemble(shape, starts, columns, weight, delay, dtype, seed, rows.start, per_pair=per_pair)


def _barred(choosers: range, choices: range, self_connections: bool) -> Array:
    """Return the place among the choices that each chooser must skip; past their end if there is none."""
    own = np.arange(choosers.start, choosers.stop) - choices.start
    return np.where((own < 0) | bool(self_connections), len(choices), own)


def _draw_fixed(
    what: str,
    degree: Any,
    choosers: range,
    choices: range,
    self_connections: bool,
    rng: np.random.Generator,
    repeats: bool = False,
) -> tuple[Array, Array]:
    barred = _barred(choosers, choices, self_connections)
    allowed = len(choices) - (barred < len(choices))
    degree = whole_number(
        f"The {what}", degree, 0, MAX_SYNAPSES if repeats and allowed.all() else allowed.min()
    )
    degrees = np.full(len(choosers), degree)
    if not repeats:
        return _draw(degrees, len(choices), barred, rng)
    starts = checked_row_starts(degrees)
    picks = rng.integers(allowed[:, None], size=(len(choosers), degree), dtype=np.int32)
    picks += picks >= barred[:, None]
    picks.sort()
    return starts, picks.ravel()


def _draw(degrees: Array, choices: int, barred: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a CSR pattern in which each row holds a uniformly random subset of the choices."""
    starts = checked_row_starts(degrees)
    columns = np.empty(starts[-1], np.int32)
    for first, last in row_blocks(starts):
        out, skipped = columns[starts[first] : starts[last]], barred[first:last]
        if out.size > _DENSE * (last - first) * choices:
            order = rng.random((last - first, choices))
            inside = np.flatnonzero(skipped < choices)
            order[inside, skipped[inside]] = np.inf
            wanted = degrees[first:last, None]
            highest = np.where(wanted, np.take_along_axis(np.sort(order), wanted - 1, 1), -1)
            out[:] = np.flatnonzero(order <= highest) % choices
        else:
            out[:] = _sparse_rows(rows_of(starts, first, last) - first, choices, skipped, rng)
    return starts, columns


def _sparse_rows(rows: Array, choices: int, barred: Array, rng: np.random.Generator) -> Array:
    """Draw a column for each entry, and draw again until none is repeated in its row or barred."""
    dtype = np.int32 if barred.size * choices < 2**31 else np.int64  # the narrower sorts twice as fast
    offsets: Array = (rows * choices).astype(dtype)
    forbidden = offsets + barred[rows].astype(dtype) if barred.min() < choices else -1
    places = offsets + rng.integers(choices, size=rows.size, dtype=dtype)
    while True:
        places.sort()
        wrong = places == forbidden
        wrong[1:] |= places[1:] == places[:-1]
        again = np.flatnonzero(wrong)
        if not again.size:
            columns: Array = places - offsets
            return columns
        places[again] = offsets[again] + rng.integers(choices, size=again.size, dtype=dtype)
