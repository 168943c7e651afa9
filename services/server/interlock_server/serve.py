"""Starts the server, in an order that lets a mistake fail before it disturbs a running one."""

import asyncio
import gc
import hashlib
import logging
import resource
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress

import uvicorn

from interlock_control.commands import AddToken
from interlock_control.records import Role, StoredFabric
from interlock_server import fabrics, tokens
from interlock_server.agents.loop import Loop
from interlock_server.authority import Authority, new_authority
from interlock_server.leader import Leader, Unavailable
from interlock_server.metrics import Metrics
from interlock_server.rest.app import create_app
from interlock_server.rpc.server import RpcServer
from interlock_server.service import Service
from interlock_server.settings import Address, CannotStart, Settings
from interlock_server.store import Deposed, Store, StoreError
from interlock_topology.errors import InputError
from interlock_topology.formats.text import read_text

_COLLECT_AFTER = 20_000  # objects: those of a message in flight must die young, or all get scanned
_SHUTDOWN_S = 10
_KEEP_ALIVE_S = 75

log = logging.getLogger("interlock")


def serve(settings: Settings) -> None:
    """Returns after SIGINT or SIGTERM."""
    settings.check()
    _allow_many_streams()
    with settings.http.listen() as listener:
        # Connections inherit it. Without it each answer waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            asyncio.run(_serve(settings, listener))
        except (StoreError, Unavailable) as error:
            raise CannotStart(str(error)) from None
        except Deposed:
            raise CannotStart("another server took the database over as this one started") from None


def _allow_many_streams() -> None:
    """Each agent's connection is an open file, and the usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class _WebServer(uvicorn.Server):
    def __init__(self, settings: Settings, service: Service, metrics: Metrics) -> None:
        config = uvicorn.Config(
            create_app(service, metrics),
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_SHUTDOWN_S,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise CannotStart(f"cannot use --tls-cert and --tls-key: {error}") from None
        super().__init__(config)
        self._leader = service.leader

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._leader.watch.close()  # or long waits and streams would hold the shutdown up
        await super().shutdown(sockets)


async def _serve(settings: Settings, listener: socket.socket) -> None:
    async with AsyncExitStack() as stack:
        store = Store(settings.db)
        stack.push_async_callback(store.close)
        await store.migrate()
        leader = Leader(store, settings.rules)
        authority = Authority(await store.authority(new_authority()))
        service = Service(leader, Loop(leader), authority, settings.no_auth)
        metrics = Metrics(service)
        web = _WebServer(settings, service, metrics)
        rpc = RpcServer(settings, service, metrics) if settings.grpc or settings.grpc_api else None
        gc.disable()  # loading makes millions of objects, and collecting among them is wasted
        await leader.start(await _changed_fabric(settings, store))
        service.loop.start()
        running = asyncio.create_task(leader.run())
        stack.push_async_callback(asyncio.wait, [running])
        stack.callback(leader.stop)
        looping = asyncio.create_task(service.loop.run())
        looping.add_done_callback(lambda _: setattr(web, "should_exit", True))
        stack.callback(looping.cancel)
        if not settings.no_auth:
            await _ensure_admin(leader, settings.admin_token)
        gc.collect()
        gc.freeze()  # or every full collection would scan what has been loaded
        gc.set_threshold(_COLLECT_AFTER)
        gc.enable()

        # uvicorn raises the signal again once it has stopped, and there is more to stop.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, web.handle_exit)
        if settings.redis:
            log.warning("--redis has no effect: this release serves every agent from one process")
        if rpc:
            await stack.enter_async_context(rpc.serving())
        topology = leader.view.records.fabric.topology
        log.info(
            "serving %s GPUs at %s://%s, from %s (epoch %d)",
            f"{topology.gpus.sum():,}",
            "https" if settings.tls_cert else "http",
            Address(settings.http.host, listener.getsockname()[1]),
            store.location,
            store.epoch,
        )
        await web.serve([listener])
        if looping.done():
            looping.result()  # a server whose ceilings have stopped must not pass for healthy


async def _changed_fabric(settings: Settings, store: Store) -> StoredFabric | None:
    """None if the stored one stands: it may be newer than the file, from a PUT."""
    if settings.fabric is None:
        if not await store.has_fabric():
            raise CannotStart(f"{store.location} has no fabric yet; give --fabric")
        return None
    try:
        text = read_text(settings.fabric)
        flags = sorted(item for item in vars(settings.assumptions).items() if item[1] is not None)
        digest = hashlib.sha256(f"{flags}\n{text}".encode()).hexdigest()
        if digest == await store.file_digest():
            return None
        fabric, summary = fabrics.prepare(text, settings.assumptions, digest)
    except InputError as error:
        raise CannotStart(f"{settings.fabric}: {error}") from None
    for warning in summary["warnings"]:
        log.warning("%s: %s", settings.fabric, warning)
    return fabric


async def _ensure_admin(leader: Leader, secret: str | None) -> None:
    view = leader.view
    if secret:
        if view.token(tokens.digest(secret)) is None:
            await leader.execute(AddToken(tokens.first_admin(secret, leader.now())))
    elif not any(token.role is Role.ADMIN for token in view.records.tokens.values()):
        secret = tokens.new_secret()
        await leader.execute(AddToken(tokens.first_admin(secret, leader.now())))
        print(f"The admin token, shown only this once: {secret}", file=sys.stderr, flush=True)
