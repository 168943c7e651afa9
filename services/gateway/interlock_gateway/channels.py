"""All that joins a gateway to the leader. Each channel is bounded."""

import asyncio
from dataclasses import dataclass

import grpc

from interlock_proto.v1 import agent_pb2 as wire

_MAX_FACTS = 4096


class Ended(Exception):
    """Why a stream ends, as its agent is told."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True, slots=True)
class Fact:
    """A message that has passed its checks, from a stream that has proved whose it is."""

    host: str
    stream: int
    body: wire.Register | wire.Report | wire.Answer | None
    """None once the stream has ended."""


class Facts:
    """Going up, in order. When it is full, streams wait, and so in turn do their agents."""

    def __init__(self, size: int = _MAX_FACTS) -> None:
        self._queue: asyncio.Queue[Fact] = asyncio.Queue()
        self._room = asyncio.Semaphore(size)

    async def put(self, fact: Fact) -> None:
        await self._room.acquire()
        self._queue.put_nowait(fact)

    def put_end(self, host: str, stream: int) -> None:
        """Never waits and is never lost. There is one for each stream."""
        self._queue.put_nowait(Fact(host, stream, None))

    async def get(self) -> Fact:
        fact = await self._queue.get()
        if fact.body is not None:
            self._room.release()
        return fact


Directive = wire.DesiredState | Ended


class Directives:
    """Coming down. Desired state is whole, so only the latest for each stream is kept."""

    def __init__(self) -> None:
        self._latest: dict[int, Directive] = {}
        self._arrival = asyncio.Event()

    def put(self, stream: int, directive: Directive) -> None:
        if not isinstance(self._latest.get(stream), Ended):
            self._latest[stream] = directive
            self._arrival.set()

    async def take(self) -> dict[int, Directive]:
        """By stream, in the order in which they were put."""
        await self._arrival.wait()
        self._arrival.clear()
        taken, self._latest = self._latest, {}
        return taken
