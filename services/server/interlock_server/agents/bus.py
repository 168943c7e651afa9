"""Serves the gateways that are on Redis."""

import asyncio
import logging
from functools import partial

from interlock_control.records import Role
from interlock_gateway import bus
from interlock_gateway.endings import Broken
from interlock_gateway.sessions import Answerer
from interlock_server.service import Service

GATEWAYS = (Role.ADMIN, Role.GATEWAY)
NO_TOKEN = "no-auth"

_TRY_AGAIN_S = 0.25

log = logging.getLogger("interlock")


async def serve_gateways(service: Service, url: str) -> None:
    """Until it is cancelled."""
    store, talk = service.leader.store, partial(service.reception.serve, kind="gateway")
    answerer = Answerer(store.cluster_id, store.epoch, partial(_key_of, service), talk)
    last_cause = ""

    def on_listening() -> None:
        nonlocal last_cause
        last_cause = ""
        log.info("serving gateways over %s", bus.describe(url))

    while True:
        try:
            await answerer.answer(url, on_listening)
        except Broken as broken:
            if str(broken) != last_cause:
                log.warning("cannot serve gateways over %s: %s", bus.describe(url), broken)
            last_cause = str(broken)
        await asyncio.sleep(_TRY_AGAIN_S)


def _key_of(service: Service, token_id: str) -> bytes | None:
    """Asked for every message, so a gateway whose token is revoked is heard no more."""
    token = service.leader.view.records.tokens.get(token_id)
    valid = token and token.role in GATEWAYS and not token.has_expired(service.leader.now())
    if valid or (service.settings.no_auth and token_id == NO_TOKEN):
        return service.authority.bus_key(token_id)
    return None
