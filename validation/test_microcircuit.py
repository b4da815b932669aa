"""The cortical microcircuit: NEST's rates from its rules, and Brian2's spikes from arrays."""

import brian2 as b2
import pytest

import eventsnn as es

from . import microcircuit, twins
from . import microcircuit_arrays as arrays


def test_the_full_model_has_the_published_size():
    full = microcircuit.scaled()
    assert full.sizes.sum() == 77_169
    assert full.synapses.sum() == pytest.approx(298_880_968, abs=55)
    assert not full.currents.any()


def test_a_tenth_of_the_model_fires_at_the_rates_of_nest():
    # NEST 3.10 at this scale, over five seeds of 10 s. Between seeds, L5E varies by 3% and the others by half that.
    expected = [0.476, 2.104, 3.982, 5.016, 6.562, 7.831, 0.842, 7.006]

    run = es.simulate(microcircuit.build(0.1, 0.1), steps=22_000)

    rates = [es.firing_rates(run, name, start=200).mean() for name in microcircuit.NAMES]
    assert rates == pytest.approx(expected, rel=0.08)


def test_drawn_arrays_with_repeated_pairs_give_the_spikes_of_brian2():
    circuit, steps = arrays.draw(0.01, 0.1), 800
    assert len(set(zip(circuit.source, circuit.target, strict=True))) < 0.8 * circuit.source.size
    counts = arrays.background_counts(circuit, steps)
    cells, synapses = arrays.in_brian2(circuit)
    arrays.replay_in_brian2(circuit, cells, counts)
    monitor = b2.SpikeMonitor(cells)
    b2.Network(cells, synapses, monitor).run(steps * cells.dt, namespace={})
    expected = twins.events(cells, monitor.i[:], monitor.t[:], steps)

    run = es.simulate(arrays.replay_in_eventsnn(circuit, counts), counts, dtype="float64")

    assert expected.step.size > 100
    assert microcircuit.joined(run) == expected
