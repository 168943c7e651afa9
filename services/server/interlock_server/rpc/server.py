"""The gRPC listeners.

gRPC for Python either demands a client's certificate or never asks for one. So under TLS there
are two: one for agents, who have certificates, and one for callers with tokens.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from interlock_gateway import gateway, proof
from interlock_gateway.channels import Ended
from interlock_gateway.stream import Context
from interlock_proto.v1 import admission_pb2_grpc
from interlock_server import authority
from interlock_server.leader import TICK_S, Status
from interlock_server.metrics import Metrics
from interlock_server.rest import access
from interlock_server.rest.gate import MAX_BODY_BYTES
from interlock_server.rest.problems import Problem
from interlock_server.rpc import admission
from interlock_server.service import Service
from interlock_server.settings import Address, CannotStart, Settings

_PENDING_CALLS = 65_536  # by default gRPC cancels calls past 1,000, as when every agent reconnects
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would share the port, and not fail
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    ("grpc.server.max_pending_requests", _PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _PENDING_CALLS),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.bdp_probe", 0),  # its pings would double the packets of these small messages
)
_STOP_GRACE_S = 2.0
_STATUS = health_pb2.HealthCheckResponse

log = logging.getLogger("interlock")


class RpcServer:
    def __init__(self, settings: Settings, service: Service, metrics: Metrics) -> None:
        """Binds its ports, and answers nothing until it is `serving`."""
        self._service = service
        self._mutual_tls = settings.agents_need_tls()
        self._gateway = gateway.Gateway(service.loop.facts, service.loop.directives, self._identify)
        self._gateway.on_end = lambda code: metrics.streams_ended.labels(code.name).inc()
        self._health = health.aio.HealthServicer()
        self._server = server = grpc.aio.server(
            handlers=[self._gateway.handler()], options=_OPTIONS
        )
        admission_pb2_grpc.add_AdmissionServiceServicer_to_server(
            admission.Admission(service), server
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        names = gateway.SERVICE, admission.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, server)

        self._listening: list[str] = []
        if settings.grpc:
            own = service.authority
            key = authority.new_key()
            pair = authority.key_pem(key), own.for_listener(authority.signing_request(key))
            mutual = grpc.ssl_server_credentials([pair], own.certificate, True)
            self._bind("agents", settings.grpc, mutual if self._mutual_tls else None)
        if settings.grpc_api:
            site = None
            if settings.tls_cert and settings.tls_key:
                pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
                site = grpc.ssl_server_credentials([pair])
            self._bind("admission", settings.grpc_api, site)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        await self._server.start()
        tasks = [asyncio.create_task(work) for work in (self._gateway.run(), self._report_health())]
        for line in self._listening:
            log.info("%s", line)
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await self._health.enter_graceful_shutdown()
            self._gateway.end_all(StatusCode.UNAVAILABLE, Status.STOPPED.value)
            await self._server.stop(_STOP_GRACE_S)

    def _bind(self, whom: str, address: Address, tls: grpc.ServerCredentials | None) -> None:
        address.listen().close()  # which names the cause of a failure, as gRPC does not
        try:
            if tls is None:
                port = self._server.add_insecure_port(str(address))
            else:
                port = self._server.add_secure_port(str(address), tls)
        except RuntimeError:
            raise CannotStart(f"cannot serve gRPC on {address}") from None
        how = "without TLS" if tls is None else "with TLS"
        self._listening.append(f"gRPC for {whom} at {Address(address.host, port)}, {how}")

    def _identify(self, context: Context) -> str | None:
        """Without TLS, which is on loopback only, a token that could enrol any host stands in."""
        if self._mutual_tls:
            if host := proof.host_named(context.peer_identities() or ()):
                return host
            message = "an agent needs its host's certificate, from `interlock enrol`"
            raise Ended(StatusCode.UNAUTHENTICATED, message)
        try:
            access.authenticate(self._service, admission.bearer(context)).require_role(
                access.ENROLLERS
            )
        except Problem as problem:
            code = (
                StatusCode.UNAVAILABLE if problem.body.status == 503 else StatusCode.UNAUTHENTICATED
            )
            raise Ended(code, problem.body.detail) from None
        return None

    async def _report_health(self) -> None:
        """Agents are served while the database is away, and admission is not."""
        last = None
        while True:
            if (status := self._service.leader.status) is not last:
                last, ready = status, status is Status.READY
                for name, serving in (
                    ("", ready),
                    (admission.SERVICE, ready),
                    (gateway.SERVICE, ready or status is Status.RELOADING),
                ):
                    await self._health.set(
                        name, _STATUS.SERVING if serving else _STATUS.NOT_SERVING
                    )
            await asyncio.sleep(TICK_S)
