"""The figures that only a full report carries."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from interlock_agent.counters import Meter
from interlock_agent.enforcers.interface import Enforcer
from interlock_agent.hardware import Details, Owner, Pcie
from interlock_agent.nic import Nic
from interlock_agent.port import Port
from interlock_proto.v1 import agent_pb2 as wire

_MOST_OWNERS = 64

_Range = tuple[float, float] | None
_Fixed = tuple[str, tuple[Port, ...], tuple[_Range, ...]]
"""A NIC's name, its ports, and the ceilings that each can hold."""


def measure(
    nics: Collection[Nic], details: Mapping[Port, Details], enforcer: Enforcer
) -> wire.Report:
    """Starts each NIC's next window of means and peaks."""
    fixed = [(nic.name, nic.ports, tuple(map(enforcer.ceiling_range, nic.ports))) for nic in nics]
    report = wire.Report.FromString(_blank_report(tuple(fixed)))
    for nic, figures in zip(nics, report.nics, strict=True):
        _set_rate(figures.sent, nic.sent)
        _set_rate(figures.received, nic.received)
        if nic.priorities:
            _add_priorities(figures, nic)
        if details:
            _add_details(figures, [details[port] for port in nic.ports if port in details])
        if nic.lane_traffic:
            for where, gbps in nic.lane_traffic.strays(nic.nominal_gbps):
                report.strays.add(nic=nic.name, where=where, mean_gbps=gbps)
    return report


@functools.lru_cache(maxsize=64)
def _blank_report(nics: tuple[_Fixed, ...]) -> bytes:
    """With what seldom changes. Parsing it is several times quicker than setting each field."""
    report = wire.Report(full=True)
    for name, ports, ranges in nics:
        figures = report.nics.add(nic=name)
        if ports:
            figures.link_layer = "InfiniBand" if ports[0].infiniband else "Ethernet"
            _add_ceiling_range(figures, ranges)
    return report.SerializeToString()


def _add_priorities(figures: wire.NicTelemetry, nic: Nic) -> None:
    for number, priority in sorted(nic.priorities.items()):
        entry = figures.priorities.add(
            priority=number,
            pauses_sent=priority.pauses_sent,
            pauses_received=priority.pauses_received,
            paused_s=None if priority.paused_us is None else priority.paused_us / 1e6,
        )
        sent, received = nic.priority_meters[number]
        _set_rate(entry.sent, sent)
        _set_rate(entry.received, received)


def _set_rate(field: wire.Rate, meter: Meter) -> None:
    if rate := meter.close_window():
        field.mean_gbps, field.peak_gbps = rate


def _add_details(figures: wire.NicTelemetry, ports: Sequence[Details]) -> None:
    for port in ports:
        for name, rise in port.counters.items():
            figures.counters[name] = min(figures.counters[name] + rise, 2**64 - 1)
    if saturated := {name for port in ports for name in port.saturated}:
        figures.saturated.extend(sorted(saturated))
    if buses := [port.pcie for port in ports if port.pcie]:
        pcie = figures.pcie
        pcie.speed, pcie.max_speed, pcie.width, pcie.max_width = min(buses, key=_share_of_maximum)
    if owners := [owner for port in ports for owner in port.owners]:
        _add_owners(figures, owners)


def _share_of_maximum(pcie: Pcie) -> float:
    return pcie.speed * pcie.width / (pcie.max_speed * pcie.max_width or 1)


def _add_owners(figures: wire.NicTelemetry, owners: Iterable[Owner]) -> None:
    merged: defaultdict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)
    for owner in owners:
        merged[owner.pid, owner.command, owner.job].update(owner.states)
    largest_first = sorted(merged.items(), key=lambda entry: -entry[1].total())
    for (pid, command, job), states in largest_first[:_MOST_OWNERS]:
        figures.owners.add(pid=pid, command=command, job=job, states=dict(states))


def _add_ceiling_range(figures: wire.NicTelemetry, ranges: Sequence[_Range]) -> None:
    if None not in ranges:
        ceilings = figures.ceilings
        for lowest, highest in filter(None, ranges):
            ceilings.min_gbps += lowest
            ceilings.max_gbps += highest
