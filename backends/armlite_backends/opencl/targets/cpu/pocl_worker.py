"""Compiling batches into PoCL's own cache, which its threads cannot do side by side.

Run as a script, it takes its work as JSON on the standard input. It imports nothing of armlite.
"""

import json
import sys
from collections.abc import Sequence

import numpy as np
import pyopencl as cl


def generate_code(program: cl.Program, name: str, empty_table: Sequence[int]) -> None:
    """PoCL makes machine code at a kernel's first launch, so launch it with nothing to do."""
    context, kernel = program.context, cl.Kernel(program, name)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    control = cl.Buffer(context, flags, hostbuf=np.array(empty_table, np.int64))
    for position in range(kernel.num_args):
        kernel.set_arg(position, control)
    queue = cl.CommandQueue(context, program.devices[0])
    cl.enqueue_nd_range_kernel(queue, kernel, (2,), (1,)).wait()


def _serve() -> None:
    work = json.load(sys.stdin)
    device = cl.get_platforms()[work["platform"]].get_devices()[work["device"]]
    context = cl.Context([device])
    for name, source in work["sources"].items():
        program = cl.Program(context, source).build(work["options"], cache_dir=False)
        if work["empty_table"] is not None:
            generate_code(program, name, work["empty_table"])


if __name__ == "__main__":
    _serve()
