"""NICs, rails and the cuts by which their traffic leaves a domain.

One rule gives every cut. At level L a rail is a set of NICs joined by switches of tier L or
lower, and its cut is the links from it to higher tiers. So at level 0 each NIC is a cut.
"""

from dataclasses import dataclass

import numpy as np

from interlock_topology.arrays import Floats, Ints, components, sum_by
from interlock_topology.fabric import Fabric
from interlock_topology.names import natural_key
from interlock_topology.wiring import Wiring

NO_CUT = -1


@dataclass(frozen=True, eq=False)
class Nics:
    """The GPU hosts' NICs, host by host and then by name. NIC n is also cut n."""

    names: tuple[str, ...]
    name_number: Ints  # equal for NICs of one name
    host: Ints
    start: Ints  # host h has the NICs from start[h] to start[h + 1]
    of_link: Ints  # -1 for a link that is on no GPU host

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Cuts:
    """Numbered level by level, and within a level domain by domain."""

    level: Ints
    first_nic: Ints
    usable: Floats  # the share of its links' rates that may be booked on each cut
    of_nic: Ints  # [level, nic]
    of_link: Ints  # [level, link], or NO_CUT
    members: Ints  # cut c has the links from members[start[c]] to members[start[c + 1]]
    start: Ints

    def __len__(self) -> int:
        return len(self.level)

    def capacities(self, link_gbps: Floats) -> Floats:
        level, link = np.nonzero(self.of_link != NO_CUT)
        return sum_by(self.of_link[level, link], link_gbps[link], len(self)) * self.usable

    def links(self, cut: int) -> Ints:
        return self.members[self.start[cut] : self.start[cut + 1]]


def find_nics(fabric: Fabric, wiring: Wiring, host_nodes: Ints) -> Nics:
    """`host_nodes` gives the node number of each GPU host."""
    links = fabric.links
    host_of_node = np.full(len(wiring.tier), -1)
    host_of_node[host_nodes] = np.arange(len(host_nodes))
    on_host = np.flatnonzero(host_of_node[wiring.lower] >= 0)
    host_is_a = (wiring.lower == links.a)[on_host].tolist()
    ports = [
        links.a_port[link] if is_a else links.b_port[link]
        for link, is_a in zip(on_host.tolist(), host_is_a, strict=True)
    ]
    names = sorted(set(ports), key=natural_key)
    number = {name: index for index, name in enumerate(names)}
    width = max(1, len(names))
    port_numbers = np.array([number[port] for port in ports], dtype=np.int64)
    keys, nic = np.unique(
        host_of_node[wiring.lower[on_host]] * width + port_numbers, return_inverse=True
    )
    of_link = np.full(len(links), -1)
    of_link[on_host] = nic
    host, name = np.divmod(keys, width)
    start = np.searchsorted(host, np.arange(len(host_nodes) + 1))
    return Nics(tuple(names[index] for index in name.tolist()), name, host, start, of_link)


def find_cuts(fabric: Fabric, wiring: Wiring, nics: Nics, rack_of_host: Ints) -> Cuts:
    # In this graph NICs stand in for hosts, so a host does not join the rails that it is on.
    lower = np.where(nics.of_link >= 0, nics.of_link, wiring.lower + len(nics))
    upper = wiring.upper + len(nics)
    lower_tier, upper_tier = wiring.tier[wiring.lower], wiring.tier[wiring.upper]
    orphans, stand_ins = _stand_ins(wiring, nics, rack_of_host)

    of_nic = [np.arange(len(nics))]
    of_link = [nics.of_link]
    first_nics = [np.arange(len(nics))]
    for level in range(1, wiring.top):
        inside = wiring.counted & (upper_tier <= level)
        rail = components(
            len(nics) + len(wiring.tier),
            np.concatenate((lower[inside], orphans)),
            np.concatenate((upper[inside], stand_ins)),
        )
        first_nic = np.unique(rail[: len(nics)])
        cut_of_rail = np.full(len(rail), NO_CUT)
        cut_of_rail[first_nic] = sum(map(len, first_nics)) + np.arange(len(first_nic))
        leaving = wiring.counted & (lower_tier <= level) & (upper_tier > level)
        of_nic.append(cut_of_rail[rail[: len(nics)]])
        of_link.append(np.where(leaving, cut_of_rail[rail[lower]], NO_CUT))
        first_nics.append(first_nic)

    levels = np.repeat(np.arange(wiring.top), [len(first) for first in first_nics])
    cut_of_link = np.stack(of_link)
    level_of_member, members = np.nonzero(cut_of_link != NO_CUT)
    cut_of_member = cut_of_link[level_of_member, members]
    by_cut = np.argsort(cut_of_member, kind="stable")
    return Cuts(
        level=levels,
        first_nic=np.concatenate(first_nics),
        usable=np.where(levels == 0, 1.0, fabric.usable_fraction * fabric.overbooking),
        of_nic=np.stack(of_nic),
        of_link=cut_of_link,
        members=members[by_cut],
        start=np.searchsorted(cut_of_member[by_cut], np.arange(len(levels) + 1)),
    )


def _stand_ins(wiring: Wiring, nics: Nics, rack_of_host: Ints) -> tuple[Ints, Ints]:
    """NICs with only stray links, each with a NIC on the rail where it should have been."""
    cabled = np.zeros(len(nics), dtype=bool)
    cabled[nics.of_link[wiring.counted & (nics.of_link >= 0)]] = True
    orphans = np.flatnonzero(~cabled)
    if not len(orphans):
        return orphans, orphans
    hosts, racks = nics.host.tolist(), rack_of_host[nics.host].tolist()
    good = np.flatnonzero(cabled).tolist()
    namesake = {(racks[nic], nics.names[nic]): nic for nic in good}
    sibling = {hosts[nic]: nic for nic in good}
    stand_ins = [
        namesake.get((racks[nic], nics.names[nic]), sibling.get(hosts[nic], nic))
        for nic in orphans.tolist()
    ]
    return orphans, np.array(stand_ins)
