"""The hosts that are due a push. Each waits once, and is then sent what is true by then."""

import asyncio
from collections import OrderedDict

from interlock_control.loop.governor import Moves


class Backlog:
    def __init__(self) -> None:
        self._cuts: OrderedDict[str, None] = OrderedDict()
        self._others: OrderedDict[str, None] = OrderedDict()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._cuts) + len(self._others)

    def add(self, moves: Moves) -> None:
        for host in moves.hosts[: moves.cuts]:
            self._others.pop(host, None)
            self._cuts[host] = None
        for host in moves.hosts[moves.cuts :]:
            if host not in self._cuts:
                self._others[host] = None
        self._filled.set()

    async def next(self) -> str:
        """Every cut goes before any raise, also one from an earlier tick."""
        while not self:
            self._filled.clear()
            await self._filled.wait()
        return (self._cuts or self._others).popitem(last=False)[0]
