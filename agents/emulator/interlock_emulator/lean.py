"""A stand-in for the gRPC library's client, which costs an emulated host more than its agent does.

The server sees the same: a connection for each host, its own certificate, and the same messages.
"""

import asyncio
import contextlib
import functools
import os
import socket
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable
from typing import Self
from urllib.parse import unquote

import grpc

from interlock_agent.dialling import Call, Dialler
from interlock_agent.errors import CannotRun
from interlock_agent.identity import Identity
from interlock_agent.waiting import Alarm
from interlock_emulator.http2 import Exchange
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire

_HEADERS = (
    (":method", "POST"),
    (":path", "/interlock.v1.AgentService/Connect"),
    (":authority", terms.SERVER_NAME),
    ("content-type", "application/grpc"),
    ("te", "trailers"),
)
_CODES = {str(code.value[0]): code for code in grpc.StatusCode}
_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_HANDSHAKES_AT_ONCE = 32
"""Real hosts have a CPU each. Thousands that share one would all finish too late."""
_TLS_RECORD_BYTES = 16_384  # a shorter read would leave some where no poll sees it


class LeanDialler(Dialler):
    @functools.cached_property
    def _turns(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(_HANDSHAKES_AT_ONCE)

    def identity(self, host: str) -> Identity | None:
        if self._remote:
            raise CannotRun(
                f"--lean is for loopback addresses only; --server has {self._remote[0]}"
            )
        return super().identity(host)

    @contextlib.asynccontextmanager
    async def call(self, address: str, identity: Identity | None) -> AsyncIterator[Call]:
        peer = self._loopback[address]
        assert peer
        headers = (":scheme", "https" if identity else "http"), *_HEADERS, *self._metadata(identity)
        await self._turns.acquire()
        turn = contextlib.ExitStack()
        turn.callback(self._turns.release)
        with turn, contextlib.closing(_LeanCall(Exchange(headers), turn.close)) as call:
            call.start(*peer, identity)
            yield call


class _LeanCall:
    def __init__(self, exchange: Exchange, on_open: Callable[[], None]) -> None:
        self._on_open = on_open
        self._exchange = exchange
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._is_open = self._waits_to_write = False
        self._failure: str | None = None
        self._readable, self._writable = Alarm(), Alarm()

    def start(self, ip: str, port: int, identity: Identity | None) -> None:
        try:
            self._socket = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(BlockingIOError):
                self._socket.connect((ip, port))
        except OSError as error:
            self._fail(error)
        else:
            self._loop.add_writer(self._socket.fileno(), self._on_connected, identity)

    def close(self) -> None:
        if self._socket:
            if self._socket.fileno() >= 0:  # a failure to start TLS closes it
                self._loop.remove_reader(self._socket.fileno())
                self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
        self._socket, self._is_open = None, False

    async def write(self, message: wire.ConnectRequest, /) -> None:
        self._exchange.send(message.SerializeToString())
        self._flush()
        while self._exchange.held_back or self._exchange.outgoing:
            await self._writable.wait()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> wire.ConnectResponse:
        exchange = self._exchange
        while not exchange.messages:
            if exchange.trailers is not None or self._failure:
                raise self._ending()
            await self._readable.wait()
        return wire.ConnectResponse.FromString(exchange.messages.popleft())

    def _ending(self) -> Exception:
        trailers = self._exchange.trailers or {}
        code = _CODES.get(trailers.get("grpc-status", ""), grpc.StatusCode.UNAVAILABLE)
        if code is grpc.StatusCode.OK:
            return StopAsyncIteration()
        details = unquote(trailers.get("grpc-message", "")) or self._failure
        return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)

    def _on_connected(self, identity: Identity | None) -> None:
        assert self._socket
        self._loop.remove_writer(self._socket.fileno())
        try:
            if number := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(number, os.strerror(number))
            if identity:
                self._socket = _context(identity).wrap_socket(
                    self._socket, server_hostname=terms.SERVER_NAME, do_handshake_on_connect=False
                )
        except (OSError, ValueError) as error:
            self._fail(error)
        else:
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
            self._on_readable()

    def _on_readable(self) -> None:
        assert self._socket
        try:
            if self._is_open:
                if not (data := self._socket.recv(_TLS_RECORD_BYTES)):
                    raise ConnectionError("the connection was closed")
                self._exchange.receive(data)
            elif isinstance(self._socket, ssl.SSLSocket):
                self._socket.do_handshake()
        except _WOULD_BLOCK:
            return
        except OSError as error:
            self._fail(error)
            return
        if not self._is_open:
            self._is_open = True
            self._on_open()
        self._readable.ring()
        if self._exchange.outgoing:
            self._flush()

    def _flush(self) -> None:
        if not (self._is_open and self._socket):
            return
        outgoing = self._exchange.outgoing
        try:
            while outgoing:
                del outgoing[: self._socket.send(outgoing)]
        except _WOULD_BLOCK:
            pass
        except OSError:
            outgoing.clear()  # the reader learns why, perhaps from trailers that are still unread
        if outgoing:
            self._loop.add_writer(self._socket.fileno(), self._flush)
        elif self._waits_to_write:
            self._loop.remove_writer(self._socket.fileno())
        self._waits_to_write = bool(outgoing)
        self._writable.ring()

    def _fail(self, error: Exception) -> None:
        self._failure = str(error)
        self.close()
        self._readable.ring()


@functools.lru_cache(maxsize=2**15)
def _context(identity: Identity) -> ssl.SSLContext:
    """Kept, since making one costs as much as the handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ecdh_curve("prime256v1")  # with OpenSSL's own choice, a handshake costs thrice this
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(cadata=identity.authority.decode())
    with tempfile.NamedTemporaryFile() as file:  # `ssl` reads a key only from a file
        file.write(identity.key + b"\n" + identity.certificate)
        file.flush()
        context.load_cert_chain(file.name)
    return context
