"""The graphs and recordings of the NIR paper (Pedersen et al. 2024)."""

import os
from pathlib import Path

import numpy as np
import pytest

import eventsnn as es

DATA = Path(os.environ.get("EVENTSNN_TEST_DATA", ""))
BRAILLE = DATA / "nir/braille"
pytestmark = pytest.mark.skipif(
    not (DATA / "nir").is_dir(), reason="set EVENTSNN_TEST_DATA to the public data"
)


@pytest.mark.parametrize("method", ["exact", "euler"])
def test_the_lif_neuron_fires_where_the_exact_solution_does(method):
    exact = np.loadtxt(DATA / "nir/lif/lif_exact.csv", delimiter=",")
    run = es.simulate(es.load(DATA / "nir/lif/lif_norse.nir", dt=0.1, method=method), exact[:, :1])
    assert np.flatnonzero(run.output).tolist() == [460, 510, 710, 760]


@pytest.mark.parametrize(
    ("graph", "hidden"),
    [
        ("braille/braille_noDelay_bias_zero.nir", "lif1_lif"),
        ("others/spyx_braille_zero_subgraph.nir", "lif1_lif1"),
    ],
)
def test_the_braille_network_gives_the_spikes_of_snntorch(graph, hidden):
    run = es.simulate(
        es.load(DATA / "nir" / graph, dt=0.1, method="euler"), np.load(BRAILLE / "input.npz")["x"]
    )
    found = es.compare(run, BRAILLE / "snntorch_activity_noDelay_bias_zero.npy", population=hidden)
    assert found.equal
    assert found.distances[hidden].spikes == (119, 119)


def test_the_subtraction_of_snntorch_is_explained():
    network = es.load(
        BRAILLE / "braille_noDelay_noBias_subtract.nir", dt=0.1, method="euler", reset="subtract"
    )
    recording = BRAILLE / "snntorch_activity_noDelay_noBias_subtract.npy"
    why = es.explain(network, np.load(BRAILLE / "input.npz")["x"], recording, population="lif1_lif")
    assert (why.differences_before, why.differences, why.changes) == (46, 0, {"timing": "rechecked"})


def test_norse_starts_the_recurrent_bias_a_step_late():
    network = es.load(BRAILLE / "braille_noDelay_bias_zero.nir", dt=0.1, method="euler")
    recording = BRAILLE / "norse_activity_noDelay_bias_zero.npy"
    why = es.explain(network, np.load(BRAILLE / "input.npz")["x"], recording, population="lif1_lif")
    assert (why.differences, why.changes) == (0, {"bias": "delayed"})


def test_the_convolutional_network_classifies_every_recording():
    data = es.read_nmnist(DATA / "nmnist/Test", steps=320)
    assert len(data) == 100
    assert es.evaluate(es.load(DATA / "nir/cnn/cnn_sinabs.nir", dt=1), data).accuracy == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("half_written", "cut short.*no 'edges'"), ("nirviz_srnn", r"node 'cu1'.*tau_mem\[0\] is -1.27")],
)
def test_broken_graphs_get_a_clear_error(name, message):
    with pytest.raises(es.Error, match=message):
        es.load(DATA / f"nir/others/{name}.nir", dt=1)
