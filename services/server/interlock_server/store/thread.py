"""The thread that runs a store's SQL."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from interlock_server.store.engine import StoreError

_Result = TypeVar("_Result")


class SqlThread:
    """Unlike an executor's, it cannot hold up an exit by waiting for a frozen database."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any] | None]]
        self._calls, self._finished = queue.SimpleQueue(), False
        threading.Thread(target=self._work, name="sql", daemon=True).start()

    async def call(self, work: Callable[[], _Result]) -> _Result:
        if self._finished:
            raise StoreError("this server no longer leads")
        outcome: Future[_Result] = Future()
        self._calls.put((work, outcome))
        return await asyncio.wrap_future(outcome)

    def finish_with(self, work: Callable[[], object]) -> None:
        self._finished = True
        self._calls.put((work, None))

    def _work(self) -> None:
        while True:
            work, outcome = self._calls.get()
            if outcome is None:
                work()
                return
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)
