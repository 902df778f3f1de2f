"""The working memory of one execution context. Its segments take turns in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armlite.memory.handles import HandleFactory
from armlite.memory.manager import Location, MemoryManager, planned
from armlite.memory.planner import Planner, Request, arena_size
from armlite.memory.supplier import BlockSupplier

Home = tuple[str, str]
"""The ids of a backend and of one of its handle factories."""


@dataclass(frozen=True, kw_only=True)
class MemoryReport:
    activation_bytes: int
    """All working memory: inputs, outputs, what lies between them, scratch and state."""
    constant_bytes: int
    peak_live_bytes: int
    """The most that each arena must hold at one step, summed: no plan can be smaller."""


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
    """One block for each handle factory in use."""

    def __init__(self, suppliers: Mapping[str, BlockSupplier]) -> None:
        self._suppliers = suppliers
        self._blocks: dict[Home, _Block] = {}

    @property
    def nbytes(self) -> int:
        return sum(block.manager.nbytes for block in list(self._blocks.values()))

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
        if home in self._blocks:
            self._blocks.pop(home).manager.release()
        manager = MemoryManager(layout.factory, self._suppliers[home[0]])
        self._blocks[home] = _Block(manager, manager.block(layout.nbytes, layout.alignment), layout)

    def locations(self, home: Home, layout: Layout) -> list[Location]:
        return [Location(self._blocks[home].start.memory, offset) for offset in layout.offsets]

    def release(self) -> None:
        while self._blocks:
            self._blocks.popitem()[1].manager.release()


def _within(new: Request, old: Request) -> bool:
    return new.nbytes <= old.nbytes and new[1:] == old[1:]
