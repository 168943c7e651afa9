"""gRPC's standard health checking and reflection."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection

_LOOK_EVERY_S = 0.1
_SERVING, _NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING


class _Servicer(health.aio.HealthServicer):
    async def List(self, _: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:  # noqa: N802
        """The library's would put a traceback in the log, for anyone who calls it."""
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Check or Watch")


class Health:
    def __init__(self, server: grpc.aio.Server, checks: Mapping[str, Callable[[], bool]]) -> None:
        """`checks` says whether each service is serving. The name "" is the whole server."""
        self._checks = checks
        self._servicer = _Servicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)
        names = *filter(None, checks), health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, server)

    async def report_forever(self) -> None:
        reported: dict[str, bool] = {}
        try:
            while True:
                for name, check in self._checks.items():
                    if (serving := check()) != reported.get(name):
                        reported[name] = serving
                        await self._servicer.set(name, _SERVING if serving else _NOT_SERVING)
                await asyncio.sleep(_LOOK_EVERY_S)
        finally:
            await self._servicer.enter_graceful_shutdown()
