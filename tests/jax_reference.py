"""The dynamics and the surrogate written again in JAX, from the equations, for it to differentiate.

It shares no code with the engine or the trainer, and takes from eventsnn only the fields of the model.
"""

from graphlib import TopologicalSorter

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

import eventsnn as es

jax.config.update("jax_enable_x64", True)

# Smooth steps, whose slopes are the surrogates.
SMOOTH = {
    "sigmoid": jax.nn.sigmoid,
    "fast-sigmoid": lambda z: 0.5 * z / (1 + jnp.abs(z)),
    "arctan": lambda z: jnp.arctan(z) / jnp.pi,
    "triangle": lambda z: (lambda c: c - c * jnp.abs(c) / 2)(jnp.clip(z, -1, 1)),
}
ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "softmax": jax.nn.softmax,
}
READOUTS = {
    "count": lambda y: y.sum(1),
    "mean": lambda y: y.mean(1),
    "peak": lambda y: jnp.take_along_axis(y, y.argmax(1, keepdims=True), 1)[:, 0],
    "final": lambda y: y[:, -1],
}


# What `train` cannot learn, but has a gradient.
OTHER_FIELDS = ("resistance", "v_rest", "v_init", "v_reset", "v_drop", "v_min")


def parameters(network, every=False):
    """All that can be learned, or `every` parameter, by (population name or projection number, field)."""
    found = {}
    for number, projection in enumerate(network.projections):
        found[str(number), "weights"] = projection.values.astype(float)
        if projection.bias is not None:
            found[str(number), "bias"] = np.broadcast_to(projection.bias, projection.weights.shape[1])
    for name, cells in network.populations.items():
        fields = {"bias": cells.bias} if not isinstance(cells, es.Input) else {}
        if isinstance(cells, es.LIF):
            fields |= {
                "tau_mem": cells.tau_mem,
                **{f"tau_syn{k}": tau for k, tau in enumerate(cells.tau_syn)},
            }
            if cells.spiking:
                fields["v_threshold"] = cells.v_threshold
                if cells.adaptation.any():
                    fields |= {"adaptation": cells.adaptation, "tau_adapt": cells.tau_adapt}
            if every:
                fields |= {field: x for field in OTHER_FIELDS if (x := getattr(cells, field)) is not None}
        found |= {(name, field): np.broadcast_to(value, cells.size) for field, value in fields.items()}
    return found


def propagate(projection, values, past, dt):
    """`past[d]` is what the source sent d steps ago."""
    weights, delay = projection.weights, np.rint(projection.delays / dt).astype(int)
    if isinstance(weights, es.Conv):
        images = past[int(delay)].reshape(-1, *weights.source_shape)
        padding, layout = [(p, p) for p in weights.padding], ("NHWC", "HWIO", "NHWC")
        maps = jax.lax.conv_general_dilated(
            images,
            values,
            weights.stride,
            padding,
            dimension_numbers=layout,
            feature_group_count=weights.groups,
        )
        return maps.reshape(len(images), -1)
    places = weights.tocoo().coords if sparse.issparse(weights) else ...
    return sum(
        past[d] @ jnp.zeros(weights.shape).at[places].add(values * (delay == d)) for d in np.unique(delay)
    )


def _decay(cells, tau, fixed, dt):
    """`fixed` is the value as given, which says where tau is 0 or inf."""
    rate = jnp.where(np.isinf(fixed), 0, dt / jnp.where(np.isinf(fixed) | (fixed == 0), 1, tau))
    return jnp.where(fixed == 0, 0, jnp.exp(-rate) if cells.method == "exact" else 1 - rate)


def _integrate(cells, p, state, x, dt):
    b = _decay(cells, p["tau_mem"], cells.tau_mem, dt)
    unit = 1 if cells.resistance is None else p["resistance"] * (1 - b)
    v, currents = b * state["v"] + (1 - b) * p["v_rest"] + unit * p["bias"], []
    for k, fixed in enumerate(cells.tau_syn):
        tau, gain = p[f"tau_syn{k}"], unit
        a = _decay(cells, tau, fixed, dt)
        if cells.resistance is not None and cells.method == "exact":
            gain = jnp.where(fixed > 0, p["resistance"] * tau / (tau - p["tau_mem"]) * (a - b), unit)
        currents.append(a * state["i"][k] + x.get(k, 0))
        v = v + gain * currents[k]
    if cells.v_min is not None:
        v = jnp.where(v > p["v_min"], v, p["v_min"])
    return jnp.where(state["wait"] > 0, state["v"], v), currents


def run(network, values, inputs, surrogate="arctan", steepness=np.pi):
    """Return what every population sent, each ``[batch, steps, neurons]``."""
    inputs = inputs if isinstance(inputs, dict) else {network.inputs[0]: inputs}
    dt, batch = network.dt, len(inputs[network.inputs[0]])
    graph = TopologicalSorter({name: [] for name in network.populations})
    for projection in network.projections:
        if projection.receptor != "v" and not projection.delays.all():
            graph.add(projection.target, projection.source)
    order = list(graph.static_order())
    depth = max(round(float(projection.delays.max()) / dt) for projection in network.projections)

    def own(name):
        fixed = {field: getattr(network.populations[name], field, None) for field in OTHER_FIELDS}
        return fixed | {field: x for (owner, field), x in values.items() if owner == name}

    def arriving(name, past, jumps):
        x = {}
        for number, projection in enumerate(network.projections):
            if projection.target == name and (projection.receptor == "v") == jumps:
                value = propagate(projection, values[str(number), "weights"], past[projection.source], dt)
                x[projection.receptor] = (
                    x.get(projection.receptor, 0) + value + values.get((str(number), "bias"), 0)
                )
        return x

    def advance(carry, frames):
        states, history = carry
        past, fired = {name: [None, *rows] for name, rows in history.items()}, {}
        for name in order:
            cells, p = network.populations[name], own(name)
            if isinstance(cells, es.Input):
                past[name][0] = frames[name]
            elif isinstance(cells, es.Rate):
                past[name][0] = ACTIVATIONS[cells.activation](arriving(name, past, False)[0] + p["bias"])
            else:
                state = states[name]
                state["v"], state["i"] = _integrate(cells, p, state, arriving(name, past, False), dt)
                past[name][0], fired[name] = state["v"], (p, 0)
                if cells.spiking:
                    if "tau_adapt" in p:
                        state["w"] = state["w"] * _decay(cells, p["tau_adapt"], cells.tau_adapt, dt)
                    distance, awake = state["v"] - p["v_threshold"] - state["w"], state["wait"] == 0
                    above = jnp.greater if cells.fire == ">" else jnp.greater_equal
                    p["drop"] = p["v_threshold"] - p["v_reset"] if cells.v_drop is None else p["v_drop"]
                    spikes = awake * sum(
                        above(distance - k * p["drop"], 0) * 1.0 for k in range(cells.max_spikes)
                    )
                    smooth = awake * SMOOTH[surrogate](steepness * distance)
                    past[name][0], fired[name] = (
                        spikes + (smooth - jax.lax.stop_gradient(smooth)),
                        (p, spikes),
                    )
        for name, (p, spikes) in fired.items():
            cells, state = network.populations[name], states[name]
            rest = np.floor(cells.refractory / dt + 1e-3)
            deaf = (state["wait"] > 0) | ((spikes > 0) & (rest > 0))
            state["v"] = state["v"] + jnp.where(deaf, 0, arriving(name, past, True).get("v", 0))
            if cells.spiking:
                subtracted = state["v"] - spikes * p["drop"] * (cells.reset == "subtract")
                state["v"] = jnp.where((spikes > 0) & (cells.reset == "value"), p["v_reset"], subtracted)
                state["w"] = state["w"] + past[name][0] * p.get("adaptation", 0)
                state["wait"] = jnp.maximum(jnp.where(spikes > 0, rest, state["wait"]) - 1, 0)
        return (states, {name: rows[:-1] for name, rows in past.items()}), {
            n: rows[0] for n, rows in past.items()
        }

    zeros = {name: jnp.zeros((batch, cells.size)) for name, cells in network.populations.items()}
    states = {
        name: {
            "v": zeros[name] + own(name)["v_rest" if cells.v_init is None else "v_init"],
            "i": [zeros[name]] * len(cells.tau_syn),
            "w": zeros[name],
            "wait": zeros[name],
        }
        for name, cells in network.populations.items()
        if isinstance(cells, es.LIF)
    }
    history = {name: [row] * depth for name, row in zeros.items()}
    by_step = {name: jnp.asarray(given, float).swapaxes(0, 1) for name, given in inputs.items()}
    _, sent = jax.lax.scan(advance, (states, history), by_step)
    return {name: rows.swapaxes(0, 1) for name, rows in sent.items()}


def cross_entropy(network, sent, labels):
    scores = READOUTS[network.readout](sent[network.output])
    return -jax.nn.log_softmax(scores)[np.arange(len(labels)), labels].mean()
