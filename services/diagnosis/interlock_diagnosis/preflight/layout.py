"""What a test between two hosts depends on: the hosts, and the uplinks between them."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from interlock_topology.names import natural_key
from interlock_topology.topology import NVLINK, RACK, Topology, level_name


class Uplinks(NamedTuple):
    """The cuts of one domain. A test uses every rail, and so cannot tell them apart."""

    level: int
    domain: int


Part = str | Uplinks
"""Something that can be blamed. A host goes by its name."""
Pair = tuple[str, str]


def pair_of(one: str, other: str) -> Pair:
    return (one, other) if one < other else (other, one)


class Layout:
    """Without a topology, all hosts are alike and in one rack."""

    def __init__(self, topology: Topology | None) -> None:
        self.topology = topology
        self.top = topology.top if topology else RACK
        self._numbers = itertools.count()
        self.domains = functools.cache(self._domains)
        self.capacity_gbps = functools.cache(self._capacity_gbps)

    def host_names(self) -> list[str] | None:
        return list(self.topology.host_index) if self.topology else None

    def position(self, host: str) -> tuple[int, tuple[list[str | int], str]]:
        """Sorts hosts so that each domain is one run of them."""
        return self.topology.host_index[host] if self.topology else 0, natural_key(host)

    def kind(self, host: str) -> tuple[str | None, int, float]:
        """Hosts of one kind should be equally fast."""
        if not self.topology:
            return None, 0, 0
        record = self.topology.hosts[self.topology.host_index[host]]
        return record.gpu_type, record.gpus, self.capacity_gbps(host)

    def distance(self, one: str, other: str) -> int:
        """`Topology.span`, without the cost of an array for each pair."""
        return sum(a != b for a, b in zip(self.domains(one), self.domains(other), strict=True))

    def way_out(self, host: str, distance: int) -> list[Uplinks]:
        """The uplinks on the host's own side of a test at this distance."""
        domains = self.domains(host)
        return [Uplinks(level, domains[level]) for level in range(RACK, min(distance, self.top))]

    def crossed(self, one: str, other: str) -> list[Uplinks]:
        distance = self.distance(one, other)
        return self.way_out(one, distance) + self.way_out(other, distance)

    def is_behind(self, host: str, uplinks: Uplinks) -> bool:
        return self.domains(host)[uplinks.level] == uplinks.domain

    def name(self, part: Part) -> str:
        return part if isinstance(part, str) else f"uplinks of {self.domain_name(part)}"

    def domain_name(self, uplinks: Uplinks) -> str:
        assert self.topology
        return f"{level_name(uplinks.level)} {self.topology.domain_name(*uplinks)}"

    def distance_name(self, distance: int) -> str | None:
        if not self.topology:
            return None
        if distance > self.top:
            return "no common switch"
        return "NVLink domain" if distance == NVLINK else level_name(distance)

    def switches(self, uplinks: Uplinks) -> list[str]:
        """Those at the lower end of the links."""
        topology = self.topology
        assert topology
        links = np.concatenate([topology.cuts.links(cut) for cut in self._rails(uplinks)])
        nodes = np.unique(topology.wiring.lower[links])
        switches = nodes[nodes >= len(topology.fabric.hosts)].tolist()
        return sorted(map(topology.fabric.node_name, switches), key=natural_key)

    def _domains(self, host: str) -> tuple[int, ...]:
        """By level."""
        if not self.topology:
            return next(self._numbers), 0
        return tuple(self.topology.domain_of[:, self.topology.host_index[host]].tolist())

    def _capacity_gbps(self, part: Part) -> float:
        """Nominal. Traffic is spread over the rails, so the weakest decides."""
        topology = self.topology
        if not topology:
            return 1
        if isinstance(part, str):
            index = topology.host_index[part]
            return round(float(topology.line_gbps[index] * topology.gpus[index]), 6)
        rails = topology.rails[part.level]
        gbps = (
            topology.solo_gbps[cut] / rails.share[cut - rails.cuts.start]
            for cut in self._rails(part)
        )
        return round(float(min(gbps, default=math.inf)), 6)

    def _rails(self, uplinks: Uplinks) -> range:
        assert self.topology
        rails = self.topology.rails[uplinks.level]
        starts = [*rails.first[uplinks.domain :][:2].tolist(), len(rails.share)]
        return range(rails.cuts.start + starts[0], rails.cuts.start + starts[1])
