import h5py
import nir
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_networks import random_input, random_network
from scipy.signal import correlate

import eventsnn as es

RANDOM = np.random.default_rng(0)
IN_NIR = (
    *("cycles", "skips", "shuffled", "several_inputs", "integrators", "sparse", "repeats", "conv", "delays"),
    *("synapse_delays", "projection_biases", "currents", "resistance", "euler", "offsets", "resets", "dt"),
)


def written(folder, nodes, edges=None):
    edges = edges or list(zip(nodes, list(nodes)[1:], strict=False))
    nir.write(folder / "graph.nir", nir.NIRGraph(nodes, edges, type_check=False))
    return folder / "graph.nir"


def between(shape, **nodes):
    return {"in": nir.Input(np.array(shape)), **nodes, "out": nir.Output(np.array([1]))}


def exported(network, folder):
    assert es.export.write(network, folder, formats=["nir"]).passed
    return folder / "model.nir"


def chain(cells, dt=1.0, **options):
    weights = np.random.default_rng(1).normal(0.3, 0.4, (5, cells.size))
    return es.Network(
        {"in": es.Input(5), "cells": cells}, [es.Projection("in", "cells", weights, **options)], dt=dt
    )


@pytest.mark.parametrize("dt", [1, 0.1])
@pytest.mark.parametrize("method", ["exact", "euler"])
def test_the_file_holds_the_time_constant_whatever_the_step_and_gives_the_same_spikes(tmp_path, dt, method):
    network, spikes = chain(es.LIF(4, tau_mem=10, method=method), dt), RANDOM.random((80, 5)) < 0.3
    nir.write(path := tmp_path / "model.nir", es.to_nir(network))
    assert_array_equal(nir.read(path).nodes["cells"].tau, np.full(4, 0.01))
    expected = es.simulate(network, spikes).output
    assert expected.any()
    for loaded in (es.load(path), es.load(path, dt=dt, method=method)):
        assert_array_equal(es.simulate(loaded, spikes).output, expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_loop_takes_one_step_in_any_order_of_edges(tmp_path, seed):
    w, back, ones = RANDOM.normal(0.2, 0.3, (5, 4)), RANDOM.normal(0, 0.5, (4, 4)), np.ones(4)
    cells = nir.CubaLIF(0.004 * ones, 0.01 * ones, 10 * ones, 0 * ones, ones, w_in=4 * ones)
    nodes = between([5], w=nir.Linear(w.T), cells=cells, back=nir.Linear(back.T))
    edges = [("in", "w"), ("w", "cells"), ("cells", "back"), ("back", "cells"), ("cells", "out")]
    path = written(tmp_path, nodes, [edges[k] for k in np.random.default_rng(seed).permutation(5)])
    by_hand = es.Network(
        {"in": es.Input(5), "cells": es.LIF(4, tau_syn=4, method="euler")},
        [es.Projection("in", "cells", w), es.Projection("cells", "cells", back, delay=1)],
    )
    spikes = RANDOM.random((100, 5)) < 0.3
    expected = es.simulate(by_hand, spikes).output
    assert expected.any()
    assert_array_equal(es.simulate(es.load(path, dt=1, method="euler"), spikes).output, expected)


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_come_back_with_their_spikes(tmp_path, seed):
    network = random_network(seed, only=IN_NIR)
    assert es.export.write(
        network, tmp_path, random_input(network, seed, batch=2, steps=20), formats=["nir"]
    ).passed


def convolved(x, kernel, stride=1):
    return np.stack([correlate(x, one, "valid", "direct")[0] for one in kernel])[:, ::stride, ::stride]


def test_feature_maps_go_in_and_come_out_in_the_order_of_the_graph(tmp_path):
    first, second, bias = (
        RANDOM.normal(size=(3, 2, 2, 2)),
        RANDOM.normal(size=(2, 3, 1, 2)),
        RANDOM.normal(size=3),
    )
    level, scale = RANDOM.normal(size=(3, 6, 8)), RANDOM.normal(size=(2, 3, 3))
    nodes = between(
        [2, 6, 8],
        a=nir.Conv2d((6, 8), first, 1, "same", 2, 1, bias),
        fire=nir.Threshold(level),
        pool=nir.AvgPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])),
        b=nir.Conv2d((3, 4), second, 1, 0, 1, 1, np.zeros(2)),
        scale=nir.Scale(scale),
    )
    x, dilated = RANDOM.random((2, 6, 8)), np.zeros((3, 2, 3, 3))
    dilated[..., ::2, ::2] = first
    fired = convolved(np.pad(x, ((0, 0), (1, 1), (1, 1))), dilated) + bias[:, None, None] > level
    expected = scale * convolved(fired.reshape(3, 3, 2, 4, 2).mean((2, 4)), second)
    network = es.load(written(tmp_path, nodes), dt=1)
    assert_allclose(es.simulate(network, x.reshape(1, -1)).output[0], expected.ravel(), atol=1e-12)
    again = es.load(exported(network, tmp_path))
    assert_allclose(es.simulate(again, x.reshape(1, -1)).output[0], expected.ravel(), atol=1e-12)


def test_a_line_of_conv1d_flatten_delays_and_an_integrator(tmp_path):
    kernel, steps = RANDOM.normal(size=(2, 2, 3)), np.array([0, 1, 2, 3, 0, 1])
    nodes = between(
        [2, 5],
        conv=nir.Conv1d(5, kernel, 1, 0, 1, 1, np.array([0.5, -1])),
        flat=nir.Flatten({"input": np.array([2, 3])}, 0),
        delay=nir.Delay(steps * 0.002),
        total=nir.I(np.arange(1.0, 7)),
    )
    x = RANDOM.random((9, 2, 5))
    sent = np.array([[correlate(one, k, "valid")[0] for k in kernel] for one in x]) + np.array([[0.5], [-1]])
    late = np.stack([np.pad(sent.reshape(9, 6)[:, k], (d, 0))[:9] for k, d in enumerate(steps)], 1)
    output = es.simulate(es.load(written(tmp_path, nodes), dt=2), x.reshape(9, 10)).output
    assert_allclose(output, late.cumsum(0) * np.arange(1, 7), atol=1e-12)


def test_a_channel_last_network_is_written_as_convolutions_that_nir_accepts(tmp_path):
    conv = es.Conv(RANDOM.normal(0.2, 0.4, (3, 3, 2, 3)), (6, 6, 2))
    network = es.Network(
        {"in": es.Input(72), "map": es.LIF(48), "pool": es.Rate(12, "linear"), "out": es.LIF(4)},
        [
            es.Projection("in", "map", conv),
            es.Projection("map", "pool", es.Conv.pool((4, 4, 3))),
            es.Projection("pool", "out", RANDOM.normal(0.2, 0.4, (12, 4))),
        ],
    )
    path, x = exported(network, tmp_path), RANDOM.random((30, 6, 6, 2)) < 0.1
    kinds = {type(node).__name__ for node in nir.read(path).nodes.values()}
    assert kinds == {"Input", "Conv2d", "LIF", "AvgPool2d", "Flatten", "Affine", "Output"}
    expected = es.simulate(network, x.reshape(30, -1)).output
    assert expected.any()
    assert_array_equal(es.simulate(es.load(path), x.transpose(0, 3, 1, 2).reshape(30, -1)).output, expected)


def test_an_imported_network_trains_quantises_and_exports(tmp_path):
    random = np.random.default_rng(2)
    nodes = between(
        [2, 4, 4],
        conv=nir.Conv2d((4, 4), random.normal(0.05, 0.2, (4, 2, 3, 3)).astype("f4"), 1, 1, 1, 1, np.zeros(4)),
        map=nir.IF(np.ones((4, 4, 4)), np.ones((4, 4, 4))),
        pool=nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0])),
        flat=nir.Flatten({"input": np.array([4, 2, 2])}, 0),
        dense=nir.Linear(random.normal(0.02, 0.02, (2, 16)).astype("f4")),
        answer=nir.IF(np.ones(2), np.ones(2)),
    )
    network, y = es.load(written(tmp_path, nodes), dt=1), np.arange(64) % 2
    rates = np.where(np.arange(32) // 16 == y[:, None], 0.4, 0.05)
    data = es.Dataset(es.Spikes.from_dense(random.random((64, 15, 32)) < rates[:, None]), y)
    trained = es.train(network, data, epochs=25, batch_size=16, learning_rate=0.01, learn=["weights"]).network
    assert es.evaluate(network, data).accuracy < 0.8 < 0.95 < es.evaluate(trained, data).accuracy
    assert isinstance(nir.read(exported(trained, tmp_path)).nodes["in__to_map"], nir.Conv2d)
    chip = es.quantize(trained, data)
    assert es.evaluate(chip, data).accuracy > 0.95
    assert es.export.write(chip, tmp_path, data.take([0, 1]), formats=["params"]).passed


@pytest.mark.parametrize(("threshold", "counts"), [(1 - 1e-15, (1, 0)), (0.9, (0, 1))])
def test_the_check_tells_a_rounding_at_threshold_from_a_mismatch(tmp_path, threshold, counts):
    cells = {"in": es.Input(1), "cell": es.LIF(1, tau_mem=np.inf)}
    network = es.Network(cells, [es.Projection("in", "cell", [[0.25]])])
    with h5py.File(exported(network, tmp_path), "r+") as stored:
        stored["node/nodes/cell/v_threshold"][0] = threshold
    check = es.export.verify(network, tmp_path, np.ones((6, 1)), ["nir"]).checks["nir"]
    assert (check.roundings > 0, check.mismatches > 0) == counts


def test_the_check_notices_a_changed_file(tmp_path):
    network = chain(es.LIF(4))
    with h5py.File(exported(network, tmp_path), "r+") as stored:
        stored["node/nodes/cells/tau"][0] = 0.0101
    assert es.export.verify(network, tmp_path, formats=["nir"]).checks["nir"].mismatches


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (chain(es.LIF(2, refractory=2)), "'cells' has a refractory period"),
        (chain(es.LIF(2, adaptation=0.1)), "adaptation"),
        (chain(es.LIF(2), receptor="v"), "receptor='v'"),
        (chain(es.Rate(2)), "relu"),
    ],
)
def test_what_nir_lacks_is_refused(network, message):
    with pytest.raises(es.UnsupportedError, match=message):
        es.to_nir(network)


def test_a_convolution_too_large_is_refused_before_its_bias_is_spread(tmp_path):
    conv = nir.Conv2d((4, 4), np.ones((64, 1, 1, 1)), 1, 2**15, 1, 1, np.arange(64.0))
    with pytest.raises(es.ModelError, match="number of neurons"):
        es.load(written(tmp_path, between([1, 4, 4], conv=conv)), dt=1)


def test_the_step_is_never_guessed_and_bad_files_are_named(tmp_path):
    path = written(tmp_path, between([3], w=nir.Linear(np.ones((2, 4)))))
    with pytest.raises(es.SettingError, match="how long a step is"):
        es.load(path)
    with pytest.raises(es.ModelError, match=r"node 'w'.*\(2, 4\).*\(3,\)"):
        es.load(path, dt=1)
    with h5py.File(path, "r+") as stored:
        stored["node/nodes/w/bias"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "bias")
    with pytest.raises(es.FileError, match="'bias' is a link"):
        es.load(path, dt=1)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(es.FileError, match="cut short"):
        es.load(path, dt=1)
    with pytest.raises(es.SettingError, match="has its own"):
        es.load(chain(es.LIF(2)).save(tmp_path / "model.esnn"), dt=1)
