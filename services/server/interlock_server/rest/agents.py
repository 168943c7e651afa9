"""/v1/hosts/{name}/agent and /v1/hosts/{name}/certificate"""

import math
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter
from google.protobuf.message import Message

from interlock import api
from interlock_control.commands import Enrol, Refusal, RevokeIdentity, Why
from interlock_proto.internal.relay_pb2 import Telemetry
from interlock_proto.v1 import agent_pb2 as wire
from interlock_server.agents.roster import Agent, Enforcement
from interlock_server.authority import BadRequest
from interlock_server.rest.access import Admin, Enroller, Reader
from interlock_server.rest.problems import invalid
from interlock_topology.names import quoted

router = APIRouter(tags=["enforcement"])


@router.get("/v1/hosts/{name}/agent")
async def get_agent(caller: Reader, name: str) -> api.Agent:
    """What the host's agent last reported, and what it holds. It shows every tenant's processes."""
    caller.require_tenant(None)
    topology = caller.leader.view.records.fabric.topology
    if name not in topology.host_index:
        raise Refusal(Why.NOT_FOUND, topology.no_gpu_host(name))
    if (agent := caller.loop.roster.agents.get(name)) is None:
        raise Refusal(Why.NOT_FOUND, f"no agent is connected for {quoted(name)}")
    last = await agent.attachment.telemetry(agent.stream) or Telemetry()
    telemetry = {nic.nic: nic for nic in wire.ConnectRequest.FromString(last.message).report.nics}
    nics = []
    for nic, nominal_gbps in agent.plan.nics:
        gbps, state = agent.links.get(nic, (None, "not reported"))
        link: dict[str, Any] = {
            "nic": nic,
            "nominal_gbps": nominal_gbps,
            "gbps": gbps,
            "state": state,
        }
        figures = _figures(telemetry.get(nic, wire.NicTelemetry()))
        nics.append(api.Nic(**figures | link, lanes=list(_lanes(agent, nic))))
    in_use = agent.answer.in_use
    return api.Agent(
        host=name,
        version=agent.version,
        enforcer=agent.enforcer,
        connected_at=agent.since,
        reported_at=caller.leader.now() - last.age_s if last.message else None,
        up_to_date=(in_use.epoch, in_use.sequence) == (caller.leader.store.epoch, agent.pushed),
        error=agent.answer.error or None,
        nics=nics,
    )


@router.post("/v1/hosts/{name}/certificate", status_code=201)
async def enrol_host(caller: Enroller, name: str, request: api.EnrolRequest) -> api.HostCertificate:
    """Signs a key of the host's own, with which its agent can speak for it and for no other.

    Its earlier key, if it had one, is refused from now on.
    """
    authority, topology = caller.service.authority, caller.leader.view.records.fabric.topology
    if name not in topology.host_index:
        raise Refusal(Why.NOT_FOUND, topology.no_gpu_host(name))
    try:
        life_s = caller.service.settings.identity_life_s
        identity = authority.for_host(name, request.signing_request, life_s)
    except BadRequest as error:
        raise invalid("signing_request", str(error)) from None
    await caller.leader.execute(Enrol(identity, actor=caller.actor))
    return api.HostCertificate(
        certificate=identity.certificate,
        authority=authority.certificate.decode(),
        expires_at=identity.expires_at,
    )


@router.delete("/v1/hosts/{name}/certificate", status_code=204)
async def revoke_host(caller: Admin, name: str) -> None:
    """Ends the host's stream, and refuses its key from now on. Safe to repeat."""
    await caller.leader.execute(RevokeIdentity(name, actor=caller.actor))


def _lanes(agent: Agent, nic: str) -> Iterator[api.HeldLane]:
    results = {result.lane: result for result in agent.answer.results if nic in result.nics}
    for nics, lane, rates in agent.plan.settings:
        if nic in nics:
            result = results.get(lane.index, wire.LaneResult())
            yield api.HeldLane(
                dscp=lane.dscp,
                jobs=[job.id for job in agent.plan.jobs if job.lane == lane and nic in job.nics],
                guarantee_gbps=rates.guarantee_gbps,
                ceiling_gbps=rates.ceiling_gbps if rates.ceiling_gbps < math.inf else None,
                held_gbps=result.ceiling_gbps if result.HasField("ceiling_gbps") else None,
                enforcement=Enforcement.of(result).name.lower(),
                problem=result.problem or None,
            )


def _figures(message: Message) -> dict[str, Any]:
    """Every field, with None for one that is absent."""
    return {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else _plain(getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return _figures(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else 0.0  # JSON has no NaN
    if isinstance(value, str | int):
        return value
    return dict(sorted(value.items())) if hasattr(value, "items") else list(map(_plain, value))
