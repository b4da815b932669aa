"""Load our NIR export in snnTorch and in Norse, and compare every output spike in float64: make check-pytorch."""

import sys
import tempfile
from importlib.metadata import version

import nir
import norse.torch
import numpy as np
import torch
from snntorch import import_nir

import eventsnn as es

DT = 0.1  # snnTorch's importer knows no other
SAMPLES, STEPS = 8, 300
IMPORTERS = {
    "snntorch": import_nir.import_from_nir,
    "norse": lambda graph: norse.torch.from_nir(graph, dt=DT / 1000),
}


def layers(recurrent=False, **neuron):
    random = np.random.default_rng(0)
    cells = {
        name: es.LIF(size, tau_mem=2, method="euler", **neuron)
        for name, size in (("hidden", 40), ("out", 10))
    }
    scale = 0.3 if "tau_syn" in neuron else 1

    def drawn(mean, spread, shape):
        # Both importers pass the weights through float32.
        return random.normal(mean * scale, spread * scale, shape).astype(np.float32).astype(float)

    projections = [
        es.Projection("pixels", "hidden", drawn(0.03, 0.3, (20, 40)), bias=drawn(0, 0.01, 40)),
        es.Projection("hidden", "out", drawn(0.03, 0.3, (40, 10))),
    ]
    projections += [es.Projection("hidden", "hidden", drawn(0, 0.15, (40, 40)), delay=DT)] * recurrent
    return es.Network({"pixels": es.Input(20), **cells}, projections, dt=DT)


# Norse leaves out the resistance of a plain LIF, so it can only agree where that is 1.
CASES = [
    ("LIF", "snntorch", layers()),
    ("current-based LIF", "snntorch", layers(tau_syn=0.5)),
    ("recurrent current-based LIF", "snntorch", layers(True, tau_syn=0.5)),
    ("current-based LIF", "norse", layers(tau_syn=0.5)),
    ("recurrent current-based LIF", "norse", layers(True, tau_syn=0.5)),
]


def their_spikes(library, path, inputs):
    module, state, sent = IMPORTERS[library](nir.read(path)).double(), None, []
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            # snnTorch sends its spikes as float32, whatever its state is.
            layer.register_forward_pre_hook(lambda _, given: (given[0].double(),))
    for x in torch.tensor(inputs).unbind(1):
        y, state = module(x) if state is None else module(x, state)
        sent.append(y.detach().numpy())
    return np.stack(sent, 1)


def main():
    # snnTorch 1.0.0 rewrites a loop so that the layer's input passes through the recurrent weights.
    import_nir._replace_rnn_subgraph_with_nirgraph = lambda graph: graph
    torch.set_default_dtype(torch.float64)
    inputs, passed = (np.random.default_rng(1).random((SAMPLES, STEPS, 20)) < 0.2).astype(float), True
    print("| network | loaded by | output spikes | differences |\n|---|---|---|---|")
    for name, library, network in CASES:
        with tempfile.TemporaryDirectory() as folder:
            (path,) = es.export.write(network, folder, formats=["nir"]).files
            found = es.compare(es.simulate(network, inputs), their_spikes(library, path, inputs))
        spikes = found.distances["out"].spikes[0]
        print(f"| {name} | {library} {version(library)} | {spikes:,} | {found.differences} |")
        passed &= found.equal and spikes > 0
    return passed


if __name__ == "__main__":
    sys.exit(not main())
