"""How a gateway and the leader find each other on Redis."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from interlock_gateway.bus import Bus, BusPipe, down_channel, subscribed, up_channel
from interlock_gateway.endings import Broken
from interlock_gateway.link import Pipe
from interlock_gateway.tasks import cancel_all, until_one_ends
from interlock_proto.internal.relay_pb2 import Envelope

_GRANT_WITHIN_S = 2.0
_MOST_SESSIONS = 1024

Talk = Callable[[Pipe], Coroutine[Any, Any, None]]


@dataclass
class Caller:
    """A gateway's side."""

    cluster_id: str
    token_id: str
    key: bytes = field(repr=False)
    epoch: int = 0
    """The highest that it has heard of. An earlier leader is not listened to."""

    async def call(self, url: str, talk: Talk) -> None:
        """One session, with whichever server leads. Raises Broken."""
        session = secrets.token_hex(16)
        async with subscribed(url, down_channel(self.cluster_id, session)) as bus:
            publish = partial(bus.publish, up_channel(self.cluster_id), key=self.key)
            await publish(
                Envelope(kind=Envelope.KIND_OPEN, token_id=self.token_id, session=session)
            )
            try:
                async with asyncio.timeout(_GRANT_WITHIN_S):
                    pipe = BusPipe(await self._next(bus), publish)
            except TimeoutError:
                raise Broken("no leader answers on Redis") from None
            try:
                await until_one_ends(self._deliver_forever(bus, pipe), talk(pipe))
            finally:
                await pipe.close()

    async def _deliver_forever(self, bus: Bus, pipe: BusPipe) -> None:
        while (envelope := await self._next(bus)).epoch == pipe.grant.epoch:
            pipe.deliver(envelope)
        raise Broken("there is a new leader")

    async def _next(self, bus: Bus) -> Envelope:
        while True:
            envelope, _ = await bus.receive(lambda _: self.key)
            if envelope.epoch >= self.epoch:
                self.epoch = envelope.epoch
                return envelope


class Answerer:
    """The leader's side. `key_of` knows only the tokens that are valid now."""

    def __init__(
        self, cluster_id: str, epoch: int, key_of: Callable[[str], bytes | None], talk: Talk
    ) -> None:
        self._cluster_id = cluster_id
        self._epoch = epoch
        self._key_of = key_of
        self._talk = talk
        self._pipes: dict[tuple[str, str], BusPipe] = {}

    async def answer(self, url: str, on_listening: Callable[[], None]) -> None:
        """Every gateway, until Redis fails. Raises Broken."""
        sessions: set[asyncio.Task[None]] = set()
        async with subscribed(url, up_channel(self._cluster_id)) as bus:
            on_listening()
            try:
                while True:
                    if pipe := await self._take(bus, *await bus.receive(self._key_of)):
                        sessions.add(task := asyncio.create_task(self._serve(pipe)))
                        task.add_done_callback(sessions.discard)
            finally:
                await cancel_all(sessions)
                self._pipes.clear()

    async def _take(self, bus: Bus, envelope: Envelope, key: bytes) -> BusPipe | None:
        """Returns the pipe of a new session."""
        name = token_id, session = envelope.token_id, envelope.session
        if pipe := self._pipes.get(name):
            try:
                pipe.deliver(envelope)
            except Broken as broken:
                self._pipes.pop(name).fail(broken)
            return None
        grant = Envelope(kind=Envelope.KIND_OPEN, token_id=token_id, session=session)
        grant.nonce, grant.epoch = secrets.token_hex(16), self._epoch
        publish = partial(bus.publish, down_channel(self._cluster_id, session), key=key)
        pipe = BusPipe(grant, publish)
        if envelope.kind == Envelope.KIND_OPEN and len(self._pipes) < _MOST_SESSIONS:
            self._pipes[name] = pipe
            with suppress(Broken):  # the session then ends for its silence
                await publish(grant)
            return pipe
        if envelope.kind == Envelope.KIND_FRAME:
            await pipe.close()  # which is how a gateway learns of a new leader
        return None

    async def _serve(self, pipe: BusPipe) -> None:
        try:
            with suppress(Broken):
                await self._talk(pipe)
        finally:
            self._pipes.pop((pipe.grant.token_id, pipe.grant.session), None)
            await pipe.close()
