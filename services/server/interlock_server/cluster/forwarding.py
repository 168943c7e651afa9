"""Carries a REST request from the replica that it came to, to the leader, and its answer back."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import grpc
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from interlock_proto.internal.peer_pb2 import ForwardRequest, ForwardResponse, Header
from interlock_server.cluster.peer import NotLeading, Peer, failures_of_peer
from interlock_server.cluster.replica import Replica
from interlock_server.connections import HAS_GONE
from interlock_server.leader import Unavailable
from interlock_server.rest.problems import unavailable
from interlock_server.service import Service

_READY = "/readyz"

_Call = grpc.aio.StreamStreamCall[ForwardRequest, ForwardResponse]
_Context = grpc.aio.ServicerContext[ForwardRequest, ForwardResponse]

log = logging.getLogger("interlock")


class Front:
    """The ASGI application of a replica. `app` finds its term in `request.state.service`."""

    def __init__(self, app: ASGIApp, replica: Replica) -> None:
        self._app = app
        self._replica = replica

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(("/v1/", _READY)):
            return await self._app(scope, receive, send)
        try:
            await self._replica.ask_leader(
                lambda service: self._answer(service, scope, receive, send),
                lambda peer: _forward(peer, scope, receive, send),
                patient=scope["path"] != _READY,
                is_abandoned=scope[HAS_GONE],
            )
        except Unavailable as error:
            await unavailable(str(error)).response()(scope, receive, send)

    async def answer_peer(self, context: _Context) -> None:
        """Raises Unavailable."""
        head = await context.read()
        if isinstance(head, ForwardRequest):
            exchange, patient = _Exchange(context), head.path != _READY
            scope = _scope(head)

            async def here(service: Service) -> None:
                try:
                    await self._answer(service, scope, exchange.receive, exchange.send)
                except grpc.aio.BaseError:
                    pass  # the standby has gone
                except Exception:
                    log.exception("a forwarded request failed")

            await self._replica.ask_leader(here, None, patient)

    async def _answer(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app({**scope, "state": {"service": service}}, receive, send)


async def _forward(peer: Peer, scope: Scope, receive: Receive, send: Send) -> None:
    call, started = peer.stub.Forward(metadata=peer.metadata), False
    uploading: asyncio.Task[None] | None = None
    if scope["method"] == "GET":
        peer.reads.add(call)
    try:
        with failures_of_peer():
            await call.write(_head(scope))
            async for part in call:
                if part.wants_body:
                    uploading = asyncio.create_task(_upload(call, receive))
                    continue
                if not started:
                    headers, started = _pairs(part.headers), True
                    await send(
                        {"type": "http.response.start", "status": part.status, "headers": headers}
                    )
                await send(
                    {"type": "http.response.body", "body": part.body, "more_body": part.more}
                )
                if not part.more:
                    return
        raise Unavailable("the leader did not answer")
    except Unavailable as error:
        if started:  # a stream of events, which its client resumes
            await send({"type": "http.response.body"})
        elif scope["method"] == "GET" and not uploading:
            raise NotLeading(str(error)) from None  # it changes nothing, so another may be asked
        else:
            raise
    finally:
        peer.reads.discard(call)
        call.cancel()
        if uploading:
            uploading.cancel()


async def _upload(call: _Call, receive: Receive) -> None:
    """The body, and then the end of the call if the client goes."""
    with suppress(Unavailable), failures_of_peer():
        while (message := await receive())["type"] == "http.request":
            more = message.get("more_body", False)
            await call.write(ForwardRequest(body=message.get("body", b""), more=more))
        call.cancel()


class _Exchange:
    """The leader's end of one call, as ASGI's two functions."""

    def __init__(self, context: _Context) -> None:
        self._context = context
        self._writing = asyncio.Lock()
        self._asked_for_body = False
        self._unsent = ForwardResponse()

    async def receive(self) -> Message:
        if not self._asked_for_body:
            self._asked_for_body = True
            await self._write(ForwardResponse(wants_body=True))
        part = await self._context.read()
        if not isinstance(part, ForwardRequest):
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": part.body, "more_body": part.more}

    async def send(self, message: Message) -> None:
        part = self._unsent
        if message["type"] == "http.response.start":
            part.status, part.more = message["status"], True
            part.headers.extend(_headers(message["headers"]))
            if any(header.name == b"content-length" for header in part.headers):
                return  # it goes with the body, so that no client gets half an answer
        else:
            part.body, part.more = message.get("body", b""), message.get("more_body", False)
        self._unsent = ForwardResponse()
        await self._write(part)

    async def _write(self, part: ForwardResponse) -> None:
        async with self._writing:
            await self._context.write(part)


def _head(scope: Scope) -> ForwardRequest:
    fields = {field: scope[field] for field in ("method", "scheme", "path")}
    return ForwardRequest(**fields, query=scope["query_string"], headers=_headers(scope["headers"]))


def _scope(head: ForwardRequest) -> dict[str, Any]:
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": head.method,
        "scheme": head.scheme,
        "path": head.path,
        "query_string": head.query,
        "headers": _pairs(head.headers),
    }


def _headers(pairs: Iterable[tuple[bytes, bytes]]) -> list[Header]:
    return [Header(name=name, value=value) for name, value in pairs]


def _pairs(headers: Iterable[Header]) -> list[tuple[bytes, bytes]]:
    return [(header.name, header.value) for header in headers]
