"""Lets requests sleep until a commit concerns them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

ANY_EVENT, CREDENTIALS = "", "*"  # no job has these ids


class Watch:
    def __init__(self) -> None:
        self._sleepers: dict[str, set[asyncio.Event]] = {}
        self.closed = False

    async def wait(self, key: str, timeout_s: float) -> bool:
        """For a job's id or those two. False if the time is up, or the server is stopping."""
        if self.closed or timeout_s <= 0:
            return False
        woken = asyncio.Event()
        sleepers = self._sleepers.setdefault(key, set())
        sleepers.add(woken)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await woken.wait()
        finally:
            sleepers.remove(woken)
            if not sleepers:
                del self._sleepers[key]
        return woken.is_set()

    def wake(self, keys: Iterable[str]) -> None:
        for key in keys:
            for sleeper in self._sleepers.get(key, ()):
                sleeper.set()

    def wake_all(self) -> None:
        self.wake(self._sleepers)

    def close(self) -> None:
        self.closed = True
        self.wake_all()
