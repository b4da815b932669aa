import json

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from random_networks import random_input, random_network
from scipy import sparse

import eventsnn as es

W = np.ones((2, 2))


def pair(*projections, cells=None, **options):
    return es.Network({"in": es.Input(2), "a": cells or es.LIF(2), "b": es.LIF(2)}, projections, **options)


def broken_csr():
    matrix = sparse.csr_array(W)
    matrix.indices[0] = 7
    return matrix


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: es.LIF(0), "LIF size is 0"),
        (lambda: es.LIF(2, tau_mem=[1, -1]), r"tau_mem\[1\] is -1"),
        (lambda: es.LIF(2, tau_mem=np.nan), "tau_mem is nan"),
        (lambda: es.LIF(2, bias=[1, 2, 3]), "one for each of the 2 neurons"),
        (lambda: es.LIF(2, tau_mem=np.inf, resistance=1), "resistance=None"),
        (lambda: es.LIF(2, v_reset=1), "v_reset is 1.*below v_threshold"),
        (lambda: es.LIF(2, reset="substract"), "Did you mean 'subtract'"),
        (lambda: es.LIF(2, max_spikes=3), "reset='subtract'"),
        (lambda: pair(cells=es.LIF(2, tau_syn=0.5, method="euler")), "'a': tau_syn is 0.5. Euler"),
        (lambda: es.Projection("in", "a", W * np.nan), r"'in' -> 'a': weights\[0, 0\] is nan"),
        (lambda: es.Projection("in", "a", sparse.csr_array(W * np.inf)), "is inf"),
        (lambda: es.Projection("in", "a", broken_csr()), "not a sound sparse matrix"),
        (lambda: es.Projection("in", "a", W, delay=-1), "delay is -1"),
        (lambda: pair(es.Projection("in", "a", np.ones((2, 3)))), r"\[source, target\] = \(2, 2\)"),
        (lambda: pair(es.Projection("in", "c", W)), "target is 'c'"),
        (lambda: pair(es.Projection("a", "in", W)), "an Input receives nothing"),
        (lambda: pair(es.Projection("in", "a", W, receptor=1)), "receptor is 1"),
        (lambda: pair(es.Projection("in", "a", W, delay=0.2)), "rounds to 0 steps"),
        (lambda: pair(es.Projection("in", "a", W, delay=1e9)), "at most 100,000 steps"),
        (lambda: pair(es.Projection("a", "b", W), es.Projection("b", "a", W)), "cycle .* has no delay"),
        (lambda: pair(dt=0), "dt is 0"),
        (lambda: pair(classes=["only"]), "1 names"),
        (lambda: es.Spikes(step=[3], neuron=[0], shape=(3, 1)), r"step\[0\] is 3.*0\.\.2"),
        (lambda: es.Spikes(step=[0], neuron=[-1], shape=(3, 1)), r"neuron\[0\] is -1"),
        (lambda: es.Spikes(step=[0.5], neuron=[0], shape=(3, 1)), "whole number"),
    ],
)
def test_an_impossible_part_is_refused_by_name(build, message):
    with pytest.raises(es.Error, match=message):
        build()


def test_a_network_does_not_change_with_the_arrays_it_was_made_from():
    weights = W.copy()
    network = pair(es.Projection("in", "a", weights))
    weights[:] = np.nan
    assert_array_equal(network.projections[0].weights, W)
    with pytest.raises(ValueError, match="read-only"):
        network.projections[0].weights[0, 0] = 0


def test_events_in_any_order_are_sorted_and_repeats_added():
    spikes = es.Spikes(step=[2, 0, 2, 0], neuron=[1, 1, 1, 0], shape=(3, 2))
    assert spikes.to_dense().tolist() == [[1, 1], [0, 0], [0, 2]]
    assert spikes == es.Spikes.from_dense(spikes.to_dense())


@pytest.mark.parametrize("seed", range(6))
def test_a_saved_network_opens_whole(seed, tmp_path):
    network = random_network(seed)
    loaded, inputs = es.load(network.save(tmp_path / "a.esnn")), random_input(network, seed)
    assert es.simulate(loaded, inputs).spikes == es.simulate(network, inputs).spikes
    assert loaded.save(tmp_path / "b.esnn").read_bytes() == (tmp_path / "a.esnn").read_bytes()


def test_a_file_keeps_what_turns_raw_samples_into_answers(tmp_path):
    network = es.feedforward([3, 2], encoder=es.Poisson(7, 0.5, 3), readout="peak", classes=["é", "<b>"])
    loaded = es.load(network.replace(scaling=es.Scaling([1, 2, 3], 0.5)).save(tmp_path / "a.esnn"))
    assert (loaded.encoder, loaded.readout, loaded.classes) == (es.Poisson(7, 0.5, 3), "peak", ("é", "<b>"))
    assert loaded.scaling(np.full(3, 3)).tolist() == [1, 0.5, 0]


@pytest.mark.parametrize("path", [None, 3, b"a.esnn"])
def test_what_is_no_path_is_named(path):
    for use in (es.load, es.feedforward([3, 2]).save, es.State.load):
        with pytest.raises(es.SettingError, match=f"The path is {path!r}"):
            use(path)


def test_a_missing_cut_or_newer_file_gets_a_clear_error(tmp_path):
    path = tmp_path / "a.esnn"
    with pytest.raises(es.FileError, match="no file"):
        es.load(path)
    whole = es.feedforward([3, 2]).save(path).read_bytes()
    for size in (0, 5, 100, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(es.FileError, match="cut short"):
            es.load(path)
    safetensors.numpy.save_file({}, path, {"eventsnn": json.dumps({"version": 99})})
    with pytest.raises(es.FileError, match=r"version 99.*Upgrade"):
        es.load(path)


@pytest.mark.parametrize(
    ("make", "meant"),
    [
        (lambda: es.LIF(3, tau_m=3), "tau_mem"),
        (lambda: es.LIF(3).replace(threshold=2), "v_threshold"),
        (lambda: es.Projection("a", "b", [[1]], delays=1), "delay"),
        (lambda: es.Network({"a": es.Input(1)}, projection=[]), "projections"),
        (lambda: es.Poisson(step=3), "steps"),
        (lambda: es.Spikes(steps=[0], neuron=[0], shape=(1, 1)), "step"),
    ],
)
def test_a_misspelt_keyword_is_told_the_names(make, meant):
    with pytest.raises(es.ModelError, match=f"must be one of .*Did you mean '{meant}'"):
        make()


@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_every_way_to_make_spikes_gives_what_the_constructor_does(share):
    random = np.random.default_rng(0)
    dense, chosen = random.integers(1, 4, (5, 40, 31)) * (random.random((5, 40, 31)) < share), [3, 0, 3, -1]
    places = np.nonzero(dense[chosen])
    single = random.permutation(np.repeat(np.transpose(places), dense[chosen][places], axis=0)).T
    listed = dict(zip(("sample", "step", "neuron"), single, strict=True), shape=(4, 40, 31))
    made = [
        es.Spikes(**listed),
        es.Spikes(**listed, count=np.ones(single.shape[1], int)),
        es.Spikes.from_dense(np.asfortranarray(dense[chosen])),
        es.Spikes.from_dense(dense).take(chosen),
        es.Spikes.stack(dense[chosen]),
    ]
    for spikes in made:
        assert spikes == made[0] == spikes.replace()
        assert (spikes.to_dense() == dense[chosen]).all()
        assert {one.dtype for one in (spikes.sample, spikes.step, spikes.neuron)} == {np.dtype(np.int32)}
        assert not any(
            one.flags.writeable for one in (spikes.sample, spikes.step, spikes.neuron, spikes.count)
        )


def test_spikes_beyond_32_bits_of_places_are_sorted():
    spikes = es.Spikes(step=[10**9, 0, 10**9], neuron=[10**6, 5, 10**6], shape=(2 * 10**9, 10**7))
    assert [one.tolist() for one in (spikes.step, spikes.neuron, spikes.count)] == [
        [0, 10**9],
        [5, 10**6],
        [1, 2],
    ]


def test_samples_taken_from_a_batch_keep_their_lengths_when_stacked():
    batch = es.Spikes.stack([np.ones((3, 2)), np.ones((7, 2))])
    assert es.Spikes.stack([batch.take(0), batch.take(1)]) == batch
