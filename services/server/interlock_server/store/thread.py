"""The thread that runs a store's SQL."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from interlock_server.store.engine import StoreError

_Result = TypeVar("_Result")


class SqlThread:
    """Unlike an executor's, it cannot hold up an exit by waiting for a frozen database."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any] | None]]
        self._calls, self._finished = queue.SimpleQueue(), False
        self._running: object | None = None
        self._given_up: object | None = None
        threading.Thread(target=self._work, name="sql", daemon=True).start()

    @property
    def is_stuck(self) -> bool:
        return self._running is not None and self._running is self._given_up

    def mark_stuck(self) -> None:
        """For as long as the call in hand lasts."""
        self._given_up = self._running

    async def call(self, work: Callable[[], _Result]) -> _Result:
        if self._finished:
            raise StoreError("this server no longer leads")
        outcome: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        self._calls.put((work, outcome))
        return await outcome

    def finish_with(self, work: Callable[[], object]) -> None:
        self._finished = True
        self._calls.put((work, None))

    def _work(self) -> None:
        while True:
            work, outcome = self._calls.get()
            if outcome is None:
                work()
                return
            if not outcome.cancelled():
                self._running = object()
                try:
                    _report(outcome, outcome.set_result, work())
                except Exception as error:
                    _report(outcome, outcome.set_exception, error)
                self._running = None


def _report(outcome: asyncio.Future[Any], set_: Callable[[Any], None], value: object) -> None:
    def deliver() -> None:
        if not outcome.cancelled():
            set_(value)

    with suppress(RuntimeError):  # the loop has closed
        outcome.get_loop().call_soon_threadsafe(deliver)
