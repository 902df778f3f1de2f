"""One specialization in memory: what it holds of its backends, and the order of giving it back."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

from armlite.backend import MemorySource, NetworkContext
from armlite.errors import blame, drop_locals
from armlite.graph.lazy import LazyArray
from armlite.memory.planner import Planner
from armlite.memory.supplier import BlockSupplier
from armlite.optimizer.schedule import Slot
from armlite.optimizer.sharing import share_in_place
from armlite.optimizer.specialization import Specialization
from armlite.reporting import failed_to_release
from armlite.runtime.program import Program
from armlite.runtime.workspace import Workspace

_network_ids = itertools.count(1)


class Resident:
    """Ready to run. If loading fails, the part that was loaded is unloaded again."""

    def __init__(
        self,
        specialization: Specialization,
        suppliers: Mapping[str, BlockSupplier],
        planner: Planner | None,
        workspace: Workspace,
    ) -> None:
        self.specialization, self.workspace = specialization, workspace
        self.schedule = specialization.schedule
        if planner is not None:
            self.schedule = share_in_place(self.schedule, specialization.candidates)
        with ExitStack() as undo:
            try:
                self._load(suppliers, planner, undo)
            except BaseException as error:
                drop_locals(error)
                raise
            self.close = undo.pop_all().close

    def upload(self, constants: Iterable[Slot]) -> None:
        with blame("uploading the constants failed"), ExitStack() as access:
            for memory in self.workspace.memories:
                memory.begin_access()
                access.callback(memory.end_access)
            access.callback(self.program.wait)
            # The largest go first, while most of the arena's pages have not been touched.
            for slot in sorted(constants, key=lambda slot: -slot.tensor.info.nbytes):
                if slot.tensor.info.size:
                    self._upload(slot)

    def _upload(self, slot: Slot) -> None:
        handle, values = self.program.handles[slot], slot.tensor.lazy
        if not isinstance(slot.tensor._data, LazyArray):
            handle.write(values.compute())
        elif MemorySource.HOST in slot.factory.exports:
            with handle.mapped("write") as array:
                values._fill(array)
        else:
            array = values.compute()
            handle.write(array)
            self.program.wait()

    def _load(
        self, suppliers: Mapping[str, BlockSupplier], planner: Planner | None, undo: ExitStack
    ) -> None:
        network_id, steps = next(_network_ids), self.schedule.steps
        used = {slot.backend for slot, _ in self.schedule.uses()} | {s.backend for s in steps}
        contexts = {
            candidate.backend: NetworkContext(
                network_id=network_id,
                layers=tuple(s.layer for s in steps if s.layer and s.backend == candidate.id),
            )
            for candidate in self.specialization.candidates.values()
            if candidate.id in used
        }
        for backend, context in contexts.items():
            with blame(f"backend {backend.id!r} failed in before_load"):
                backend.before_load(context)
            undo.callback(_logged, backend.id, backend.after_unload, context)

        undo.callback(self.workspace.release)
        undo.callback(vars(self).pop, "program", None)  # Its handles are views of the blocks.
        for backend in contexts:
            if backend.capabilities.asynchronous:
                undo.callback(_logged, backend.id, backend.wait)
        self.workspace.acquire(self.schedule, suppliers, planner)
        self.program = Program(
            self.schedule, self.specialization.candidates, self.workspace.locations
        )
        self.upload(self.workspace.own_constants)

        for backend, context in contexts.items():
            with blame(f"backend {backend.id!r} failed in after_load"):
                backend.after_load(context)
            undo.callback(_logged, backend.id, backend.before_unload, context)


def _logged(backend_id: str, hook: Callable[..., object], *arguments: object) -> None:
    """Unloading goes on whatever a backend does, or memory would be lost."""
    try:
        hook(*arguments)
    except Exception as error:
        failed_to_release(f"backend {backend_id!r} failed while unloading", error)
