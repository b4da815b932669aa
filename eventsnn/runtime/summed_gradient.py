"""The calls that end a backward step with the gradients of a stage's summed variables."""

from collections.abc import Mapping

from eventsnn.checks import Array
from eventsnn.compiler.jit import Call, aligned
from eventsnn.ops.backward import Accumulator
from eventsnn.ops.buffers import Rows
from eventsnn.ops.summed.backward import PartnerGradient, SummedGradient
from eventsnn.runtime.summed import SummedInput


def summed_gradient_calls(
    summed: SummedInput,
    grad_inputs: Mapping[str, Mapping[str, Rows]],
    grad_state: Mapping[str, Mapping[str, Array]],
    grad_weights: Accumulator | None,
) -> list[Call]:
    """Add to `grad_state`, which is by then the gradient with respect to the state at the start of the step."""
    terms, buffers, plan = summed.terms, summed.buffers, summed.buffers.plan
    grad_partners = {
        name: aligned(plan.width(terms.partner), plan.dtype) for name in terms.partner_graph.outputs
    }
    own = SummedGradient(
        **summed.operands(),
        grad_sums={name: grad_inputs[terms.own][key] for name, key in terms.inputs.items()},
        grad_state={name: grad_state[terms.own][key] for name, key in terms.own_state.items()},
        grad_partners=grad_partners,
        grad_weights=grad_weights,
    )
    if not grad_partners:
        return [own]
    partners = PartnerGradient(
        graph=terms.partner_graph,
        end=summed.partner_end,
        grad_partners=grad_partners,
        grad_state={name: grad_state[terms.partner][key] for name, key in terms.partner_state.items()},
        size=plan.populations[terms.partner].size,
        lanes=buffers.lanes,
    )
    return [*summed.listing(), own, partners]
