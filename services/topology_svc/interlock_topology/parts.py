"""The hosts, links and switches of a fabric, as things that can be held or be at fault."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from interlock_topology.arrays import Ints
from interlock_topology.names import quoted
from interlock_topology.topology import Topology

_NONE = np.zeros(0, dtype=np.int64)


class Sort(StrEnum):
    HOST = "host"
    LINK = "link"
    SWITCH = "switch"


class Part(NamedTuple):
    sort: Sort
    name: str

    def __str__(self) -> str:
        """As an event's subject."""
        return f"{self.sort}:{self.name}"


def has_part(topology: Topology, part: Part) -> bool:
    if part.sort is Sort.LINK:
        return part.name in topology.link_index
    is_host = part.sort is Sort.HOST
    return part.name in topology.node_index and is_host == topology.has_host(part.name)


def unknown_part(topology: Topology, part: Part) -> str:
    if part.sort is Sort.HOST:
        return topology.unknown_host(part.name)
    return f"the fabric has no {part.sort} {quoted(part.name)}"


def links_of(topology: Topology, part: Part) -> Ints:
    """None, for a part that has left the fabric."""
    if not has_part(topology, part):
        return _NONE
    if part.sort is Sort.LINK:
        return np.array([topology.link_index[part.name]])
    return topology.links_at(topology.node_index[part.name])


def link_ids_of(topology: Topology, part: Part) -> list[str]:
    ids = topology.fabric.links.ids
    return [ids[link] for link in links_of(topology, part).tolist()]


def hosts_behind(topology: Topology, part: Part) -> set[int]:
    """The GPU hosts that it is, or whose NICs it serves."""
    if part.sort is Sort.HOST:
        return {topology.host_index[part.name]} if part.name in topology.host_index else set()
    nics = topology.nics.of_link[links_of(topology, part)]
    return set(topology.nics.host[nics[nics >= 0]].tolist())
