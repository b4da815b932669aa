"""Seeded random float networks that mix every option of the model, and input that makes them fire.

    network = random_network(seed)                          # any mixture of FEATURES
    network = random_network(seed, rate=False, conv=False)  # leave some out
    network = random_network(seed, only=["cycles", "delays"], dtype="float32")
    inputs = random_input(network, seed, batch=3, steps=60)

A feature that is allowed appears in some seeds, not in all. With none, the result is a chain of plain LIF
layers with dense weights. The first layer always spikes.
"""

import numpy as np
from scipy import sparse

import eventsnn as es

FEATURES = (
    # structure
    "cycles",  # recurrent projections; those to a current are delayed by a step even without "delays"
    "skips",  # further forward projections
    "shuffled",  # populations and projections declared in another order than the graph's
    "several_inputs",
    "real_input",  # an Input whose name starts with "analog"; random_input gives it real values
    "integrators",
    "rate",
    # projections
    "sparse",
    "repeats",  # several synapses on some pairs of a sparse matrix
    "conv",
    "delays",
    "synapse_delays",
    "jumps",  # receptor="v"
    "projection_biases",
    # neurons
    "currents",  # tau_syn > 0
    "receptors",  # several of them
    "equal_taus",  # tau_syn equal, or nearly equal, to tau_mem
    "no_leak",  # tau_mem=inf
    "resistance",
    "euler",
    "offsets",  # v_rest, v_threshold, v_reset and v_init other than the defaults
    "resets",  # "subtract", with or without v_drop, and "none"
    "inclusive",  # fire=">="
    "max_spikes",
    "refractory",
    "adaptation",
    "v_min",
    "per_neuron",  # arrays as parameters, with a tau_syn of 0 or a tau_mem of inf for only some neurons
    "dt",  # a step other than 1 ms
)
INPUT_RATE = 0.3


def random_network(seed, *, only=FEATURES, dtype="float64", **switches):
    """Return a network of 2 to 4 small layers, with the features in `only` less those switched off."""
    if unknown := (set(only) | set(switches)) - set(FEATURES):
        raise TypeError(f"Unknown features {sorted(unknown)}. Choose from {FEATURES}.")
    allowed = {name for name in FEATURES if switches.get(name, name in only)}
    return _Builder(np.random.default_rng(seed), allowed, np.dtype(dtype)).network()


def random_input(network, seed=0, *, batch=3, steps=60, counts=True):
    """Return dense ``[batch, steps, n]`` input, or a dictionary of it if there are several Inputs.

    ``batch=None`` leaves the batch axis out. ``counts=False`` keeps spike counts to 0 and 1.
    """
    random, inputs = np.random.default_rng([seed, 1]), {}
    for name in network.inputs:
        shape = (*([] if batch is None else [batch]), steps, network.populations[name].size)
        values = np.minimum(random.poisson(INPUT_RATE, shape), 3 if counts else 1)
        real = (values * random.normal(1, 0.7, shape)).astype(np.float32)
        inputs[name] = real if name.startswith("analog") else values.astype(np.int32)
    return inputs if len(inputs) > 1 else inputs[network.inputs[0]]


class _Builder:
    def __init__(self, random, allowed, dtype):
        self.random, self.allowed, self.dtype = random, allowed, dtype
        self.dt = float(random.choice([0.1, 0.25, 2.0])) if self.use("dt") else 1.0
        self.populations, self.projections = {}, []

    def use(self, feature, chance=0.4):
        return self.random.random() < chance and feature in self.allowed

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def network(self):
        for name in ["input", *["input2"] * self.use("several_inputs", 0.25)]:
            name = name.replace("input", "analog") if self.use("real_input", 0.25) else name
            self.populations[name] = es.Input(self.pick([9, 12, 18]))
        inputs, layers = list(self.populations), [f"layer{k}" for k in range(self.random.integers(2, 5))]

        for k, (source, name) in enumerate(zip([inputs[0], *layers], layers, strict=False)):
            conv = self.conv(self.populations[source].size) if self.use("conv", 0.2) else None
            size = conv.shape[1] if conv else int(self.random.integers(4, 21))
            if k and self.use("rate", 0.15):
                activation = self.pick(["linear", "relu", "sigmoid", "tanh", "softmax"])
                self.populations[name] = es.Rate(size, activation, self.values(size, 0, 0.3))
            else:
                self.populations[name] = self.lif(size, spiking=not (k and self.use("integrators", 0.25)))
            self.connect(source, name, 1.3, conv=conv)
        for source in inputs[1:]:
            self.connect(source, self.pick(layers), 0.5)
        for k, target in enumerate(layers):
            if self.use("skips", 0.5):
                self.connect(self.pick(inputs + layers[:k]), target, self.pick([0.4, -0.25]))
            if self.use("cycles", 0.5):
                self.connect(self.pick(layers[k:]), target, self.pick([0.15, -0.25]), backward=True)

        names, projections = list(self.populations), self.projections
        if self.use("shuffled"):
            names = [names[k] for k in self.random.permutation(len(names))]
            projections = [projections[k] for k in self.random.permutation(len(projections))]
        populations = {name: self.populations[name].for_step(self.dt) for name in names}
        return es.Network(populations, projections, dt=self.dt, output=layers[-1])

    def values(self, size, low, high, special=None):
        """One number or one a neuron, of which some may take the `special` value."""
        if not self.use("per_neuron", 0.3):
            return self.random.uniform(low, high)
        values = self.random.uniform(low, high, size)
        if special is not None and self.random.random() < 0.5:
            values = np.where(self.random.random(size) < 0.4, special, values)
        return values

    def lif(self, size, spiking):
        dt, p = self.dt, {"method": "euler" if self.use("euler", 0.3) else "exact"}
        if self.use("resistance"):
            p |= {"resistance": self.values(size, 0.5, 3), "tau_mem": self.values(size, 4 * dt, 15 * dt)}
        elif spiking and self.use("no_leak", 0.25):
            p["tau_mem"] = self.values(size, 4 * dt, 15 * dt, np.inf) if self.use("per_neuron") else np.inf
        else:
            p["tau_mem"] = self.values(size, 4 * dt, 15 * dt)

        def tau_syn():
            if not self.use("currents", 0.6):
                return 0.0
            if self.use("equal_taus", 0.25) and np.isfinite(p["tau_mem"]).all():
                return p["tau_mem"] * (1 + self.pick([0, 1e-12, -1e-9, 1e-6, 1e-3]))
            return self.values(size, 1.5 * dt, 6 * dt, 0.0)

        p["tau_syn"] = tuple(tau_syn() for _ in range(self.pick([2, 3]) if self.use("receptors") else 1))
        rest, threshold = 0.0, 1.0
        if self.use("offsets"):
            rest = self.pick([0.0, -0.5, -60.0] if spiking else [0.0, 0.2])
            threshold = rest + self.values(size, 0.8, 1.2)
            p |= {"v_rest": rest + self.values(size, -0.1, 0.1), "v_init": rest + self.values(size, 0, 0.7)}
            p["v_reset"] = rest + self.values(size, -0.3, 0.3)
        # Bias alone takes a neuron about half way to its threshold, so deep layers fire too.
        p["bias"] = self.values(size, 0.3, 0.6) / np.mean(p.get("resistance", self.memory(p["tau_mem"])))
        if self.use("v_min", 0.3):
            p["v_min"] = rest + self.values(size, -0.1, 0.3)
        if not spiking:
            return es.LIF(size, v_threshold=None, **p)

        if self.use("max_spikes", 0.2):
            p |= {"reset": "subtract", "max_spikes": self.pick([2, 3, 7])}
            p["v_drop"] = self.values(size, 0.05, 0.3)
        elif self.use("resets", 0.5):
            p["reset"] = self.pick(["subtract", "subtract", "none"])
            if p["reset"] == "subtract" and self.random.random() < 0.5:
                p["v_drop"] = self.values(size, 0.4, 1.2)
        if self.use("inclusive", 0.3):
            p["fire"] = ">="
        if self.use("refractory"):
            whole = self.random.random() < 0.5
            p["refractory"] = self.pick([1, 2, 3]) * dt if whole else self.values(size, 0, 4 * dt, 0.0)
        if self.use("adaptation", 0.3):
            p["adaptation"] = self.values(size, 0.05, 0.3, 0.0)
            p["tau_adapt"] = self.values(size, 3 * dt, 30 * dt)
        return es.LIF(size, v_threshold=threshold, **p)

    def memory(self, tau):
        """Roughly how many steps a variable sums its input over."""
        return np.mean(np.minimum(np.asarray(tau) / self.dt + 1, 16))

    def conv(self, size):
        shapes = [(h, size // (h * c), c) for c in (1, 2) for h in (2, 3) if size % (h * c) == 0]
        if not (shapes := [shape for shape in shapes if shape[1] >= 2]):
            return None
        shape = self.pick(shapes)
        groups = self.pick([1, shape[2]])
        kernel = np.ones((2, 2, shape[2] // groups, 2))
        return es.Conv(kernel, shape, stride=self.pick([1, 2]), padding=self.pick([0, 1]), groups=groups)

    def connect(self, source, target, drive, *, conv=None, backward=False):
        """Add synapses that move the target's voltage by about `drive`, where 1 reaches the threshold."""
        random, dt = self.random, self.dt
        sender, cells = self.populations[source], self.populations[target]
        receptor, gain = 0, 2.0
        if isinstance(cells, es.LIF):
            receptor = "v" if self.use("jumps", 0.25) else int(random.integers(len(cells.tau_syn)))
            gain = self.memory(cells.tau_mem)
            if receptor != "v":
                gain = gain if cells.resistance is None else np.mean(cells.resistance)
                gain *= self.memory(cells.tau_syn[receptor])
        if isinstance(sender, es.Input):
            activity = INPUT_RATE
        elif isinstance(sender, es.Rate):
            activity = 1 / sender.size if sender.activation == "softmax" else 0.7
        else:
            activity = 1.5 if not sender.spiking else 0.8 if sender.reset == "none" else 0.15
            activity *= 3 if sender.max_spikes > 1 else 1

        shape = conv.kernel.shape if conv else (sender.size, cells.size)
        density = 0.4 if not conv and self.use("sparse") else 1.0
        mean = drive / (gain * activity * density * np.prod(shape[:-1]))
        weights = (mean * random.normal(1, 1.5, shape) * (random.random(shape) < density)).astype(self.dtype)
        least = int(backward and receptor != "v")
        steps = least
        if not conv and self.use("synapse_delays", 0.25):
            steps = random.integers(least, 6, shape)
        elif self.use("delays"):
            steps = random.integers(1, 6)
        delay = steps * dt + (steps > 0) * self.pick([0, 0, -0.3, 0.3]) * dt
        bias = self.values(cells.size, -0.1, 0.2) / gain if self.use("projection_biases", 0.3) else None
        if conv:
            weights = conv.replace(kernel=weights)
        elif density < 1:
            weights = sparse.csr_array(weights)
            if "repeats" in self.allowed:
                weights, delay = self.repeated(weights.tocoo(), delay)
        self.projections.append(
            es.Projection(source, target, weights, delay=delay, receptor=receptor, bias=bias)
        )

    def repeated(self, weights, delay):
        """In two of three cases, share each weight among up to three synapses, with delays from other pairs."""
        random = self.random.spawn(1)[0]  # The rest of the network is the same with and without repeats.
        if random.random() < 1 / 3:
            return weights, delay
        counts = random.integers(1, 4, weights.nnz)
        chosen = random.permutation(np.repeat(np.arange(weights.nnz), counts))
        values = (weights.data / counts)[chosen] * random.uniform(0.5, 1.5, chosen.size)
        places = weights.row[chosen], weights.col[chosen]
        repeated = sparse.coo_array((values.astype(self.dtype), places), shape=weights.shape)
        return repeated, random.choice(delay.ravel(), chosen.size) if np.ndim(delay) else delay
