"""Allocators that are hard on a backend."""

from typing import Any

import numpy as np

from armlite.graph.tensor import Array
from armlite.memory.allocators import TrackingAllocator
from armlite.memory.blocks import Allocator, address_of

_GUARD = 257  # Odd, so that no block is aligned.
_POISON = 0xFF  # A NaN in every float type.


class PoisonedAllocator:
    """Misaligned host blocks, full of NaNs, between guards that show a write out of bounds."""

    def __init__(self) -> None:
        self._guards: dict[int, tuple[Array, Array]] = {}

    def allocate(self, nbytes: int, alignment: int) -> Array:
        whole = np.full(nbytes + 2 * _GUARD, _POISON, np.uint8)
        block = whole[_GUARD:-_GUARD]
        # The slack for aligning is part of the guards.
        start = _GUARD + -address_of(block) % alignment
        self._guards[id(block)] = whole[:start], whole[start + nbytes - alignment + 1 :]
        return block

    def free(self, block: Array) -> None:
        del self._guards[id(block)]
        block[...] = _POISON

    @property
    def guards_are_intact(self) -> bool:
        """Those of the blocks that are out."""
        return all((guard == _POISON).all() for pair in self._guards.values() for guard in pair)


class FailingAllocator(TrackingAllocator):
    """Has no room on its call number `failing`, counted from zero."""

    def __init__(self, upstream: Allocator) -> None:
        super().__init__(upstream)
        self.calls, self.failing = 0, -1

    def allocate(self, nbytes: int, alignment: int, **purpose: Any) -> Any:
        self.calls += 1
        fails = self.calls - 1 == self.failing
        return None if fails else super().allocate(nbytes, alignment, **purpose)
