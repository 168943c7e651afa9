"""/v1/cluster"""

import logging

from fastapi import APIRouter, Response

from interlock import api
from interlock_control.commands import Observe, Refusal, Why
from interlock_server.agents.bus import NO_TOKEN
from interlock_server.authority import BadRequest
from interlock_server.rest.access import Admin, Gateway, Reader
from interlock_server.rest.problems import invalid

router = APIRouter(tags=["cluster"])

_KINDS = ("leader", "standby", "gateway")

log = logging.getLogger("interlock")


@router.get("/v1/cluster")
async def get_cluster(caller: Reader) -> api.Cluster:
    """The leader, and the standbys and gateways that are linked to it."""
    caller.require_tenant(None)
    store = caller.leader.store
    members = [
        api.Member(name=one.name, kind=one.kind, agents=len(one.hosts), linked_at=one.since)
        for one in caller.service.reception.attachments
    ]
    members.sort(key=lambda member: (_KINDS.index(member.kind), member.name))
    return api.Cluster(cluster_id=store.cluster_id, epoch=store.epoch, members=members)


@router.post("/v1/cluster/handover", status_code=202, response_class=Response)
async def hand_over(caller: Admin, request: api.HandoverRequest) -> None:
    """Ends that epoch, and leaves the next to a standby. Safe to repeat."""
    epoch = caller.leader.store.epoch
    if request.epoch > epoch:
        raise invalid("epoch", f"it has not begun; this is {epoch}")
    if request.epoch == epoch:
        if all(one.kind != "standby" for one in caller.service.reception.attachments):
            raise Refusal(Why.WRONG_STATE, "there is no standby to hand over to")
        # Without the database nobody could take over, and reads would end with the term.
        await caller.leader.execute(Observe())
        log.info("handing over, as %s asks", caller.actor)
        caller.service.hand_over()


@router.post("/v1/cluster/gateway-credentials", status_code=201)
async def issue_gateway_credentials(
    caller: Gateway, request: api.EnrolRequest, response: Response
) -> api.GatewayCredentials:
    """For `interlock gateway`, which asks again each hour. Nothing is stored."""
    service, token_id = caller.service, caller.token_id or NO_TOKEN
    if not service.settings.redis:
        raise Refusal(Why.WRONG_STATE, "the leader was started without --redis")
    try:
        certificate = service.authority.for_listener(request.signing_request)
    except BadRequest as error:
        raise invalid("signing_request", str(error)) from None
    response.headers["Cache-Control"] = "no-store"
    return api.GatewayCredentials(
        cluster_id=caller.leader.store.cluster_id,
        token_id=token_id,
        bus_key=service.authority.bus_key(token_id).hex(),
        certificate=certificate.decode(),
        authority=service.authority.certificate.decode(),
    )
