import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import eventsnn as es


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=30)


def clocks(size, **options):
    """Each neuron fires every 10 steps."""
    network = es.Network({"cells": es.LIF(size, bias=2, refractory=10)})
    return es.simulate(network, progress=False, **options)


def test_runs_that_went_on_from_each_other_lie_side_by_side_on_the_clock(ax):
    head = clocks(1, steps=25, record="cells.v")
    probes = [es.Probe("cells.v", every=10), es.Probe("cells.v", weights=2)]
    tail = clocks(1, steps=20, state=head.state, record=probes)

    es.plot.raster(head, ax=ax)
    es.plot.raster(tail, ax=ax)
    es.plot.voltage(tail, "cells.v", ax=ax)
    es.plot.voltage(tail, "cells.v.sum", ax=ax)
    es.plot.rate(tail, width=10, ax=ax)

    times = [[0, 10, 20], [30, 40], [30, 40], list(range(25, 45)), [25, 35, 45]]
    assert [line.get_xdata().tolist() for line in ax.lines] == times
    assert ax.get_xlim() == (-0.5, 44.5)


def test_a_voltage_that_goes_on_keeps_its_colour_and_is_named_once(ax):
    head = clocks(2, steps=5, record="cells.v")

    for run in (head, clocks(2, steps=5, record="cells.v", state=head.state), head):
        es.plot.voltage(run, ax=ax)

    colours = [line.get_color() for line in ax.lines]
    assert colours[:2] == colours[2:4] != colours[4:]
    assert len(ax.get_legend().get_texts()) == 4


def test_a_raster_marks_each_spike_of_the_chosen_neurons(ax):
    es.plot.raster(clocks(9, steps=20), neurons=[2, 5], ax=ax)
    assert_array_equal(ax.lines[0].get_xydata(), [[0, 2], [0, 5], [10, 2], [10, 5]])


def test_a_million_spikes_become_an_image_of_their_rate(ax):
    es.plot.raster(clocks(2501, steps=4000), ax=ax)
    assert not ax.lines
    assert_allclose(ax.images[0].get_array(), 100)


@pytest.mark.parametrize("steps", [20, 50_000])
def test_the_rate_is_in_hertz(ax, steps):
    es.plot.rate(clocks(3, steps=steps), width=10, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), 100)
    assert ax.get_ylim()[0] == 0 < 100 < ax.get_ylim()[1]


def test_a_long_trace_is_thinned_and_keeps_its_peak(ax):
    network = es.Network({"in": es.Input(1), "cells": es.LIF(1)}, [es.Projection("in", "cells", [[0.9]])])
    run = es.simulate(network, es.Spikes(step=[77_777], neuron=[0], shape=(100_003, 1)), record="cells.v")
    points = es.plot.voltage(run, ax=ax).lines[0].get_xydata()
    assert len(points) <= 4000
    assert_array_equal(points[points[:, 1].argmax()], [77_777, 0.9])


def test_a_probe_sets_the_times_and_neurons_of_its_trace(ax):
    probe = es.Probe("cells.v", neurons=[7, 2], every=4)
    run = clocks(9, steps=12, record=probe, state=clocks(9, steps=3).state)
    es.plot.voltage(run, "cells.v", neurons=2, ax=ax)
    assert ax.lines[0].get_label() == "2"
    assert_array_equal(ax.lines[0].get_xydata(), np.c_[[4, 8, 12], run.traces["cells.v"][:, 1]])
    with pytest.raises(es.SettingError, match="not in the probe"):
        es.plot.voltage(run, neurons=3, ax=ax)
