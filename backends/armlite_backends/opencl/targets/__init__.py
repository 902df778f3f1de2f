"""Targets: all that differs between devices. Any target runs, correctly, on any device."""

import functools
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyopencl as cl


@dataclass(frozen=True, kw_only=True)
class Target:
    width: int
    """Floats in a vector."""
    work_group: int
    """One makes it a CPU schedule: a few work-items, each looping over its share."""
    work_items: int
    """On a CPU, the work-items of a launch. On a GPU, how many it takes to keep it busy."""
    registers: int = 0
    """Vector registers, from which a CPU's convolution tile is worked out."""
    cores: int = 1
    batched: bool = False
    """Run consecutive kernels as one launch. See batch.cl."""
    sharing_cost: int = 0
    """What it costs a CPU to share a kernel among its cores, in vector multiply-adds."""
    cache_bytes: int = 0
    """What a chain of convolutions may keep in one core's cache. Zero means no chains."""
    convolution_tiles: tuple[tuple[int, int], ...] = ()
    """A GPU's (pixels, vectors) for one work-item, largest first."""
    wide_tiles: tuple[tuple[int, int], ...] = ()
    """Those that come first where the weights are halves, and so leave registers free."""
    channels_at_once: int = 4
    """Input channels whose weights a GPU's convolution holds at a time."""
    depthwise_pixels: int
    depthwise_vectors: int = 1
    """Those of a GPU's work-item, where the weights are halves and so leave registers free."""
    half_weights: bool = True
    """Halves load fast enough to keep weights in them, where that loses nothing."""
    half_arithmetic: bool = False
    """In float16 mode, multiply in halves."""
    winograd: tuple[int, int]
    """The fewest channels and tiles for which Winograd's algorithm pays."""
    images: bool = False
    """Keep activations in images, where the device and the kernels allow."""
    flush_interval: int = 0
    """Kernels between flushes, which let a GPU start while the host still enqueues."""
    dot: str = "plain"
    """How four 8-bit products are added up: one of the kinds in dot.cl."""

    @property
    def is_cpu(self) -> bool:
        return self.work_group == 1


_DOT_EXTENSIONS = {
    "cl_arm_integer_dot_product_accumulate_int8": "arm_accumulate",
    "cl_arm_integer_dot_product_int8": "arm",
    "cl_khr_integer_dot_product": "khr",
}

NAMES = ("mali", "adreno", "desktop", "cpu")

# Mesa calls an Adreno 650 "FD650". Xclipse is AMD's RDNA design, and the integrated GPUs of PC
# makers share memory with the host but are built like their large ones.
_FAMILIES = {
    "adreno": r"adreno|qualcomm|freedreno|\bfd\d{3}",
    "mali": r"mali|immortalis|panfrost|powervr",
    "desktop": r"nvidia|\bamd\b|advanced micro|radeon|\bintel\b|xclipse|apple",
}


def is_pocl(device: cl.Device) -> bool:
    return bool(device.platform.name == "Portable Computing Language")


def default_name(device: cl.Device) -> str:
    if device.type & cl.device_type.CPU:
        return "cpu"
    described = f"{device.vendor} {device.name}".lower()
    for name, pattern in _FAMILIES.items():
        if re.search(pattern, described):
            return name
    return "mali" if device.host_unified_memory else "desktop"


def target_for(name: str | None, device: cl.Device) -> Target:
    name = name or default_name(device)
    units = device.max_compute_units
    if name == "cpu":
        width = min(max(device.native_vector_width_float, 4), 16)
        registers = 32 if width == 16 or platform.machine() in ("aarch64", "arm64") else 16
        batched = is_pocl(device) and bool(device.type & cl.device_type.CPU)
        return Target(
            width=width,
            work_group=1,
            work_items=(8 if batched else 16) * units,
            batched=batched,
            sharing_cost=15_000 if batched else 160_000,
            registers=registers,
            cores=min(units, 64),
            cache_bytes=896 * 1024 if width == 16 else 384 * 1024,
            # On x86 that width means F16C. Elsewhere PoCL may convert in software.
            half_weights=width >= 8,
            depthwise_pixels=8,
            winograd=(32, 16),
            dot=_x86_dot(width) if batched else "plain",
        )
    has_halves = "cl_khr_fp16" in device.extensions.split()
    if name == "desktop":
        return Target(
            width=4,
            work_group=128,
            work_items=256 * units,
            convolution_tiles=((4, 2), (4, 1), (2, 1), (1, 1)),
            depthwise_pixels=4,
            winograd=(128, 128),
            half_arithmetic=has_halves,
            dot=_gpu_dot(device),
        )
    # A Mali thread has 64 registers: three by two vectors of sums, with their operands, stay within
    # them, as do two by four if the weights are halves. An Adreno reads images through its texture
    # cache, and has waves of up to 128.
    adreno = name == "adreno"
    return Target(
        width=4,
        work_group=128 if adreno else 64,
        work_items=(1024 if adreno else 512) * units,
        convolution_tiles=((4 if adreno else 3, 2), (2, 2), (2, 1), (1, 2), (1, 1)),
        wide_tiles=() if adreno else ((2, 4),),
        channels_at_once=4 if adreno else 2,
        depthwise_pixels=2,
        depthwise_vectors=1 if adreno else 2,
        winograd=(128, 64) if adreno else (64, 32),
        half_arithmetic=has_halves,
        images=adreno,
        dot=_gpu_dot(device),
        flush_interval=16 if adreno else 24,
    )


@functools.cache
def processor_flags() -> list[str]:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return sorted(line.partition(":")[2].split())
    return []


def _x86_dot(width: int) -> str:
    if platform.machine() != "x86_64" or width < 8:
        return "plain"
    flags = processor_flags()
    if width == 16 and "avx512_vnni" in flags:
        return "vnni"
    return "pmaddwd" if ("avx512bw" if width == 16 else "avx2") in flags else "plain"


def _gpu_dot(device: cl.Device) -> str:
    offered = device.extensions.split()
    return next((kind for name, kind in _DOT_EXTENSIONS.items() if name in offered), "plain")
