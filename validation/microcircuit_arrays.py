"""The microcircuit from arrays that NumPy draws, in Brian2 and in eventsnn, with its neurons numbered as one."""

from itertools import pairwise
from typing import NamedTuple

import brian2 as b2
import numpy as np
from brian2 import ms
from scipy import sparse

import eventsnn as es

from . import microcircuit as model
from .microcircuit import DT

EQUATIONS = """
dv/dt = (-65 - v + (I + I_e) * 10 / 250) / (10 * ms) : 1 (unless refractory)
dI/dt = -I / (0.5 * ms) : 1
I_e : 1 (constant)
"""


class Circuit(NamedTuple):
    edges: np.ndarray  # where each population starts, and the last ends
    v_init: np.ndarray  # a value for each neuron
    currents: np.ndarray
    background_sources: np.ndarray
    background_weight: float
    source: np.ndarray  # a value for each synapse
    target: np.ndarray
    weight: np.ndarray
    delay: np.ndarray  # in steps


def draw(neurons, in_degrees, seed=1):
    scaled, random = model.scaled(neurons, in_degrees), np.random.default_rng(seed)
    edges, blocks = np.cumsum([0, *scaled.sizes]), []
    for target, source in np.argwhere(scaled.synapses):
        count, mean = scaled.synapses[target, source], model.DELAYS[source] / DT
        ends = (random.integers(edges[k], edges[k + 1], count, np.int32) for k in (source, target))
        weight = (scaled.weights[target, source] * random.normal(1, 0.1, count)).astype(np.float32)
        delay = np.zeros(count, np.int16)
        while (short := np.flatnonzero(delay < 1)).size:
            delay[short] = np.rint(random.normal(mean, mean / 2, short.size))
        blocks.append((*ends, weight, delay))
    mean, std, currents, sources = (
        np.repeat(values, scaled.sizes)
        for values in (model.V_MEAN, model.V_STD, scaled.currents, scaled.background_sources)
    )
    synapses = map(np.concatenate, zip(*blocks, strict=True))
    return Circuit(edges, random.normal(mean, std), currents, sources, scaled.background_weight, *synapses)


def background_counts(circuit, steps):
    """Draw the background as an array, ``[steps, neurons]``, that both simulators can be given."""
    means = circuit.background_sources * model.BACKGROUND_RATE * DT / 1000
    return np.random.default_rng(0).poisson(means, (steps, means.size)).astype(np.uint8)


def in_brian2(circuit):
    """Return the neurons and their synapses, without background."""
    firing = {"threshold": "v > -50", "reset": "v = -65", "refractory": (2 + DT) * ms}
    cells = b2.NeuronGroup(circuit.edges[-1], EQUATIONS, "exact", **firing, dt=DT * ms)
    cells.v, cells.I_e = circuit.v_init, circuit.currents
    synapses = b2.Synapses(cells, cells, "w : 1 (constant)", "I += w", dtype={"w": np.float32}, dt=DT * ms)
    order = np.lexsort((circuit.delay, circuit.source))  # Brian2 then reads the weights in sequence.
    synapses.connect(i=circuit.source[order], j=circuit.target[order])
    synapses.w, synapses.delay = circuit.weight[order], circuit.delay[order] * DT * ms
    return cells, synapses


def replay_in_brian2(circuit, cells, counts):
    cells.namespace["counts"] = b2.TimedArray(counts, dt=DT * ms)
    cells.run_regularly(f"I += {circuit.background_weight!r} * counts(t, i)", when="before_groups")


def in_eventsnn(circuit):
    """Return a population between each two `edges`, and a projection for each pair that has synapses."""
    cuts = [slice(*ends) for ends in pairwise(circuit.edges)]
    populations, background, projections = {}, [], []
    for k, cut in enumerate(cuts):
        own = {"bias": circuit.currents[cut], "v_init": circuit.v_init[cut]}
        populations[f"p{k}"] = es.LIF(cut.stop - cut.start, **model.NEURON, **model.VOLTAGES, **own)
        sources = circuit.background_sources[cut.start]
        background.append(
            es.Background(f"p{k}", model.BACKGROUND_RATE, circuit.background_weight, sources=sources)
        )
    owner = np.repeat(np.arange(len(cuts), dtype=np.uint16), np.diff(circuit.edges))
    pair = owner[circuit.source] * len(cuts) + owner[circuit.target]
    for chosen in np.split(np.argsort(pair, kind="stable"), np.bincount(pair).cumsum()):
        if chosen.size:
            m, n = divmod(pair[chosen[0]], len(cuts))
            ends = circuit.source[chosen] - cuts[m].start, circuit.target[chosen] - cuts[n].start
            shape = populations[f"p{m}"].size, populations[f"p{n}"].size
            # Brian2 adds to a current after it integrates, so its delays are a step longer here.
            weights, delay = (
                sparse.coo_array((values, ends), shape)
                for values in (circuit.weight[chosen], (circuit.delay[chosen] + 1) * DT)
            )
            projections.append(es.Projection(f"p{m}", f"p{n}", weights, delay=delay))
    return es.Network(populations, projections, background=background, dt=DT)


def replay_in_eventsnn(circuit, counts):
    """Return the network with an Input in place of its background."""
    network, size = in_eventsnn(circuit), counts.shape[1]
    gains = circuit.background_weight * sparse.eye_array(size, format="csc")
    feeds = [
        es.Projection("counts", name, gains[:, first:last])
        for name, (first, last) in zip(network.populations, pairwise(circuit.edges), strict=True)
    ]
    populations = {"counts": es.Input(size), **network.populations}
    return es.Network(populations, [*feeds, *network.projections], dt=DT)
