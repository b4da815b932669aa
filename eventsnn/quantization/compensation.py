"""Rounding that makes up for its own error.

Sources that fire together can stand in for each other. So the weights are rounded a source at a time, and each
one's error moves the weights that are still to come, as far as least squares on the calibration data says.
"""

import numpy as np
from scipy import linalg

from eventsnn.analysis.blas import one_blas_thread
from eventsnn.checks import Array

MOST_SOURCES = 2048  # the work grows with their cube
MOST_BITS = 7  # wider weights lose nothing by plain rounding
_DAMPING = 0.05
_BLOCK = 64


def compensated(weights: Array, together: Array, top: int) -> Array:
    """Round ``[sources, targets]`` to whole numbers up to `top`, given the sources' second moments.

    A weight of 0 stays 0, so that pruning holds.
    """
    order = np.argsort(-np.diag(together), kind="stable")
    left, absent = weights[order].astype(float), weights[order] == 0
    damped = together[np.ix_(order, order)] + np.eye(order.size) * (_DAMPING * np.diag(together).mean() or 1)
    # One thread, so that the last bits, and with them the roundings, do not depend on how many there are.
    with one_blas_thread():
        # The upper Cholesky factor of the inverse, without forming the inverse.
        shares = linalg.lapack.dtrtri(linalg.cholesky(damped[::-1, ::-1], lower=True)[::-1, ::-1])[0]
        shares /= np.diag(shares)[:, None]
        for first in range(0, order.size, _BLOCK):
            last = min(first + _BLOCK, order.size)
            errors = np.empty((last - first, left.shape[1]))
            for row in range(first, last):
                wanted = left[row] - shares[first:row, row] @ errors[: row - first]
                left[row] = np.where(absent[row], 0, np.clip(np.rint(wanted), -top, top))
                errors[row - first] = wanted - left[row]
            left[last:] -= shares[first:last, last:].T @ errors
    return np.asarray(left[np.argsort(order)])
