"""What one host should hold: its jobs' rates per GPU, as ceilings on its NICs' lanes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from interlock_admission.lanes import Lane, LaneTable
from interlock_control.loop.running import Running
from interlock_topology.topology import Topology

_RETIRED = 8  # past any table's indices


class Rates(NamedTuple):
    """Infinity is no ceiling."""

    guarantee_gbps: float
    ceiling_gbps: float
    fallback_gbps: float


@dataclass(frozen=True, slots=True)
class JobOnHost:
    id: str
    tenant: str
    lane: Lane
    nics: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class HostPlan:
    nics: tuple[tuple[str, float], ...]  # each with its nominal rate
    jobs: tuple[JobOnHost, ...]
    settings: dict[tuple[Lane, Rates], list[str]]  # with the NICs that each is for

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
    names, nominal = topology.nics.names[first:end], topology.nominal_gbps[first:end].tolist()
    placed = []
    totals: dict[Lane, dict[int, tuple[float, float, float]]] = defaultdict(dict)
    for job, (guarantee, ceiling, fallback) in jobs:
        lane, load = _current(table, job.lane), job.claim.load
        own = slice(*load.cuts.searchsorted((first, end)).tolist())
        nics, by_nic = [cut - first for cut in load.cuts[own].tolist()], totals[lane]
        for nic, share in zip(nics, load.per_gbps[own].tolist(), strict=True):
            a, b, c = by_nic.get(nic, (0.0, 0.0, 0.0))
            by_nic[nic] = a + share * guarantee, b + share * ceiling, c + share * fallback
        placed.append(JobOnHost(job.id, job.tenant.name, lane, tuple(names[nic] for nic in nics)))

    settings: dict[tuple[Lane, Rates], list[str]] = {}
    for lane, by_nic in totals.items():
        alike = defaultdict(list)
        for nic, (guarantee, ceiling, fallback) in by_nic.items():
            ceiling = ceiling if ceiling < nominal[nic] else math.inf
            fallback = fallback if fallback < nominal[nic] else math.inf
            alike[guarantee, ceiling, fallback].append(names[nic])
        settings |= {(lane, Rates(*rates)): nic_names for rates, nic_names in alike.items()}
    return HostPlan(tuple(zip(names, nominal, strict=True)), tuple(placed), settings)


def _current(table: LaneTable, lane: Lane) -> Lane:
    """A job outlives a change of the table, and its lane must not pass for another there."""
    for listed in table.lanes:
        if listed.dscp == lane.dscp:
            return listed
    return replace(lane, index=_RETIRED + lane.dscp)
