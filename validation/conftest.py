import brian2
import pytest


@pytest.fixture(autouse=True)
def numpy_target(monkeypatch):
    """The reference models run without a compiler."""
    monkeypatch.setitem(brian2.prefs, "codegen.target", "numpy")
