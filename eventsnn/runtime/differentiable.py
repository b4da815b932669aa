"""Which plastic projections have a gradient."""

from collections.abc import Iterator

from eventsnn.compiler.passes import eliminate_dead_code, is_affine
from eventsnn.compiler.ranges import fold
from eventsnn.errors import UnsupportedError
from eventsnn.model import Network
from eventsnn.model.synapse_model import SynapseModel
from eventsnn.runtime.short_term import ShortTermFactors


def require_gradient(network: Network) -> None:
    """Refuse any rule but short-term plasticity and sums of the neurons' state."""
    for model in network.synapse_models.values():
        for obstacle in _obstacles(network, model):
            raise UnsupportedError(
                f"{model.projection.label} has plasticity that {obstacle}, so it has no gradient. Gradients pass "
                "through short-term plasticity, and through summed terms such as gap junctions. To keep its weights "
                "as they are, replace it by projection.replace(plasticity=None)."
            )


def _obstacles(network: Network, model: SynapseModel) -> Iterator[str]:
    edge = model.projection
    assert edge.plasticity is not None
    if model.learns:
        yield "changes w"
    for name in filter(edge.plasticity.definition.is_neurons, model.constants):
        whose, parameter = edge.neurons_name(name)
        if parameter in network.populations[whose].parameters:
            yield f"reads the parameter {parameter!r} of {whose!r} in place of one of its own"
    for name in (name for name in model.adds if name.endswith("_pre")):
        yield f"writes to the source ({name.partition('.')[2]})"
    if not model.summed:
        yield from _obstacles_of_factor(network, model)
    elif len(model.graphs) > 1:
        yield "has statements or differential equations beside its summed terms"


def _obstacles_of_factor(network: Network, model: SynapseModel) -> Iterator[str]:
    edge = model.projection
    if model.on_post or model.draws or not model.reads_only_spikes:
        yield "depends on more than the source's spikes"
    for name, owner in model.owner.items():
        if name != "w" and owner not in ("shared", "source"):
            yield f"has a value of {name} for each {owner}"
    if not model.on_pre or len(model.adds) != 1:
        yield "does not transmit to exactly one receptor"
        return
    transmitted = eliminate_dead_code(model.on_pre, model.adds)
    offset = fold(transmitted, {"w": (0, 0)}).nodes[-1]
    if not is_affine(transmitted, ["w"]) or (offset.operation, offset.value) != ("constant", 0):
        yield "does not transmit a multiple of w"
    if edge.delay_range[1] and not ShortTermFactors(edge.weights.shape[0], model).is_at_rest(network.dt):
        yield "has a delay and does not start at rest"
