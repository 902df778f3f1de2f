"""The working memory of an execution context, or of several. Their segments take turns in it."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from armlite.errors import ArmliteError
from armlite.memory.handles import HandleFactory
from armlite.memory.manager import Location, MemoryManager, planned
from armlite.memory.planner import Planner, Request, arena_size
from armlite.memory.supplier import BlockSupplier

Home = tuple[str, str]
"""The ids of a backend and of one of its handle factories."""


@dataclass(frozen=True)
class Layout:
    """Where some tensors lie in a block."""

    factory: HandleFactory
    requests: Sequence[Request]
    offsets: Sequence[int]
    nbytes: int
    alignment: int


@dataclass(frozen=True)
class _Block:
    manager: MemoryManager
    start: Location
    layout: Layout
    """The one for which it was taken."""


class Arena:
    """One block for each handle factory in use. The blocks go when the last tenant leaves."""

    def __init__(self, suppliers: Mapping[str, BlockSupplier]) -> None:
        self._suppliers = suppliers
        self._blocks: dict[Home, _Block] = {}
        self._tenants: dict[object, Callable[[], None]] = {}
        self._lock = threading.RLock()
        self.last_tenant: object = None
        """The one whose bytes it holds."""

    @property
    def nbytes(self) -> int:
        return sum(block.manager.nbytes for block in list(self._blocks.values()))

    def join(self, tenant: object, vacate: Callable[[], None]) -> None:
        """`vacate` must drop all that the tenant has in the blocks."""
        with self._lock:
            self._tenants[tenant] = vacate

    def leave(self, tenant: object) -> None:
        with self._lock:
            self._tenants.pop(tenant, None)
            if self._tenants:
                return
            blocks, self._blocks = self._blocks, {}
        while blocks:
            blocks.popitem()[1].manager.release()

    def vacate(self, staying: object) -> None:
        for tenant, vacate in self._tenants.copy().items():
            if tenant is not staying:
                vacate()

    def lay_out(
        self, home: Home, factory: HandleFactory, requests: Sequence[Request], planner: Planner
    ) -> Layout:
        """A smaller shape of the block's own tensors keeps their places, and so surely fits."""
        old = self._blocks[home].layout if home in self._blocks else None
        if old and len(old.requests) == len(requests) and all(map(_within, requests, old.requests)):
            return old
        offsets = planned(requests, planner)
        nbytes, alignment = arena_size(requests, offsets), max(r.alignment for r in requests)
        return Layout(factory, requests, offsets, int(nbytes), alignment)

    def holds(self, home: Home, layout: Layout) -> bool:
        old = self._blocks[home].layout if home in self._blocks else None
        return bool(old and layout.nbytes <= old.nbytes and layout.alignment <= old.alignment)

    def grow(self, home: Home, layout: Layout) -> None:
        """Exchange a block for one that holds `layout`. Nothing may use the old one any more."""
        old = self._blocks.pop(home, None)
        if old is None:
            self._take(home, layout)
            return
        old.manager.release()
        nbytes = max(layout.nbytes, old.layout.nbytes)
        alignment = max(layout.alignment, old.layout.alignment)
        try:
            self._take(home, replace(layout, nbytes=nbytes, alignment=alignment))
        except ArmliteError:
            if len(self._tenants) > 1:  # The others keep the memory that they had.
                with suppress(ArmliteError):
                    self._take(home, old.layout)
            raise

    def _take(self, home: Home, layout: Layout) -> None:
        manager = MemoryManager(layout.factory, self._suppliers[home[0]])
        self._blocks[home] = _Block(manager, manager.block(layout.nbytes, layout.alignment), layout)

    def locations(self, home: Home, layout: Layout) -> list[Location]:
        return [Location(self._blocks[home].start.memory, offset) for offset in layout.offsets]


def _within(new: Request, old: Request) -> bool:
    return new.nbytes <= old.nbytes and new[1:] == old[1:]
