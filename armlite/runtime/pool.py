"""The execution contexts of one network, and the turns that threads take at them."""

import itertools
import threading
from collections.abc import Sequence
from queue import SimpleQueue

from armlite.errors import ArmliteError, require
from armlite.runtime.context import ExecutionContext


class ContextPool:
    """Which thread has which context.

    Ctrl-C can come between any two steps, and leave a lock held. So there is none: a context is
    claimed by one atomic step, and given back by the thread's id, which can be done twice.
    """

    def __init__(self, contexts: Sequence[ExecutionContext]) -> None:
        self.contexts, self.closed = contexts, False
        self._holders: dict[ExecutionContext, int] = {}
        self._waiting: dict[int, SimpleQueue[None]] = {}
        self._choices = itertools.count()

    @property
    def is_mine(self) -> bool:
        return threading.get_ident() in [*self._holders.values()]

    @property
    def others_are_busy(self) -> bool:
        return len(self._holders) > self.is_mine

    def least_bound(self) -> ExecutionContext:
        """Equals take turns, so threads that all bind at once still get a context each."""
        start = next(self._choices) % len(self.contexts)
        return min(
            [*self.contexts[start:], *self.contexts[:start]],
            key=lambda context: len(context.bindings),
        )

    def take(self, wanted: ExecutionContext | None = None) -> ExecutionContext:
        """Wait for that context, or for any. `give_back` must follow, even if this raises."""
        me = threading.get_ident()
        while not self.closed:
            for context in self.contexts if wanted is None else (wanted,):
                if self._holders.setdefault(context, me) == me and not self.closed:
                    self._waiting.pop(me, None)
                    return context
            self._wait(me)
        raise ArmliteError("the network is closed")

    def give_back(self) -> None:
        me = threading.get_ident()
        for context in self.contexts:
            if self._holders.get(context) == me:
                del self._holders[context]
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
