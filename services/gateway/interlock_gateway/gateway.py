"""Serves AgentService. It holds no state but its streams, and decides nothing."""

import asyncio
import itertools
import time
from collections.abc import Callable
from functools import partial

import grpc
from grpc import StatusCode

from interlock_gateway.channels import Directives, Ended, Fact, Facts
from interlock_gateway.stream import Context, Stream
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire

SERVICE = wire.DESCRIPTOR.services_by_name["AgentService"].full_name

Identify = Callable[[Context], str | None]
"""The one host that the caller may speak for, or None for any. Raises Ended for a stranger."""

_SWEEP_EVERY_S = 1.0


class Gateway:
    def __init__(self, facts: Facts, directives: Directives, identify: Identify) -> None:
        self._facts = facts
        self._directives = directives
        self._identify = identify
        self._numbers = itertools.count(1)
        self._streams: dict[int, Stream] = {}
        self.on_end: Callable[[StatusCode], None] = lambda code: None

    def handler(self) -> grpc.GenericRpcHandler:
        """It takes bytes, so that a message which does not parse gets a clear answer."""
        connect: grpc.RpcMethodHandler[bytes, bytes]
        connect = grpc.stream_stream_rpc_method_handler(self._connect)
        return grpc.method_handlers_generic_handler(SERVICE, {"Connect": connect})

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.gather(self._deliver_forever(), self._sweep_forever())

    def end_all(self, code: StatusCode, message: str) -> None:
        for stream in self._streams.values():
            stream.end(Ended(code, message))

    async def _deliver_forever(self) -> None:
        while True:
            for number, directive in (await self._directives.take()).items():
                if stream := self._streams.get(number):
                    stream.deliver(directive)

    async def _sweep_forever(self) -> None:
        """A timer for each read and write would cost as much as the message."""
        while True:
            before = time.monotonic()  # so that what came while this process stalled is read first
            await asyncio.sleep(_SWEEP_EVERY_S)
            for stream in self._streams.values():
                stream.end_if_stalled(before)

    async def _connect(self, _: object, context: Context) -> None:
        try:
            await self._serve(context, self._identify(context))
        except Ended as ended:
            self.on_end(ended.code)
            if ended.code is not StatusCode.OK:
                await context.abort(ended.code, str(ended))

    async def _serve(self, context: Context, identity: str | None) -> None:
        number = next(self._numbers)
        stream = self._streams[number] = Stream(context)
        listen = partial(self._listen, stream, number, identity)
        tasks = [asyncio.create_task(stream.end_after(w)) for w in (listen, stream.write_forever)]
        try:
            await stream.ended
        finally:
            del self._streams[number]
            for task in tasks:
                task.cancel()

    async def _listen(self, stream: Stream, number: int, identity: str | None) -> None:
        register = await stream.read(terms.REGISTER_WITHIN_S)
        assert isinstance(register, wire.Register)  # its checks allow nothing else first
        host = register.host
        if identity not in (None, host):
            message = f"the certificate is for the host {identity!r}, not {host[:255]!r}"
            raise Ended(StatusCode.PERMISSION_DENIED, message)
        await self._facts.put(Fact(host, number, register))
        try:
            while True:
                if (body := await stream.read(terms.SILENCE_S)) is not None:
                    await self._facts.put(Fact(host, number, body))
                if isinstance(body, wire.Report) and body.full:
                    stream.beat()
        finally:
            self._facts.put_end(host, number)
