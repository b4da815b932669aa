"""Sparse connectivity, built in time and memory that grow with the synapses.

Every builder returns `Synapses`, and takes `weight` and `delay` (in ms) in one of these forms:

- a number;
- a named distribution: `Normal`, `LogNormal`, `Exponential` or `Uniform`;
- a flat array with one value a synapse;
- a ``[source, target]`` array, in which an axis of length 1 stands for all neurons;
- a function ``f(i, j, rng)`` of arrays of source and target indices and a NumPy generator. It is called for
  one block of synapses after another, and returns a value for each.
"""

from eventsnn.connect.edges import from_edges, from_networkx
from eventsnn.connect.matrices import from_matrix
from eventsnn.connect.rules import (
    distance,
    fixed_in_degree,
    fixed_out_degree,
    fixed_total,
    one_to_one,
    random,
)
from eventsnn.connect.synapses import Synapses
from eventsnn.model.connectivity.distributions import Exponential, LogNormal, Normal, Uniform

__all__ = [
    "Exponential",
    "LogNormal",
    "Normal",
    "Synapses",
    "Uniform",
    "distance",
    "fixed_in_degree",
    "fixed_out_degree",
    "fixed_total",
    "from_edges",
    "from_matrix",
    "from_networkx",
    "one_to_one",
    "random",
]
