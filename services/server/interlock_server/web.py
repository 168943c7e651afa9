"""The HTTP port."""

from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from interlock_server.tls import SiteCertificate

_SHUTDOWN_S = 10
_KEEP_ALIVE_S = 75


class WebServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, site: SiteCertificate | None) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_SHUTDOWN_S,
        )
        config.load()
        config.ssl = site.for_web if site else None
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # there is more to stop than this, and in an order
