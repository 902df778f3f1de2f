"""What is known of the processor, and of the driver that compiles for it."""

import functools
import platform
from contextlib import suppress
from pathlib import Path

import pyopencl as cl

POCL = "Portable Computing Language"


def is_pocl(device: cl.Device) -> bool:
    return bool(device.platform.name == POCL)


@functools.cache
def flags() -> list[str]:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return sorted(line.partition(":")[2].split())
    return []


def vector_registers(width: int) -> int:
    return 32 if width == 16 or platform.machine() in ("aarch64", "arm64") else 16


def dot_kind(width: int) -> str:
    if platform.machine() != "x86_64" or width < 8:
        return "plain"
    if width == 16 and "avx512_vnni" in flags():
        return "vnni"
    return "pmaddwd" if ("avx512bw" if width == 16 else "avx2") in flags() else "plain"
