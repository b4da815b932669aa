import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_networks import random_input, random_network
from scipy import sparse

import eventsnn as es
from eventsnn.analysis.operations import fan_out


def expanded(weights):
    weights = weights.to_sparse() if isinstance(weights, es.Conv) else weights
    return weights.toarray() if sparse.issparse(weights) else weights


def two_layers(**options):
    """Each input spike fires the first hidden neuron, and never the second."""
    return es.Network(
        {"in": es.Input(3), "hidden": es.LIF(2), "out": es.LIF(4, v_threshold=None)},
        [
            es.Projection("in", "hidden", [[2, 0], [2, -1], [0, 0]], bias=0.01),
            es.Projection("hidden", "out", [[1, 1, 1, 0], [1, 1, 1, 1]]),
        ],
        **options,
    )


def test_the_counts_of_a_network_small_enough_to_count_by_hand():
    work = es.count_operations(two_layers(), [[[1, 0, 0], [0, 1, 1], [0, 0, 0]]])
    assert [edge.acs for edge in work.projections] == [1 + 2, 2 * 3]
    assert (work.macs, work.dense, work.updates) == (0, 3 * (6 + 8), {"hidden": 6, "out": 12})


def test_a_double_spike_makes_multiplications_of_its_own_layer_only():
    work = es.count_operations(two_layers(), [[[2, 0, 0], [0, 1, 0]]])
    assert (work.macs, work.acs) == (3, 6)


def test_a_short_sample_counts_by_its_own_length():
    work = es.count_operations(two_layers(), [np.ones((2, 3)), np.ones((6, 3))] * 9)
    assert (work.samples, work.dense, work.neuron_updates) == (18, 4 * 14, 4 * 6)


def test_samples_of_several_inputs_lie_side_by_side():
    cells = {"a": es.Input(1), "b": es.Input(2), "out": es.LIF(2)}
    edges = [es.Projection("a", "out", [[1, 1]]), es.Projection("b", "out", [[1, 1], [0, 1]])]
    work = es.count_operations(es.Network(cells, edges), [[[1, 0, 1], [1, 0, 0]]])
    assert [edge.acs for edge in work.projections] == [4, 1]


@pytest.mark.parametrize("seed", range(2))
def test_the_counts_are_those_of_multiplying_out_dense_masks(seed):
    network = random_network(seed)
    run = es.simulate(network, random_input(network, seed), record=list(network.populations))
    work = es.Operations.of(run)

    assert work.acs + work.macs > 0
    for edge, counted in zip(network.projections, work.projections, strict=True):
        sent = run.spikes[edge.source].to_dense()
        synapses = expanded(edge.shaped(1 * (edge.values != 0)))
        pairs = ((sent != 0) @ synapses).sum() / len(sent)
        assert (counted.acs, counted.macs) == ((pairs, 0) if np.isin(sent, [-1, 0, 1]).all() else (0, pairs))


@pytest.mark.parametrize("seed", range(30))
def test_a_kernels_fan_out_is_that_of_its_matrix(seed):
    random = np.random.default_rng(seed)
    tall, wide, depth, maps, groups, *stride = random.integers(1, 4, 7).tolist()
    kernel = random.integers(-1, 2, (tall, wide, depth, maps * groups)).astype(float)
    conv = es.Conv(kernel, (5, 6, depth * groups), stride, random.integers(0, 3, 2).tolist(), groups)
    for weights in (conv, conv.to_sparse(), expanded(conv)):
        assert_array_equal(fan_out(weights), np.count_nonzero(expanded(conv), axis=1))


def test_a_run_that_lacks_a_sender_is_refused():
    with pytest.raises(es.SettingError, match="did not record 'in'"):
        es.Operations.of(es.simulate(two_layers(), np.ones((2, 3))))
