"""Pipes over Redis's publish and subscribe. Redis stores nothing, and is trusted with no decision.

Gateways publish on one channel, to whichever server leads, and each session has a channel back.
Every message is signed. One that is lost breaks its pipe, and the next link says everything again.
"""

import asyncio
import hashlib
import hmac
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import redis.asyncio as redis
from google.protobuf.message import DecodeError
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from interlock_gateway.endings import Broken
from interlock_gateway.link import SILENCE_S
from interlock_gateway.listening import CannotStart
from interlock_proto.internal.relay_pb2 import Envelope, Frame

_SIGNATURE_BYTES = hashlib.sha256().digest_size
_MOST_UNREAD = 256  # far more than a window and the heartbeats of a stall
_TIMEOUT_S = 5.0


def check_url(url: str) -> None:
    try:
        pool = redis.ConnectionPool.from_url(url)
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError):
        raise CannotStart("--redis must be redis://host:port, rediss://... or unix://...") from None


def describe(url: str) -> str:
    """Without the password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def up_channel(cluster_id: str) -> str:
    return f"interlock:{cluster_id}:up"


def down_channel(cluster_id: str, session: str) -> str:
    return f"interlock:{cluster_id}:down:{session}"


class Bus:
    """A subscription to one channel, and the means to publish on others."""

    def __init__(self, client: redis.Redis, subscription: PubSub, channel: str) -> None:
        self._client = client
        self._subscription = subscription
        self._channel = channel

    async def publish(self, channel: str, envelope: Envelope, key: bytes) -> None:
        data = envelope.SerializeToString()
        async with _promptly():
            listeners = await self._client.publish(channel, _signature(key, channel, data) + data)
        if not listeners:
            raise Broken("the other end is not on Redis")

    async def receive(self, key_of: Callable[[str], bytes | None]) -> tuple[Envelope, bytes]:
        """The next that is signed with the key of the token which it names, and that key."""
        while True:
            message = await self._next_message()
            signature, data = message[:_SIGNATURE_BYTES], message[_SIGNATURE_BYTES:]
            with suppress(DecodeError):
                envelope = Envelope.FromString(data)
                key = key_of(envelope.token_id)
                if key and hmac.compare_digest(signature, _signature(key, self._channel, data)):
                    return envelope, key

    async def _next_message(self) -> bytes:
        heard_at = time.monotonic()
        while time.monotonic() < heard_at + SILENCE_S:
            if (message := await self._subscription.get_message(timeout=SILENCE_S / 4)) is None:
                async with _promptly():
                    await self._subscription.ping()
            elif message["type"] == "message":
                return bytes(message["data"])
            else:
                heard_at = time.monotonic()
        raise Broken("Redis does not answer")


@asynccontextmanager
async def subscribed(url: str, channel: str) -> AsyncIterator[Bus]:
    """Any failure of Redis is raised as Broken."""
    client = redis.Redis.from_url(
        url,
        retry=Retry(NoBackoff(), 0),  # a silent reconnection would hide what was lost
        socket_timeout=None,  # with one it uses `wait_for`, which can swallow a cancellation
        socket_connect_timeout=_TIMEOUT_S,
    )
    try:
        async with client, client.pubsub() as subscription:
            async with _promptly():
                await subscription.subscribe(channel)
                await subscription.get_message(timeout=None)  # it is in force
            yield Bus(client, subscription, channel)
    except (redis.RedisError, OSError) as error:
        raise Broken(f"Redis: {error}") from None


@asynccontextmanager
async def _promptly() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            yield
    except (redis.RedisError, OSError) as error:
        raise Broken(f"Redis: {str(error) or 'no answer'}") from None


def _signature(key: bytes, channel: str, data: bytes) -> bytes:
    return hmac.digest(key, channel.encode() + b"\0" + data, "sha256")


class BusPipe:
    """One end of one session."""

    def __init__(self, grant: Envelope, publish: Callable[[Envelope], Awaitable[None]]) -> None:
        self.grant = grant
        """The leader's answer that opened it."""
        self._publish = publish
        self._unread: asyncio.Queue[Frame | Broken] = asyncio.Queue()
        self._sent = self._received = 0

    async def send(self, frame: Frame) -> None:
        self._sent += 1
        await self._publish(self._envelope(Envelope.KIND_FRAME, frame))

    async def receive(self) -> Frame:
        if isinstance(item := await self._unread.get(), Broken):
            raise item
        return item

    async def close(self) -> None:
        """So that the other end need not wait for the silence."""
        with suppress(Broken, TimeoutError):
            async with asyncio.timeout(1):
                await self._publish(self._envelope(Envelope.KIND_CLOSE, None))

    def deliver(self, envelope: Envelope) -> None:
        """Raises Broken."""
        self._received += 1
        if envelope.kind != Envelope.KIND_FRAME:
            raise Broken("the other end has closed the link")
        if (envelope.nonce, envelope.sequence) != (self.grant.nonce, self._received):
            raise Broken("a message on Redis was lost or repeated")
        if self._unread.qsize() >= _MOST_UNREAD:
            raise Broken("the other end sends more than it may")
        self._unread.put_nowait(envelope.frame)

    def fail(self, why: Broken) -> None:
        self._unread.put_nowait(why)

    def _envelope(self, kind: Envelope.Kind.ValueType, frame: Frame | None) -> Envelope:
        envelope = Envelope(frame=frame, sequence=self._sent)
        envelope.MergeFrom(self.grant)
        envelope.kind = kind
        return envelope
