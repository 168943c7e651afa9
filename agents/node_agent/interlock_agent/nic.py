"""One of the fabric's NICs: its ports, their link, and the traffic on them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from interlock_agent.counters import Meter
from interlock_agent.downs import Downs, counted_downs
from interlock_agent.enforcers.interface import Enforcer, Lane
from interlock_agent.hardware import Details, Hardware, Link, NoSuchNic, Priority
from interlock_agent.lane_traffic import LaneTraffic
from interlock_agent.port import Port

_SHORTEST_SAMPLE_S = 0.02  # drivers cache counters for 10 ms, so a shorter one shows false peaks
_NEVER_DOWN: Mapping[int, Downs] = {}

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Nic:
    __slots__ = (
        *("_hardware", "_sampled_at", "lane_traffic", "link", "name", "nominal_gbps", "port_gbps"),
        *("downs", "ports", "priorities", "priority_meters", "received", "sent"),
    )

    def __init__(self, name: str, nominal_gbps: float, hardware: Hardware) -> None:
        self.name = name
        self.nominal_gbps = nominal_gbps
        self.ports: tuple[Port, ...] = ()
        self.link = Link(None, "")
        self.port_gbps: tuple[float | None, ...] = ()
        self.downs: Mapping[int, Downs] = _NEVER_DOWN
        """By a port's place in `ports`. One that has always been up needs none."""
        self.sent, self.received = Meter(), Meter()
        self.priorities: Mapping[int, Priority] = {}
        self.priority_meters: defaultdict[int, tuple[Meter, Meter]] = defaultdict(_two_meters)
        self.lane_traffic: LaneTraffic | None = None
        """None while no job uses it."""
        self._hardware = hardware
        self._sampled_at = -math.inf
        self.find_ports()
        self.read_link()

    def find_ports(self) -> None:
        try:
            ports = self._hardware.find_ports(self.name)
        except NoSuchNic as error:
            self.link = Link(None, str(error))
            return
        if ports != self.ports:
            self.ports = ports
            self.read_link()

    def allow(self, lanes: frozenset[Lane]) -> None:
        if not lanes:
            self.lane_traffic = None
        elif self.lane_traffic is None or self.lane_traffic.lanes != lanes:
            self.lane_traffic = LaneTraffic(lanes)

    def read_link(self) -> None:
        before = self.port_gbps
        if len(self.ports) == 1:
            self.link = self._hardware.link(self.ports[0], self.nominal_gbps)
            self.port_gbps = (self.link.gbps,)
        elif self.ports:
            share = self.nominal_gbps / len(self.ports)
            links = [self._hardware.link(port, share) for port in self.ports]
            self.port_gbps = tuple(link.gbps for link in links)
            self.link = Link(_sum_rates(self.port_gbps), _joint_state(self.ports, links))
        if self.port_gbps != before:
            for index, gbps in enumerate(self.port_gbps):
                if not gbps or index in self.downs:
                    self._downs_of(index, was_up=bool(before)).see(is_up=bool(gbps))

    def count_downs(self, details: Mapping[Port, Details]) -> None:
        for index, port in enumerate(self.ports):
            counted = counted_downs(details[port].counters) if port in details else 0
            if counted or index in self.downs:
                self._downs_of(index, was_up=True).count(counted)

    def _downs_of(self, index: int, *, was_up: bool) -> Downs:
        if index not in self.downs:
            self.downs = {**self.downs, index: Downs(is_up=was_up)}
        return self.downs[index]

    def read_traffic(self, enforcer: Enforcer, now: float, *, in_full: bool) -> None:
        if not self.ports or now - self._sampled_at < _SHORTEST_SAMPLE_S:
            return
        self._sampled_at = now
        if len(self.ports) == 1:
            sent, received = self._hardware.traffic(self.ports[0])
        else:
            sent, received = _sum_columns(map(self._hardware.traffic, self.ports))
        self.sent.read(sent, now)
        self.received.read(received, now)
        if in_full or self.lane_traffic:  # a real NIC takes milliseconds over these
            by_priority = self._read_priorities(now)
            if self.lane_traffic:
                self.lane_traffic.read(self._sent_by_dscp(enforcer), by_priority, sent, now)

    def _sent_by_dscp(self, enforcer: Enforcer) -> Mapping[int | None, int]:
        if len(self.ports) == 1:
            return enforcer.sent_bytes(self.ports[0]) or {}
        by_dscp = _by_key([enforcer.sent_bytes(port) or {} for port in self.ports])
        return {dscp: sum(totals) for dscp, totals in by_dscp.items()}

    def _read_priorities(self, now: float) -> dict[int, int | None]:
        """Returns what each has sent."""
        if len(self.ports) == 1:
            self.priorities = self._hardware.priorities(self.ports[0])
        else:
            by_number = _by_key([self._hardware.priorities(port) for port in self.ports])
            self.priorities = {n: Priority(*_sum_columns(rows)) for n, rows in by_number.items()}
        totals = {}
        for number, priority in self.priorities.items():
            sent, received = self.priority_meters[number]
            sent.read(priority.sent, now)
            received.read(priority.received, now)
            totals[number] = priority.sent
        return totals


def _two_meters() -> tuple[Meter, Meter]:
    return Meter(), Meter()


def _by_key(readings: Sequence[Mapping[_Key, _Value]]) -> dict[_Key, list[_Value]]:
    """What every port has a reading of. A sum over only some of them would mislead."""
    return {
        key: [reading[key] for reading in readings]
        for key in readings[0]
        if all(key in reading for reading in readings)
    }


def _sum_columns(rows: Iterable[Sequence[int | None]]) -> list[int | None]:
    return [None if None in column else sum(column) for column in zip(*rows, strict=True)]


def _sum_rates(rates: Sequence[float | None]) -> float | None:
    return None if None in rates else sum(filter(None, rates), 0.0)


def _joint_state(ports: Sequence[Port], links: Sequence[Link]) -> str:
    if len({link.state for link in links}) == 1:
        return links[0].state
    return "; ".join(f"{label(port)} {link.state}" for port, link in zip(ports, links, strict=True))


def label(port: Port) -> str:
    """As the operator would name it."""
    if port.device is None:
        return port.netdev or port.nic
    return port.device if port.number == 1 else f"{port.device}:{port.number}"
