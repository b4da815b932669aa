"""eventsnn's default network, loss and optimiser in snnTorch and in SpikingJelly, on the CPU, time first.

Both products lie outside the time loop. What else is fastest depends on the machine, so `fastest` tries it.
"""

import os
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from gpu_peers import CHUNK, DECAY
from timing import race

# snnTorch's neuron keeps its state, and each kind of state compiles anew. Past the limit it would run uncompiled.
torch._dynamo.config.recompile_limit = 64


def snntorch_neurons():
    import snntorch

    leaky = snntorch.Leaky(beta=DECAY, reset_mechanism="zero")

    def advance(currents, v):
        sent = []
        for current in currents.unbind():
            fired, v = leaky(current, v)
            sent.append(fired)
        return torch.stack(sent), v

    return advance


def spikingjelly_neurons():
    from spikingjelly.activation_based import functional, surrogate

    arctan = surrogate.ATan()

    def advance(currents, v):
        # What LIFNode runs in multi-step mode, with the state in the open, so that chunks can be compiled.
        return functional.lif_multi_step(currents, v, 1 / (1 - DECAY), False, 1.0, 0.0, arctan, True)[:2]

    return advance


LIBRARIES = {"snnTorch": snntorch_neurons, "SpikingJelly": spikingjelly_neurons}


@cache
def neurons(library, compiled):
    return torch.compile(LIBRARIES[library](), dynamic=False) if compiled else LIBRARIES[library]()


@dataclass(frozen=True)
class Peer:
    """One way to write the network. Weights are `[source, target]`, and a batch is spikes and labels."""

    library: str
    onednn: bool = False
    threads: int = os.cpu_count()
    compiled: bool = False

    def product(self, x, weights, bias):
        if not self.onednn:
            return torch.nn.functional.linear(x, weights, bias)
        # A 1 x 1 convolution goes to oneDNN, which on AMD processors is twice as fast as PyTorch's BLAS.
        y = torch.nn.functional.conv2d(x[:, None].permute(0, 3, 1, 2), weights[:, :, None, None], bias)
        return y.permute(0, 2, 3, 1).squeeze(1)

    def forward(self, parameters, spikes):
        """Return the hidden layer's spikes, in chunks of steps, and the scores."""
        w1, b1, w2, b2 = parameters
        advance, steps = neurons(self.library, self.compiled), len(spikes)
        currents, length = self.product(spikes, w1, b1), CHUNK if self.compiled else steps
        # The mean of a leaky integrator is a weighted sum of its input, so the second product shrinks to one step's.
        tail = (1 - DECAY ** torch.arange(steps, 0, -1)) / (1 - DECAY) / steps
        v, chunks, heard = torch.zeros_like(currents[0], requires_grad=currents.requires_grad), [], 0
        for part, shares in zip(currents.split(length), tail.split(length), strict=True):
            fired, v = advance(part, v)
            chunks.append(fired)
            heard = heard + torch.tensordot(shares, fired, 1)
        return chunks, torch.nn.functional.linear(heard, w2, b2 * tail.sum())

    def train(self, weights, batches):
        torch.set_num_threads(self.threads)
        parameters = [value.requires_grad_() for value in _parameters(weights)]
        optimizer = torch.optim.Adam(parameters, 3e-3, fused=True)
        for spikes, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(self.forward(parameters, spikes)[1], labels).backward()
            optimizer.step()

    def infer(self, weights, batches):
        """Return the last batch's result of `forward`."""
        torch.set_num_threads(self.threads)
        parameters = _parameters(weights)
        with torch.inference_mode():
            for spikes, _ in batches:
                result = self.forward(parameters, spikes)
        return result


def _parameters(weights):
    return [value for w in weights for value in (torch.tensor(w.T.copy()), torch.zeros(w.shape[1]))]


def shared(batches):
    """Return JAX's batches as PyTorch's, in the same memory."""
    return [(torch.from_dlpack(spikes), torch.from_dlpack(labels).long()) for spikes, labels in batches]


def fastest(library, work, weights, batches):
    """Change one choice at a time, and keep the change if `work`, a method of `Peer`, gets faster."""
    best = Peer(library)
    for change in ({"onednn": True}, {"threads": 1}, {"compiled": True}):
        peers = best, replace(best, **change)
        times = race({peer: partial(work, peer, weights, batches[:2]) for peer in peers}, rounds=4)
        best = min(peers, key=times.get)
    return best
