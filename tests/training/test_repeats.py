"""Training projections with several synapses on one pair of neurons."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

import eventsnn as es

LABELS = np.arange(64) % 2
# A spike on the one input at step 0 or at step 3, and a readout of the last step.
DATA = es.Dataset((np.arange(6) == 3 * LABELS[:, None])[..., None].astype(np.float32), LABELS)


def network(delays):
    """Every delay from the input to each of two outputs."""
    targets = np.repeat([0, 1], len(delays))
    weights = sparse.coo_array((np.full(targets.size, 0.01, np.float32), (0 * targets, targets)))
    projection = es.Projection("in", "out", weights, delay=np.tile(delays, 2))
    cells = es.LIF(2, tau_mem=1, method="euler", v_threshold=None)
    return es.Network({"in": es.Input(1), "out": cells}, [projection], readout="final")


def trained(start, **settings):
    return es.train(
        start, DATA, epochs=20, batch_size=8, learning_rate=0.05, progress=False, **settings
    ).network


def test_each_synapse_learns_its_own_weight_and_pruning_keeps_its_delay():
    result = trained(network([1, 2, 3, 4, 5]), learn=["weights"], fan_out=4)

    (projection,) = result.projections
    assert_array_equal(projection.delays, [2, 5, 2, 5])
    assert_array_equal(np.sign(projection.values), [-1, 1, 1, -1])
    assert es.evaluate(result, DATA).accuracy == 1
