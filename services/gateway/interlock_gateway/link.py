"""All that joins a gateway to the leader: the same protocol at both ends, over any pipe.

Neither end queues messages. Each keeps the latest state of each stream, and fills a frame from
that only when the other has room for it. So a slow end costs the other no memory.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from interlock_gateway.endings import Broken
from interlock_gateway.tasks import until_one_ends
from interlock_proto.internal.relay_pb2 import Frame

HEARTBEAT_S = 0.5
SILENCE_S = 10.0
WINDOW = 8
"""Frames that may be on their way, or not yet dealt with."""
FRAME_STREAMS = 256
FRAME_BYTES = 256 * 1024
"""A frame is closed once it has passed either."""

_GAP_S = 0.002  # a busy link then sends few large frames


class Pipe(Protocol):
    """Whole frames in order, or Broken."""

    async def send(self, frame: Frame) -> None: ...

    async def receive(self) -> Frame: ...


class Link:
    def __init__(
        self, pipe: Pipe, fill: Callable[[Frame], None], hear: Callable[[Frame], Awaitable[None]]
    ) -> None:
        self.heard_at: float | None = None
        self._pipe = pipe
        self._fill = fill
        self._hear = hear
        self._due = asyncio.Event()
        self._owes_frame = False
        self._sent = self._acknowledged = self._heard = self._told = 0

    def wake(self) -> None:
        """There is something to fill a frame with."""
        self._due.set()

    async def run(self) -> None:
        """Raises Broken."""
        await until_one_ends(self._receive_forever(), self._send_forever(), self._beat_forever())

    async def _send_forever(self) -> None:
        while await self._due.wait():
            self._due.clear()
            frame = Frame(heard=self._heard)
            if self._sent - self._acknowledged < WINDOW:
                self._fill(frame)
            if has_content := _has_content(frame):
                self._sent += 1
                self._due.set()  # there may be more
            if has_content or self._owes_frame or self._heard - self._told >= WINDOW // 2:
                self._owes_frame, self._told = False, self._heard
                await self._pipe.send(frame)
            if has_content:
                await asyncio.sleep(_GAP_S)

    async def _receive_forever(self) -> None:
        while True:
            frame = await self._pipe.receive()
            self.heard_at, self._acknowledged = time.monotonic(), frame.heard
            if _has_content(frame):
                await self._hear(frame)
                self._heard += 1
            self._due.set()

    async def _beat_forever(self) -> None:
        began = time.monotonic()
        while True:
            self._owes_frame = True
            self._due.set()
            before = time.monotonic()  # so that what came while this process stalled is read first
            await asyncio.sleep(HEARTBEAT_S)
            if before > (self.heard_at or began) + SILENCE_S:
                raise Broken(f"nothing has come for {SILENCE_S:g} s")


def _has_content(frame: Frame) -> bool:
    return bool(frame.news or frame.directives)


class MemoryPipe:
    """One end, for a gateway in the leader's own process. The window bounds its queues."""

    def __init__(self, inbox: asyncio.Queue[Frame], outbox: asyncio.Queue[Frame]) -> None:
        self._inbox = inbox
        self._outbox = outbox

    @classmethod
    def pair(cls) -> tuple["MemoryPipe", "MemoryPipe"]:
        up: asyncio.Queue[Frame] = asyncio.Queue()
        down: asyncio.Queue[Frame] = asyncio.Queue()
        return cls(down, up), cls(up, down)

    async def send(self, frame: Frame) -> None:
        self._outbox.put_nowait(frame)

    async def receive(self) -> Frame:
        return await self._inbox.get()
