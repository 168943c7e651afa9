"""Rails that are weaker than their fellows, and NICs that are on another's rail."""

from collections.abc import Iterator

import numpy as np

from interlock_topology.arrays import Floats, Ints, run_starts
from interlock_topology.cabling.findings import Finding, Flaw, Source
from interlock_topology.names import counted
from interlock_topology.parts import Part, Sort
from interlock_topology.topology import RACK, Topology

_WEAKER = 0.999
_RAIL_SHARE = 0.75  # of a leaf's NICs that have one name, if it is that name's rail
_NO_RAIL = -1


def weak_rails(topology: Topology, link_gbps: Floats, even_dead: bool = True) -> Iterator[Finding]:
    """Those with less than their domain's largest, in all and for each NIC. It limits them all."""
    capacity = topology.cuts.capacities(link_gbps)
    for rails in topology.rails.values():
        gbps, first = capacity[rails.cuts], rails.cuts.start
        domain = np.repeat(np.arange(len(rails.first)), np.diff(rails.first, append=len(gbps)))
        best = np.lexsort((-rails.share, -gbps, domain))[rails.first[domain]]
        each = gbps / rails.share
        weak = (
            (gbps < gbps[best] * _WEAKER) & (each < each[best] * _WEAKER) & ((gbps > 0) | even_dead)
        )
        for cut, model in zip(first + np.flatnonzero(weak), first + best[weak], strict=True):
            has, best_has = (
                f"{counted(len(link_gbps[topology.cuts.links(one)].nonzero()[0]), 'link')} and "
                f"{capacity[one]:,.0f} Gbit/s"
                for one in (cut, model)
            )
            message = f"the {topology.cut_name(cut)} have {has}; its best rail has {best_has}"
            part = Part(Sort.SWITCH, _switch_below(topology, cut))
            yield Finding(Flaw.WEAK_RAIL, Source.FABRIC, part, message)


def wrong_rails(topology: Topology) -> Iterator[Finding]:
    """A NIC on the leaf of another name, in a rack that has a leaf for its own."""
    nics, leaf, rail_of = topology.nics, topology.wiring.upper, _rail_of_nodes(topology)
    links = np.flatnonzero(nics.of_link >= 0)
    name, rail = nics.name_number[nics.of_link[links]], rail_of[leaf[links]]
    rack = topology.domain_of[RACK, nics.host[nics.of_link[links]]]
    key = rack * (len(nics) + 1) + name
    wrong = (rail != _NO_RAIL) & (rail != name) & np.isin(key, key[rail == name])
    for link in links[wrong].tolist():
        part = Part(Sort.LINK, topology.fabric.links.ids[link])
        nic, switch = ":".join(topology.lower_end(link)), topology.upper_end(link)[0]
        message = f"{nic} is on {switch}, which is the rail of {rail_name(topology, switch)}"
        yield Finding(Flaw.WRONG_RAIL, Source.FABRIC, part, message)


def rail_name(topology: Topology, switch: str) -> str | None:
    """The name that most of a leaf's NICs have. None for any other switch."""
    if (node := topology.node_index.get(switch)) is None:
        return None
    nics = topology.nics.of_link[topology.links_at(node)]
    if not len(nics := nics[nics >= 0]):
        return None
    _, first, counts = np.unique(topology.nics.name_number[nics], True, return_counts=True)
    is_rail = counts.max() >= _RAIL_SHARE * len(nics)
    return topology.nics.names[nics[first[counts.argmax()]]] if is_rail else None


def _rail_of_nodes(topology: Topology) -> Ints:
    """`rail_name` for every node, as a name's number."""
    nics, nodes = topology.nics, len(topology.wiring.tier)
    on_host = nics.of_link >= 0
    leaf, name = topology.wiring.upper[on_host], nics.name_number[nics.of_link[on_host]]
    pairs = np.sort(leaf * (len(nics) + 1) + name)
    starts = run_starts(pairs)
    pair_leaf, pair_name = np.divmod(pairs[starts[:-1]], len(nics) + 1)
    rules = np.diff(starts) >= _RAIL_SHARE * np.bincount(leaf, minlength=nodes)[pair_leaf]
    rail = np.full(nodes, _NO_RAIL)
    rail[pair_leaf[rules]] = pair_name[rules]
    return rail


def _switch_below(topology: Topology, cut: int) -> str:
    """Of its switches, the one with the fewest links in it."""
    links = topology.cuts.links(cut)
    if not len(links):
        return topology.upper_end(topology.cuts.links(topology.cuts.first_nic[cut])[0])[0]
    switches, counts = np.unique(topology.wiring.lower[links], return_counts=True)
    return topology.fabric.node_name(switches[counts.argmin()])
