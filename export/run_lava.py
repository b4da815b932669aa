"""Run model.net on Lava's fixed-point model of Loihi, in the environment that `make lava` builds.

    .venv-lava/bin/python run_lava.py out/export/model.net input.npy output.npz

The input is spikes, 0 or 1: ``[batch, steps, neurons]`` or ``[steps, neurons]``. For each layer n the output holds
its spikes ``layer<n>``, its voltage ``layer<n>.v`` and its current ``layer<n>.i0``.
"""

import argparse
import sys
import warnings
from importlib.util import find_spec
from types import ModuleType

import numpy as np

if find_spec("torch") is None:
    # netx imports PyTorch through these two, and needs neither for such layers.
    # Lava's compiler runs every file beside a module's own, so their place must be inside Lava.
    folder = next(iter(find_spec("lava.lib.dl").submodule_search_locations))
    for unused in ("lava.lib.dl.slayer.neuron.rf", "lava.lib.dl.netx.sequential_modules"):
        sys.modules[unused] = ModuleType(unused)
        vars(sys.modules[unused]).update(neuron_params=None, __file__=f"{folder}/netx/sequential_modules.py")
    warnings.filterwarnings("ignore", "Cannot import module.*sequential_modules")

from lava.lib.dl import netx
from lava.lib.dl.netx.blocks.models import AbstractPyBlockModel
from lava.lib.dl.netx.blocks.process import RecurrentDense
from lava.magma.core.decorator import implements
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc import io


@implements(proc=RecurrentDense, protocol=LoihiProtocol)
class RecurrentDenseModel(AbstractPyBlockModel):
    """lava-dl 0.6 declares this for every block but the recurrent one. It only says: run the block's parts."""


def run_sample(path, spikes):
    network, steps = netx.hdf5.Network(net_config=str(path)), len(spikes)
    if network.inp.shape != spikes.shape[1:]:
        raise ValueError(f"The input has {spikes.shape[1]} neurons, and the network {network.inp.shape[0]}.")
    io.source.RingBuffer(data=spikes.T.astype(np.int8)).s_out.connect(network.inp)
    sinks = [io.sink.RingBuffer(shape=layer.shape, buffer=steps) for layer in network.layers]
    for layer, sink in zip(network.layers, sinks, strict=True):
        layer.out.connect(sink.a_in)
    config = Loihi2SimCfg(
        select_tag="fixed_pt", exception_proc_model_map={RecurrentDense: RecurrentDenseModel}
    )
    states = []
    try:
        for _ in range(steps):
            network.run(RunSteps(1), config)
            states.append([(layer.neuron.v.get(), layer.neuron.u.get()) for layer in network.layers])
        found = {f"layer{n}": sink.data.get().T for n, sink in enumerate(sinks)}
    finally:
        network.stop()
    for n, layer in enumerate(zip(*states, strict=True)):
        found[f"layer{n}.v"], found[f"layer{n}.i0"] = np.swapaxes(layer, 0, 1)
    return found


def run(path, spikes):
    """Return every spike and state, each ``[batch, steps, neurons]``."""
    if spikes.ndim not in (2, 3) or not spikes.size or not np.isin(spikes, (0, 1)).all():
        raise ValueError(
            f"The input has shape {spikes.shape}. It must be [batch, steps, neurons] of 0 and 1."
        )
    samples = [run_sample(path, sample) for sample in spikes.reshape(-1, *spikes.shape[-2:])]
    return {name: np.array([sample[name] for sample in samples], np.int32) for name in samples[0]}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("network", help="model.net")
    parser.add_argument("input", help="an .npy file")
    parser.add_argument("output", help="the .npz file to write")
    arguments = parser.parse_args()
    try:
        np.savez_compressed(arguments.output, **run(arguments.network, np.load(arguments.input)))
    except (OSError, ValueError, LookupError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
