import csv

import numpy as np
import pytest

import eventsnn as es
from eventsnn.report.text import verdict
from eventsnn.scenario import load_scenario, run
from eventsnn.training.learner import CpuLearner

QUICK = {"train.batches": 150, "validate.enabled": False, "export.samples": 5, "report.figures": ["error"]}


def trained(name, folder, changes=None, data=None):
    return run(load_scenario(name, changes, data=data), folder, train_only=True, threads=1).summary


@pytest.mark.parametrize("neurons", [{}, {"network.activation": "lif"}], ids=["rate", "spiking"])
@pytest.mark.parametrize(
    ("name", "changes", "part", "least"),
    [
        ("bit-count", {}, "train", 1),
        ("bit-count", {"data.size": 3, "network.hidden": 4}, "train", 1),
        ("autoencoder", {}, "train", 1),
        ("symmetry", {}, "float", 0.99),
        ("lines", {}, "float", 0.99),
    ],
)
def test_the_small_studies_reach_their_results(tmp_path, name, changes, part, least, neurons):
    assert trained(name, tmp_path, changes | neurons)["accuracy"][part] >= least


def test_the_perceptron_learns_and_its_saved_predictions_give_its_metrics(tmp_path, data_folder):
    summary = trained("optdigits-perceptron", tmp_path, {"train.epochs": 4}, data_folder / "uci")

    with (tmp_path / "predictions.csv").open() as file:
        labels, answers = np.array([(row["label"], row["prediction"]) for row in csv.DictReader(file)]).T
    assert (summary["data"]["train"], len(labels)) == (3058, 765)
    assert summary["accuracy"]["float"] == np.mean(labels == answers) > 0.9
    recall = [np.mean(answers[labels == name] == name) for name in "0123456789"]
    assert summary["evaluation"]["float"]["metrics"]["recall"] == pytest.approx(recall)


def test_a_sigmoid_network_is_exported_in_float_alone(tmp_path):
    result = run(load_scenario("autoencoder", QUICK), tmp_path)

    assert result.passed
    assert "sigmoid" in result.summary["skipped"]["quantize"]
    assert "validate.enabled" in result.summary["brian2"]["skipped"]
    assert result.summary["exports"]["onnx_float"]["passed"]
    assert not (tmp_path / "model.int.esnn").exists()
    assert "values other than 0" in verdict(result.summary)
    assert "spikes" not in verdict(result.summary)


@pytest.mark.parametrize(("share", "part"), [(0, "train"), (0.1, "validation")])
def test_without_a_test_part_the_integer_network_is_judged_on_another(tmp_path, share, part):
    changes = {"data.test": 0, "data.validation": share, "export.enabled": False, "report.figures": []}

    summary = run(load_scenario("lines", QUICK | changes), tmp_path).summary

    data = es.load_dataset("lines", size=load_scenario("lines").data.size, test=0, validation=share)
    expected = es.evaluate(es.load(tmp_path / "model.int.esnn"), data.parts[part]).accuracy
    assert (summary["accuracy"]["integer"], summary["accuracy"][f"integer_{part}"]) == (None, expected)
    assert "accuracy, integer" in verdict(summary)


def test_stages_that_are_off_write_nothing_and_claim_nothing(tmp_path):
    result = run(
        load_scenario("lines", QUICK | {"quantize.enabled": False, "export.enabled": False}), tmp_path
    )

    assert set(result.summary["skipped"]) == {"validate", "quantize", "export"}
    assert [check["passed"] for check in result.summary["exports"].values()] == [None, None]
    assert not {"export", "model.int.esnn"} & {path.name for path in tmp_path.iterdir()}


def test_an_interrupted_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    changes = QUICK | {"train.checkpoint": str(tmp_path / "resumed" / "checkpoint")}
    learn, begun = CpuLearner.learn, []

    def interrupted_once(self, first, *rest):
        begun.append(first)
        if first == 120 and begun.count(120) == 1:
            raise KeyboardInterrupt
        return learn(self, first, *rest)

    trained("lines", tmp_path / "whole", QUICK)
    monkeypatch.setattr(CpuLearner, "learn", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        trained("lines", tmp_path / "resumed", changes)
    trained("lines", tmp_path / "resumed", changes)

    assert begun[begun.index(120) + 1] == 100
    assert (tmp_path / "resumed/model.esnn").read_bytes() == (tmp_path / "whole/model.esnn").read_bytes()
    assert not (tmp_path / "resumed/checkpoint").exists()


def test_the_resolved_scenario_keeps_a_generator_a_fraction_and_receptors(tmp_path):
    changes = {"data.size": 6, "data.fraction": 0.5, "network.activation": "lif", "network.tau_syn": [0, 5]}

    trained("lines", tmp_path / "first", QUICK | changes)
    trained(tmp_path / "first/scenario.resolved.toml", tmp_path / "again")

    assert (tmp_path / "first/model.esnn").read_bytes() == (tmp_path / "again/model.esnn").read_bytes()


def test_a_setting_that_the_resolved_scenario_would_lose_is_refused():
    with pytest.raises(es.SettingError, match="clip_norm is None"):
        load_scenario("lines", {"train.clip_norm": None})


@pytest.mark.parametrize("name", ["bit-count", "autoencoder", "symmetry", "lines"])
def test_a_pattern_study_shows_every_figure_and_a_network_early_in_training(name):
    scenario = load_scenario(name)

    assert set(scenario.report.figures) >= {"error", "hinton", "matrix", "mapping", "dendrogram", "circuit"}
    assert scenario.train.snapshot_every <= 100
