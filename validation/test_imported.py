"""The reference models, brought in by from_brian2 and not by a twin written by hand."""

import pytest
from brian2 import ms

import eventsnn as es

from . import brunel, cuba, synfire, twins


@pytest.mark.parametrize(
    "build",
    [cuba.build, lambda: brunel.build(size=1250, duration=100 * ms), synfire.build],
    ids=["cuba", "brunel", "synfire"],
)
def test_an_imported_model_gives_brian2s_spikes(build):
    model = build()
    imported = es.from_brian2(model)
    expected = twins.run_in_brian2(model, 1000)
    assert expected.step.size > 500
    assert imported.run(100 * ms, progress=False).spikes["cells"] == expected
