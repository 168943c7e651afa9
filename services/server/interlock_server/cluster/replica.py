"""One server process. It leads while it has won the election, and otherwise follows the leader."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import grpc

from interlock_control.records import StoredFabric
from interlock_gateway.endings import Broken
from interlock_gateway.gateway import Gateway
from interlock_gateway.link import MemoryPipe
from interlock_gateway.tasks import until_one_ends
from interlock_proto.internal.peer_pb2 import SupersedeRequest
from interlock_server import fabrics
from interlock_server.authority import Authority
from interlock_server.cluster.election import Election
from interlock_server.cluster.introduction import Introduction
from interlock_server.cluster.peer import NotLeading, Peer, PeerTls
from interlock_server.cluster.term import Term
from interlock_server.leader import Status, Unavailable
from interlock_server.service import Service
from interlock_server.settings import Settings
from interlock_server.store import Deposed, LaterSchema, Store, StoreError
from interlock_server.store.lease import Holder

PATIENCE_S = 5.0
"""For how long a request waits for a leader."""

_FIRST_PATIENCE_S = 120.0  # while the server is still starting
_LOOK_AGAIN_S = 0.025
_TRY_AGAIN_S = 0.25
_WARM_EVERY_S = 5.0
_TELL_AGAIN_S = 2.0
_THAW_S = 0.1
_STUCK_CHECKS = 3
_STOPPING = "the server is stopping"
_DEPOSED = "another server has taken over this database"

_Result = TypeVar("_Result")

log = logging.getLogger("interlock")


class Replica:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        authority: Authority,
        election: Election,
        tls: PeerTls,
        gateway: Gateway,
        introduction: Introduction,
        fabric: StoredFabric,
    ) -> None:
        """`store` is only read from. `fabric` is kept parsed, or it would be most of a takeover."""
        self.settings = settings
        self.election = election
        self.service: Service | None = None
        """While it leads."""
        self.on_term: Callable[[Service], None] = lambda service: None
        self._store = store
        self._authority = authority
        self._tls = tls
        self._gateway = gateway
        self._peer: Peer | None = None
        self._introduction: Introduction | None = introduction
        self._fabric = fabric
        self._changed, self._retiring = asyncio.Event(), asyncio.Event()
        self._gone: str | None = None
        election.on_change = self._changed.set

    async def run(self) -> None:
        """Until `stop`. Raises CannotStart, StoreError, or whatever has broken a term."""
        await until_one_ends(self._take_turns(), self.election.run())

    def begin_to_stop(self) -> None:
        """Ends long waits and streams, which would hold the shutdown up."""
        self._gone = self._gone or _STOPPING
        self._gateway.close(self._gone)
        if self.service:
            self.service.leader.watch.close()
        if self._peer:
            self._peer.end_reads()

    def stop(self) -> None:
        self._gone = self._gone or _STOPPING
        self._retiring.set()

    def is_ready(self) -> bool:
        if self._gone or self._introduction:
            return False
        if self.service:
            return self.service.leader.status is Status.READY
        return bool(self._peer and self._peer.is_connected() and self.election.database_answers)

    async def ask_leader(
        self,
        here: Callable[[Service], Awaitable[_Result]],
        there: Callable[[Peer], Awaitable[_Result]] | None,
        patient: bool = True,
        is_abandoned: Callable[[], bool] = lambda: False,
    ) -> _Result:
        """Raises Unavailable. Without `there` it raises NotLeading, rather than go elsewhere."""
        patience_s = _FIRST_PATIENCE_S if self._introduction else PATIENCE_S
        deadline = time.monotonic() + patience_s if patient else -math.inf
        while True:
            if self.election.has_just_thawed():
                await asyncio.sleep(_THAW_S)  # to read on, and so hear of callers that have gone
            if self.service:
                await self.election.confirm()
            # Its caller may have had it done elsewhere, and have changed the same thing since.
            if is_abandoned():
                raise Unavailable("the caller has gone")
            if self._gone and there:
                raise Unavailable(self._gone)
            if self.service and self.election.is_won:
                return await here(self.service)
            if there is None and (self._retiring.is_set() or not self.election.is_won):
                raise NotLeading("the leader is changing")
            if there and self._peer and not self._introduction and self._peer.is_connected():
                with suppress(NotLeading):
                    return await there(self._peer)
            if time.monotonic() > deadline:
                raise Unavailable("no leader can be reached")
            await asyncio.sleep(_LOOK_AGAIN_S)

    def supersede(self, epoch: int, holder: Holder) -> None:
        if self.service is None or self.service.leader.store.epoch < epoch:
            self.election.set_holder(holder)

    async def _take_turns(self) -> None:
        last_failure = ""
        while not (self._gone and self._retiring.is_set()):
            self._changed.clear()
            self._retiring.clear()
            if not self.election.is_won:
                await until_one_ends(self._changed.wait(), self._retiring.wait(), self._follow())
                continue
            try:
                await until_one_ends(self._changed.wait(), self._lead())
            except Deposed:
                self.election.deposed()
            except (StoreError, Unavailable) as error:
                await self.election.stand_down()  # another may do better
                if isinstance(error, LaterSchema) or not self._store.is_shared:
                    raise
                if str(error) != last_failure:
                    log.error("cannot lead: %s", error)
                last_failure = str(error)
                continue
            await self._after_term()

    async def _after_term(self) -> None:
        if self._retiring.is_set():
            await self.election.stand_down()
            log.info("no longer leading")
        elif not self._store.is_shared:
            log.error("%s; this one will decide nothing more", _DEPOSED)
            self._gone = _DEPOSED
            self._gateway.close(_DEPOSED)
        elif not self.election.is_won:
            log.warning("no longer leading: the lease or the epoch is another's")

    async def _lead(self) -> None:
        term = Term(self.settings, self._authority, self._retiring.set)
        holder = self.election.own.id if self._store.is_shared else None
        new_fabric = self._introduction.fabric if self._introduction else None
        async with term.held(holder, self._fabric, new_fabric):
            try:
                store = term.service.leader.store
                watching = [self._watch_connection(store)] if self._store.is_shared else []
                await until_one_ends(
                    term.run(), self._serve(term.service), self._retire(term), *watching
                )
            finally:
                self.service, self._fabric = None, term.service.leader.view.records.fabric

    async def _serve(self, service: Service) -> None:
        self.on_term(service)
        if self._introduction and not self.settings.no_auth:
            await self._introduction.give_admin(service.leader)
        self.service, self._introduction = service, None
        log.info("leading, in epoch %d", service.leader.store.epoch)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._tell_former_leader(service.leader.store.epoch))
            while True:
                ours, theirs = MemoryPipe.pair()
                with suppress(Broken):
                    await until_one_ends(
                        self._gateway.relay(theirs), service.reception.serve(ours, "leader")
                    )

    async def _retire(self, term: Term) -> None:
        await self._retiring.wait()
        self.service = None  # so that newcomers wait for the next leader
        await term.finish()

    async def _tell_former_leader(self, epoch: int) -> None:
        """One that cannot reach the database would go on answering reads, and its agents."""
        own, former = self.election.own, self.election.former
        request = SupersedeRequest(epoch=epoch, holder=own.id, address=own.address)
        while former:
            peer = Peer(former.address, self._tls, self.settings.no_auth)
            async with peer.channel:
                with suppress(grpc.RpcError):
                    await peer.stub.Supersede(request, timeout=PATIENCE_S, metadata=peer.metadata)
                    return
            await asyncio.sleep(_TELL_AGAIN_S)

    async def _watch_connection(self, store: Store) -> None:
        """Raises StoreError if the database answers others, and not the term's own connection."""
        stuck_for = 0
        while stuck_for < _STUCK_CHECKS:
            await asyncio.sleep(1)
            stuck_for = stuck_for + 1 if store.is_stuck and self.election.database_answers else 0
        raise StoreError(f"database {store.location}: a connection hangs, though another does not")

    async def _follow(self) -> None:
        """Until it is cancelled."""
        if (holder := self.election.holder) is None:
            await asyncio.Event().wait()
            return
        log.info("standing by; the leader is at %s", holder.address)
        self._peer = peer = Peer(holder.address, self._tls, self.settings.no_auth)
        try:
            await until_one_ends(self._stay_linked(peer), self._stay_warm())
        finally:
            self._peer = None
            self._closing = asyncio.create_task(peer.close())  # a takeover must not wait for it

    async def _stay_linked(self, peer: Peer) -> None:
        failures = 0
        while True:
            with suppress(Unavailable, Broken):
                if self._introduction:
                    await peer.introduce(self._introduction.to_wire())
                    self._introduction = None
                with peer.relay() as pipe:
                    await self._gateway.relay(pipe)
            failures = 0 if peer.is_connected() else failures + 1
            if failures == PATIENCE_S // _TRY_AGAIN_S:
                log.warning("cannot reach the leader at %s; see its --peer", peer.address)
            await asyncio.sleep(_TRY_AGAIN_S)

    async def _stay_warm(self) -> None:
        while True:
            await asyncio.sleep(_WARM_EVERY_S)
            with suppress(StoreError):
                if document := await self._store.fabric_unless(self._fabric.document):
                    topology = await fabrics.in_subprocess(fabrics.stored_topology, document)
                    self._fabric = StoredFabric(topology, document)
            if not gc.get_freeze_count():  # a term has ended, and left its state behind
                gc.collect()
                gc.freeze()
