"""An armlite backend for a simulated int8 NPU."""

from armlite_npu.backend import NpuBackend
from armlite_npu.simulator import NpuArray

__all__ = ["NpuArray", "NpuBackend"]
