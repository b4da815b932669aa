"""Files of each format's first version must open for ever. Never write the folder v1 again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es
from eventsnn.scenario import load_scenario

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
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


def test_a_parameter_file_still_matches_its_model():
    assert es.export.verify(es.load(V1 / "model.int.esnn"), V1, SAMPLES, formats=["params"]).passed


def test_a_resolved_scenario_keeps_its_settings():
    scenario = load_scenario(str(V1 / "scenario.resolved.toml"))
    assert (scenario.encoder.steps, scenario.network.hidden, scenario.train.epochs) == (100, [256], 60)
