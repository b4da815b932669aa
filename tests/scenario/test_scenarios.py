import dataclasses
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import eventsnn as es
from eventsnn.scenario import Scenario, built_in, load_scenario
from eventsnn.scenario.building import build, training_keywords
from eventsnn.scenario.loading import parse_change
from eventsnn.training import Settings


@pytest.mark.parametrize("name", built_in())
def test_a_resolved_scenario_reads_back_as_itself(name):
    scenario = load_scenario(name, {"network.tau_mem": float("inf")})

    text = tomli_w.dumps(scenario.tables())

    assert "tau_mem = inf" in text
    assert tomli_w.dumps(Scenario.from_tables(tomllib.loads(text)).tables()) == text


def test_every_training_setting_and_neuron_option_is_a_key():
    tables = load_scenario("digits").model_dump()

    assert {field.name for field in dataclasses.fields(Settings)} - set(tables["train"]) == {"seed"}
    assert {field.name for field in dataclasses.fields(es.LIF)} - set(tables["network"]) == {"size"}
    assert set(es.feedforward.__kwdefaults__) - set(tables["network"]) == {"encoder", "classes", "seed"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("train.epoch=3", r"\[train\].*'epoch'.*Did you mean 'epochs'"),
        ("trian.epochs=3", "Did you mean 'train'"),
        ("network.tau_men=3", "Did you mean 'tau_mem'"),
        ("encoder.step=3", r"\[encoder\].*Did you mean 'steps'"),
        ("encoder.kind=poison", "Did you mean 'poisson'"),
        ("network.hidden=[8, 0]", "network.hidden.1 is 0. It must be greater than or equal to 1"),
        ("train.seed=1", "Set seed at the top level"),
        ('data.source=""', "is empty"),
        ("seed=true", "seed is True"),
        ("train=3", "train is 3. It must be a table"),
        ("seed.x=3", "holds no keys"),
        ("version=2", "version is 2"),
        ("epochs", "key=value"),
    ],
)
def test_a_wrong_key_or_value_is_named(change, message):
    with pytest.raises(es.SettingError, match=message):
        load_scenario("digits", dict([parse_change(change)]))


def test_changes_are_toml_or_plain_text():
    texts = [
        "network.hidden = [8, 4]",
        "train.optimizer=sgd",
        "train.learning_rate=1e-2",
        "encoder={peak=0.5}",
    ]

    tables = load_scenario("digits", dict(map(parse_change, texts))).tables()

    assert tables["network"]["hidden"] == [8, 4]
    assert (tables["train"]["optimizer"], tables["train"]["learning_rate"]) == ("sgd", 0.01)
    assert tables["encoder"] == load_scenario("digits").tables()["encoder"] | {"peak": 0.5}


def test_a_file_saved_on_windows_loads_and_its_paths_start_from_its_folder(tmp_path):
    (tmp_path / "a.TOML").write_bytes('[data]\r\nsource = "é.npz"\r\n'.encode("utf-8-sig"))

    assert load_scenario(tmp_path / "a.TOML").data.source == str(tmp_path / "é.npz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[data", "not valid TOML"),
        ("a=" + "[" * 5000, "TOML"),
        ("#" * 2**21, "larger"),
        ("", "data is missing"),
    ],
    ids=["cut", "deep", "large", "empty"],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.toml").write_text(content)

    with pytest.raises(es.Error, match=message):
        load_scenario(tmp_path / "a.toml")


def test_data_is_a_published_sets_folder_or_else_replaces_the_source(tmp_path):
    assert load_scenario("mnist", data=tmp_path).data.model_dump(exclude_defaults=True) == {
        "source": "mnist",
        "path": str(tmp_path),
    }
    assert load_scenario("digits", data=tmp_path).data.source == str(tmp_path)


def test_scaling_is_fitted_on_the_training_part_alone():
    train = es.Dataset([[10, 5], [30, 5]], [0, 1])

    network, _ = build(load_scenario("digits"), es.Splits(train, test=es.Dataset([[1000, 7]], [2])))

    assert network.scaling(np.array([[20, 5], [1000, 7]])).tolist() == [[0.5, 0], [1, 0]]
    assert network.classes == ("0", "1", "2")


def test_one_wild_value_does_not_flatten_its_feature():
    x = np.append(np.linspace(10, 20, 99), 1e9)[:, None]

    network, _ = build(load_scenario("digits"), es.Splits(es.Dataset(x, np.arange(100) % 2)))

    assert np.ptp(network.scaling(x[:-1])) > 0.75


def test_a_convolution_and_augmentation_get_the_images_shape():
    changes = {"network.hidden": ["4c3", "p2", 16], "network.tau_syn": [2, 5]}
    scenario, data = load_scenario("digits", changes), es.load_dataset("digits")

    network, _ = build(scenario, data)

    assert network.projections[0].weights.source_shape == (8, 8, 1)
    assert network.populations["hidden1"].receptors == (0, 1, "v")
    assert training_keywords(scenario, data)["input_shape"] == (8, 8, 1)
    with pytest.raises(es.SettingError, match=r"Set network\.input_shape"):
        build(scenario, es.Splits(data.train))


def test_a_tables_defaults_give_way_to_the_scenario():
    assert load_scenario("a.csv").encoder.kind == "constant"
    assert load_scenario("a.csv", {"encoder.steps": 3}).encoder.build() == es.Constant(steps=3)
    assert load_scenario("a.csv", {"encoder.kind": "poisson"}).encoder.build() == es.Poisson()


def test_built_in_names_take_any_case_and_a_set_is_a_scenario_too(tmp_path):
    (tmp_path / "a.toml").write_text('data.source = "MNIST"')

    assert load_scenario("Digits") == load_scenario("digits")
    assert load_scenario(tmp_path / "a.toml").data.source == "mnist"
    assert load_scenario("Fashion-MNIST").data.source == "fashion-mnist"


@pytest.mark.parametrize(
    ("name", "file"),
    [("optdigits-perceptron", "uci/optdigits.tra"), ("mnist", "mnist/t10k-images-idx3-ubyte.gz")],
)
def test_a_published_file_stands_for_its_set(data_folder, name, file):
    scenario = load_scenario(name, data=data_folder / file)

    data = es.load_dataset(scenario.data.source, scenario.data.path, fraction=0.1)

    assert scenario.data.source == load_scenario(name).data.source
    assert data.schema.shape[0] ** 2 == data.train.x.shape[1] in (64, 784)


def test_the_manual_names_every_built_in_scenario():
    manual = (Path(__file__).parents[2] / "docs/scenarios.md").read_text("utf-8")
    assert [name for name in built_in() if f"`{name}`" not in manual] == []
