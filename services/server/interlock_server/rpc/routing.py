"""Takes each AdmissionService call to the leader, in this process or another."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from interlock_gateway.proof import authorization
from interlock_server.cluster.peer import Peer, failures_of_peer
from interlock_server.cluster.peer_service import from_replica
from interlock_server.cluster.replica import Replica
from interlock_server.leader import Unavailable
from interlock_server.rest.problems import unavailable
from interlock_server.rpc.admission import CODE_KEY, DESCRIPTOR, Admission, Context, refuse
from interlock_server.service import Service


def admission_handler(replica: Replica, for_peers: bool = False) -> grpc.GenericRpcHandler:
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
    for method in DESCRIPTOR.methods:
        make = (
            grpc.unary_stream_rpc_method_handler
            if method.server_streaming
            else grpc.unary_unary_rpc_method_handler
        )
        parse = GetMessageClass(method.input_type).FromString
        handlers[method.name] = make(partial(_route, replica, for_peers, method), parse)
    return grpc.method_handlers_generic_handler(DESCRIPTOR.full_name, handlers)


async def _route(
    replica: Replica, for_peers: bool, method: MethodDescriptor, request: Message, context: Context
) -> bytes | None:
    here = partial(_answer, method, request, context)
    there = None if for_peers else partial(_forward, method, request, context)
    async with from_replica(replica, context) if for_peers else _from_caller(context):
        return await replica.ask_leader(here, there)


@asynccontextmanager
async def _from_caller(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Unavailable as error:
        await refuse(context, unavailable(str(error)))


async def _answer(
    method: MethodDescriptor, request: Message, context: Context, service: Service
) -> bytes | None:
    answering = getattr(Admission(service), method.name)(request, context)
    if not method.server_streaming:
        return bytes((await answering).SerializeToString())
    async for response in answering:
        await context.write(response.SerializeToString())
    return None


async def _forward(
    method: MethodDescriptor, request: Message, context: Context, peer: Peer
) -> bytes | None:
    path = f"/{DESCRIPTOR.full_name}/{method.name}"
    metadata = *peer.metadata, ("authorization", authorization(context))
    refusal = None
    with failures_of_peer():
        # On the wire, a unary answer is a stream of one.
        method_there: Any = peer.channel.unary_stream(path)
        call = method_there(request.SerializeToString(), metadata=metadata)
        try:
            async for response in call:
                if not method.server_streaming:
                    return bytes(response)
                await context.write(response)
        except grpc.aio.AioRpcError as error:
            if not (own := [pair for pair in error.trailing_metadata() if pair[0] == CODE_KEY]):
                raise
            refusal = error.code(), error.details() or "", tuple(own)
        finally:
            call.cancel()
    if refusal:
        await context.abort(*refusal)
    return None
