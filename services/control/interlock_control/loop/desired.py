"""What one host should hold: its jobs' rates per GPU, as ceilings on its NICs' lanes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from interlock_admission.lanes import Lane, LaneTable
from interlock_admission.ledger import TOLERANCE
from interlock_control.loop.running import Running
from interlock_topology.topology import Topology

_RETIRED = 8  # past any table's indices


class Rates(NamedTuple):
    """Infinity is no ceiling."""

    guarantee_gbps: float
    ceiling_gbps: float
    fallback_gbps: float


class JobOnHost(NamedTuple):
    id: str
    tenant: str
    lane: Lane
    nics: tuple[str, ...]


class Setting(NamedTuple):
    nics: tuple[str, ...]
    lane: Lane
    rates: Rates


Nics = tuple[tuple[str, float], ...]  # each with its nominal rate


@dataclass(frozen=True, slots=True)
class HostPlan:
    nics: Nics
    jobs: tuple[JobOnHost, ...]
    settings: tuple[Setting, ...]

    def shares_lane_with_another_tenant(self, job: JobOnHost) -> bool:
        return any(
            other.tenant != job.tenant and other.lane == job.lane and {*other.nics} & {*job.nics}
            for other in self.jobs
        )


def plan_host(
    topology: Topology, table: LaneTable, host: int, jobs: Iterable[tuple[Running, Rates]]
) -> HostPlan:
    """Each NIC is held to the load that the job's rate puts on it."""
    first, end = topology.nics.start[host : host + 2].tolist()
    names = topology.nics.names
    uses = []
    for job, rates in jobs:
        load = job.claim.load
        own = slice(*load.cuts.searchsorted((first, end)).tolist())
        nics = tuple([names[nic] for nic in load.cuts[own].tolist()])
        placed = JobOnHost(job.id, job.tenant.name, _current(table, job.lane), nics)
        uses.append((placed, tuple(load.per_gbps[own].tolist()), rates))
    nominal = topology.nominal_gbps[first:end].tolist()
    return _plan(tuple(zip(names[first:end], nominal, strict=True)), tuple(uses))


@lru_cache(maxsize=256)  # a job's hosts mostly have the same plan
def _plan(nics: Nics, uses: tuple[tuple[JobOnHost, tuple[float, ...], Rates], ...]) -> HostPlan:
    totals: dict[tuple[Lane, str], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for job, shares, rates in uses:
        for nic, share in zip(job.nics, shares, strict=True):
            total = totals[job.lane, nic]
            total[:] = (before + share * gbps for before, gbps in zip(total, rates, strict=True))
    nominal, alike = dict(nics), defaultdict(list)
    for (lane, nic), (guarantee, *ceilings) in totals.items():
        needed = (gbps if gbps * (1 + TOLERANCE) < nominal[nic] else math.inf for gbps in ceilings)
        alike[lane, Rates(guarantee, *needed)].append(nic)
    settings = (Setting(tuple(names), *shared) for shared, names in alike.items())
    return HostPlan(nics, tuple(job for job, _, _ in uses), tuple(settings))


def _current(table: LaneTable, lane: Lane) -> Lane:
    """A job outlives a change of the table, and its lane must not pass for another there."""
    for listed in table.lanes:
        if listed.dscp == lane.dscp:
            return listed
    return replace(lane, index=_RETIRED + lane.dscp)
