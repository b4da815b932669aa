import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from random_networks import random_input, random_network

import eventsnn as es
from eventsnn.analysis import conventions
from eventsnn.cli import main
from eventsnn.data.recordings import read_recording

SPIKES = np.random.default_rng(0).random((120, 6)) < 0.3


def network(delay=0, **neuron):
    weights = np.random.default_rng(1).normal(0.1, 0.15, (6, 4))
    cells = es.LIF(4, tau_mem=6, tau_syn=3, resistance=5, **neuron)
    return es.Network(
        {"in": es.Input(6), "cells": cells}, [es.Projection("in", "cells", weights, delay=delay)]
    )


def test_the_measures_follow_their_definitions():
    run = es.simulate(network(), np.stack([SPIKES, SPIKES[::-1]]))
    a = run.output.astype(float)
    b = np.random.default_rng(2).poisson(0.1, a.shape) + np.array([1, 0, 0, 0])
    found = es.compare(run, b, window=1, tau=4)
    gaps = abs(np.subtract.outer(np.arange(120), np.arange(120)))
    near = (a * ((gaps <= 1) @ b > 0)).sum() + (b * ((gaps <= 1) @ a > 0)).sum()
    measures = found.distances["cells"]
    assert measures.spikes == (a.sum(), b.sum())
    assert measures.count_error == pytest.approx(abs((a - b).sum(1)).sum() / max(a.sum(), b.sum()))
    assert measures.coincidence == pytest.approx(near / (a.sum() + b.sum()))
    assert measures.van_rossum == pytest.approx(np.sqrt(((a - b) * (np.exp(-gaps / 4) @ (a - b))).sum()))
    assert found.predictions_changed == (a.sum(1).argmax(1) != 0).sum() > 0


@pytest.mark.parametrize(("ours", "theirs", "margin"), [(0.51, 0.49, 0.02), (0.49, 0.51, -0.02)])
def test_the_margin_is_the_distance_from_threshold_before_the_reset(ours, theirs, margin):
    cells, inputs = {"in": es.Input(1), "cell": es.LIF(1, tau_mem=np.inf)}, np.ones((3, 1))
    a, b = (
        es.simulate(es.Network(cells, [es.Projection("in", "cell", [[w]])]), inputs) for w in (ours, theirs)
    )
    found = es.compare(a, b, inputs=inputs)
    assert (found.first.step, found.margin) == (1, pytest.approx(margin))


def test_every_form_of_a_recording_reads_the_same(tmp_path):
    run = es.simulate(network().replace(dt=0.7), SPIKES)
    dense, (step, neuron) = run.output, np.nonzero(run.output)
    np.save(tmp_path / "dense.npy", dense)
    np.save(tmp_path / "turned.npy", dense.T)
    np.savez(tmp_path / "events.npz", time_s=step * 0.0007, neuron=neuron)
    np.savetxt(tmp_path / "dense.csv", dense, delimiter=",")
    for name, header, columns in (
        ("counted", "Step;a;b;c;d", [np.arange(120), dense]),
        ("steps", "neuron;step", [neuron, step]),
        ("ms", "Time (ms);Neuron ID", [step * 0.7, neuron]),
    ):
        np.savetxt(tmp_path / f"{name}.csv", np.column_stack(columns), "%g", ";", header=header, comments="")
    rows = "".join(f"{t},{k},checked\n" for t, k in zip(step, neuron, strict=True))
    (tmp_path / "remarks.csv").write_text(f"step,neuron,remarks\n{rows}")
    assert step.size
    assert [path.name for path in tmp_path.iterdir() if not es.compare(run, path).equal] == []


@pytest.mark.parametrize("text", ["step,neuron\n", "Run 3;;\n\nTime (ms);Neuron;Sample\n"])
def test_a_header_with_no_events_is_a_silent_recording_and_no_input(tmp_path, text):
    (path := tmp_path / "theirs.csv").write_text(text)
    run = es.simulate(network(), SPIKES)
    assert es.compare(run, path).distances["cells"].spikes == (run.output.sum(), 0)
    assert es.compare(es.simulate(network(), SPIKES * 0), path).equal
    with pytest.raises(es.DataError, match="no events, so its length is unknown"):
        read_recording(path, 6, 1.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,neuron\n1,0\n", "no unit"),
        ("1,0\n2,3\n", r"shape \(2, 2\).*step,neuron"),
        ("step,neuron\n1,0\n2,4\n", r"neuron\[1\] is 4"),
        ("step,neuron\n1,0\n2,\n3,1\n", "line 3"),
        ("0.5,0,0,0\n" * 120, "no count of spikes"),
    ],
)
def test_a_recording_that_is_ambiguous_or_does_not_fit_is_refused(tmp_path, text, message):
    (tmp_path / "theirs.csv").write_text(text)
    with pytest.raises(es.DataError, match=message):
        es.compare(es.simulate(network(), SPIKES), tmp_path / "theirs.csv")


@pytest.mark.parametrize("seed", range(6))
def test_the_simulator_of_conventions_agrees_with_the_engine(seed):
    net = random_network(seed, jumps=False, rate=False)
    inputs = random_input(net, seed, batch=2, steps=40)
    names = [name for name in net.populations if name not in net.inputs]
    run = es.simulate(net, inputs, record=[*net.inputs, *names])
    dense = {name: run.spikes[name].to_dense() for name in net.inputs}
    assert any(counts.any() for counts in run.counts.values())
    for name in names:
        sent = np.stack([step[0] for step in conventions.run(net, dense, name, [{}], 40)], 1)
        assert_allclose(sent, run.spikes[name].to_dense(), atol=1e-9)


@pytest.mark.parametrize(
    ("theirs", "changes"),
    [
        ({}, {}),
        ({"method": "euler"}, {"method": "euler"}),
        ({"method": "euler", "reset": "subtract"}, {"method": "euler", "reset": "subtract"}),
        ({"delay": 1}, {"latency": "synapse"}),
    ],
)
def test_a_known_convention_is_found(theirs, changes):
    why = es.explain(network(), SPIKES, es.simulate(network(**theirs), SPIKES).output)
    assert why.reproduced
    assert changes in (why.changes, *why.alternatives)


def test_a_convention_is_found_among_many_sparse_synapses():
    ours, theirs = (
        es.feedforward([300, 400, 2], density=0.2, reset=reset) for reset in ("value", "subtract")
    )
    spikes = np.random.default_rng(0).random((30, 300)) < 0.1

    why = es.explain(ours, spikes, es.simulate(theirs, spikes).spikes["hidden1"], population="hidden1")

    assert (why.reproduced, why.changes) == (True, {"reset": "subtract"})


def test_another_network_is_not_explained():
    why = es.explain(network(), SPIKES, es.simulate(network(v_threshold=0.5), SPIKES).output)
    assert not why.reproduced
    assert why.exhaustive


def test_the_overlay_tells_shared_spikes_from_the_others():
    a, b = (es.simulate(network(method=method), SPIKES) for method in ("exact", "euler"))
    ax = es.plot.overlay(es.compare(a, b), ax=Figure().subplots())
    expected = [(a.output * b.output).sum(), (a.output > b.output).sum(), (a.output < b.output).sum(), 1]
    assert [len(line.get_xdata()) for line in ax.lines] == expected


def test_the_command_compares_and_explains_a_nir_graph(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    es.export.write(network(), ".", formats=["nir"])
    np.save("input.npy", SPIKES)
    np.save("theirs.npy", es.simulate(network(reset="subtract"), SPIKES).output)

    def command(*options):
        with pytest.raises(SystemExit) as ended:
            main(["compare", "model.nir", "input.npy", "theirs.npy", "--json", *options])
        return ended.value.code, json.loads(capsys.readouterr().out)

    code, facts = command("--explain", "--plot", "overlay.png")
    assert (code, facts["explanation"]["changes"]) == (1, {"reset": "subtract"})
    assert (tmp_path / "overlay.png").read_bytes().startswith(b"\x89PNG")
    assert command("--reset", "subtract")[0] == 0


def test_nmnist_events_are_numbered_by_polarity_then_y_then_x(tmp_path):
    (tmp_path / "7").mkdir()
    (file := tmp_path / "7/1.bin").write_bytes(
        bytes([3, 5, 0x81, 0x00, 0x00]) * 2 + bytes([0, 1, 0, 3, 0xE8])
    )
    data = es.read_nmnist(tmp_path)
    assert (data.y[0], data.x.steps) == (7, 66)
    assert np.array([data.x.step, data.x.neuron, data.x.count]).T.tolist() == [[1, 34, 1], [65, 1329, 2]]
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(es.FileError, match="cut short"):
        es.read_nmnist(tmp_path)
