"""The filter bank against the same filters in SciPy, which leaves out the logarithm and the spikes."""

import numpy as np
from scipy import signal
from timing import machine, print_table, race

import eventsnn as es

RATE = 8000


def row(clips):
    bank = es.FilterBank(RATE)
    network = es.feedforward([bank.bands, 2], encoder=bank)
    sound = np.random.default_rng(0).normal(0, 1000, (clips, 64 * bank.hop, 1)).astype(np.int16)
    filters = [signal.iirpeak(f, f / width, RATE) for f, width in zip(bank.centres, bank.widths, strict=True)]

    def scipy():
        floats = sound[:, :, 0].astype(float)
        return [abs(signal.lfilter(b, a, floats)).reshape(clips, 64, -1).sum(2) for b, a in filters]

    best = race({"eventsnn": lambda: es.encode(network, sound), "SciPy": scipy}, rounds=3)
    return [clips, *(f"{1000 * seconds / clips:.2f}" for seconds in best.values())]


if __name__ == "__main__":
    print(machine())
    print_table(["clips of 1 s, 32 bands", "`es.encode`, ms a clip", "SciPy, ms a clip"], map(row, (1, 300)))
