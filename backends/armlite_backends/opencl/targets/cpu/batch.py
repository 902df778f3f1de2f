"""Running the kernels of many layers in one launch. batch.cl says why and how."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from armlite_backends.opencl.driver.stream import Stream
from armlite_backends.opencl.launch.plan import Launch

BLOCKS = 16
TABLE_START = 24
EMPTY_TABLE = (*[0] * TABLE_START, -1, 0, 0)

Call = tuple[Launch, Sequence[Any]]
"""A launch and its handles."""


def memories(calls: Sequence[Call]) -> list[Any]:
    return list(dict.fromkeys(handle.memory for _, handles in calls for handle in handles))


def bind(stream: Stream, kernel: cl.Kernel, calls: Sequence[Call]) -> tuple[int, cl.Buffer]:
    """Set the arguments of a batch's kernel. Gives its work-items, and a buffer to keep alive."""
    blocks = {memory: index for index, memory in enumerate(memories(calls))}
    rows, arguments, pieces = [], list[int](), 0
    for launch, handles in calls:
        rows += [launch.function, pieces, TABLE_START + 3 * len(calls) + 3 + len(arguments)]
        arguments += [n for h in handles for n in (blocks[h.memory], h.offset)] + list(launch.sizes)
        pieces += launch.pieces
    control = cl.Buffer(
        stream.context,
        cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR,
        hostbuf=np.array([*[0] * TABLE_START, *rows, -1, pieces, 0, *arguments], np.int64),
    )
    buffers = [control, *(memory.buffer for memory in blocks)]
    for position in range(1 + BLOCKS):
        kernel.set_arg(position, buffers[position] if position < len(buffers) else control)
    # A work-item that waits keeps its core busy, so there must be a core for each.
    most = max(launch.pieces for launch, _ in calls)
    return 2 * max(min(most, stream.device.max_compute_units, _usable_cores()), 1), control


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
