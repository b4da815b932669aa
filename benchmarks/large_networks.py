"""The networks of `recurrent.py`, whose arrays every simulator is given. Voltages are in mV, and times in ms."""

from dataclasses import dataclass

import numpy as np

import eventsnn as es

DT = 0.1
EXCITATION, INHIBITION = 1.62, -9.0
BRUNEL_JUMP, BRUNEL_BALANCE, BRUNEL_DELAY, BRUNEL_RATE = 0.1, 5, 1.5, 20
KICK, KICK_RATE = 80.0, 0.1


@dataclass(frozen=True)
class Model:
    """The first four fifths of the neurons excite, and the others inhibit."""

    title: str
    kind: str
    size: int
    seconds: float
    peer_seconds: float

    @property
    def v_rest(self):
        return {"cuba": -49.0, "quiet": -60.0, "brunel": 0.0}[self.kind]

    def v_init(self):
        spread = np.random.default_rng(0).random(self.size)
        return {"cuba": -60 + 10 * spread, "quiet": -60.0, "brunel": 20 * spread}[self.kind]

    def synapses(self, dtype):
        """Return the excitatory and the inhibitory weights."""
        n, split = self.size, self.size * 4 // 5
        weights = (EXCITATION, INHIBITION)
        if self.kind == "brunel":
            weights = (BRUNEL_JUMP, -BRUNEL_BALANCE * BRUNEL_JUMP)
        found = []
        for part, weight in zip((range(split), range(split, n)), weights, strict=True):
            rule, amount = {
                "cuba": (es.connect.random, 80 / n),
                "brunel": (es.connect.fixed_in_degree, len(part) // 10),
                "quiet": (es.connect.fixed_out_degree, 100),
            }[self.kind]
            found.append(rule(n, n, amount, seed=0, weight=weight, part=part, dtype=dtype).weights)
        return found

    def kicks(self, seconds):
        """The quiet network's input. A shorter run gets the start of a longer one's."""
        steps = round(seconds * 1000 / DT)
        counts = np.random.default_rng(1).poisson(self.size * KICK_RATE * DT / 1000, steps)
        neurons = np.random.default_rng(2).integers(0, self.size, counts.sum())
        step, neuron = np.divmod(
            np.unique(np.repeat(np.arange(steps), counts) * self.size + neurons), self.size
        )
        return es.Spikes(step=step, neuron=neuron, shape=(steps, self.size))

    def network(self, dtype):
        synapses, common = self.synapses(dtype), {"tau_mem": 20, "resistance": 1, "v_init": self.v_init()}
        if self.kind == "brunel":
            cells = es.LIF(self.size, **common, v_threshold=20, v_reset=10, refractory=2)
            loops = [es.Projection("cells", "cells", w, delay=BRUNEL_DELAY, receptor="v") for w in synapses]
            noise = es.Background("cells", BRUNEL_RATE, BRUNEL_JUMP, sources=1000, receptor="v")
            return es.Network({"cells": cells}, loops, background=[noise], dt=DT)
        cells = es.LIF(
            self.size,
            **common,
            tau_syn=(5, 10),
            v_rest=self.v_rest,
            v_threshold=-50,
            v_reset=-60,
            refractory=5,
        )
        loops = [es.Projection("cells", "cells", w, delay=DT, receptor=k) for k, w in enumerate(synapses)]
        if self.kind == "cuba":
            return es.Network({"cells": cells}, loops, dt=DT)
        drive = es.Projection(
            "drive", "cells", es.connect.one_to_one(self.size, weight=KICK, dtype=dtype).weights, delay=DT
        )
        return es.Network({"drive": es.Input(self.size), "cells": cells}, [drive, *loops], dt=DT)

    def drive(self, seconds):
        """Arguments for `es.simulate`."""
        return (
            {"inputs": self.kicks(seconds)} if self.kind == "quiet" else {"steps": round(seconds * 1000 / DT)}
        )


MODELS = {
    "cuba": Model("CUBA, 4,000 neurons, 2% connected", "cuba", 4000, 5, 5),
    "cuba-small": Model("CUBA, 333 neurons, 80 synapses each", "cuba", 333, 20, 20),
    "cuba-medium": Model("CUBA, 25,000 neurons, 80 synapses each", "cuba", 25_000, 2, 2),
    "cuba-large": Model("CUBA, 100,000 neurons, 80 synapses each", "cuba", 100_000, 0.5, 0.5),
    "brunel": Model("Brunel, 12,500 neurons, 15.6 million synapses", "brunel", 12_500, 0.5, 0.5),
    "brunel-small": Model("Brunel, 1,111 neurons", "brunel", 1111, 2, 2),
    "quiet": Model("quiet, 10^6 neurons, 10^8 synapses", "quiet", 10**6, 5, 0.2),
}
