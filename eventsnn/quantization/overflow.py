"""The proof that an integer network's sums stay inside 32 bits."""

import numpy as np

from eventsnn.checks import INT32_MAX
from eventsnn.errors import UnsupportedError
from eventsnn.model import Network
from eventsnn.model.weights import bias_of, l1_norms


def input_limit(network: Network) -> int:
    """Return the largest input count up to which no sum of weights can leave 32 bits, whatever fires.

    0 means that there is no such proof, which never happens to a network from `quantize`.
    """
    if network.arithmetic is None:
        raise UnsupportedError("input_limit is for integer networks. Quantise this one first.")
    fixed: dict[tuple[str, int | str], np.ndarray] = {}
    scaled: dict[tuple[str, int | str], np.ndarray] = {}
    for projection in network.projections:
        key, source = (projection.target, projection.receptor), network.populations[projection.source]
        total = l1_norms(projection)
        fixed[key] = fixed.get(key, 0) + abs(bias_of(projection))
        if source.integer:
            most = source.most_spikes or 2 ** (network.arithmetic.state_bits - 1)
            fixed[key] = fixed[key] + most * total
        else:
            scaled[key] = scaled.get(key, 0) + total
    limits = [np.min((INT32_MAX - fixed[key]) // np.maximum(scaled.get(key, 0), 1e-10)) for key in fixed]
    return int(max(0, min([network.arithmetic.max_input, *limits])))
