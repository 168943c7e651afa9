"""Records as they are answered, to one reader."""

from dataclasses import asdict

from interlock import api
from interlock_admission.reasons import Reason, Shortfall
from interlock_admission.tenants import Tenant
from interlock_control.events import Event
from interlock_control.inventory import find_link
from interlock_control.records import Job, JobState, Records, Token
from interlock_server.rest.access import Caller
from interlock_server.view import View
from interlock_topology.fabric import Host
from interlock_topology.topology import RACK

_HOLDERS_LISTED = 100
_ONLY_LANE = api.Lane(index=0, dscp=0)  # the class that NCCL uses unless it is told otherwise


def job(caller: Caller, record: Job, reason: Reason | None) -> api.Job:
    request, grant = record.request, record.grant
    gbps = grant.gbps if grant else request.demand.gbps
    return api.Job(
        id=record.id,
        tenant=record.tenant,
        state=record.state,
        gpus=request.demand.gpus,
        priority=caller.leader.view.records.tenants[record.tenant].job_priority(request.priority),
        hosts=list(grant.hosts) if grant else [],
        gpu_indices=list(map(list, grant.gpu_indices)) if grant else [],
        gbps=gbps,
        wanted_gbps=grant.wanted_gbps if grant else gbps,
        ceiling_gbps=gbps if record.state is JobState.ADMITTED else None,
        enforcement="accounted",
        lane=_ONLY_LANE if grant else None,
        reason=_reason(reason, caller.tenant) if reason else None,
        submitted_at=record.submitted_at,
        admitted_at=record.admitted_at,
        released_at=record.released_at,
        release_cause=record.release_cause,
        duration_s=request.duration_s,
        lease_s=request.lease_s,
        lease_expires_at=record.lease_expires_at,
    )


def _reason(reason: Reason, reader: str | None) -> api.Reason:
    return api.Reason(
        code=reason.code,
        message=reason.message(reader),
        shortfall=_shortfall(reason.shortfall, reader) if reason.shortfall else None,
        behind=reason.ahead_for(reader),
    )


def _shortfall(shortfall: Shortfall, reader: str | None) -> api.Shortfall:
    seen, hidden_gbps = shortfall.holders_for(reader)
    return api.Shortfall(
        cut=shortfall.cut,
        links=list(shortfall.links),
        link_count=shortfall.link_count,
        capacity_gbps=shortfall.capacity_gbps,
        nominal_gbps=shortfall.nominal_gbps,
        needed_gbps=shortfall.needed_gbps,
        free_gbps=shortfall.free_gbps,
        holders=[api.Holder(**asdict(holder)) for holder in seen[:_HOLDERS_LISTED]],
        others_gbps=hidden_gbps + sum(holder.gbps for holder in seen[_HOLDERS_LISTED:]),
        start_gbps=shortfall.start_gbps,
    )


def tenant(view: View, record: Tenant) -> api.Tenant:
    return api.Tenant(**asdict(record), gpus_in_use=view.gpus_in_use[record.name])


def token(record: Token) -> api.Token:
    return api.Token.model_validate(record, from_attributes=True)


def event(sequence: int, record: Event) -> api.Event:
    return api.Event(sequence=sequence, **asdict(record))


def host(records: Records, name: str) -> api.Host:
    """One with no GPUs, or one that has left the fabric, is in no domain."""
    topology = records.fabric.topology
    index = topology.host_index.get(name)
    known = Host(name, 0) if index is None else topology.hosts[index]
    holds = records.holds.get(name, ())
    return api.Host(
        name=name,
        gpus=known.gpus,
        gpu_type=known.gpu_type,
        labels=dict(known.labels),
        domains={
            level_name: topology.domain_name(level, topology.domain_of[level, index])
            for level, level_name in enumerate(topology.levels, RACK)
            if index is not None
        },
        schedulable=index is not None and not holds,
        holds=[api.Hold(**asdict(hold)) for hold in holds],
        agent_connected=False,
    )


def link(records: Records, link_id: str) -> api.Link:
    fabric = records.fabric.topology.fabric
    index = find_link(records.fabric.topology, link_id)
    nominal = float(fabric.links.gbps[index])
    return api.Link(
        id=link_id,
        a=fabric.node_name(fabric.links.a[index]),
        b=fabric.node_name(fabric.links.b[index]),
        gbps=min(nominal, records.link_gbps.get(link_id, nominal)),
        nominal_gbps=nominal,
    )
