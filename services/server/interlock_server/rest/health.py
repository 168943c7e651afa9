"""/v1/health and /v1/spares"""

from collections import defaultdict
from dataclasses import asdict

from fastapi import APIRouter

from interlock import api
from interlock_admission.spares import SparePolicy, zone_level
from interlock_control.commands import ReportHealth, ResetBreaker, SetBreaker, SetRules, SetSpares
from interlock_control.holds import find_hold
from interlock_server.rest.access import Admin, Reader, Scheduler
from interlock_server.rest.masking import masked
from interlock_topology.health.breaker import Breaker
from interlock_topology.health.checks import Check, Verdict
from interlock_topology.health.rules import Action
from interlock_topology.parts import Part, Sort

router = APIRouter(tags=["health"])


@router.get("/v1/health")
async def get_health(caller: Reader) -> api.Health:
    """Every check that is failing, oldest first, and the state of the breaker."""
    records = caller.leader.view.records
    faults = [
        api.Fault(
            kind=part.sort,
            name=part.name,
            check=masked(caller, check.name),
            cause=masked(caller, check.cause),
            action=check.action,
            since=check.since,
            held=check.wants_hold and find_hold(records, part, check.owner) is not None,
        )
        for part, checks in records.checks.items()
        for check in checks
        if not check.healthy
    ]
    breaker = records.site.breaker
    return api.Health(
        breaker=api.Breaker(tripped=breaker.tripped_at is not None, **asdict(breaker)),
        faults=sorted(faults, key=lambda fault: fault.since),
        silent_together=caller.loop.watchdog.monitor.silence.mass,
    )


@router.post("/v1/health/reports")
async def report_health(caller: Scheduler, request: api.HealthReports) -> api.Health:
    """From pre-flight or a site's own tests. The breaker judges the reports together."""
    caller.require_tenant(None)  # a report can move any tenant's job
    verdicts = [_verdict(report, caller.leader.now()) for report in request.reports]
    await caller.leader.execute(ReportHealth(verdicts, actor=caller.actor))
    return await get_health(caller)


@router.get("/v1/health/rules", response_model_exclude_none=True)
async def get_rules(caller: Reader) -> api.Rules:
    rules = caller.leader.view.records.site.rules
    return api.Rules(rules={name: api.Rule(**asdict(rule)) for name, rule in rules.items()})


@router.patch("/v1/health/rules", response_model_exclude_none=True)
async def set_rules(caller: Admin, patch: api.RulesPatch) -> api.Rules:
    """Changes the fields that are given. A new name, with `counters`, adds a rule."""
    changes = {
        name: None if rule is None else rule.model_dump(exclude_none=True)
        for name, rule in patch.rules.items()
    }
    await caller.leader.execute(SetRules(changes, actor=caller.actor))
    return await get_rules(caller)


@router.put("/v1/health/breaker")
async def set_breaker(caller: Admin, request: api.BreakerRequest) -> api.Health:
    """Replaces its limits. If it has tripped, it stays so."""
    await caller.leader.execute(SetBreaker(Breaker(**request.model_dump()), actor=caller.actor))
    return await get_health(caller)


@router.post("/v1/health/breaker/reset")
async def reset_breaker(caller: Admin) -> api.Health:
    """Holds whatever is at fault now, and lets quarantine go on."""
    await caller.leader.execute(ResetBreaker(actor=caller.actor))
    return await get_health(caller)


@router.get("/v1/spares")
async def get_spares(caller: Reader) -> api.Spares:
    records = caller.leader.view.records
    topology, pools = records.fabric.topology, defaultdict(list)
    level = zone_level(topology)
    for host in sorted(topology.host_index[name] for name in records.spares):
        zone = topology.domain_name(level, topology.domain_of[level, host])
        pools[zone, topology.hosts[host].gpu_type].append(topology.hosts[host].name)
    return api.Spares(
        **asdict(records.site.spares),
        pools=[api.SparePool(zone=z, gpu_type=t, hosts=hosts) for (z, t), hosts in pools.items()],
    )


@router.put("/v1/spares")
async def set_spares(caller: Admin, request: api.SparesRequest) -> api.Spares:
    """The pools fill as hosts come free, ahead of the queue."""
    await caller.leader.execute(SetSpares(SparePolicy(**request.model_dump()), actor=caller.actor))
    return await get_spares(caller)


def _verdict(report: api.HealthReport, now: float) -> Verdict:
    [part] = (Part(sort, name) for sort in Sort if (name := getattr(report, sort)) is not None)
    action, observed_at = Action(report.action), report.observed_at or now
    return part, Check(report.check, report.healthy, report.cause or "", action, observed_at)
