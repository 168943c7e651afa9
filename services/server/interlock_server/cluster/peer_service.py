"""What a replica serves to the others, and to nobody else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import grpc
from grpc import StatusCode

from interlock_gateway.endings import Broken
from interlock_gateway.tasks import until_one_ends
from interlock_proto.internal import peer_pb2 as wire
from interlock_proto.internal.peer_pb2_grpc import PeerServiceServicer
from interlock_server.cluster import introduction, peer
from interlock_server.cluster.forwarding import Front
from interlock_server.cluster.replica import Replica
from interlock_server.leader import Unavailable
from interlock_server.service import Service
from interlock_server.store.lease import Holder

Context = grpc.aio.ServicerContext[Any, Any]


class PeerService(PeerServiceServicer):
    def __init__(self, replica: Replica, front: Front) -> None:
        self._replica = replica
        self._front = front

    async def Forward(self, _: object, context: Context) -> None:  # type: ignore[override]
        async with from_replica(self._replica, context):
            await self._front.answer_peer(context)

    async def Relay(self, _: object, context: Context) -> None:  # type: ignore[override]
        async def serve(service: Service) -> None:
            pipe = peer.RelayPipe(context, wire.RelayResponse)
            with suppress(Broken):
                await until_one_ends(
                    service.reception.serve(pipe, "standby"), service.leader.ended.wait()
                )

        async with from_replica(self._replica, context):
            await self._replica.ask_leader(serve, None)

    async def Introduce(
        self, request: wire.IntroduceRequest, context: Context
    ) -> wire.IntroduceResponse:
        async with from_replica(self._replica, context):
            await self._replica.ask_leader(lambda s: introduction.receive(s.leader, request), None)
        return wire.IntroduceResponse()

    async def Supersede(
        self, request: wire.SupersedeRequest, context: Context
    ) -> wire.SupersedeResponse:
        async with from_replica(self._replica, context):
            self._replica.supersede(request.epoch, Holder(request.holder, request.address))
        return wire.SupersedeResponse()


@asynccontextmanager
async def from_replica(replica: Replica, context: Context) -> AsyncIterator[None]:
    # Or a leader without tokens would make an admin of whoever reaches a standby that has them.
    if (peer.NO_AUTH_KEY, str(replica.settings.no_auth)) not in tuple(
        context.invocation_metadata() or ()
    ):
        await context.abort(peer.MISMATCHED, "--no-auth must be given to every replica or to none")
    try:
        yield
    except peer.NotLeading as error:
        await context.abort(peer.NOT_LEADING, str(error))
    except Unavailable as error:
        await context.abort(StatusCode.ABORTED, str(error))
