import pytest

from armlite.compat import loading


@pytest.fixture(autouse=True)
def _on_reference(monkeypatch):
    """The interface is the same on every backend, and this one compiles nothing."""
    monkeypatch.setattr(loading, "_keywords", {"backends": ["reference"]})
