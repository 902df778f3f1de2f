"""The turns that threads take at execution contexts, or at an arena."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Generic, TypeVar

from armlite.errors import ArmliteError, require

_T = TypeVar("_T")


class Turns(Generic[_T]):
    """Which thread has which item. With `in_order`, no thread overtakes one that waits.

    Ctrl-C can come between any two steps, and leave a lock held. So there is none: an item is
    claimed by one atomic step, and given back by the thread's id, which can be done twice.
    """

    def __init__(self, items: Sequence[_T], *, in_order: bool = False) -> None:
        self._items, self._in_order, self.closed = items, in_order, False
        self._holders: dict[_T, int] = {}
        self._waiting: dict[int, SimpleQueue[None]] = {}

    @property
    def is_mine(self) -> bool:
        return threading.get_ident() in [*self._holders.values()]

    @property
    def others_are_busy(self) -> bool:
        return len(self._holders) > self.is_mine or bool(self._in_order and self._waiting)

    def take(self, wanted: _T | None = None) -> _T:
        """Wait for that item, or for any. `give_back` must follow, even if this raises."""
        me = threading.get_ident()
        while not self.closed:
            if not self._in_order or [*self._waiting, me][0] == me:
                for item in self._items if wanted is None else (wanted,):
                    if self._holders.setdefault(item, me) == me and not self.closed:
                        self._waiting.pop(me, None)
                        return item
            self._wait(me)
        raise ArmliteError("the network is closed")

    def give_back(self) -> None:
        me = threading.get_ident()
        for item in self._items:
            if self._holders.get(item) == me:
                del self._holders[item]
        if self._waiting:
            self._waiting.pop(me, None)
            self._wake()

    def close(self) -> None:
        """Give no more turns, and wait for those that are being had."""
        require(not self.is_mine, "a network cannot close from inside its own run")
        self.closed = True
        self._wake()
        try:
            while self._holders:
                self._wait(threading.get_ident())
        finally:
            self._waiting.pop(threading.get_ident(), None)

    def _wait(self, me: int) -> None:
        """The first call only signs up, so the caller looks again before it can miss a change."""
        if me in self._waiting:
            self._waiting[me].get()
        else:
            self._waiting[me] = SimpleQueue()

    def _wake(self) -> None:
        for queue in [*self._waiting.values()]:
            queue.put(None)
