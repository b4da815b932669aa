"""Margins, and accuracy on imperfect devices."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eventsnn as es
from eventsnn.analysis import replay
from eventsnn.cli import main
from eventsnn.quantization.robustness.variations import at_another_dt, rebinned


@pytest.mark.parametrize("window", [2**23, 50])
def test_margins_are_those_of_a_plain_loop(monkeypatch, window):
    monkeypatch.setattr(replay, "WINDOW_VALUES", window)
    drive = np.random.default_rng(0).random(200)
    cell = es.LIF(1, v_threshold=2, refractory=3, adaptation=0.2)
    network = es.Network({"in": es.Input(1), "cell": cell}, [es.Projection("in", "cell", [[1.0]])])
    v, w, awake, expected = 0, 0, 0, []
    for t, x in enumerate(drive):
        w *= np.exp(-1 / 100)
        if t >= awake:
            v = v * np.exp(-1 / 10) + x
            if v - 2 - w > -0.2:
                expected.append((t, abs(v - 2 - w) / 2, v > 2 + w))
            if v > 2 + w:
                v, w, awake = 0, w + 0.2, t + 3
    found = es.margins(network, drive[:, None], near=0.1)["cell"]
    assert min(found.within(0.1)) > 3
    assert_allclose(np.c_[found.step, found.distance, found.fired], expected, atol=1e-12)


@pytest.mark.parametrize(("finer", "coarser"), [(2, 1), (1, 2)])
@pytest.mark.parametrize(
    "neuron",
    [{}, {"tau_syn": 4}, {"resistance": 3}, {"resistance": 3, "tau_syn": 4}, {"method": "euler"}],
    ids=str,
)
def test_another_dt_keeps_the_steady_voltage(neuron, finer, coarser):
    cells = es.LIF(2, v_threshold=None, tau_mem=[8, 12], bias=0.1, **neuron)
    network = es.Network(
        {"in": es.Input(1), "first": cells, "second": cells},
        [
            es.Projection("in", "first", [[1.0, 2]], bias=0.3),
            es.Projection("first", "second", np.eye(2), delay=1),
        ],
    )
    steady = es.Spikes.from_dense(np.full((1, 400, 1), 0.5))
    other = es.simulate(at_another_dt(network, coarser / finer), rebinned(steady, finer, coarser, True))
    assert_allclose(other.output[0, -1], es.simulate(network, steady).output[0, -1], rtol=1e-9)


def test_the_command_shows_mismatch_costing_accuracy(tmp_path, capsys):
    random = np.random.default_rng(0)
    labels = random.integers(4, size=200)
    np.savez(tmp_path / "data.npz", x=0.5 + 0.1 * np.eye(4)[labels], y=labels)
    network = es.Network(
        {"in": es.Input(4), "out": es.LIF(4)},
        [es.Projection("in", "out", 0.3 * np.eye(4))],
        encoder=es.Constant(60),
    )
    network.save(tmp_path / "model.esnn")
    with pytest.raises(SystemExit, match="0"):
        main(["robustness", str(tmp_path / "model.esnn"), str(tmp_path / "data.npz"), "--json"])
    found = json.loads(capsys.readouterr().out)
    trials = found["trials"]
    assert [trials[name]["accuracy"] for name in ("float64", "float32", "half dt", "8 bits")] == [1] * 4
    assert trials["20% mismatch"]["worst"] <= trials["20% mismatch"]["accuracy"] < 0.9
    assert found["margins"]["out"]["spikes"] > 0
