import dataclasses

import pytest

from armlite_backends.opencl.targets import selection


@pytest.fixture
def change_target(monkeypatch):
    def change(real=selection.target_for, **fields):
        monkeypatch.setattr(
            selection, "target_for", lambda *a: dataclasses.replace(real(*a), **fields)
        )

    return change
