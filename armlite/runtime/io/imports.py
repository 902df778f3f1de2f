"""Swapping the roots of a segment's inputs and outputs for the caller's memory."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack

from armlite.backend import MemorySource
from armlite.errors import ArmliteError, logger, require
from armlite.memory.manager import Location
from armlite.optimizer.candidate import Candidate
from armlite.optimizer.connect import strategy
from armlite.optimizer.schedule import Slot
from armlite.runtime.io.buffers import Buffer, DeviceObject, HostBuffer
from armlite.runtime.segments import LoadedSegment

_NOT_WHOLE = "the network has a branch, a loop or a size that depends on the data"


class Imports:
    """What one set of buffers has imported into one segment. `copies` gets the others' reasons."""

    def __init__(
        self,
        loaded: LoadedSegment,
        candidates: Mapping[str, Candidate],
        copies: dict[str, str],
        *,
        zero_copy: bool,
        lasting: bool,
    ) -> None:
        self.loaded, self.moved = loaded, dict[Slot, Location]()
        self.buffers: set[Buffer] = set()
        self._candidates, self._copies, self._cleanup = candidates, copies, ExitStack()
        self._zero_copy, self.lasting = zero_copy, lasting

    def add(self, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> None:
        for role, bound in (("output", outputs), ("input", inputs)):
            for name, buffer in bound.items():
                # For one run, copying an array costs less than making workloads for it.
                if (isinstance(buffer, HostBuffer) and not self.lasting) or not buffer.info.size:
                    continue
                try:
                    slot = self._importable(name, buffer)
                    location = buffer.open(slot.factory, self._cleanup)
                    require(
                        buffer.writable or not any(map(buffer.overlaps, outputs.values())),
                        "it overlaps an output",
                    )
                except ArmliteError as error:
                    self.fall_back(role, name, str(error), buffer)
                    continue
                self.use(slot, location)
                self.buffers.add(buffer)
                if buffer.shadow:
                    self.fall_back(role, name, buffer.shadow, buffer)
        for (name, one), (other_name, other) in itertools.combinations(outputs.items(), 2):
            require(not one.overlaps(other), f"outputs {name!r} and {other_name!r} overlap")

    def use(self, slot: Slot, location: Location) -> None:
        self.moved[self.loaded.schedule.root(slot)[0]] = location

    def fall_back(
        self, role: str, name: str, reason: str = _NOT_WHOLE, buffer: Buffer | None = None
    ) -> None:
        require(not self._zero_copy, f"{role} {name!r} cannot be bound with zero copy: {reason}")
        require(
            not isinstance(buffer, DeviceObject),
            f"{role} {name!r} cannot be imported ({reason}), and a bare device buffer cannot be "
            "copied; wrap it in a pyopencl.array.Array",
        )
        self._copies[name] = reason
        logger.info("%s %r is copied on each run: %s", role, name, reason)

    def close(self) -> None:
        self.loaded.users.pop(self, None)
        for held in (self.moved, self.buffers):
            held.clear()
        self._cleanup.close()

    def _importable(self, name: str, buffer: Buffer) -> Slot:
        schedule, segment = self.loaded.schedule, self.loaded.segment
        slot = (schedule.outputs if buffer.writable else schedule.inputs).get(name)
        if slot is None or (segment.ending and name in segment.ending.kept):
            raise ArmliteError(_NOT_WHOLE)
        root = schedule.root(slot)[0]
        require(not slot.tensor.is_constant, "the tensor is a constant")
        require(
            root not in self.moved and not (buffer.writable and root in schedule.inputs.values()),
            "the tensor is also an input or another output",
        )
        steps = [s for s in schedule.steps if any(schedule.root(x)[0] is root for x in s.slots)]
        for backend_id in dict.fromkeys([slot.backend, *(step.backend for step in steps)]):
            candidate = self._candidates[backend_id]
            require(
                candidate.backend.capabilities.import_memory,
                f"backend {backend_id!r} does not import memory",
            )
            require(
                not self._zero_copy or strategy(slot.factory, candidate) != "copy",
                f"backend {backend_id!r} needs its own copy of the tensor",
            )
        require(slot.factory.imports is not MemorySource.NONE, "its handle factory imports nothing")
        return slot
