"""Seeded random networks: every file equals the engine in every variable."""

import numpy as np
import pytest
from random_networks import random_input, random_network

import eventsnn as es

COUNTS_ONLY = {"real_input": False, "integrators": False, "rate": False}


def quantised(seed, bits=8):
    network = random_network(seed, **COUNTS_ONLY)
    inputs = random_input(network, seed)
    return es.quantize(network, inputs, bits=bits), inputs


def narrowed(network, rounding, state_bits, louder):
    """The same network with gains so high, and a state so narrow, that it saturates at both ends."""
    shift = network.arithmetic.state_bits - state_bits
    populations = dict(network.populations)
    for name, cells in populations.items():
        if isinstance(cells, es.IntegerLIF):
            fields = ("bias", "v_init", "v_reset", "v_threshold", "v_min", "adaptation")
            changes = {key: getattr(cells, key) >> shift for key in fields if getattr(cells, key) is not None}
            if cells.reset == "subtract":
                changes["v_drop"] = (cells.drop >> shift) + 1
            changes["v_threshold"] = np.maximum(changes["v_threshold"], changes["v_reset"] + 1)
            signs = np.resize([1, -1], cells.size)
            gains = [
                signs * np.minimum((g * louder >> shift) + 1, 2**23 - 1) for g in (cells.v_gain, *cells.gain)
            ]
            populations[name] = cells.replace(v_gain=gains[0], gain=tuple(gains[1:]), **changes)
    arithmetic = network.arithmetic.replace(rounding=rounding, state_bits=state_bits)
    return network.replace(populations=populations, arithmetic=arithmetic)


@pytest.mark.parametrize("seed", range(12))
def test_the_files_of_a_quantised_network_are_exact(seed, tmp_path):
    network, inputs = quantised(seed, bits=[8, 16, 5][seed % 3])

    result = es.export.write(network, tmp_path, inputs)

    assert result.passed, str(result)
    assert [file.name for file in result.files] == ["params.json", "step.onnx", "sequence.onnx"]


@pytest.mark.parametrize("rounding", ["zero", "floor", "nearest"])
@pytest.mark.parametrize(("seed", "bits", "state_bits"), [(20, 8, 16), (21, 12, 32)])
def test_the_files_of_a_saturating_network_are_exact(seed, bits, state_bits, rounding, tmp_path):
    network, inputs = quantised(seed + 2 * len(rounding), bits)
    network = narrowed(network, rounding, state_bits, louder=2000)

    result = es.export.write(network, tmp_path, inputs)

    assert result.passed, str(result)
    voltages = es.simulate(network, inputs, record=[f"{name}.v" for name in ("layer0", "layer1")]).traces
    assert max(abs(v.astype(float)).max() for v in voltages.values()) >= 2 ** (state_bits - 1) - 1


@pytest.mark.parametrize("seed", range(12))
def test_the_graphs_of_a_float_network_agree(seed, tmp_path):
    network = random_network(seed, dtype=["float32", "float64"][seed % 2])

    result = es.export.write(network, tmp_path, random_input(network, seed))

    assert result.passed, str(result)
    assert list(result.summary()) == ["onnx"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int16"])
@pytest.mark.parametrize("groups", [1, 2])
def test_convolutions_with_uneven_sides_agree(dtype, groups, tmp_path):
    random = np.random.default_rng(0)
    real = "float64" if dtype == "float64" else "float32"
    kernel = random.normal(0.1, 0.3, (3, 2, 4 // groups, 6)).astype(real)
    conv = es.Conv(kernel, (7, 6, 4), stride=(2, 3), padding=(1, 2), groups=groups)
    second = es.Conv(kernel.transpose(1, 0, 3, 2)[:, :, : 6 // groups, :2], conv.target_shape, groups=groups)
    network = es.Network(
        {"in": es.Input(conv.shape[0]), "maps": es.LIF(conv.shape[1]), "out": es.LIF(second.shape[1])},
        [es.Projection("in", "maps", conv), es.Projection("maps", "out", second, delay=2)],
    )
    inputs = random_input(network, steps=12)
    if dtype.startswith("int"):
        network = es.quantize(network, inputs, bits=int(dtype[3:]))

    assert es.export.write(network, tmp_path, inputs).passed
