"""The measure of brian2_examples.py, on examples of our own: it must fail where it should."""

import brian2 as b2
import pytest
from brian2 import ms

from . import brian2_examples
from .agreement import Comparison, DisagreementError

NOISY = "dv/dt = (1.1 - v) / (5*ms) + 0.1 * xi / sqrt(ms) : 1"
LORENZ = "dv/dt = 10 * (y - v) / tau : 1\ndy/dt = (v * (28 - z) - y) / tau : 1\ndz/dt = (v * y - 8 * z / 3) / tau : 1"


def comparison(model, duration, **options):
    b2.seed(0)
    cells = b2.NeuronGroup(5, model, "euler", name="cells", **options)
    cells.v = "0.1 + 0.1 * i"
    return Comparison(b2.Network(cells), duration, {"tau": 10 * ms})


def test_the_statistical_test_fails_a_planted_fault():
    sound, faulty = (comparison(NOISY, 100 * ms, threshold="v > 1", reset="v = 0") for _ in range(2))
    assert sound.agreement().fault
    faulty.imported = faulty.with_fault(1.3)
    with pytest.raises(DisagreementError, match="in Brian2, and"):
        faulty.agreement()


def test_chaos_excuses_a_rounding_and_no_more():
    assert "chaotic" in comparison(LORENZ, 500 * ms).agreement().remark

    faulty = comparison(LORENZ, 500 * ms)
    faulty.namespace = {"tau": 10 * ms * (1 + 1e-12)}
    with pytest.raises(DisagreementError, match="an ulp does not do that"):
        faulty.agreement()


def learning(rate=1):
    b2.seed(0)
    cell = b2.NeuronGroup(1, "dv/dt = -v / (5*ms) : 1", "exact", threshold="v > 1", reset="v = 0")
    source = b2.PoissonGroup(100, 200 * b2.Hz)
    synapses = b2.Synapses(source, cell, "w : 1\nunused : 1", on_pre="v += w; w += k; unused += q")
    synapses.connect()
    found = Comparison(b2.Network(cell, source, synapses), 50 * ms, {"k": 0.01, "q": 1})
    source.rates *= rate
    return found


def test_with_brian2s_poisson_spikes_the_rates_and_all_synaptic_variables_count():
    found = learning().agreement()
    assert (found.noisy, found.rate_fault, found.spikes > 0) == (False, 1.25, True)

    with pytest.raises(DisagreementError, match="times in Brian2"):
        learning(rate=1.3).agreement()
    faulty = learning()
    faulty.namespace = {"k": 0.01, "q": 1.001}
    with pytest.raises(DisagreementError, match="unused parts"):
        faulty.agreement()


def test_the_script_prints_a_line_for_each_example_and_counts_only_agreement(tmp_path, capsys):
    start = "from brian2 import *\ncells = NeuronGroup(2, 'dv/dt = -v**2 / ms : 1', method='rk2')\n"
    (tmp_path / "decay.py").write_text(start + "cells.v = 1\nrun(1*ms)\ncells.v = 2\nrun(2*ms)")
    (tmp_path / "rest.py").write_text(start + "run(1*ms)")
    (tmp_path / "late.py").write_text(
        start + "cells.v = 1\nrun(1*ms)\ncells.state_updater.when = 'end'\nrun(1*ms)"
    )
    record = tmp_path / "record.jsonl"
    record.write_text(
        '{"name": "earlier.py", "verdict": "agrees"}\n{"name": "rest.py", "verdict": "agrees"}\n'
    )
    brian2_examples.main([str(tmp_path), "--record", str(record)])
    decay, late, rest, total = capsys.readouterr().out.splitlines()
    assert decay == "decay.py: agrees: 0 spikes and 2 traces over 3 ms in 2 runs, step for step"
    assert late.startswith("late.py: refused: in run 2")
    assert rest.startswith("rest.py: idle")
    assert total == "2 of 4 import and agree"
