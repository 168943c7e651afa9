"""The HTTP port's connections: how many there may be, and what each may send, and how slowly."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from interlock_server.rest.problems import MEDIA_TYPE, Problem

MAX_URL_BYTES = 16 * 1024
MAX_HEADER_BYTES = 64 * 1024
MAX_HEADERS = 128
MAX_PIPELINED = 128
HAS_GONE = "interlock.has_gone"
"""In a request's scope: a function that says whether its client has hung up."""


@dataclass(frozen=True, slots=True)
class Deadlines:
    head_s: float = 20
    """For TLS and a request's headers, or the rest of a body that has been refused."""
    idle_s: float = 75
    reading_s: float = 300
    """For a client to take an answer that does not fit in the buffers."""


@dataclass
class Pool:
    most: int
    on_refusal: Callable[[str], None]
    deadlines: Deadlines = field(default_factory=Deadlines)
    open: set["Connection"] = field(default_factory=set)
    spare: dict["Connection", None] = field(default_factory=dict)
    """Those that wait for their clients, the longest first."""

    def make_room(self) -> bool:
        """A spare one gives way, or silent strangers could keep every caller out."""
        if len(self.open) >= self.most:
            self.on_refusal("connections")
            if self.spare:
                next(iter(self.spare)).drop()
        return len(self.open) < self.most


class _Refused(Exception):
    """Stops the parser."""


class Connection(HttpToolsProtocol):
    """uvicorn's own has no limit on a request's head, in size or in time."""

    def __init__(self, accepted: socket.socket, pool: Pool, **usual: Any) -> None:
        super().__init__(**usual)
        self._app: ASGIApp = self.app
        self.app = self._answer
        self._socket = accepted
        self._pool = pool
        self._timer: asyncio.TimerHandle | None = None
        self._long_wait: asyncio.Timeout | None = None
        self._problem: Problem | None = None
        self._is_idle = False
        self._in_hand = self._header_bytes = self._unparsed_bytes = 0
        pool.open.add(self)
        self._allow(pool.deadlines.head_s)

    async def open(self, tls: ssl.SSLContext | None) -> None:
        try:
            await self.loop.connect_accepted_socket(lambda: self, self._socket, ssl=tls)
        except OSError:
            self._leave()

    def drop(self) -> None:
        self._leave()
        if self.transport:
            self.transport.abort()
        else:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which fails the handshake

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._leave()
        if self._long_wait and not self._long_wait.expired():
            self._long_wait.reschedule(0)  # or it would count against its caller for minutes

    def data_received(self, data: bytes) -> None:
        if self._problem:
            return
        if self._is_idle:
            self._allow(self._pool.deadlines.head_s)
        self._unparsed_bytes += len(data)
        super().data_received(data)
        # The parser keeps a header to itself until it ends, which it may never do.
        if self._unparsed_bytes > MAX_URL_BYTES + MAX_HEADER_BYTES and not self._problem:
            self._problem = _too_many_headers()
            self.send_400_response("")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0
        if len(self.pipeline) >= MAX_PIPELINED:
            raise _Refused

    def on_url(self, url: bytes) -> None:
        super().on_url(url)
        if len(self.url) > MAX_URL_BYTES:
            limit = f"the URL is longer than the limit of {MAX_URL_BYTES // 1024} KiB"
            self._problem = Problem(414, "too_large", limit)
            raise _Refused

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        self._header_bytes += len(name) + len(value)
        if self._header_bytes > MAX_HEADER_BYTES or len(self.headers) > MAX_HEADERS:
            self._problem = _too_many_headers()
            raise _Refused

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:  # a refused body has come to its end
            self._rest()

    def send_400_response(self, msg: str) -> None:
        """For whatever has stopped the parser."""
        self._pool.on_refusal("head")
        self._problem = self._problem or Problem(400, "http_error", "the request is not HTTP/1.1")
        if self.cycle and not self.cycle.response_complete:
            return self.drop()
        problem = self._problem.body
        body = problem.model_dump_json().encode()
        head = (
            f"HTTP/1.1 {problem.status} {problem.title}\r\ncontent-type: {MEDIA_TYPE}\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        # Closing with data unread would reset the connection, and the answer would be lost.
        if self.transport.can_write_eof():
            with suppress(OSError):
                self.transport.write_eof()
        return None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._allow(self._pool.deadlines.reading_s)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._rest()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[HAS_GONE] = lambda: self not in self._pool.open
        self._in_hand += 1
        self._rest()
        try:
            if scope["method"] == "GET" and b"wait=" in scope["query_string"]:
                await self._while_connected(scope, receive, send)
            else:
                await self._app(scope, receive, send)
        finally:
            self._in_hand -= 1
            self._rest()

    async def _while_connected(self, scope: Scope, receive: Receive, send: Send) -> None:
        wait = asyncio.timeout(None if self in self._pool.open else 0)
        try:
            async with wait:
                self._long_wait = wait
                await self._app(scope, receive, send)
        except TimeoutError:
            if not wait.expired():
                raise
        finally:
            if self._long_wait is wait:
                self._long_wait = None

    def _rest(self) -> None:
        """No deadline runs while the server owes an answer."""
        if self.flow.write_paused:
            return
        if self._in_hand:
            self._allow(None)
        else:
            self._allow(self._pool.deadlines.idle_s)
            self._is_idle = True

    def _allow(self, seconds: float | None) -> None:
        self._is_idle = False
        self._pool.spare.pop(self, None)
        if self._timer:
            self._timer.cancel()
        if seconds is not None and self in self._pool.open:
            self._pool.spare[self] = None
            self._timer = self.loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        if not self._is_idle:
            self._pool.on_refusal("deadline")
        self.drop()

    def _leave(self) -> None:
        self._pool.open.discard(self)
        self._allow(None)


def _too_many_headers() -> Problem:
    limit = f"{MAX_HEADERS} headers, and {MAX_HEADER_BYTES // 1024} KiB of them"
    return Problem(431, "too_large", f"the request is over the limit of {limit}")
