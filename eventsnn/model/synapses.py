"""Ready-made synapse models, as `Plasticity`.

Each number may be an array with one for each synapse, and times are in ms. A rule's ``equations``, ``on_pre`` and
``on_post`` show its text, and ``replace`` changes it.
"""

from typing import Any

from eventsnn.checks import require
from eventsnn.model.plasticity.plasticity import Plasticity


def _made(equations: str, parameters: dict[str, Any], **model: Any) -> Plasticity:
    rule = Plasticity(equations, parameters=parameters, **model)
    for name, given in rule.parameters.items():
        if name.startswith("tau"):
            times = given.data if hasattr(given, "nnz") else given
            require(f"The synapse model's {name}", times, times > 0, "It must be above 0 ms.")
    return rule


def stdp(
    *,
    a_plus: Any = 0.01,
    a_minus: Any = 0.0105,
    tau_plus: Any = 20,
    tau_minus: Any = 20,
    w_min: Any = 0,
    w_max: Any = 1,
) -> Plasticity:
    """Additive STDP between all pairs of spikes. A pair in one step potentiates.

    Song, Miller and Abbott 2000, Nat. Neurosci. 3:919.
    """
    return _made(
        "dx/dt = -x / tau_plus; dy/dt = -y / tau_minus",
        dict(locals()),
        on_pre="x += 1; w = clip(w - a_minus * y, w_min, w_max)",
        on_post="y += 1; w = clip(w + a_plus * x, w_min, w_max)",
    )


def triplet_stdp(
    *,
    a2_plus: Any = 5e-10,
    a3_plus: Any = 6.2e-3,
    a2_minus: Any = 7e-3,
    a3_minus: Any = 2.3e-4,
    tau_plus: Any = 16.8,
    tau_minus: Any = 33.7,
    tau_x: Any = 101,
    tau_y: Any = 125,
    w_min: Any = 0,
    w_max: Any = 1,
) -> Plasticity:
    """STDP between all pairs and triplets of spikes, by default as fitted to visual cortex.

    Pfister and Gerstner 2006, J. Neurosci. 26:9673.
    """
    return _made(
        "dr1/dt = -r1 / tau_plus; dr2/dt = -r2 / tau_x; do1/dt = -o1 / tau_minus; do2/dt = -o2 / tau_y",
        dict(locals()),
        on_pre="w = clip(w - o1 * (a2_minus + a3_minus * r2), w_min, w_max); r1 += 1; r2 += 1",
        on_post="w = clip(w + r1 * (a2_plus + a3_plus * o2), w_min, w_max); o1 += 1; o2 += 1",
    )


def reward_stdp(
    reward: str,
    *,
    a_plus: Any = 0.01,
    a_minus: Any = 0.0105,
    tau_plus: Any = 20,
    tau_minus: Any = 20,
    tau_eligibility: Any = 1000,
    tau_dopamine: Any = 200,
    w_min: Any = 0,
    w_max: Any = 1,
) -> Plasticity:
    """STDP that leaves an eligibility trace ``c``, which dopamine ``d`` turns into a change of weight.

    `reward` names a population of one neuron, such as an `Input`. In all, a reward of 1 changes ``w`` by about ``c``.

    Izhikevich 2007, Cereb. Cortex 17:2443.
    """
    parameters = {name: value for name, value in locals().items() if name != "reward"}
    equations = """
        dx/dt = -x / tau_plus
        dy/dt = -y / tau_minus
        dc/dt = -c / tau_eligibility
        dd/dt = (reward / dt - d) / tau_dopamine
        dw/dt = clip(c * d, (w_min - w) / dt, (w_max - w) / dt)
        """
    pathways = {"on_pre": "x += 1; c -= a_minus * y", "on_post": "y += 1; c += a_plus * x"}
    return _made(equations, parameters, linked={"reward": reward}, method="euler", **pathways)


def inhibitory_stdp(
    *, eta: Any = 0.01, rate: Any = 3, tau: Any = 20, w_min: Any = 0, w_max: Any = 100
) -> Plasticity:
    """Symmetric STDP that drives each target toward a `rate` in Hz.

    The weights are inhibitory conductances. For negative weights onto a current, negate `eta` and the bounds.

    Vogels, Sprekeler, Zenke, Clopath and Gerstner 2011, Science 334:1569.
    """
    return _made(
        "dx/dt = -x / tau; dy/dt = -y / tau",
        dict(locals()),
        on_pre="x += 1; w = clip(w + eta * (y - 2 * rate * tau / 1000), w_min, w_max); receptor_post += w * sent_pre",
        on_post="y += 1; w = clip(w + eta * x, w_min, w_max)",
    )


def tsodyks_markram(*, U: Any = 0.5, tau_rec: Any = 800, tau_facil: Any = None) -> Plasticity:
    """Short-term plasticity: a spike releases the share ``u`` of the resources ``x``, and transmits ``w * u * x``.

    Without `tau_facil`, ``u`` is always `U`, and the synapse only depresses.

    Tsodyks, Pawelzik and Markram 1998, Neural Comput. 10:821.
    """
    recovery, release = "dx/dt = (1 - x) / tau_rec", "receptor_post += w * (u * x * sent_pre); x -= u * x"
    parameters = {"U": U, "tau_rec": tau_rec}
    if tau_facil is None:
        return _made(f"{recovery}; u = U", parameters, on_pre=release, initial={"x": 1})
    equations, parameters = f"{recovery}; du/dt = -u / tau_facil", parameters | {"tau_facil": tau_facil}
    return _made(equations, parameters, on_pre=f"u += U * (1 - u); {release}", initial={"x": 1})


def gap_junctions() -> Plasticity:
    """In every step, each synapse gives the receptor ``w * (v_pre - v_post)``. Symmetric weights couple both ways."""
    return Plasticity("receptor_post = w * (v_pre - v_post) (summed)")


__all__ = ["gap_junctions", "inhibitory_stdp", "reward_stdp", "stdp", "triplet_stdp", "tsodyks_markram"]
