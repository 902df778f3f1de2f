from armlite_npu import NpuBackend

from armlite.testing import Conformance


class TestNpu(Conformance):
    backend = NpuBackend
