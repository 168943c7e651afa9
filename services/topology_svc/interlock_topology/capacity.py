"""What each link and cut can carry now."""

import copy
from collections.abc import Mapping

import numpy as np

from interlock_topology.arrays import Floats
from interlock_topology.cuts import NO_CUT
from interlock_topology.topology import Topology


class Capacity:
    def __init__(self, topology: Topology, link_gbps: Mapping[str, float]) -> None:
        """`link_gbps` has the links that are below nominal. It may name links that are gone."""
        self.topology = topology
        self.link_gbps: Floats = topology.fabric.links.gbps.copy()
        for link_id, gbps in link_gbps.items():
            if (link := topology.link_index.get(link_id)) is not None:
                self.link_gbps[link] = min(gbps, self.link_gbps[link])
        self.cut_gbps = topology.cuts.capacities(self.link_gbps)
        self.host_health: Floats = np.ones(len(topology.hosts))
        """Each host's slowest NIC, as a share of that NIC's nominal rate."""
        nics = len(topology.nics)
        health = self.cut_gbps[:nics] / topology.nominal_gbps[:nics]
        np.minimum.at(self.host_health, topology.nics.host, health)

    def copy(self) -> "Capacity":
        twin = copy.copy(self)
        twin.link_gbps, twin.cut_gbps = self.link_gbps.copy(), self.cut_gbps.copy()
        twin.host_health = self.host_health.copy()
        return twin

    def set_links(self, gbps_by_link: Mapping[int, float]) -> None:
        topology, links = self.topology, list(gbps_by_link)
        self.link_gbps[links] = list(gbps_by_link.values())
        for cut in set(topology.cuts.of_link[:, links].ravel().tolist()) - {NO_CUT}:
            # Summed afresh and in order, so a repair restores exactly the nominal figure.
            rates = self.link_gbps[topology.cuts.links(cut)]
            self.cut_gbps[cut] = np.cumsum(rates)[-1] * topology.cuts.usable[cut]
        nics = topology.nics.of_link[links]
        for host in set(topology.nics.host[nics[nics >= 0]].tolist()):
            own = slice(*topology.nics.start[host : host + 2])
            self.host_health[host] = (self.cut_gbps[own] / topology.nominal_gbps[own]).min()
