"""Processes that compile for PoCL. Whatever they leave undone, the caller compiles itself."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

import pyopencl as cl

from armlite_backends.opencl.targets.cpu import pocl_worker

# Unlike multiprocessing, this never imports the user's main module.
_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
)
_PATIENCE_SECONDS = 300


def can_help() -> bool:
    """Their results come back through the driver's cache, and they need an interpreter."""
    interpreter = os.path.basename(sys.executable or "").lower()
    return os.environ.get("POCL_KERNEL_CACHE") != "0" and interpreter.startswith(("python", "pypy"))


@contextmanager
def compiling(
    device: cl.Device,
    shares: Sequence[Mapping[str, str]],
    options: Sequence[str],
    empty_table: Sequence[int],
) -> Iterator[None]:
    """A process for each share. Leaving waits for them, or after an error kills them."""
    with ExitStack() as cleanup:
        processes = []
        try:
            for sources in shares:
                work = {
                    "platform": cl.get_platforms().index(device.platform),
                    "device": device.platform.get_devices().index(device),
                    "sources": sources,
                    "options": options,
                    "empty_table": empty_table,
                }
                processes.append(_start(work))
                cleanup.callback(processes[-1].wait)
                cleanup.callback(processes[-1].kill)
        except (OSError, ValueError) as error:  # A sub-device is in no platform's list.
            logging.getLogger("armlite").info("a compile worker cannot start: %s", error)
        yield
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_PATIENCE_SECONDS)


def _start(work: Mapping[str, object]) -> "subprocess.Popen[bytes]":
    with tempfile.TemporaryFile("w+") as file:  # A pipe would block until the worker has started.
        json.dump(work, file)
        file.seek(0)
        return subprocess.Popen(
            [sys.executable, "-c", _SCRIPT, pocl_worker.__file__, *map(str, sys.path)],
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
