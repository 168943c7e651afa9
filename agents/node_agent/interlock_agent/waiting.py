"""How the agent's tasks wait: for a time, for each other, and for calls that block."""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")
_Call = tuple[Callable[[], Any], Future[Any]]


class Alarm:
    """Wakes one task at a set time, or sooner when it is rung. Rings that pile up count once."""

    __slots__ = ("_at", "_is_rung", "_timer", "_waiter")

    def __init__(self) -> None:
        self._is_rung = False
        self._waiter: asyncio.Future[None] | None = None
        self._at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._is_rung = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def set(self, at: float) -> None:
        """In place of any earlier time. Infinity turns it off."""
        if at == self._at:
            return
        if self._timer:
            self._timer.cancel()
        self._at = at
        self._timer = (
            asyncio.get_running_loop().call_at(at, self._go_off) if at < math.inf else None
        )

    async def wait(self) -> None:
        if not self._is_rung:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        self._is_rung = False

    def _go_off(self) -> None:
        self._at, self._timer = math.inf, None
        self.ring()


class Caller(Protocol):
    async def call(self, work: Callable[[], _T]) -> _T: ...

    def linger(self, until: float) -> bool:
        """From within a call: waits, unless or until it is wanted. Returns whether it was not."""

    def recall(self) -> None:
        """Ends a call's lingering."""


class Inline:
    """For hardware that never blocks."""

    async def call(self, work: Callable[[], _T]) -> _T:
        return work()

    def linger(self, until: float) -> bool:
        return False

    def recall(self) -> None:
        pass


class Worker:
    """One thread, without an event loop. Unlike an executor's, it cannot hold up an exit."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._next: _Call | None = None
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def call(self, work: Callable[[], _T]) -> _T:
        outcome: Future[_T] = Future()
        self._calls.put((work, outcome))
        return await asyncio.wrap_future(outcome)

    def linger(self, until: float) -> bool:
        wait_s = max(0, until - time.monotonic()) if until < math.inf else None
        try:
            self._next = self._calls.get(timeout=wait_s)
        except queue.Empty:
            return True
        return False

    def recall(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while True:
            call, self._next = self._next or self._calls.get(), None
            if call is None:
                continue
            work, outcome = call
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
