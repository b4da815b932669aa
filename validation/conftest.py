import brian2
import pytest
from conftest import data_folder, pytest_runtest_setup  # noqa: F401 (a fixture and a hook, from tests/)


@pytest.fixture(autouse=True)
def numpy_target(monkeypatch):
    """The reference models run without a compiler."""
    monkeypatch.setitem(brian2.prefs, "codegen.target", "numpy")
