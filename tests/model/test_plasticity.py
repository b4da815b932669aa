"""Synapse models: their language, their graphs, and what is refused."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import eventsnn as es
from eventsnn.compiler.backends.numpy import evaluate

CELLS = es.Neurons(
    3,
    "dv/dt = (ge + I - v) / tau : 1 (unless refractory); dge/dt = -ge / 5; rate = gain * v; gain = 2 * tau + i",
    threshold="v > 1",
    reset="v = 0",
    refractory=2,
    parameters={"tau": [10, 20, 30], "I": 0},
)
PAIRS = {"on_pre": "A += 0.01; w = clip(w + B, 0, 1)", "on_post": "B -= 0.0105; w = clip(w + A, 0, 1)"}


def network_of(rule, source=CELLS, target=CELLS, **options):
    projection = es.Projection("a", "b", np.zeros((3, 3)), plasticity=rule, **options)
    return es.Network({"reward": es.Input(1), "a": source, "b": target}, [projection])


def model_of(*arguments, **options):
    return network_of(*arguments, **options).synapse_models[0]


def test_a_spike_transmits_the_weight_from_before_on_pre():
    model = model_of(es.Plasticity("dA/dt = -A/20; dB/dt = -B/20", **PAIRS), receptor="ge")

    new = evaluate(model.on_pre, {"w": 0.5, "A": 1, "B": -0.1, "sent_pre": 2})

    assert new == pytest.approx({"add.ge_post": 1, "A": 1.01, "w": 0.4})
    assert model.adds == {"add.ge_post": ("b", "ge")}
    assert model.owner == {"w": "synapse", "A": "source", "B": "target"}
    assert (model.learns, model.reads_only_spikes, model.early, model.step) == (True, True, False, None)


def test_a_rule_that_writes_to_its_target_transmits_nothing_else():
    network = network_of(es.Plasticity(on_pre="w *= 2; ge += w; v -= w / 4; ge_post += 1"))

    new = evaluate(network.synapse_models[0].on_pre, {"w": 1})

    assert new == {"w": 2, "add.ge_post": 3, "add.v_post": -0.5}
    assert network.receiving("b") == {"ge", "v"}


@pytest.mark.parametrize(("refractory", "seen"), [(False, 3), (True, 1)])
def test_a_statement_sees_earlier_writes_unless_the_neuron_is_refractory(refractory, seen):
    model = model_of(es.Plasticity(on_post="v_post += 2; w = rate_post; ge_pre = 0", transmit=False))
    given = {"v_post": 1, "refractory_post": refractory, "tau_post": 10, "i_post": 1}

    assert evaluate(model.on_post, given) == {"add.v_post": 2, "w": 21 * seen, "set.ge_pre": 0}
    assert model.reads == {"v_post": ("b", "v")}
    assert model.owner["tau_post"] == "target"
    assert not model.reads_only_spikes


@pytest.mark.parametrize(
    ("equations", "event_driven"),
    [
        ("dx/dt = (1 - x) / tau_post; dy/dt = (x - y) * w / dt", "x y"),
        ("dx/dt = -x; dy/dt = -y (clock-driven)", "x"),
        ("dx/dt = -x * x; dy/dt = -y", "y"),
        ("dx/dt = -x; dy/dt = -y * x", ""),
        ("dx/dt = -x + v_post; dy/dt = -y + t", ""),
        ("dx/dt = -x + xi; dy/dt = -y", "y"),
        ("dx/dt = -x; dy/dt = -y; z = 2 * y; I_post = w * z (summed)", "x"),
    ],
)
def test_an_equation_is_event_driven_where_that_is_exact(equations, event_driven):
    model = model_of(es.Plasticity(equations, on_pre="x += 1; y += 1", transmit=False))

    assert set(model.advance.outputs if model.advance else ()) == set(event_driven.split())
    assert set(model.step.outputs if model.step else ()) == {"x", "y"} - set(event_driven.split())


def test_the_propagator_solves_coupled_equations():
    rule = es.Plasticity("dx/dt = -x / 5; dy/dt = (x - y) / 5; dz/dt = (1 - z) / (10 * dt)", on_pre="x += 1")
    model, t = model_of(rule, receptor="ge"), np.array([0, 0.1, 7, 5000])

    new = evaluate(model.advance, {"x": 2, "y": 0, "z": 0, "dt": 0.5, "elapsed": t})

    assert_allclose(new["y"], 2 * t / 5 * np.exp(-t / 5), atol=1e-12)
    assert_allclose(new["z"], 1 - np.exp(-t / 5), atol=1e-12)
    assert model.owner == {"dt": "shared", "w": "synapse", "x": "source", "y": "source", "z": "shared"}


@pytest.mark.parametrize(
    ("changes", "owner"),
    [
        ({"on_pre": "x += tau_pre + i + t + sent_pre"}, "source"),
        ({"on_post": "x += j + N_incoming"}, "target"),
        ({"on_pre": "w += x"}, "shared"),
        ({"on_pre": "x += w"}, "synapse"),
        ({"on_pre": "x += j"}, "synapse"),
        ({"on_pre": "x += rand()"}, "synapse"),
        ({"on_pre": "x += v_pre"}, "synapse"),
        ({"on_pre": "x += 1", "on_post": "x = 0"}, "synapse"),
        ({"on_pre": "x += 1", "initial": {"x": np.ones((3, 3))}}, "synapse"),
        ({"on_pre": "x += a", "parameters": {"a": np.ones((3, 3))}}, "synapse"),
    ],
)
def test_a_variable_is_kept_once_for_what_it_depends_on(changes, owner):
    assert model_of(es.Plasticity("dx/dt = -x", **changes), receptor="ge").owner["x"] == owner


def test_ready_made_rules_keep_their_traces_once_a_neuron():
    def owners(rule):
        model = model_of(rule, es.LIF(3), es.LIF(3))
        return {name: model.owner[name] for name in model.initial}

    assert (
        owners(es.synapses.stdp()) == owners(es.synapses.inhibitory_stdp()) == {"x": "source", "y": "target"}
    )
    assert set(owners(es.synapses.triplet_stdp()).values()) == {"source", "target"}
    assert owners(es.synapses.tsodyks_markram(tau_facil=50)) == {"x": "source", "u": "source"}
    rewarded = {"x": "source", "y": "target", "c": "synapse", "d": "shared"}
    assert owners(es.synapses.reward_stdp("reward")) == rewarded


def test_gap_junctions_join_a_population_to_itself_without_a_delay():
    coupling = es.Projection("a", "a", np.ones((3, 3)), plasticity=es.synapses.gap_junctions())

    model = es.Network({"a": es.LIF(3)}, [coupling]).synapse_models[0]

    assert evaluate(model.summed, {"w": 2, "v_pre": 5, "v_post": 1}) == {"add.0_post": 8}
    assert model.on_pre is None
    assert not model.learns


def test_a_plastic_weight_of_0_is_a_synapse_in_the_graph():
    network = network_of(es.synapses.stdp(), receptor="ge")

    assert es.to_networkx(network, level="neurons").number_of_edges() == 9
    assert es.to_networkx(network).edges["a", "b", 0]["synapses"] == 9


def test_values_follow_their_synapses_through_sorting_and_files(tmp_path):
    weights = sparse.coo_array(([3.0, 1, 2, 4], ([2, 0, 2, 0], [1, 2, 1, 0])), shape=(3, 3))
    rule = es.synapses.tsodyks_markram(U=weights.data / 10, tau_rec=np.arange(1, 10).reshape(3, 3))
    network = es.Network(
        {"a": es.Input(3), "b": es.LIF(3)}, [es.Projection("a", "b", weights, plasticity=rule)]
    )

    for copy in (network, es.load(network.save(tmp_path / "a.esnn")), pickle.loads(pickle.dumps(network))):
        projection = copy.projections[0].replace(delay=2)
        assert_array_equal(projection.plasticity.parameters["U"], projection.values / 10)
        assert_array_equal(projection.plasticity.parameters["tau_rec"], [1, 3, 8, 8])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"equations": "dx/dt = -x * x (event-driven)"}, "cannot be event-driven, since it is not linear"),
        ({"equations": "dx/dt = -x (event-driven); dw/dt = x (clock-driven)"}, "w reads it in every step"),
        ({"equations": "dx/dt = v (event-driven)"}, "'a' -> 'b'.*reads v_post, which changes"),
        ({"equations": "dx/dt = -x : 1 (unless refractory)"}, "Plasticity equations, line 1.*flag"),
        ({"equations": "I = w (summed)"}, "End its name in _post"),
        ({"equations": "ge_post = w (summed)"}, "state variable of 'b'"),
        ({"equations": "I_post = rand() (summed)"}, "no linked or random"),
        ({"equations": "dx/dt = sent_pre"}, "only in on_pre"),
        ({"on_pre": "v = 0"}, "never read.*write v_post"),
        ({"on_pre": "v = 0; w = v"}, "The target has v too"),
        ({"on_pre": "w += eta"}, "'eta', which neither the rule nor 'b' keeps"),
        ({"on_pre": "w += I_post; I_post += 1"}, "'I', which neither"),
        ({"on_pre": "gi_post += w"}, "no receptor 'gi'"),
        ({"on_pre": "receptor_post = w"}, "can only be added to"),
        ({"on_pre": "I_post += w * v_pre"}, "cannot use v_pre"),
        ({"on_pre": "I_post += w; ge_post += w"}, "cannot use ge_post"),
        ({"on_post": "I_post += w"}, "only on_pre can add"),
        (
            {"on_pre": "w += rate_post * gain_post", "parameters": {"gain_post": 1}},
            "defines gain_post itself",
        ),
        ({"on_pre": "w += foo(1)"}, "no function 'foo'"),
        ({"parameters": {"w": 1}}, "w is the projection's weights"),
        ({"parameters": {"eta": 1}}, "never mention"),
        ({"on_pre": "w += eta", "parameters": {"eta": [1, 2]}}, r"parameters\['eta'\] has shape \(2,\)"),
        ({"on_pre": "w += r", "linked": {"r": "a"}}, "has 3 neurons, and must have one"),
        ({"on_pre": "w += r", "linked": {"r": "rewards"}}, "Did you mean 'reward'"),
        ({"on_pre": "r = 1", "linked": {"r": "reward"}}, "nothing else can give it a value"),
        ({"transmit": "w"}, "True, False or None"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_cause(model, message):
    with pytest.raises(es.ModelError, match=message):
        network_of(es.Plasticity(**{"transmit": False} | model))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: network_of(es.synapses.stdp()), "receptor is 0"),
        (
            lambda: network_of(es.synapses.stdp(), es.Rate(3), receptor="ge"),
            "'a' .on_pre., which does not fire",
        ),
        (lambda: network_of(es.synapses.stdp(), target=es.Rate(3)), "'b' .on_post., which does not fire"),
        (lambda: network_of(es.synapses.gap_junctions(), receptor="I", delay=1), "no on_pre to delay"),
        (lambda: network_of(es.Plasticity(on_pre="ge += w"), receptor="v"), "sends nothing to receptor_post"),
        (lambda: network_of("stdp"), "Give an es.Plasticity"),
        (lambda: es.synapses.tsodyks_markram(tau_facil=0), "tau_facil is 0"),
    ],
)
def test_a_rule_that_does_not_fit_its_projection_is_refused(build, message):
    with pytest.raises(es.ModelError, match=message):
        build()


X = np.ones((4, 5, 3))
STATIC_ONLY = {
    "vjp": lambda network, _: es.vjp(network, X),
    "train": lambda network, _: es.train(network, es.Dataset(X, [0, 1, 2, 0])),
    "quantize": lambda network, _: es.quantize(network, X),
    "check_fit": lambda network, _: es.check_fit(network, "loihi"),
    "export": es.export.write,
    "to_nir": lambda network, _: es.to_nir(network),
    "cost": lambda network, _: es.cost(network, X),
    "tradeoff": lambda network, _: es.tradeoff(network, es.Dataset(X, [0, 1, 2, 0])),
    "explain": lambda network, _: es.explain(network, X[0], X[0]),
    "robustness": lambda network, _: es.robustness(network, es.Dataset(X, [0, 1, 2, 0])),
}


@pytest.mark.parametrize("user", STATIC_ONLY)
def test_what_takes_only_static_synapses_refuses_a_rule_by_name(user, tmp_path):
    projection = es.Projection("a", "b", np.ones((3, 3)), plasticity=es.synapses.stdp())
    network = es.Network({"a": es.Input(3), "b": es.LIF(3)}, [projection])

    with pytest.raises(es.UnsupportedError, match="Projection 'a' -> 'b' has plasticity"):
        STATIC_ONLY[user](network, tmp_path / "out")
