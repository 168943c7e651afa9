"""Starts the server, in an order that lets a mistake fail before it disturbs a running one."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
from contextlib import AsyncExitStack, suppress

import grpc
import uvloop

from interlock_control.records import StoredFabric
from interlock_gateway import bus, listening, proof
from interlock_gateway.gateway import Gateway
from interlock_gateway.listening import Address, CannotStart
from interlock_gateway.tasks import until_one_ends
from interlock_proto.internal.peer_pb2_grpc import add_PeerServiceServicer_to_server
from interlock_server import fabrics
from interlock_server.authority import Authority, new_authority
from interlock_server.cluster import peer
from interlock_server.cluster.election import Election, LeaseElection
from interlock_server.cluster.forwarding import Front
from interlock_server.cluster.introduction import Introduction
from interlock_server.cluster.peer_service import PeerService
from interlock_server.cluster.replica import Replica
from interlock_server.connections import Pool
from interlock_server.leader import Unavailable
from interlock_server.metrics import Metrics
from interlock_server.rest.app import create_app
from interlock_server.rest.porch import Porch
from interlock_server.rpc.routing import admission_handler
from interlock_server.rpc.server import STOP_GRACE_S, RpcServer
from interlock_server.settings import Settings
from interlock_server.store import Store, StoreError
from interlock_server.store.lease import Holder
from interlock_server.tls import SiteCertificate
from interlock_server.web import WebServer

_RESIGN_WITHIN_S = 5.0

log = logging.getLogger("interlock")


def serve(settings: Settings) -> None:
    """Returns after SIGINT or SIGTERM."""
    settings.check()
    if settings.redis:
        bus.check_url(settings.redis)
    listening.allow_many_streams()
    with settings.http.listen() as listener:
        # Connections inherit it. Without it each answer waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            uvloop.run(_serve(settings, listener))
        except (StoreError, Unavailable) as error:
            raise CannotStart(str(error)) from None


async def _serve(settings: Settings, listener: socket.socket) -> None:
    async with AsyncExitStack() as stack:
        cert, key = settings.tls_cert, settings.tls_key
        site = SiteCertificate(cert, key) if cert and key else None
        store = Store(settings.db)
        stack.callback(store.abandon)
        introduction, fabric = await _prepare(settings, store)
        authority = Authority(await store.authority(new_authority()))
        http = Address(settings.http.host, listener.getsockname()[1])
        identify = proof.by_certificate if settings.agents_need_tls() else proof.by_token
        gateway, tls = Gateway(str(http.for_others()), identify), peer.PeerTls(authority)
        peers = listening.new_server(peer.MAX_MESSAGE_BYTES) if store.is_shared else None
        election = _election(settings, peers, tls)
        replica = Replica(settings, store, authority, election, tls, gateway, introduction, fabric)
        metrics = Metrics(replica, gateway)
        front = Front(create_app(metrics), replica)
        chores = [gateway.sweep_forever]
        if site:
            chores.append(site.follow_forever)
        if settings.grpc or settings.grpc_api:
            chores.append(RpcServer(replica, gateway, authority, site).run)

        if peers:
            add_PeerServiceServicer_to_server(PeerService(replica, front), peers)
            peers.add_generic_rpc_handlers([admission_handler(replica, for_peers=True)])
            await peers.start()
            stack.push_async_callback(peers.stop, STOP_GRACE_S)
        gpus, scheme = f"{fabric.topology.gpus.sum():,}", "https" if site else "http"
        log.info("serving %s GPUs at %s://%s, from %s", gpus, scheme, http, store.location)
        pool = Pool(settings.most_connections(), metrics.count_limited)
        web = WebServer(Porch(front, replica, metrics.count_limited), site, pool)
        await until_one_ends(_until_signal(replica, web, listener), *(one() for one in chores))


async def _prepare(settings: Settings, store: Store) -> tuple[Introduction, StoredFabric]:
    """Migrates last, since an earlier release could not start again after that."""
    for address in filter(None, (settings.grpc, settings.grpc_api, settings.peer)):
        address.listen().close()
    gc.disable()  # parsing makes millions of objects, and collecting among them is wasted
    introduction = await Introduction.read(settings, store)
    if (fabric := introduction.fabric) is None:
        document = await store.fabric_unless(b"") or b""
        fabric = StoredFabric(fabrics.stored_topology(document), document)
    await store.migrate()
    gc.collect()
    gc.freeze()
    gc.set_threshold(listening.COLLECT_AFTER)
    gc.enable()
    return introduction, fabric


def _election(settings: Settings, peers: grpc.aio.Server | None, tls: peer.PeerTls) -> Election:
    if peers is None:
        return Election(Holder("", ""))
    address = listening.bind(peers, settings.peer or Address(settings.http.host, 0), tls.serving)
    own = Holder(secrets.token_hex(8), str(address.for_others()))
    log.info("other replicas reach this one at %s", own.address)
    return LeaseElection(own, settings.db, settings.lease_s)


async def _until_signal(replica: Replica, web: WebServer, listener: socket.socket) -> None:
    """The requests in hand are answered before the lease is given up."""

    def begin_to_stop() -> None:
        web.should_exit = True
        replica.begin_to_stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, begin_to_stop)
    running = asyncio.create_task(replica.run())
    # A server whose term has failed must not pass for healthy.
    running.add_done_callback(lambda _: begin_to_stop())
    try:
        await web.serve([listener])
    finally:
        replica.stop()
        with suppress(TimeoutError):  # the database may be frozen
            await asyncio.wait_for(running, _RESIGN_WITHIN_S)
