"""Seeded integer networks over the whole range of Loihi's and Xylo's numbers. `loud` ones overflow."""

import numpy as np
from scipy import sparse

import eventsnn as es
from eventsnn.quantization import TARGETS

LOIHI_CASES = [(seed, seed % 2 == 1) for seed in range(8)]


def loihi(seed, loud):
    """Return a network and its input. By seed it is plain, recurrent, delayed, or sparse with a voltage output."""
    random, kind = np.random.default_rng(seed), seed // 2 % 4

    def cells(size, fires=True):
        return es.IntegerLIF(
            size,
            v_decay=4096 - random.integers(0, 20 if loud else 2000),
            i_decay=4095 - random.integers(0, 5 if loud else 4095),
            gain=128,
            bias=64 * random.integers(*((-4096, 4096) if loud else (-20, 20)), size),
            v_threshold=64 * random.integers(1, 2**17 if loud else 400) if fires else None,
        )

    def weights(*shape):
        drawn = random.integers(-128, 128, shape)
        leaning = np.clip(drawn + loud * random.choice([-120, 120], shape[1]), -128, 127)
        return leaning.astype(np.int8)

    first = weights(60, 20)
    if kind == 3:
        first = sparse.csr_array(first * (random.random(first.shape) < 0.6))
    projections = [
        es.Projection("in", "layer0", first, delay=random.integers(1, 12, (60, 20)) if kind == 2 else 1),
        *[es.Projection("layer0", "layer0", weights(20, 20), delay=1)] * (kind == 1),
        es.Projection("layer0", "layer1", weights(20, 6), delay=63 if seed == 4 else 1),
    ]
    populations = {"in": es.Input(60), "layer0": cells(20), "layer1": cells(6, fires=kind != 3)}
    network = es.Network(populations, projections, arithmetic=TARGETS["loihi"].arithmetic(8, 0, 0))
    return network, (random.random((1, 100, 60)) < (0.8 if loud else 0.2)).astype(np.uint8)


def xylo(seed, loud):
    """Return a recurrent network of two hidden layers, and its input. The chip goes by the seed."""
    random, target = (
        np.random.default_rng(seed),
        TARGETS[("xylo-audio2", "xylo-audio3", "xylo-imu")[seed % 3]],
    )
    gains = 2 ** random.integers(*((5, 8) if loud else (0, 2)), 2)

    def cells(size, receptors, gain, most):
        def decay(least):
            return 2**15 - 2 ** (15 - random.integers(least, 16 if loud else 5, size))

        firing = {"fire": ">=", "reset": "subtract", "max_spikes": most} if most else {}
        return es.IntegerLIF(
            size,
            v_decay=decay(0),
            i_decay=tuple(decay(0) for _ in range(receptors)),
            gain=gain,
            bias=random.integers(*((-(2**15), 2**15) if loud else (-20, 20)), size),
            v_threshold=(2 ** random.uniform(*((5, 15) if loud else (10, 12)), size)).astype(int)
            if most
            else None,
            **firing,
        )

    populations = {
        "in": es.Input(16),
        "a": cells(20, target.receptors, gains[0], 31),
        "b": cells(115 if target.output_reach else 12, target.receptors, gains[0], 31),
        "out": cells(8, 1, gains[1], seed // 6 % 2),
    }
    wiring = [("in", "a"), ("a", "a"), ("a", "b"), ("b", "a"), ("b", "out")]
    projections = [
        es.Projection(
            source,
            name,
            random.integers(-128, 128, (populations[source].size, populations[name].size), np.int8)
            // (1 if loud or source == "in" else 4),
            delay=int(source != "in"),
            receptor=receptor,
        )
        for source, name in wiring
        for receptor in range(len(populations[name].i_decay))
    ]
    network = es.Network(populations, projections, arithmetic=target.arithmetic(8, 0, 0))
    return network, random.integers(0, 16 if loud else 3, (2, 60, 16))
