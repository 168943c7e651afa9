"""Traces a storm of pause frames from the NICs that it stops to the port that starts it.

A switch passes pauses on and a NIC never does, so a NIC that sends them is a source. One that
only receives them is a victim, however loudly it suffers.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from interlock_topology.names import counted, some
from interlock_topology.parts import Part, Sort
from interlock_topology.topology import Topology

HostNic = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Trace:
    sources: dict[HostNic, str]
    """What is known of each beyond its own counters."""
    switches: dict[Part, str]
    """Those that pause NICs where no NIC is the source."""


def trace(topology: Topology, sources: Collection[HostNic], paused: Collection[HostNic]) -> Trace:
    def fabric_of(nic: HostNic) -> int:
        return int(topology.domain_of[topology.top, topology.host_index[nic[0]]])

    stormy = set(map(fabric_of, sources))
    victims: dict[int, list[HostNic]] = defaultdict(list)
    for nic in sorted(set(paused) - set(sources)):
        victims[fabric_of(nic)].append(nic)

    stopped = {where: f", and has paused {_listed(nics)}" for where, nics in victims.items()}
    told = {
        nic: f"the storm enters at {some([port for _, port in _far_ends(topology, nic)])}"
        + stopped.get(fabric_of(nic), "")
        for nic in sources
    }
    by_switch: dict[str, list[HostNic]] = defaultdict(list)
    for nic in (nic for where, nics in victims.items() if where not in stormy for nic in nics):
        for switch in dict(_far_ends(topology, nic)):
            by_switch[switch].append(nic)
    unexplained = "no NIC sends pauses, so they start at one of its ports or above it"
    switches = {
        Part(Sort.SWITCH, switch): f"it has paused {_listed(nics)}; {unexplained}"
        for switch, nics in by_switch.items()
    }
    return Trace(told, switches)


def _listed(nics: list[HostNic]) -> str:
    return f"{counted(len(nics), 'NIC')}: {some([':'.join(nic) for nic in nics[:4]], 4, len(nics))}"


def _far_ends(topology: Topology, nic: HostNic) -> list[tuple[str, str]]:
    """Each of its links' switch, and that with its port."""
    ends = (topology.upper_end(link) for link in topology.nic_links(*nic))
    return [(switch, f"{switch}:{port}" if port else switch) for switch, port in ends]
