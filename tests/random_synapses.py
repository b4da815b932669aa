"""Seeded small networks with random synapse models, which are stable and fire.

    network = random_synapses(seed)                       # any mixture of FEATURES
    network = random_synapses(seed, summed=False)         # leave some out
    inputs = random_events(network, seed, batch=2)

Spikes are frequent, so that many arrive together, and with their target's.
"""

import numpy as np
from random_equations import _Choices
from scipy import sparse

import eventsnn as es

FEATURES = (
    # structure
    "lif",
    "currents",  # receptors that are inputs
    "recurrent",
    "static",  # projections beside the plastic ones
    "counts",  # several spikes in a step
    "dense",  # else sparse, with repeated pairs
    "synapse_delays",
    "delays",
    # rules
    "per_synapse",  # parameters and initial values
    "short_term",
    "nearest",  # traces that both pathways write
    "coupled",  # event-driven equations
    "clock_driven",
    "noise",
    "rand",
    "indices",
    "time",
    "linked",
    "reads",  # of the neurons' state
    "writes",  # to it, other than the transmission
    "summed",
)
DT = 0.5


def random_synapses(seed, *, only=FEATURES, **switches):
    if unknown := (set(only) | set(switches)) - set(FEATURES):
        raise TypeError(f"Unknown features {sorted(unknown)}. Choose from {FEATURES}.")
    allowed = {name for name in FEATURES if switches.get(name, name in only)}
    return _Circuit(np.random.default_rng(seed), allowed).build()


def random_events(network, seed, batch=2, steps=60):
    random = np.random.default_rng(seed)
    events = {
        name: random.random((batch, steps, network.populations[name].size)) < 0.25 for name in network.inputs
    }
    graded = {
        "counts": lambda shape: random.integers(1, 4, shape),
        "reward": lambda shape: random.normal(size=shape),
    }
    return {name: x * graded[name](x.shape) if name in graded else x for name, x in events.items()}


class _Circuit(_Choices):
    def build(self):
        first = "counts" if self.use("counts", 0.25) else "input"
        self.populations = {first: es.Input(6), "a": self.cells(5), "b": self.cells(4)}
        ends = [(first, "a"), ("a", "b")]
        ends += [self.pick([("a", "a"), ("b", "a"), ("b", "b")])] * self.use("recurrent", 0.6)
        projections = [
            self.projection(*pair, plastic=k != 1 or not self.use("static")) for k, pair in enumerate(ends)
        ]
        if self.use("static", 0.5):
            projections.append(self.projection(first, self.pick(["a", "b"]), plastic=False))
        return es.Network(self.populations, projections, dt=DT)

    def cells(self, size):
        bias, refractory = self.random.uniform(1, 1.6, size), self.pick([0, 1.5])
        if self.use("lif"):
            several = {"reset": "subtract", "v_drop": 0.2, "max_spikes": 3} if self.use("counts") else {}
            return es.LIF(
                size, tau_mem=4, tau_syn=2, resistance=1, bias=bias, refractory=refractory, **several
            )
        return es.Neurons(
            size,
            "dv/dt = (g + I - v) / 4 : 1 (unless refractory); dg/dt = -g / 2; du/dt = (v - u) / 5; excess = v - I0 * u",
            threshold="v > 1",
            reset="v = 0; u += 0.1",
            refractory=refractory,
            parameters={"I": bias, "I0": self.random.uniform(0, 1, size)},
            method="euler",
        )

    def projection(self, source, target, plastic):
        random, cells = self.random, self.populations[target]
        shape = self.populations[source].size, cells.size
        if self.use("dense"):
            weights = random.uniform(0, 0.3, shape) * (random.random(shape) < 0.8)
        else:
            pairs = random.integers(shape, size=(20, 2)).T
            weights = sparse.coo_array((random.uniform(0, 0.3, 20), tuple(pairs)), shape=shape)
        each = (20,) if sparse.issparse(weights) else shape
        lif, early = isinstance(cells, es.LIF), self.use("currents")
        receptor = (0 if lif else "I") if early else "v" if lif else self.pick(["v", "g"])
        least = int(early and source >= target and source in "ab")
        steps = random.integers(least, 4, each) if self.use("synapse_delays", 0.6) else least
        steps += self.use("delays") * 2
        rule = _Rule(self, each, source, target, early).build() if plastic else None
        return es.Projection(source, target, weights, delay=steps * DT, receptor=receptor, plasticity=rule)


class _Rule(_Choices):
    def __init__(self, circuit, each, source, target, early):
        super().__init__(circuit.random, circuit.allowed)
        self.populations, self.each, self.early, self.recurrent = (
            circuit.populations,
            each,
            early,
            source == target,
        )
        self.source, self.target = self.populations[source], self.populations[target]
        self.lines, self.parameters, self.initial, self.options = [], {}, {}, {}

    def values(self, low, high):
        return self.random.uniform(low, high, self.each if self.use("per_synapse", 0.15) else None)

    def parameter(self, name, low, high):
        self.parameters[name] = self.values(low, high)
        return name

    def trace(self, name, rest=""):
        self.lines.append(f"d{name}/dt = ({rest} - {name}) / {self.parameter(f'tau_{name}', 2, 9)}")
        self.initial[name] = self.values(0, 0.5)

    def neuron(self, side):
        """Something to read of one of the neurons."""
        cells = self.source if side == "pre" else self.target
        if isinstance(cells, es.Input):
            return "0.5"
        return (
            f"{self.pick(['v', 'bias'] if isinstance(cells, es.LIF) else ['v', 'u', 'excess', 'I0'])}_{side}"
        )

    def build(self):
        self.trace("x")
        self.trace("y")
        pre, post = ["x += sent_pre"], ["y += sent_post"]
        losses, gains = ["y"], ["x"]
        if self.use("nearest"):
            pre.append("y *= 0.5")
            post.append("x = 0.1")
        if self.use("coupled", 0.2):
            self.lines.append("dz/dt = (x - z) / 15")
            gains.append("z")
        if self.use("rand", 0.2):
            losses.append("rand()")
            gains.append("int(randn() > 0)")
        if self.use("indices", 0.2):
            gains.append("(i + 2 * j + N_incoming - N_outgoing + N_pre) / N")
        if self.use("time", 0.2):
            self.lines.append("last : 1")
            pre.append("last = t")
            gains.append("exp((last - t) / (10 * dt))")
        if self.use("linked", 0.2):
            self.populations["reward"], self.options["linked"] = es.Input(1), {"r": "reward"}
            self.pick([losses, gains]).append("r")
        if self.use("reads"):
            losses.append(self.neuron("post" if self.early else self.pick(["pre", "post"])))
            gains.append(self.neuron(self.pick(["pre", "post"])))
        if self.use("clock_driven"):
            self.clock_driven(pre, post, gains)
        if self.use("writes"):
            self.writes(pre, post)
        pre.append(f"w = clip(w - {self.parameter('eta', 0.005, 0.02)} * ({' + '.join(losses)}), 0, 0.4)")
        self.lines.append(f"gain = 0.03 * ({' + '.join(gains)})")
        post.append("w += gain * (0.4 - w)")
        sent = "receptor_post += w * sent_pre"
        if self.use("short_term"):
            self.trace("q", "1")
            sent = f"used = {self.parameter('U', 0.2, 0.6)} * q; q -= used; receptor_post += 3 * w * used"
        pre.append(sent)
        if self.use("summed", 0.25):
            self.summed(pre)
        pre, post = ("\n".join(self.random.permutation(lines)) for lines in (pre, post))
        numbers = {"parameters": self.parameters, "initial": self.initial}
        return es.Plasticity("\n".join(self.lines), on_pre=pre, on_post=post, **numbers, **self.options)

    def clock_driven(self, pre, post, gains):
        method = self.options["method"] = self.pick(
            ["exact", "euler", "rk2", "rk4", "exponential_euler", "heun"]
        )
        terms = [f"-c / {self.parameter('tau_c', 3, 8)}"]
        terms += ["0.1 * (1 - c) * s"] * (method != "exact")
        terms += ["0.1 * xi"] * (method in ("euler", "heun") and self.use("noise", 0.7))
        terms += [f"0.1 * {self.neuron(self.pick(['pre', 'post']))}"] * self.use("reads", 0.5)
        terms += ["0.1 * r"] * ("linked" in self.options)
        self.lines += [
            f"dc/dt = {' + '.join(terms)} : 1 (clock-driven)",
            "ds/dt = (c - s) / 4 : 1 (clock-driven)",
        ]
        self.lines += ["dw/dt = 0.002 * s - w / 300"] * self.pick([0, 1])
        pre.append("c += 0.2")
        post.append("s *= 0.9")
        gains.append("c")

    def writes(self, pre, post):
        post.append(self.pick(["v_post -= 0.05", "v_post *= 0.9"] if isinstance(self.target, es.LIF) else
                              ["u_post += 0.05", "g_post = 0.5 * g_post - 0.1 * w", "v_post -= 0.05"]))  # fmt: skip
        if not self.early:
            to_source = not isinstance(self.source, es.Input) and not self.recurrent
            pre.append(self.pick(["v_post += 0.2 * w * (1.5 - v_post)", *["v_pre -= 0.1 * w"] * to_source]))

    def summed(self, pre):
        # A LIF's current has no name but that of the projection's receptor.
        name = "I_post" if isinstance(self.target, es.Neurons) else "receptor_post" if self.early else None
        if name:
            self.lines += [
                f"{name} = 0.3 * w * (h + {self.neuron('pre')} - v_post) (summed)",
                "dh/dt = -h / 3",
            ]
            pre.append("h += 0.5")
