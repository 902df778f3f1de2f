"""The command queue, and the check that everything put on it succeeded."""

import sys
import threading

import pyopencl as cl

from armlite import ArmliteError
from armlite_backends.opencl.driver import startup
from armlite_backends.opencl.driver.devices import is_same_process, require_same_process


class _Pending(threading.local):
    """Each thread waits for its own commands, and hears of its own failures."""

    def __init__(self) -> None:
        self.commands: list[tuple[cl.Event, str]] = []


class Stream:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.context, self.device = queue.context, queue.device
        self.pending = _Pending()
        self.new_kernels = 0
        """How many have yet to be launched. PoCL makes their machine code only then."""

    def admit_new_kernels(self) -> None:
        if self.new_kernels:
            startup.require_room(self.device, kernels=self.new_kernels)
            self.new_kernels = 0

    def track(self, event: cl.Event, what: str) -> None:
        self.pending.commands.append((event, what))

    def wait(self) -> None:
        """A failed kernel raises neither from `finish` nor from a read: only its event knows."""
        commands, self.pending.commands = self.pending.commands, []
        if sys.exc_info()[0] in (KeyboardInterrupt, SystemExit) and is_same_process():
            self.queue.finish()  # The signal may have come before a command was tracked.
        if not commands:
            return
        require_same_process()
        failure = None
        try:
            # An event and not the queue: Mali drivers before Valhall leak unless one is waited on.
            commands[-1][0].wait()
        except cl.Error as error:
            failure = error
        for event, what in commands:
            status = event.get_info(cl.event_info.COMMAND_EXECUTION_STATUS)
            if status < 0:
                name = cl.status_code.to_string(status, "status %d")
                raise ArmliteError(f"the device failed in {what}: {name}")
        if failure is not None:
            raise failure
