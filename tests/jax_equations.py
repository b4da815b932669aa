"""Networks of `es.Neurons` written again in JAX, from their text, for it to differentiate.

Python itself evaluates the expressions. Of eventsnn it takes the model's fields, and a recording of its random numbers.
"""

import ast
import re
from graphlib import TopologicalSorter

import jax
import jax.numpy as jnp
import numpy as np
from jax_reference import SMOOTH, propagate
from scipy import sparse

import eventsnn as es

FUNCTIONS = {
    name: getattr(jnp, name) for name in ("abs", "clip", "exp", "expm1", "log", "sqrt", "tanh", "sin")
}
FUNCTIONS |= {"int": lambda x: jnp.trunc(1.0 * x), "stop_gradient": jax.lax.stop_gradient}
FUNCTIONS["exprel"] = lambda x: jnp.where(
    abs(x) < 1e-3,
    1 + x / 2 + x**2 / 6 + x**3 / 24 + x**4 / 120,
    jnp.expm1(x) / jnp.where(abs(x) < 1e-3, 1, x),
)


class Names(dict):
    """A name that has no value is a function, a subexpression, or an input at which nothing arrives."""

    def __init__(self, model, values):
        super().__init__(values)
        self.model = model

    def __missing__(self, name):
        return (
            FUNCTIONS[name] if name in FUNCTIONS else self.number(self.model.subexpressions.get(name, "0.0"))
        )

    def __or__(self, changes):
        return Names(self.model, {**self, **changes})

    def number(self, text):
        return eval(text, {"__builtins__": {}}, self)

    def condition(self, node):
        """Whether it holds, and the distance that the surrogate takes."""
        match ast.parse(node, mode="eval").body if isinstance(node, str) else node:
            case ast.BoolOp(kind, [a, b]):
                (a, x), (b, y) = self.condition(a), self.condition(b)
                return (a & b, jnp.minimum(x, y)) if isinstance(kind, ast.And) else (a | b, jnp.maximum(x, y))
            case ast.UnaryOp(ast.Not(), a):
                holds, distance = self.condition(a)
                return ~holds, -distance
            case ast.Compare(a, [kind], [b]) as whole:
                gap = self.number(ast.unparse(a)) - self.number(ast.unparse(b))
                return self.number(ast.unparse(whole)), gap if isinstance(kind, ast.Gt | ast.GtE) else -gap


class Model:
    def __init__(self, cells, dt, smooth):
        self.cells, self.dt, self.smooth, self.draws = cells, dt, smooth, {}
        update, equations, self.threshold, reset = (
            re.sub(r"\b(randn?)\(\)|\bxi\w*", self.name_draw, text or "")
            for text in (cells.update, cells.equations, cells.threshold, cells.reset)
        )
        self.update, self.reset = (re.findall(r"(\w+) ([-+*]?)= ([^;\n]+)", text) for text in (update, reset))
        lines = re.findall(r"([\w/]+) += ([^:\n]+)(.*)", equations)
        self.rates = {name[1:-3]: text for name, text, _ in lines if "/" in name}
        self.subexpressions = {name: text for name, text, _ in lines if "/" not in name}
        self.held = [name[1:-3] for name, _, flags in lines if "unless" in flags and np.any(cells.refractory)]
        self.once = [name for name, _, flags in lines if "constant over dt" in flags]
        self.variables = [*dict.fromkeys([*self.rates, *cells.initial])]

    def name_draw(self, match):
        name = f"draw{len(self.draws)}" if match[1] else match[0]
        self.draws[name] = match[1] or "randn"
        return name

    def spike(self, holds, distance):
        return holds + (self.smooth(distance) - jax.lax.stop_gradient(self.smooth(distance)))

    def run(self, statements, names, asleep):
        for name, operator, text in statements:
            text = f"{name} {operator} ({text})" if operator else text
            value = self.spike(*names.condition(text)) if name == "spike" else names.number(text)
            names = names | {name: jnp.where(asleep, names[name], value) if name in self.held else value}
        return names

    def integrate(self, names, asleep):
        dt, noises = self.dt, [name for name in self.draws if name.startswith("xi")]
        x = jnp.stack([names[name] for name in self.rates], -1)

        def f(x, later=0, noise=1):
            at = (
                names | dict(zip(self.rates, jnp.moveaxis(x, -1, 0), strict=True)) | {"t": names["t"] + later}
            )
            at = at | {xi: noise * names[xi] / np.sqrt(dt) for xi in noises}
            awake = [
                jnp.where(asleep & (name in self.held), 0, at.number(f)) for name, f in self.rates.items()
            ]
            return jnp.stack(awake, -1)

        def jacobian():
            return jnp.stack([jax.jvp(f, [x], [0 * x + unit])[1] for unit in np.eye(len(self.rates))], -1)

        match self.cells.chosen_method:
            case "euler":
                slope = f(x)
            case "rk2":
                slope = f(x + dt / 2 * f(x), dt / 2)
            case "rk4":
                second = f(x + dt / 2 * f(x), dt / 2)
                third = f(x + dt / 2 * second, dt / 2)
                slope = (f(x) + 2 * second + 2 * third + f(x + dt * third, dt)) / 6
            case "heun":
                diffusion = f(x) - f(x, noise=0)
                later = f(x + dt * diffusion, dt) - f(x + dt * diffusion, dt, noise=0)
                slope = f(x, noise=0) + (diffusion + later) / 2
            case "exponential_euler":
                slope = f(x) * FUNCTIONS["exprel"](dt * jnp.diagonal(jacobian(), 0, -2, -1))
            case "exact":  # (exp(A dt) - 1) / (A dt) times the rates, by its series
                a, first = jacobian() * dt, f(x)
                term = lambda slope, order: (first + (a @ slope[..., None])[..., 0] / order, None)  # noqa: E731
                slope = jax.lax.scan(term, first, np.arange(30.0, 1, -1))[0]
        return names | dict(zip(self.rates, jnp.moveaxis(x + dt * slope, -1, 0), strict=True))

    def fire(self, values):
        """The step up to the threshold. Return the names, what is sent, who fired, and who is refractory."""
        names, rule = Names(self, values), self.cells.refractory
        if isinstance(rule, str) and ">" in rule:
            asleep = ~names["not_refractory"] & names.number(rule)
        else:
            period = names.number(rule) if isinstance(rule, str) else 0 if rule is None else rule
            since, period = (jnp.floor(x / self.dt + 1e-3) for x in (names["t"] - names["lastspike"], period))
            asleep = since < period
        # As Brian2's run_regularly, the update sees whether the last step ended refractory.
        names = names | {name: names[name] for name in self.once}
        names = self.run(self.update, names, ~names["not_refractory"]) | {"not_refractory": ~asleep}
        names = self.integrate(names, asleep) if self.rates else names
        if not self.threshold:
            return (
                names,
                names[self.cells.sends or ("spike" if "spike" in names else "v")],
                asleep & False,
                asleep,
            )
        holds, distance = names.condition(self.threshold)
        sent = names[self.cells.sends] if self.cells.sends else ~asleep * self.spike(holds, distance)
        return names, sent, holds & ~asleep, asleep

    def finish(self, names, fired, asleep, jumps):
        for name, jump in jumps.items():
            names = names | {name: names[name] + jnp.where((asleep | fired) & (name in self.held), 0, jump)}
        names = names | {"lastspike": jnp.where(fired, names["t"], names["lastspike"])}
        after = self.run(self.reset, names, False)
        state = {name: jnp.where(fired, after[name], names[name]) for name in self.variables}
        return state | {"lastspike": names["lastspike"], "not_refractory": ~(asleep | fired)}


class Synapses:
    """A rule with one summed line, or with `on_pre` and equations that are linear and uncoupled, synapse by synapse."""

    def __init__(self, edge, dt):
        self.edge, self.rule, self.dt = edge, edge.plasticity, dt
        pattern = (
            edge.weights if sparse.issparse(edge.weights) else sparse.coo_array(np.ones(edge.weights.shape))
        )
        self.pre, self.post = pattern.tocoo().coords
        self.delays = np.rint(np.broadcast_to(edge.delays, edge.values.shape).ravel() / dt).astype(int)
        lines = re.findall(r"([\w/]+) += ([^;\n]+)", self.rule.equations)
        self.rates = {name[1:-3]: text for name, text in lines if "/" in name}
        self.subexpressions = {name: text for name, text in lines if "/" not in name}
        self.summed = {name: text[:-8] for name, text in lines if text.endswith("(summed)")}
        self.statements = re.findall(r"(\w+) ([-+*]?)= ([^;\n]+)", self.rule.on_pre)
        (written,) = (name for name, *_ in (*lines, *self.statements) if name.endswith("_post"))
        self.written, self.receptor = written, edge.receptor if written == "receptor_post" else written[:-5]

    def names(self, weights, others):
        own = {name: x.ravel() for name, x in self.rule.parameters.items()}
        return Names(self, {"w": weights.ravel(), "sent_pre": 1, self.written: 0, **own, **others})

    def by_target(self, terms):
        return terms @ np.eye(self.edge.weights.shape[1])[self.post]

    def sums(self, weights, states, t):
        ends = ("pre", self.edge.source, self.pre), ("post", self.edge.target, self.post)
        read = {
            f"{key}_{side}": x[:, places] for side, name, places in ends for key, x in states[name].items()
        }
        return self.by_target(self.names(weights, read | {"t": t}).number(self.summed[self.written]))

    def transmit(self, weights, state, past):
        """Return what arrives, and the next step's state. Both are linear in the spike, between 0 and 1."""
        spikes, after = jnp.stack(past, -1)[:, self.pre, self.delays], self.names(weights, state)
        for name, operator, text in self.statements:
            after = after | {name: after.number(f"{name} {operator} ({text})" if operator else text)}
        state = {name: x + spikes * (after[name] - x) for name, x in state.items()}
        for name, text in self.rates.items():
            rate, more = (self.names(weights, {name: x}).number(text) for x in (0, 1))
            rest = rate / (rate - more)
            state[name] = rest + (state[name] - rest) * np.exp((more - rate) * self.dt)
        return self.by_target(spikes * after[self.written]), state


def recorded_draws(name, model, shape, seed):
    """A population's random numbers go by its name and their order, so one that only draws gets the same."""
    if not model.draws:
        return {}
    update = "\n".join(f"d_{key} = {kind}()" for key, kind in model.draws.items())
    network = es.Network(
        {"clock": es.Input(1), name: es.Neurons(model.cells.size, update=update)}, output=name
    )
    record = [f"{name}.d_{key}" for key in model.draws]
    traces = es.simulate(network, np.zeros((*shape, 1)), record=record, seed=seed, dtype="float64").traces
    return {key: traces[probe].swapaxes(0, 1) for key, probe in zip(model.draws, record, strict=True)}


def labels(network):
    pairs = [f"{edge.source}->{edge.target}" for edge in network.projections]
    return [pair + f"#{pairs[: k + 1].count(pair)}" * (pair in pairs[:k]) for k, pair in enumerate(pairs)]


def differentiable(network, inputs):
    """All that has a gradient, under the names that `es.vjp` gives it."""
    found = {network.inputs[0]: inputs.astype(float)}
    for label, edge in zip(labels(network), network.projections, strict=True):
        found[label] = edge.values.astype(float)
        if edge.bias is not None:
            found[f"{label}.bias"] = np.broadcast_to(edge.bias, edge.weights.shape[1]).astype(float)
    for name, cells in network.populations.items():
        found |= {f"{name}.{key}": np.broadcast_to(x, cells.size) for key, x in cells.parameters.items()}
    return found


def run(network, values, smooth=SMOOTH["arctan"], seed=0):
    """Return the output, ``[batch, steps, neurons]``. The slope of `smooth` is the surrogate."""
    (source,), dt = network.inputs, network.dt
    batch, steps, _ = values[source].shape
    models = {name: Model(cells, dt, smooth) for name, cells in network.populations.items() if name != source}
    edges = dict(zip(labels(network), network.projections, strict=True))
    rules = {label: Synapses(edge, dt) for label, edge in edges.items() if edge.plasticity}
    receptors = {label: rules.get(label, edge).receptor for label, edge in edges.items()}
    order = TopologicalSorter({name: [] for name in models})
    for label, edge in edges.items():
        waits = edge.source != source and not (label in rules and rules[label].summed)
        if waits and receptors[label] not in models[edge.target].variables and not edge.delays.all():
            order.add(edge.target, edge.source)
    order = list(order.static_order())

    def advance(carry, given):
        (states, synaptic, history), (t, frame, draws), halfway = carry, given, {}
        past, synaptic = {name: [frame, *rows] for name, rows in history.items()}, dict(synaptic)

        def delivered(label, edge):
            if label not in rules:
                return propagate(edge, values[label], past[edge.source], dt)
            if rules[label].summed:
                return rules[label].sums(values[label], states, t)
            total, synaptic[label] = rules[label].transmit(values[label], synaptic[label], past[edge.source])
            return total

        def arriving(name, jumps):
            sums = {}
            for label, edge in edges.items():
                if edge.target == name and (receptors[label] in models[name].variables) == jumps:
                    total = delivered(label, edge) + values.get(f"{label}.bias", 0)
                    sums[receptors[label]] = sums.get(receptors[label], 0) + total
            return sums

        for name in order:
            size = models[name].cells.size
            known = {key: values[f"{name}.{key}"] for key in models[name].cells.parameters}
            known |= {key: known.get(key, 0) + x for key, x in arriving(name, False).items()}
            known |= {"t": t, "dt": dt, "i": np.arange(size), "N": size, **states[name], **draws[name]}
            names, past[name][0], *flags = models[name].fire(known)
            halfway[name] = names, *flags
        states = {name: models[name].finish(*halfway[name], arriving(name, True)) for name in order}
        return (states, synaptic, {name: rows[:-1] for name, rows in past.items()}), past[network.output][0]

    zeros = {name: jnp.zeros((batch, cells.size)) for name, cells in network.populations.items()}
    states = {
        name: {key: zeros[name] + model.cells.initial.get(key, 0) for key in model.variables}
        | {"lastspike": zeros[name] - 1e7, "not_refractory": zeros[name] == 0}
        for name, model in models.items()
    }
    depth = max(round(float(edge.delays.max()) / dt) for edge in network.projections)
    draws = {name: recorded_draws(name, model, (batch, steps), seed) for name, model in models.items()}
    given = np.arange(steps) * dt, values[source].swapaxes(0, 1), draws
    synaptic = {
        label: {key: jnp.zeros((batch, one.pre.size)) + one.rule.initial.get(key, 0) for key in one.rates}
        for label, one in rules.items()
    }
    history = {name: [row] * depth for name, row in zeros.items()}
    return jax.lax.scan(advance, (states, synaptic, history), given)[1].swapaxes(0, 1)
