"""A run that goes on in a network that was changed does as Brian2 does, or is refused."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import eventsnn as es

CUT, STEPS = 10, 30


def network(delay=1, refractory=0, bias=0):
    """The second projection's long delay keeps the history of the Input at one length."""
    return es.Network(
        {
            "in": es.Input(1),
            "other": es.LIF(1),
            "cells": es.LIF(2, tau_mem=np.inf, refractory=refractory, bias=bias),
        },
        [
            es.Projection("in", "cells", [[0.125, 0.0625]], delay=delay, receptor="v"),
            es.Projection("in", "other", [[0.1]], delay=5),
        ],
    )


def frames(*steps):
    return np.isin(np.arange(STEPS), steps)[:, None]


def ours(before, after, spikes):
    head = es.simulate(network(**before), spikes[:CUT], record="cells.v")
    tail = es.simulate(network(**after), spikes[CUT:], record="cells.v", state=head.state)
    return np.concatenate([head.traces["cells.v"], tail.traces["cells.v"]])


def brian2_s(before, after, spikes):
    from eventsnn.validation.runtime import b2

    made = {"dt": b2.ms, "codeobj_class": b2.NumpyCodeObject}
    (steps,) = np.nonzero(spikes[:, 0])
    source = b2.SpikeGeneratorGroup(1, np.zeros_like(steps), steps * b2.ms, **made)
    model = "dv/dt = bias / ms : 1 (unless refractory)\nbias : 1\nperiod : second"
    cells = b2.NeuronGroup(
        2, model, threshold="v > 1", reset="v = 0", refractory="period", method="euler", **made
    )
    synapses = b2.Synapses(source, cells, "w : 1", on_pre="v += w", **made)
    synapses.connect(i=[0, 0], j=[0, 1])
    synapses.w = [0.125, 0.0625]
    monitor = b2.StateMonitor(cells, "v", True, when="end", **made)
    whole = b2.Network(source, cells, synapses, monitor)
    for settings, length in ((before, CUT), (after, STEPS - CUT)):
        synapses.delay = np.ravel(settings.get("delay", 1)) * b2.ms
        cells.period, cells.bias = np.array(settings.get("refractory", 0)) * b2.ms, settings.get("bias", 0)
        whole.run(length * b2.ms, namespace={})
    return monitor.v.T


@pytest.mark.parametrize(
    ("before", "after", "spikes"),
    [
        ({"delay": 1}, {"delay": 4}, frames(2, 5, 12)),
        ({"delay": 4}, {"delay": 1}, frames(2, 5, 12)),
        ({"delay": 1}, {"delay": 9}, frames(3, 12)),
        ({"delay": 7}, {"delay": 2}, frames(1, 12)),
        ({"delay": [[1, 3]]}, {"delay": [[3, 1]]}, frames(6, 12)),
        ({"delay": [[1, 3]]}, {"delay": [[1, 3]], "bias": 0.01}, frames(8, 9, 12)),
        *(
            ({"refractory": old, "bias": [0.3, 0.6]}, {"refractory": new, "bias": [0.3, 0.6]}, frames())
            for old, new in [(12, 9), (12, 3), (12, 0), (12, 15), ([12, 4], [14, 2])]
        ),
    ],
)
def test_a_change_that_the_state_can_bear_goes_on_as_in_brian2(before, after, spikes):
    found = ours(before, after, spikes)

    assert_allclose(found, brian2_s(before, after, spikes), atol=1e-12)
    assert (found != ours(before, before, spikes)).any()


@pytest.mark.parametrize(
    ("old", "new", "step"), [(1, 4, 9), (4, 1, 8), (1, 4, 7), ([[1, 3]], [[3, 1]], 8), (1, 9, 6)]
)
def test_other_delays_are_refused_while_spikes_are_in_flight(old, new, step):
    with pytest.raises(es.DataError, match="'in' -> 'cells' has other delays"):
        ours({"delay": old}, {"delay": new}, frames(step))


def test_every_change_of_delay_is_either_refused_or_brian2_s():
    outcomes = set()
    for old, new, step in itertools.product([0, 2, 7], [1, 6], [3, 6, 9]):
        case = {"delay": old}, {"delay": new}, frames(step, 11)
        try:
            found = ours(*case)
        except es.DataError:
            outcomes.add("refused")
        else:
            outcomes.add("went on")
            assert_allclose(found, brian2_s(*case), atol=1e-12)
    assert len(outcomes) == 2


def relay(*projections):
    """The output sums all that arrives. The first projection keeps the Input's spikes in flight."""
    cells = {"in": es.Input(40), "other": es.LIF(1), "sums": es.LIF(40, tau_mem=np.inf, v_threshold=None)}
    return es.Network(cells, [es.Projection("in", "other", np.ones((40, 1)), delay=7), *projections])


def scattered(seed, delays):
    rng = np.random.default_rng(seed)
    places = np.arange(40), rng.permutation(40)
    weights = sparse.csr_array((rng.integers(1, 9, 40).astype(float), places), (40, 40))
    return es.Projection("in", "sums", weights, delay=rng.choice(delays, 40), receptor="v")


SENT = np.random.default_rng(0).random((STEPS, 40)) < 0.3
DENSE = es.Projection("in", "sums", np.arange(1600).reshape(40, 40), delay=4, receptor="v")
NEW = {"dense": DENSE, "one delay": scattered(1, [4]), "several delays": scattered(2, [0, 1, 4, 9])}


def carried(projection, first):
    """What it adds to the sums if it carries the spikes from a step on."""
    return es.simulate(relay(projection), SENT * (np.arange(STEPS) >= first)[:, None]).output


@pytest.mark.parametrize("new", NEW.values(), ids=NEW)
def test_a_new_projection_carries_only_later_spikes_however_the_run_goes_on(new, tmp_path):
    old = scattered(3, [2, 5])
    before, after = relay(old), relay(old, new)
    state = es.simulate(before, SENT[:CUT]).state
    expected = (carried(old, 0) + carried(new, CUT))[CUT:]

    assert_array_equal(es.simulate(after, SENT[CUT:], state=state).output, expected)
    stream, saved = es.Stream(after, state=state), state
    assert_array_equal(stream.run(SENT[CUT : CUT + 2]), expected[:2])
    assert_array_equal(es.simulate(after, SENT[CUT + 2 :], state=stream.state).output, expected[2:])
    for step in range(CUT, STEPS):
        run = es.simulate(after, SENT[step : step + 1], state=saved)
        assert_array_equal(run.output[0], expected[step - CUT])
        saved = es.State.load(run.state.save(tmp_path / "state")) if step == CUT + 1 else run.state


@pytest.mark.parametrize("delays", [[4], [1, 6]])
def test_of_two_projections_with_the_same_ends_the_first_can_be_removed_and_put_back(delays):
    first, second = scattered(1, delays), scattered(2, [4])
    whole = relay(first, second)

    intact = es.simulate(whole, SENT[:CUT])
    lesioned = es.simulate(whole.without("in->sums"), SENT[CUT:20], state=intact.state)
    recovered = es.simulate(whole, SENT[20:], state=lesioned.state)

    expected = carried(first, 0)[CUT] + carried(first, 20) + carried(second, 0)
    assert_array_equal(recovered.output, expected[20:])


@pytest.mark.parametrize(
    ("off", "zero"),
    [
        (lambda one: one.without("in->cells"), lambda one: one.with_projection("in->cells", weights=0)),
        (
            lambda one: one.with_parameters("cells", adaptation=0),
            lambda one: one.with_parameters("cells", adaptation=1e-200),
        ),
    ],
    ids=["current", "adaptation"],
)
def test_a_variable_starts_from_0_and_decays_on_when_nothing_feeds_it(off, zero):
    cells = es.LIF(2, tau_syn=8, bias=0.05, adaptation=0.3)
    on = es.Network({"in": es.Input(1), "cells": cells}, [es.Projection("in", "cells", [[0.2, 0.3]])])

    def voltages(*networks):
        state, found = None, []
        for one in networks:
            run = es.simulate(one, frames(3, 25, 28), state=state, record="cells.v")
            state, found = run.state, [*found, run.traces["cells.v"]]
        return np.array(found)

    assert_array_equal(voltages(off(on), on, off(on), off(on)), voltages(zero(on), on, zero(on), zero(on)))


@pytest.mark.parametrize(
    "go_on",
    [
        lambda one, state: es.simulate(one, steps=1, state=state),
        lambda one, state: es.Stream(one, state=state),
    ],
)
def test_another_dt_is_refused_also_after_saving(go_on, tmp_path):
    alone = es.Network({"cells": es.LIF(1, refractory=10, bias=2)})
    saved = es.simulate(alone, steps=1).state.save(tmp_path / "state")

    with pytest.raises(es.DataError, match=r"dt=1 ms, and this network has dt=0\.5 ms"):
        go_on(alone.replace(dt=0.5), es.State.load(saved))


def test_a_longer_refractory_period_is_refused_for_a_neuron_that_may_be_back_in_it():
    with pytest.raises(es.DataError, match="'cells': refractory is 12 steps for neuron 0, and was 2"):
        ours({"refractory": 2, "bias": 0.3}, {"refractory": 12, "bias": 0.3}, frames())


def test_before_the_first_step_any_delay_and_period_may_change():
    start, changed = es.simulate(network(), steps=0).state, network(delay=8, refractory=5, bias=0.3)

    found = es.simulate(changed, frames(2), state=start).output

    assert found.any()
    assert_array_equal(found, es.simulate(changed, frames(2)).output)


def test_integer_voltages_in_other_units_are_refused():
    stack, spikes = es.feedforward([4, 6, 2]), np.ones((1, 9, 4))
    fine, coarse = (
        es.quantize(stack, spikes, target=target)
        for target in ("generic", es.Target(name="narrow", state_bits=16))
    )

    with pytest.raises(es.DataError, match="v_scale differs"):
        es.simulate(coarse, spikes, state=es.simulate(fine, spikes).state)


def test_a_stream_s_scores_do_not_go_on_under_another_readout():
    stream = es.Stream(es.feedforward([4, 2], readout="mean"))
    stream.run(np.ones((5, 4)))

    with pytest.raises(es.DataError, match="not the 'peak' of 'output'"):
        es.Stream(stream.network.replace(readout="peak"), state=stream.state)


@pytest.mark.parametrize(
    "changes", [{"dt": [1, 1]}, {"in.cells.v.1.delay": 1}, {"cells.refractory": [1, 2, 3]}]
)
def test_damaged_parameters_are_refused(changes):
    state = es.simulate(network(), steps=1).state

    with pytest.raises(es.DataError, match=next(iter(changes))):
        es.simulate(network(), steps=1, state=state.replace(parameters=state.parameters | changes))


def test_values_in_flight_are_not_taken_for_single_spikes():
    def sending(threshold):
        cells = {"a": es.LIF(1, bias=0.25, v_threshold=threshold), "b": es.LIF(1)}
        return es.Network(cells, [es.Projection("a", "b", [[1]], delay=2)])

    with pytest.raises(es.DataError, match="'a' sends only single spikes"):
        es.simulate(sending(1), steps=3, state=es.simulate(sending(None), steps=2).state)
