"""What a rule needs of the neurons besides their spikes, which decides how they are scheduled."""

from typing import NamedTuple

from eventsnn.compiler.graph import Graph
from eventsnn.model import Network
from eventsnn.model.synapse_model import SynapseModel


class Coupling(NamedTuple):
    """Each set holds pairs of a population and a variable.

    Attributes
    ----------
    exposed
        What statements read or set between the threshold and the reset, and clock-driven equations before that.
    between
        Those, and what statements add to once the neuron's own spike is known.
    stepwise
        Those, and all else that must be at the same step as the synapses.
    is_local
        Whether a partition can run its synapses from the spikes alone.
    """

    exposed: frozenset[tuple[str, str]]
    between: frozenset[tuple[str, str]]
    stepwise: frozenset[tuple[str, str]]
    is_local: bool


def coupling_of(model: SynapseModel) -> Coupling:
    def read(*graphs: Graph | None) -> set[tuple[str, str]]:
        names = (name for graph in graphs if graph for name in graph.inputs)
        return {model.reads[name] for name in names if name in model.reads}

    def written(names: list[str]) -> set[tuple[str, str]]:
        return {(model.adds[name][0], str(model.adds[name][1])) for name in names}

    pre, post, summed = (
        [name for name in (graph.outputs if graph else ()) if name in model.adds]
        for graph in (model.on_pre, model.on_post, model.summed)
    )
    exposed = read(None if model.early else model.on_pre, model.on_post, model.step)
    exposed |= written([name for name in pre + post if name.startswith("set.")])
    at_source = written([name for name in pre + post if name.endswith("_pre")])
    between = exposed | at_source | written(post)
    stepwise = between | read(model.on_pre, model.summed) | written(summed)
    # A partition has the variables only of the synapses onto its neurons.
    sums_at_source = len(model.graphs) > 1 and any(name.endswith("_pre") for name in summed)
    is_local = not (exposed or at_source or read(model.on_pre) or model.linked or sums_at_source)
    return Coupling(frozenset(exposed), frozenset(between), frozenset(stepwise), is_local)


def exposed_variables(network: Network) -> dict[str, tuple[str, ...]]:
    """Each population's variables that any rule has `exposed`."""
    found = sorted({pair for model in network.synapse_models.values() for pair in coupling_of(model).exposed})
    return {name: tuple(key for whose, key in found if whose == name) for name in network.populations}
