import pytest

import armlite
from armlite_backends.opencl.launch.programs import Programs


@pytest.fixture
def recorder():
    return armlite.ErrorRecorder()


@pytest.fixture
def forbid_compiling(monkeypatch):
    return lambda: monkeypatch.setattr(Programs, "_try", lambda *_: pytest.fail("it compiled"))
