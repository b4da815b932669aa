import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import eventsnn as es
from eventsnn.analysis.blas import one_blas_thread
from eventsnn.analysis.spike_distances import aligned
from eventsnn.model.sorting import sorted_with_order


@pytest.mark.parametrize("scale", [1, 2**59])
def test_the_order_is_numpys_stable_one(scale):
    keys = np.random.default_rng(0).integers(9, size=100) * scale
    assert_array_equal(sorted_with_order(keys), [np.sort(keys), np.argsort(keys, kind="stable")])


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0, 1), (3, 0), (0, 0)])
def test_aligned_events_are_the_dense_arrays_where_either_has_one(rates):
    a, b = (np.random.default_rng(k).poisson(rate, (2, 5, 3)) for k, rate in enumerate(rates))
    places = np.flatnonzero(a + b)
    assert_array_equal(aligned(*map(es.Spikes.from_dense, (a, b))), [places, a.flat[places], b.flat[places]])


def test_the_limit_on_blas_lasts_until_its_last_holder_leaves():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert set(threads()) <= {1}
        assert threads() == before
