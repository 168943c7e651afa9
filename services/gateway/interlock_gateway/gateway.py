"""Serves AgentService. It holds no state but its streams, and decides nothing."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import grpc
from grpc import StatusCode

from interlock_gateway.channels import Directive, Directives, Ended, Fact, Facts
from interlock_gateway.checks import Inbox
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire

SERVICE = wire.DESCRIPTOR.services_by_name["AgentService"].full_name

Context = grpc.aio.ServicerContext[bytes, bytes]
Identify = Callable[[Context], str | None]
"""The one host that the caller may speak for, or None for any. Raises Ended for a stranger."""

_HEARTBEAT = wire.ConnectResponse(heartbeat=wire.Heartbeat()).SerializeToString()


class _Stream:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.inbox = Inbox(time.monotonic())
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._desired: wire.DesiredState | None = None
        self._due = asyncio.Event()

    def deliver(self, directive: Directive) -> None:
        if isinstance(directive, Ended):
            self.end(directive)
        else:
            self._desired = directive
            self._due.set()

    def end(self, why: Exception) -> None:
        if not self.ended.done():
            self.ended.set_exception(why)

    async def end_after(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            self.end(error)

    def beat(self) -> None:
        self._due.set()

    async def read(self, within_s: float) -> bytes:
        async with _deadline(within_s, "nothing came"):
            data = await self.context.read()
        if not isinstance(data, bytes):
            raise Ended(StatusCode.OK, "the agent closed the stream")
        return data

    async def write_forever(self) -> None:
        while await self._due.wait():
            self._due.clear()
            data, desired, self._desired = _HEARTBEAT, self._desired, None
            if desired is not None:
                self.inbox.expect_answer()
                data = wire.ConnectResponse(desired=desired).SerializeToString()
            async with _deadline(terms.SILENCE_S, "nothing was read"):
                await self.context.write(data)


class Gateway:
    def __init__(self, facts: Facts, directives: Directives, identify: Identify) -> None:
        self._facts = facts
        self._directives = directives
        self._identify = identify
        self._numbers = itertools.count(1)
        self._streams: dict[int, _Stream] = {}
        self.on_end: Callable[[StatusCode], None] = lambda code: None

    def handler(self) -> grpc.GenericRpcHandler:
        """It takes bytes, so that a message which does not parse gets a clear answer."""
        connect: grpc.RpcMethodHandler[bytes, bytes]
        connect = grpc.stream_stream_rpc_method_handler(self._connect)
        return grpc.method_handlers_generic_handler(SERVICE, {"Connect": connect})

    async def run(self) -> None:
        """Hands directives to their streams, until it is cancelled."""
        while True:
            for number, directive in (await self._directives.take()).items():
                if stream := self._streams.get(number):
                    stream.deliver(directive)

    def end_all(self, code: StatusCode, message: str) -> None:
        for stream in self._streams.values():
            stream.end(Ended(code, message))

    async def _connect(self, _: object, context: Context) -> None:
        try:
            await self._serve(_Stream(context))
        except Ended as ended:
            self.on_end(ended.code)
            if ended.code is not StatusCode.OK:
                await context.abort(ended.code, str(ended))

    async def _serve(self, stream: _Stream) -> None:
        identity = self._identify(stream.context)
        register = stream.inbox.read(await stream.read(terms.REGISTER_WITHIN_S), time.monotonic())
        assert isinstance(register, wire.Register)
        host = register.host
        if identity not in (None, host):
            message = f"the certificate is for the host {identity!r}, not {host[:255]!r}"
            raise Ended(StatusCode.PERMISSION_DENIED, message)

        number = next(self._numbers)
        await self._facts.put(Fact(host, number, register))
        self._streams[number] = stream
        tasks = [
            asyncio.create_task(stream.end_after(work))
            for work in (partial(self._read_forever, stream, host, number), stream.write_forever)
        ]
        try:
            await stream.ended
        finally:
            del self._streams[number]
            for task in tasks:
                task.cancel()
            self._facts.put_end(host, number)

    async def _read_forever(self, stream: _Stream, host: str, number: int) -> None:
        while True:
            body = stream.inbox.read(await stream.read(terms.SILENCE_S), time.monotonic())
            if body is not None:
                await self._facts.put(Fact(host, number, body))
            if isinstance(body, wire.Report) and body.full:
                stream.beat()


@asynccontextmanager
async def _deadline(seconds: float, what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Ended(StatusCode.DEADLINE_EXCEEDED, f"{what} for {seconds:g} s") from None
    except grpc.aio.BaseError:
        raise Ended(StatusCode.OK, "the connection is gone") from None
