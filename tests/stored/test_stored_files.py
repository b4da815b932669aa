"""Files of each format's first version must open for ever. Never write the folder v1 again."""

import dataclasses
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import eventsnn as es
from eventsnn.cli import app
from eventsnn.data.arrays import read_arrays
from eventsnn.data.tables.loading import read_rows
from eventsnn.model import file
from eventsnn.model.first_fields import FIRST_FIELDS
from eventsnn.model.part import Part
from eventsnn.scenario import load_scenario

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
PARTS = json.loads((V1 / "parts/expected.json").read_text())
SAMPLES = es.Dataset(np.array(EXPECTED["samples"]), EXPECTED["labels"])


@pytest.mark.parametrize("name", ["model.esnn", "model.int.esnn"])
def test_a_model_gives_its_scores(name):
    network = es.load(V1 / name)
    assert network.classes == ("a", "b")
    assert_allclose(es.scores(network, SAMPLES.x), EXPECTED[name], rtol=1e-5)


def test_a_state_goes_on():
    run = es.simulate(es.load(V1 / "model.int.esnn"), steps=3, state=es.State.load(V1 / "run.state"))
    assert_array_equal(run.output, EXPECTED["run.state"])


def test_a_checkpoint_resumes(tmp_path):
    path, batches = shutil.copy(V1 / "run.checkpoint", tmp_path), []
    network = es.load(V1 / "model.esnn")
    fit = es.train(
        network, SAMPLES, epochs=3, checkpoint=path, callbacks=lambda r, _: batches.append(r.batch)
    )
    assert 1 not in batches
    assert_allclose([record.loss for record in fit.history], EXPECTED["run.checkpoint"], rtol=1e-4)


@pytest.mark.parametrize("path", sorted(V1.rglob("*.esnn")), ids=lambda path: path.relative_to(V1).as_posix())
def test_a_model_is_saved_again_with_the_same_bytes(path):
    assert file.to_bytes(es.load(path)) == path.read_bytes()


def test_every_kind_of_part_has_its_first_fields_listed():
    for name, kind in Part.kinds.items():
        if kind.__module__.startswith("eventsnn.") and all(
            other.__name__ == name for other in kind.__subclasses__()
        ):
            assert FIRST_FIELDS[name] <= {field.name for field in dataclasses.fields(kind)}


@pytest.mark.parametrize("default", [None, 0.5, "off"])
def test_a_field_that_is_added_later_is_stored_only_where_it_is_used(default, tmp_path, monkeypatch):
    before = file.to_bytes(es.Poisson(steps=7))
    with monkeypatch.context() as patch:
        patch.setattr(Part, "kinds", {})
        later = dataclasses.make_dataclass(
            "Poisson", [("new", object, default)], bases=(es.Poisson,), frozen=True
        )

        assert file.to_bytes(later(steps=7)) == before
        assert file.read(file.write(later(new=2), tmp_path / "a"), later).new == 2


def test_a_parameter_file_still_matches_its_model():
    assert es.export.verify(es.load(V1 / "model.int.esnn"), V1, SAMPLES, formats=["params"]).passed


def test_a_resolved_scenario_keeps_its_settings():
    scenario = load_scenario(str(V1 / "scenario.resolved.toml"))
    assert (scenario.encoder.steps, scenario.network.hidden, scenario.train.epochs) == (100, [256], 60)


def test_a_graph_of_every_kind_of_synapse_runs_its_events_and_goes_on():
    graph, events = es.load(V1 / "parts/graph.esnn"), read_arrays(V1 / "parts/events.npz")[0].x
    later = es.simulate(graph, steps=4, state=es.State.load(V1 / "parts/graph.state"))

    assert graph.schema == es.Camera(8, 8, crop=(1, 1, 6, 6), downsample=2, duration=10)
    assert es.simulate(graph, events).counts["cells"].tolist() == PARTS["graph"]["counts"]
    assert_allclose(later.output, PARTS["graph"]["later"], rtol=1e-4)


def test_connectivity_rules_give_their_synapses_and_go_on():
    network, state = es.load(V1 / "parts/rules.esnn"), es.State.load(V1 / "parts/rules.state")
    counts = es.simulate(network, steps=100, state=state).counts["cells"]
    arrays = [
        (one.weights.indptr, one.weights.indices, one.values, one.delays) for one in network.projections
    ]

    assert hashlib.sha256(b"".join(map(b"".join, arrays))).hexdigest().startswith("71924953913f")
    assert "".join(f"{count:x}" for count in counts) == "0000000000000000000000000112103332212234"


@pytest.mark.parametrize("name", ["latency", "populationcode", "delta", "filterbank"])
def test_an_encoder_and_a_schema_keep_their_settings(name):
    network = es.load(V1 / f"parts/{name}.esnn")
    assert [repr(network.encoder), repr(network.schema)] == PARTS[name]


def test_a_model_of_a_table_reads_that_table():
    network = es.load(V1 / "parts/table.esnn")
    rows, _, _ = read_rows(V1 / "parts/table.csv", network.schema, network.classes)
    assert es.predict(network, rows.x).tolist() == PARTS["table"]


def test_a_target_description_keeps_its_arithmetic_and_limits():
    path, network = V1 / "target.toml", es.feedforward([4, 2])
    assert es.quantize(network, np.ones((1, 3, 4)), target=path).arithmetic == es.Arithmetic(
        "small-chip", 6, 16, 12, "nearest"
    )
    assert "32" in es.check_fit(es.feedforward([33, 2]), path).refusal


@pytest.mark.parametrize("formats", [["nir", "onnx"], ["fpga"], ["netx"], ["xylo"]], ids="-".join)
def test_exported_files_still_match_their_model(formats):
    folder = V1 / "exports" / ("float" if "nir" in formats else formats[0])
    events = read_arrays(V1 / "exports/input.npz")[0].x
    assert es.export.verify(es.load(folder / "model.esnn"), folder, events, formats=formats).passed


def test_a_run_s_result_is_reported_again(tmp_path):
    folder = shutil.copytree(V1 / "run", tmp_path / "run")
    result = CliRunner().invoke(app, ["report", str(folder)])

    assert result.exit_code == 0, result.output
    assert "66.67%" in (folder / "report.html").read_text("utf-8")
    assert es.export.verify(es.load(folder / "model.int.esnn"), folder / "export").passed


def test_a_sweep_resumes_with_its_stored_runs_and_says_whose_they_are(tmp_path):
    folder = shutil.copytree(V1 / "sweep", tmp_path / "sweep")
    earlier = {path: path.read_bytes() for path in folder.glob("*/*")}
    records = [json.loads(content) for path, content in earlier.items() if path.suffix == ".json"]

    news = []

    result = es.sweep(V1 / "sweep/best.toml", {"quantize.bits": [4, 8]}, folder, announce=news.append)

    assert result.reused == 2
    assert "2 are from another release" in news[-1]
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert sorted(es.load(folder / one["model"]).arithmetic.weight_bits for one in records) == [4, 8]
    assert list(result.runs["weight_bytes"]) == [108, 216]


def test_a_checkpoint_resumes_in_a_network_whose_input_has_a_layout_now(tmp_path):
    network, path = es.load(V1 / "model.esnn"), shutil.copy(V1 / "run.checkpoint", tmp_path)
    size = network.populations["input"].size
    shaped = {**network.populations, "input": es.Input(size, es.ImageLayout(1, size))}

    fit = es.train(network.replace(populations=shaped), SAMPLES, epochs=3, checkpoint=path)

    assert_allclose([record.loss for record in fit.history], EXPECTED["run.checkpoint"], rtol=1e-4)


def test_plastic_synapses_go_on_as_in_an_uncut_run():
    network, state = es.load(V1 / "parts/plastic.esnn"), es.State.load(V1 / "parts/plastic.state")

    tail, whole = es.simulate(network, steps=50, state=state), es.simulate(network, steps=150)

    for name, values in whole.synapses.items():
        np.testing.assert_allclose(tail.synapses[name], values, rtol=1e-12)
    assert (whole.synapses["cells->cells.w"] != network.projections[0].values).any()
