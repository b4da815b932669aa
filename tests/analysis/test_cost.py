import numpy as np
import pytest
from matplotlib.figure import Figure

import eventsnn as es
from eventsnn.scenario import Scenario, run


def two_layers(**options):
    """Each spike of the first two inputs fires the first hidden neuron, and never the second."""
    weights = np.float32([[2, 0], [2, -1], [0, 0]]), np.float32([[1, 1, 1, 0], [1, 1, 1, 1]])
    return es.Network(
        {"in": es.Input(3), "hidden": es.LIF(2), "out": es.LIF(4, v_threshold=None)},
        [es.Projection("in", "hidden", weights[0]), es.Projection("hidden", "out", weights[1])],
        **options,
    )


def test_the_cost_of_a_network_small_enough_to_count_by_hand():
    cost = es.cost(two_layers(), [[[1, 0, 0], [0, 1, 1], [0, 0, 0]]])
    assert (cost.activation_sparsity, cost.connection_sparsity) == pytest.approx((4 / 6, 4 / 14))
    assert (cost.footprint, cost.ordinary_footprint) == (4 * (14 + 6 + 6), 4 * (14 + 6))
    assert (cost.operations.acs, cost.ordinary.macs) == (9, 3 * 14)
    assert cost.energy().joules * 1e12 == pytest.approx(9 * 0.9 + 18 * 4.6)
    assert cost.energy("loihi").joules * 1e12 == pytest.approx(9 * 35.5 + 18 * 72.8 + 2 * 69.3)
    assert cost.energy("loihi").ordinary_joules is None
    assert "Estimate for 45nm-float32: 90.9 pJ" in repr(cost)
    assert "Horowitz" in repr(cost)


def test_the_ordinary_network_sees_an_encoded_sample_once():
    cost = es.cost(two_layers(encoder=es.Poisson(steps=20)), [[1, 0, 0]])
    assert (cost.operations.dense, cost.ordinary.macs, cost.ordinary.neuron_updates) == (20 * 14, 14, 6)


def test_a_short_sample_keeps_its_answer_and_spends_no_more():
    samples = es.Dataset([np.array([[1, 0, 0]]), np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0]])], [0, 0])
    network = two_layers()
    last = network.projections[1].replace(weights=np.float32([[2, 1, 0, 0], [0, 0, 0, 0]]))
    found = es.tradeoff(network.replace(projections=[network.projections[0], last]), samples, [0.5, 99])
    assert [(p.accuracy, p.operations, p.steps) for p in found.fixed] == [
        (0.5, 1.5, 1),
        (0.5, 1.5, 1.5),
        (1, 3, 2),
    ]
    assert (found.shortest(1).setting, found.margin()) == (3, 0.5)

    lines = es.plot.tradeoff(found, ax=Figure().subplots()).lines
    assert [line.get_xdata().tolist() for line in lines] == [[1.5, 1.5, 3], [3, 3]]


def test_a_report_weighs_rate_penalties_and_says_that_energy_is_an_estimate(tmp_path):
    tables = {
        "data": {"source": "digits"},
        "network": {"hidden": [32]},
        "train": {"batches": 150},
        **{stage: {"enabled": False} for stage in ("validate", "quantize", "export")},
        "report": {"figures": ["tradeoff"], "rate_penalties": [0, 100]},
    }
    summary = run(Scenario.from_tables(tables), tmp_path / "out").summary
    curves = summary["tradeoff"]["curves"]
    free, penalised = curves["rate penalty"]
    assert free == curves["steps"][-1] | {"setting": 0}
    assert free["accuracy"] == summary["accuracy"]["validation"]
    assert penalised["operations"] < free["operations"]
    assert "not a measurement" in (tmp_path / "out/report.html").read_text("utf-8")
