import pytest

import eventsnn as es
from eventsnn.scenario import load_scenario, run

SMALL = {
    "network.hidden": [16],
    "train.epochs": 2,
    "validate.enabled": False,
    "export.formats": ["c", "onnx"],
    "export.samples": 5,
    "report.figures": [],
}


def test_a_scenario_sets_the_options_of_the_c(tmp_path):
    options = {"export.prefix": "digit", "export.unit": 32, "export.run_on": "sanitizers"}
    scenario = load_scenario("digits", SMALL | options)

    check = run(scenario, tmp_path).summary["exports"]["c"]

    assert '#define DIGIT_UNITS "32"' in (tmp_path / "export/digit.h").read_text()
    assert "sanitizers" in (check["skipped"] or check["note"])
    assert load_scenario(str(tmp_path / "scenario.resolved.toml")).export == scenario.export


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"export.prefix": "My net"}, "prefix is 'My net'"),
        ({"export.unit": [1, 2]}, "one number, or 64"),
        ({"export.run_on": "m4"}, "cortex-m4"),
        ({"export.prefix": "a", "export.formats": "onnx"}, "Add 'c' to formats"),
    ],
)
def test_a_bad_option_is_refused_before_training(settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(es, "train", None)
    with pytest.raises(es.SettingError, match=message):
        run(load_scenario("digits", SMALL | settings), tmp_path)
