"""The gRPC ports for agents and for callers with tokens.

gRPC for Python either demands a client's certificate or never asks for one. So under TLS there
are two: one for agents, who have certificates, and one for callers with tokens.
"""

import asyncio
import logging

import grpc

from interlock_gateway import gateway, listening
from interlock_gateway.health import Health
from interlock_gateway.listening import Address, RotatingCertificate
from interlock_gateway.tasks import until_one_ends
from interlock_server.authority import Authority
from interlock_server.cluster.replica import Replica
from interlock_server.rest.gate import MAX_BODY_BYTES
from interlock_server.rpc import admission
from interlock_server.rpc.routing import admission_handler
from interlock_server.tls import SiteCertificate

STOP_GRACE_S = 2.0

_RENEW_EVERY_S = 3600.0

log = logging.getLogger("interlock")


class RpcServer:
    def __init__(
        self,
        replica: Replica,
        agents: gateway.Gateway,
        authority: Authority,
        site: SiteCertificate | None,
    ) -> None:
        """Binds its ports, and answers nothing until it runs."""
        self._authority = authority
        self._own = RotatingCertificate(*authority.for_own_listener(), authority.certificate)
        self._server = listening.new_server(MAX_BODY_BYTES)
        self._server.add_generic_rpc_handlers([agents.handler(), admission_handler(replica)])
        # Agents are served while the database is away, and admission is not.
        checks = dict.fromkeys(("", admission.DESCRIPTOR.full_name), replica.is_ready)
        self._health = Health(self._server, {**checks, gateway.SERVICE: agents.takes_streams})
        self._listening: list[str] = []
        settings = replica.settings
        if settings.grpc:
            mutual = self._own.credentials if settings.agents_need_tls() else None
            self._bind("agents", settings.grpc, mutual)
        if settings.grpc_api:
            self._bind("admission", settings.grpc_api, site.for_grpc.credentials if site else None)

    async def run(self) -> None:
        """Until it is cancelled."""
        await self._server.start()
        for line in self._listening:
            log.info("%s", line)
        try:
            await until_one_ends(self._health.report_forever(), self._renew_forever())
        finally:
            await self._server.stop(STOP_GRACE_S)

    def _bind(self, whom: str, address: Address, tls: grpc.ServerCredentials | None) -> None:
        bound = listening.bind(self._server, address, tls)
        self._listening.append(f"gRPC for {whom} at {bound}, {'with' if tls else 'without'} TLS")

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY_S)
            self._own.replace(*self._authority.for_own_listener(), self._authority.certificate)
