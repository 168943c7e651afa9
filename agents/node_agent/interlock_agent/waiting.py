"""How the agent's tasks wait: for a time, for each other, and for calls that block."""

import asyncio
import math
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")


class Alarm:
    """Wakes one task at a set time, or sooner when it is rung. Rings that pile up count once."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._rung.set()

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
        await self._rung.wait()
        self._rung.clear()

    def _go_off(self) -> None:
        self._at, self._timer = math.inf, None
        self.ring()


class Caller(Protocol):
    async def call(self, work: Callable[[], _T]) -> _T: ...


class Inline:
    """For hardware that never blocks."""

    async def call(self, work: Callable[[], _T]) -> _T:
        return work()


class Worker:
    """One thread, without an event loop. Unlike an executor's, it cannot hold up an exit."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def call(self, work: Callable[[], _T]) -> _T:
        outcome: Future[_T] = Future()
        self._calls.put((work, outcome))
        return await asyncio.wrap_future(outcome)

    def _work(self) -> None:
        while True:
            work, outcome = self._calls.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
