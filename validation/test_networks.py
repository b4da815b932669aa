"""Recurrent networks: every spike in float64, and statistics where no two runs can be equal."""

import numpy as np
import pytest
from brian2 import ms

from . import brunel, celegans, cuba, synfire, twins


def test_cuba_is_exact_in_float64_and_parts_at_a_rounding_in_float32():
    model, steps = cuba.build(), 3000
    twin = twins.cuba(model)
    expected = twins.run_in_brian2(model, steps)
    assert expected.step.size > 5000
    assert twins.run_twin(twin, model, steps) == expected

    single = twins.run_twin(twin, model, steps, "float32")
    step, neuron = twins.first_difference(single, expected)
    # Float32 numbers near -50 lie 4e-6 apart, and the membrane remembers the errors of 200 steps.
    assert twins.distance_to_threshold(cuba.build(), twin, step, neuron) < 200 * 4e-6
    ours, theirs = (twins.statistics(spikes, 100) for spikes in (single, expected))
    assert ours[:2] == pytest.approx(theirs[:2], rel=0.1)


@pytest.mark.parametrize("regime", brunel.REGIMES)
def test_brunel_gives_the_same_spikes(regime):
    model, steps = brunel.build(regime, size=1250, duration=100 * ms), 1000
    twin = twins.brunel(model, regime)
    expected = twins.run_in_brian2(model, steps)
    assert expected.step.size > 500
    assert twins.run_twin(twin, model, steps) == expected


def test_background_input_drives_brunels_neurons_as_poisson_input_does():
    # Below threshold, firing depends on the input's variance as well as on its mean. The recurrent
    # synapses are off, because with them the rate of a small network varies by a fifth from run to run.
    regime, steps = "slow oscillation", 3000
    model = brunel.build(regime, size=1250, deterministic=False)
    twin = twins.brunel(model, regime).replace(projections=[])
    model.remove(model["excitatory"], model["inhibitory"])
    ours = twins.statistics(twins.run_twin(twin, model, steps), 50)
    theirs = twins.statistics(twins.run_in_brian2(model, steps), 50)
    assert theirs.rate > 5
    assert ours[:2] == pytest.approx(theirs[:2], rel=0.04)


@pytest.mark.parametrize(("packet", "survives"), [(100, True), (70, False)])
def test_a_volley_runs_down_the_synfire_chain_or_dies_alike(packet, survives):
    model, steps = synfire.build(packet), 900
    twin = twins.synfire(model)
    expected = twins.run_in_brian2(model, steps)
    assert expected.step.size
    assert (expected.neuron.max() // synfire.WIDTH == synfire.GROUPS - 1) == survives
    assert twins.run_twin(twin, model, steps) == expected


def test_the_wiring_of_c_elegans_gives_the_same_spikes(data_folder):
    path, steps = data_folder / "connectome" / "celegans.csv", 2000
    model = celegans.build(path)
    expected = twins.run_in_brian2(model, steps)
    assert np.unique(expected.neuron).size > 100
    assert twins.run_twin(twins.celegans(path), model, steps) == expected
