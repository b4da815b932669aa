"""Networks that hold a rule in place of their synapses."""

import copy
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import eventsnn as es
from eventsnn.analysis.operations import fan_out
from eventsnn.cli import app
from eventsnn.connect import Normal, Uniform, fixed_total
from eventsnn.model.connectivity.arrays import LazyCsr


def synapses(size=60, count=3000, **options):
    options = {"weight": Normal(0, 0.1), "delay": Normal(1.5, 0.75, low=0.25), "seed": 0} | options
    return fixed_total(size, size, count, **options)


def network_of(projection):
    size = projection.weights.shape[0]
    return es.Network({"a": es.LIF(size, bias=np.linspace(0.05, 0.2, size))}, [projection], dt=0.5)


def rule_network(*args, **options):
    return network_of(synapses(*args, **options).projection("a", "a"))


def as_arrays(network):
    (one,) = network.projections
    return network_of(one.replace(weights=one.weights.copy(), delay=one.delay.copy()))


@pytest.fixture
def no_arrays(monkeypatch):
    monkeypatch.setattr(LazyCsr, "_drawn", property(lambda self: pytest.fail("The arrays were drawn.")))


@pytest.mark.usefixtures("no_arrays")
def test_a_huge_rule_is_built_changed_copied_stored_and_inspected_without_drawing(tmp_path):
    built, lighter = synapses(10**5, 10**11), synapses(10**5, 10**11, weight=0.5, dtype="float32")
    projection = es.Projection("a", "a", built.weights, delay=built.delay).replace(bias=0.1)
    network = network_of(projection.replace(weights=lighter.weights))
    path = network.save(tmp_path / "huge.esnn")
    assert "100,000,000,000 in 100000x100000" in repr(built)
    for again in (es.load(path), copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert "float32, 100,000,000,000 synapses, delay=0.25..5.56" in repr(again)
        assert again.save(tmp_path / "again.esnn").read_bytes() == path.read_bytes()
    assert path.stat().st_size < 8 * 10**5 + 3000  # the neurons' biases
    facts = json.loads(CliRunner().invoke(app, ["inspect", str(path), "--json"]).stdout)
    assert facts["weights"] == 10**11


@pytest.mark.usefixtures("no_arrays")
def test_delays_that_belong_to_no_synapse_are_refused():
    projection = synapses().projection("a", "a")
    with pytest.raises(es.ModelError, match="from different rules"):
        projection.replace(weights=synapses(seed=1).weights)
    with pytest.raises(es.ModelError, match="Give that to the builder"):
        es.Projection("a", "a", np.eye(2), delay=Uniform(1, 2))


def test_the_arrays_are_read_only_and_within_the_stated_range():
    projection = synapses().projection("a", "a")
    low, high = projection.delay_range
    assert 0.25 < low < projection.delays.min() < projection.delays.max() < high
    assert projection.delay.indices is projection.weights.indices
    assert projection.weights.has_sorted_indices
    assert_array_equal((2 * projection.weights).toarray(), 2 * projection.weights.toarray())
    with pytest.raises(ValueError, match="read-only"):
        projection.weights.data[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        projection.weights.data = projection.weights.data + 1


def test_a_function_gives_arrays_with_the_rule_s_synapses(tmp_path):
    rule, weighted = synapses(), synapses(weight=lambda i, j, rng: i - j)
    delayed = synapses(delay=np.arange(1, 61)[:, None])
    edges = rule.weights.tocoo()
    assert_array_equal(weighted.weights.data, edges.row - edges.col)
    assert_array_equal(weighted.delay.data, rule.delay.data)
    assert_array_equal(delayed.weights.data, edges.data)
    assert_array_equal(delayed.delay.data, edges.row + 1)
    loaded = es.load(network_of(weighted.projection("a", "a")).save(tmp_path / "arrays.esnn"))
    assert_array_equal(loaded.projections[0].values, weighted.weights.data)


@pytest.mark.parametrize("weight", [0, Uniform(1, 2)])
def test_out_degrees_are_those_of_the_arrays(weight):
    weights = synapses(count=200_000, weight=weight, per_pair=2).weights
    assert_array_equal(fan_out(weights), fan_out(weights.copy()))


def test_a_rule_gives_the_spikes_of_its_arrays():
    run = es.simulate(rule_network(), steps=200)
    assert_array_equal(run.output, es.simulate(as_arrays(rule_network()), steps=200).output)
    assert not np.array_equal(run.output, es.simulate(rule_network(seed=1), steps=200).output)


@pytest.mark.usefixtures("no_arrays")
def test_a_rule_is_simulated_continued_and_counted_without_its_arrays(tmp_path):
    path = rule_network().save(tmp_path / "rule.esnn")
    head = es.simulate(es.load(path), steps=100)
    tail = es.simulate(es.load(path), steps=100, state=es.State.load(head.state.save(tmp_path / "state")))
    result = CliRunner().invoke(app, ["simulate", str(path), "--steps", "200", "--json"])
    operations = json.loads(result.stdout)["operations"]["effective_acs"]
    assert operations == es.Operations.of(head, tail).acs * 2 > 0


def test_a_state_goes_on_with_arrays_as_weights_and_not_with_other_delays(tmp_path):
    network = rule_network()
    head, whole = es.simulate(network, steps=100), es.simulate(network, steps=200)
    (projection,) = network.projections
    changed = network_of(projection.replace(weights=projection.weights.copy()))
    for again in (changed, es.load(changed.save(tmp_path / "changed.esnn")), copy.deepcopy(changed)):
        assert_array_equal(es.simulate(again, steps=100, state=head.state).output, whole.output[100:])
    with pytest.raises(es.DataError, match="other delays"):
        es.simulate(rule_network(seed=1), steps=100, state=head.state)


@pytest.mark.usefixtures("no_arrays")
@pytest.mark.parametrize(
    ("delay", "message"),
    [
        (Normal(1.5, 0.75, low=0), "a delay that its rule can draw is .* low=0.25 or more"),
        (Uniform(0, 2), "rounds to 0 steps"),
        (Uniform(1, 10**6), "at most 100,000 steps"),
        (0, "has no delay"),
    ],
)
def test_delays_are_checked_by_their_bounds(delay, message):
    with pytest.raises(es.ModelError, match=message):
        network_of(synapses(delay=delay).projection("a", "a").replace(receptor=0))


@pytest.mark.usefixtures("no_arrays")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda fields: fields["weights"]["fields"]["rule"]["fields"].update(version=2),
            "version 2 of the generator",
        ),
        (lambda fields: fields["delay"]["fields"]["rule"]["fields"].update(seed=1), "not those of its rule"),
        (lambda fields: fields.update(delay=[[1]]), "not those of its rule"),
        (lambda fields: fields.update(weights=[[1]]), "does not fit its weights"),
        (lambda fields: fields["delay"]["fields"].update(quantity="weight", value=-1), "at least 0 ms"),
    ],
)
def test_a_damaged_rule_is_refused_without_drawing(tmp_path, change, message):
    path = rule_network(count=10**9).save(tmp_path / "rule.esnn")
    with safetensors.safe_open(path, "numpy") as stored:
        header = json.loads(stored.metadata()["eventsnn"])
    change(header["content"]["fields"]["projections"][0]["fields"])
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"eventsnn": json.dumps(header)})
    with pytest.raises(es.FileError, match=message):
        es.load(path)
