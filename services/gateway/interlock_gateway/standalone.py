"""A gateway in a process of its own, which reaches the leader over Redis."""

import asyncio
import gc
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from interlock_gateway import bus, keys, listening, proof
from interlock_gateway.endings import Broken
from interlock_gateway.gateway import SERVICE, Gateway
from interlock_gateway.health import Health
from interlock_gateway.link import Pipe
from interlock_gateway.listening import Address, CannotStart, RotatingCertificate
from interlock_gateway.metrics import serve_metrics
from interlock_gateway.sessions import Caller
from interlock_gateway.tasks import until_one_ends
from interlock_proto.terms import MAX_MESSAGE_BYTES

_RENEW_EVERY_S = 3600.0
_ASK_AGAIN_S = 5.0
_RELINK_S = 0.25
_STOP_GRACE_S = 2.0

log = logging.getLogger("interlock.gateway")


@dataclass(frozen=True)
class Credentials:
    cluster_id: str
    token_id: str
    bus_key: bytes = field(repr=False)
    certificate: bytes
    authority: bytes


class NotNow(Exception):
    """No server could be asked for credentials."""


class Standalone:
    def __init__(
        self, address: Address, redis: str, mutual_tls: bool, ask: Callable[[str], Credentials]
    ) -> None:
        """`ask` takes a signing request and blocks. It raises NotNow, or CannotStart if refused."""
        bus.check_url(redis)
        self._address = address
        self._redis = redis
        self._mutual_tls = mutual_tls
        self._ask = ask
        self._caller = Caller("", "", b"")
        self._certificate: RotatingCertificate | None = None
        self._trouble = ""

    async def run(self, metrics_at: Address | None) -> None:
        """Until it is cancelled. Raises CannotStart."""
        listening.allow_many_streams()
        self._address.listen().close()
        while self._certificate is None:
            if not await self._renew():
                await asyncio.sleep(1)
        server = listening.new_server(2 * MAX_MESSAGE_BYTES)
        tls = self._certificate.credentials if self._mutual_tls else None
        address = listening.bind(server, self._address, tls)
        identify = proof.by_certificate if self._mutual_tls else proof.by_token
        gateway = Gateway(str(address.for_others()), identify)
        server.add_generic_rpc_handlers([gateway.handler()])
        health = Health(server, dict.fromkeys(("", SERVICE), gateway.takes_streams))
        if metrics_at:
            serve_metrics(gateway, metrics_at)
        gc.freeze()
        gc.set_threshold(listening.COLLECT_AFTER)
        await server.start()
        log.info("gRPC for agents at %s, %s TLS", address, "with" if tls else "without")
        try:
            await until_one_ends(
                self._stay_linked(gateway),
                self._keep_renewing(gateway),
                gateway.sweep_forever(),
                health.report_forever(),
            )
        finally:
            gateway.close("the gateway is stopping")
            await server.stop(_STOP_GRACE_S)

    async def _stay_linked(self, gateway: Gateway) -> None:
        last_cause = ""

        async def relay(pipe: Pipe) -> None:
            nonlocal last_cause
            last_cause = ""
            log.info("linked to the leader of epoch %d", self._caller.epoch)
            await gateway.relay(pipe)

        while True:
            try:
                await self._caller.call(self._redis, relay)
            except Broken as broken:
                if str(broken) != last_cause:
                    log.warning("no link over %s: %s", bus.describe(self._redis), broken)
                last_cause = str(broken)
            await asyncio.sleep(random.uniform(0.5, 1) * _RELINK_S)

    async def _keep_renewing(self, gateway: Gateway) -> None:
        """Also when no leader answers, since a restore gives the cluster another id."""
        due_at = time.monotonic() + _RENEW_EVERY_S
        while True:
            await asyncio.sleep(_ASK_AGAIN_S)
            if time.monotonic() >= due_at or not gateway.takes_streams():
                try:
                    if await self._renew():
                        due_at = time.monotonic() + _RENEW_EVERY_S
                except CannotStart as refusal:
                    self._complain(refusal)

    async def _renew(self) -> bool:
        key = keys.new_key()
        try:
            given = await asyncio.to_thread(self._ask, keys.signing_request(key))
        except NotNow as error:
            self._complain(error)
            return False
        self._trouble = ""
        if (given.cluster_id, given.bus_key) != (self._caller.cluster_id, self._caller.key):
            self._caller = Caller(given.cluster_id, given.token_id, given.bus_key)
        pems = keys.key_pem(key), given.certificate, given.authority
        if self._certificate:
            self._certificate.replace(*pems)
        else:
            self._certificate = RotatingCertificate(*pems)
        return True

    def _complain(self, error: Exception) -> None:
        if str(error) != self._trouble:
            log.warning("asking again for credentials: %s", error)
        self._trouble = str(error)
