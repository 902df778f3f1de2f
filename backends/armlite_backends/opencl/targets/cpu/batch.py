"""Running the kernels of many layers in one launch. batch.cl says why and how."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from armlite_backends.opencl.driver.stream import Stream
from armlite_backends.opencl.launch.binding import Bound, Call, bind
from armlite_backends.opencl.launch.programs import Programs

BLOCKS = 16
TABLE_START = 24
EMPTY_TABLE = (*[0] * TABLE_START, -1, 0, 0)


def bind_all(stream: Stream, programs: Programs, calls: Sequence[Call]) -> list[Bound]:
    """Consecutive launches of one batch become one, as far as its arguments go."""
    stretches: list[tuple[list[Call], set[Any]]] = []
    for call in calls:
        launch = call.launch
        own = set() if launch.function is None else set(_memories([call]))
        if stretches and launch.function is not None:
            before, blocks = stretches[-1]
            if before[0].launch.program == launch.program and len(blocks | own) <= BLOCKS:
                before.append(call)
                blocks |= own
                continue
        stretches.append(([call], own))
    bound = []
    for stretch, blocks in stretches:
        launch, _, what = stretch[0]
        fits = launch.function is not None and len(blocks) <= BLOCKS
        if fits and programs.load(launch.program, launch.program):
            kernel = programs.kernel(launch.program)
            work_items, control = _set_arguments(stream, kernel, stretch)
            what += " or one after it" * (len(stretch) > 1)
            bound.append(Bound(kernel, (work_items,), (1,), what, control))
        else:
            bound += [bind(stream.device, programs, call) for call in stretch]
    return bound


def _memories(calls: Sequence[Call]) -> list[Any]:
    return list(dict.fromkeys(handle.memory for call in calls for handle in call.handles))


def _set_arguments(
    stream: Stream, kernel: cl.Kernel, calls: Sequence[Call]
) -> tuple[int, cl.Buffer]:
    """Gives the work-items of the batch, and a buffer to keep alive."""
    blocks = {memory: index for index, memory in enumerate(_memories(calls))}
    rows, arguments, pieces = [], list[int](), 0
    for launch, handles, _ in calls:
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
    most = max(call.launch.pieces for call in calls)
    return 2 * max(min(most, stream.device.max_compute_units, _usable_cores()), 1), control


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
