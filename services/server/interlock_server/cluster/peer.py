"""The way to another replica."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from grpc import StatusCode

from interlock_gateway.endings import Broken
from interlock_gateway.listening import CannotStart
from interlock_proto.internal import peer_pb2 as wire
from interlock_proto.internal.peer_pb2_grpc import PeerServiceStub
from interlock_proto.internal.relay_pb2 import Frame
from interlock_server.authority import REPLICA_NAME, Authority
from interlock_server.leader import Unavailable

MAX_MESSAGE_BYTES = 512 * 2**20
NO_AUTH_KEY = "interlock-no-auth"
NOT_LEADING = StatusCode.OUT_OF_RANGE
MISMATCHED = StatusCode.DATA_LOSS
"""Two codes that AdmissionService never uses, so that they cannot be taken for its answers."""

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.ssl_target_name_override", REPLICA_NAME),
)
_CLOSE_GRACE_S = 0.5  # for answers that are on their way from a leader that has handed over


class NotLeading(Unavailable):
    """The replica that was asked does not lead, and has done nothing."""


class PeerTls:
    def __init__(self, authority: Authority) -> None:
        root, key, certificate = authority.for_replica()
        self.serving = grpc.ssl_server_credentials([(key, certificate)], root, True)
        self.dialling = grpc.ssl_channel_credentials(root, key, certificate)


class Peer:
    def __init__(self, address: str, tls: PeerTls, no_auth: bool) -> None:
        self.address = address
        self.channel = grpc.aio.secure_channel(f"dns:///{address}", tls.dialling, _OPTIONS)
        self.stub = PeerServiceStub(self.channel)
        self.metadata = ((NO_AUTH_KEY, str(no_auth)),)
        self.reads: set[grpc.aio.Call] = set()
        """Calls in flight that change nothing, and may go on for minutes."""
        self._closed = False

    def is_connected(self) -> bool:
        return not self._closed and self.channel.get_state(True) is grpc.ChannelConnectivity.READY

    def end_reads(self) -> None:
        for call in list(self.reads):
            call.cancel()

    async def close(self) -> None:
        """Ends the calls in flight, which a frozen leader would never answer."""
        self._closed = True
        await self.channel.close(_CLOSE_GRACE_S)

    async def introduce(self, request: wire.IntroduceRequest) -> None:
        with failures_of_peer():
            try:
                await self.stub.Introduce(request, metadata=self.metadata)
            except grpc.aio.AioRpcError as error:
                if error.code() is MISMATCHED:
                    raise CannotStart(error.details()) from None
                raise

    @contextmanager
    def relay(self) -> Iterator["RelayPipe"]:
        call = self.stub.Relay(metadata=self.metadata)
        try:
            yield RelayPipe(call, wire.RelayRequest)
        finally:
            call.cancel()


@contextmanager
def failures_of_peer() -> Iterator[None]:
    """Raises each as Unavailable."""
    lost = "the leader did not answer"
    try:
        yield
    except grpc.aio.AioRpcError as error:
        if error.code() is NOT_LEADING:
            raise NotLeading("the leader is changing") from None
        said = error.code() in (MISMATCHED, StatusCode.ABORTED)
        raise Unavailable(error.details() if said else lost) from None
    except (grpc.aio.BaseError, asyncio.InvalidStateError):
        raise Unavailable(lost) from None
    except asyncio.CancelledError:
        # gRPC also raises this for a call whose channel has been closed.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Unavailable(lost) from None


class RelayPipe:
    """Either end of a Relay call."""

    def __init__(
        self,
        call: grpc.aio.StreamStreamCall[Any, Any] | grpc.aio.ServicerContext[Any, Any],
        sends: type[wire.RelayRequest | wire.RelayResponse],
    ) -> None:
        self._call = call
        self._sends = sends

    async def send(self, frame: Frame) -> None:
        with _as_broken():
            await self._call.write(self._sends(frame=frame))

    async def receive(self) -> Frame:
        with _as_broken():
            message = await self._call.read()
        if not isinstance(message, wire.RelayRequest | wire.RelayResponse):
            raise Broken("the other end has closed the link")
        return message.frame


@contextmanager
def _as_broken() -> Iterator[None]:
    try:
        with failures_of_peer():
            yield
    except Unavailable:
        raise Broken("the connection is gone") from None
