"""A kernel with its arguments set, and the sizes with which to enqueue it."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from armlite_backends.opencl.launch.plan import FIXED_LANES, Grid, Launch
from armlite_backends.opencl.launch.programs import Programs

_ANYWHERE = "ANYWHERE"  # See gpu/vectors.cl.


class Call(NamedTuple):
    launch: Launch
    handles: Sequence[Any]
    what: str


class Bound(NamedTuple):
    kernel: cl.Kernel
    total: tuple[int, ...]
    group: tuple[int, ...]
    what: str
    kept: object = None
    """A kernel does not keep its arguments alive."""


def bind(device: cl.Device, programs: Programs, call: Call) -> Bound:
    launch, handles, what = call
    name, source = launch.name, launch.source
    needs = zip(handles, launch.alignments, strict=True)
    if _ANYWHERE in source and not all(h.suits(alignment) for h, alignment in needs):
        logging.getLogger("armlite").info("%s gets a slower kernel to reach its buffers", what)
        name = f"anywhere_{name}"
        source = f"#define {_ANYWHERE}\n" + source.replace(launch.name, name)
    kernel = programs.kernel(name, source)
    arguments = [argument for handle in handles for argument in handle.kernel_arguments()]
    for position, argument in enumerate([*arguments, *map(np.int32, launch.sizes)]):
        kernel.set_arg(position, argument)
    # A kernel that needs many registers has a lower limit than its device.
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    group = _shrunk(launch.grid, limit, device.max_work_item_sizes)
    return Bound(kernel, launch.grid.total(group), group, what)


def _shrunk(grid: Grid, most: int, most_along: Sequence[int]) -> tuple[int, ...]:
    """Its work-group within the limits. Lanes go last, and stay a power of two."""
    group = list(grid.group)
    least = [
        min(size, FIXED_LANES) if axis == grid.lane_axis else 1 for axis, size in enumerate(group)
    ]
    for axis in range(len(group)):
        while group[axis] > max(most_along[axis], least[axis]):
            group[axis] //= 2
    for axis in sorted(range(len(group)), key=lambda axis: (axis == grid.lane_axis, -axis)):
        while math.prod(group) > most and group[axis] > least[axis]:
            group[axis] //= 2
    return tuple(group)
