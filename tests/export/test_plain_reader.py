"""The page docs/params-format.md is enough: a reader written from it alone matches the engine."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import random_chips
from random_networks import random_input, random_network

import eventsnn as es
from eventsnn.analysis.replay import batches, variables
from eventsnn.export import params
from eventsnn.quantization import TARGETS

Device = runpy.run_path(str(Path(__file__).with_name("plain_reader.py")))["Device"]


def assert_same(network, inputs):
    ours = next(next(batches(network, inputs, most=1)).replay(network))
    device = Device(params.render(network)["params.json"])
    for t in range(ours[network.output].shape[1]):
        device.step({name: list(map(int, ours[name][0, t])) for name in network.inputs})
        for name in variables(network):
            owner, _, key = name.partition(".")
            if key:
                theirs = [
                    cell[key] if key in cell else cell["i"][int(key[1:])] for cell in device.state[owner]
                ]
            else:
                theirs = device.sent[owner][t]
            assert theirs == ours[name][0, t].tolist(), (name, t)
    assert any(np.any(device.sent[name]) for name in device.state if network.populations[name].spiking)


@pytest.mark.parametrize("name", [name for name, target in TARGETS.items() if target.rule != "none"])
def test_a_quantised_network_on_every_target(name):
    neuron = {"reset": "subtract", "max_spikes": 31} if TARGETS[name].rule == "xylo" else {}
    network = es.feedforward([12, 10, 4], recurrent=True, tau_syn=3, bias=0.02, **neuron)
    inputs = random_input(network, counts=False)

    assert_same(es.quantize(network, inputs, target=name), inputs)


@pytest.mark.parametrize("seed", range(6))
def test_random_networks_with_each_rounding(seed):
    network = random_network(seed, real_input=False, integrators=False, rate=False)
    inputs = random_input(network, seed, steps=30)
    target = (
        es.Target(name="mine", rounding=["zero", "floor", "nearest"][seed % 3]) if seed > 2 else "generic"
    )

    assert_same(es.quantize(network, inputs, target=target), inputs)


@pytest.mark.parametrize(("chip", "seed"), [("loihi", 5), ("loihi", 7), ("xylo", 5), ("xylo", 9)])
def test_chips_that_overflow(chip, seed):
    network, inputs = getattr(random_chips, chip)(seed, loud=True)

    assert_same(network, inputs[:, : 60 if chip == "loihi" else 8])
