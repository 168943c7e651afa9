"""Compares one host's links with what LLDP says is at their other ends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from interlock_topology.cabling.findings import End, Finding, Source
from interlock_topology.cabling.naming import is_same_port, node_name
from interlock_topology.cabling.scan import misplaced
from interlock_topology.topology import Topology


class Neighbour(NamedTuple):
    nic: str
    switch: str
    port_id: str
    port_description: str


def compare_neighbours(
    topology: Topology, host: str, neighbours: Iterable[Neighbour]
) -> Iterator[Finding]:
    """A NIC with no neighbour is no finding: its switch may not speak LLDP."""
    by_nic = defaultdict(list)
    for one in neighbours:
        by_nic[one.nic].append(one._replace(switch=node_name(topology, [one.switch]) or one.switch))
    for nic, seen in by_nic.items():
        links = topology.nic_links(host, nic)
        if len(seen) > len(links):
            continue  # one link stands for several cables, as in a fabric from Slurm's file
        unmatched = []
        for link in links:
            if match := next((one for one in seen if _is_at(one, *topology.upper_end(link))), None):
                seen.remove(match)
            else:
                unmatched.append(link)
        for link, one in zip(unmatched, seen, strict=False):
            yield misplaced(topology, link, End(one.switch, _port(one)), Source.LLDP, host)


def _is_at(neighbour: Neighbour, switch: str, port: str) -> bool:
    names = filter(None, (neighbour.port_id, neighbour.port_description))
    is_port = any(is_same_port(port, name) for name in names) or not _port(neighbour)
    return neighbour.switch == switch and is_port


def _port(neighbour: Neighbour) -> str:
    """Some switches give a MAC address as the id, and the port's name as the description."""
    is_address = neighbour.port_id.count(":") == 5
    return neighbour.port_description if is_address else neighbour.port_id
