"""A link runs at the lower of the operator's word and its agent's."""

from collections.abc import Iterable, Mapping

from interlock_topology.topology import Topology

Rates = Mapping[str, float]
"""By link id. One that is absent runs at its nominal rate."""


def combined(topology: Topology, operators: Rates, agents: Rates) -> dict[str, float]:
    return rates_of(topology, operators.keys() | agents.keys(), operators, agents)


def rates_of(
    topology: Topology, links: Iterable[str], operators: Rates, agents: Rates
) -> dict[str, float]:
    """Of those of the links that the fabric has, and of any that they are bonded with."""
    rates: dict[str, float] = {}
    for link_id in links:
        nominal = bond(topology, link_id)
        allowed = {one: min(gbps, operators.get(one, gbps)) for one, gbps in nominal.items()}
        is_shared_out = len(nominal) > 1 and all(one in agents for one in nominal)
        if is_shared_out and allowed != nominal and any(allowed.values()):
            # What a bond's agent misses is first of all what the operator has taken from its links.
            share = min(1.0, sum(agents[one] for one in nominal) / sum(allowed.values()))
            rates |= {one: share * gbps for one, gbps in allowed.items()}
        else:
            rates |= {one: min(gbps, agents.get(one, gbps)) for one, gbps in allowed.items()}
    return rates


def bond(topology: Topology, link_id: str) -> dict[str, float]:
    """The nominal rates of the link and of the others on its NIC. Empty for an unknown link."""
    if (link := topology.link_index.get(link_id)) is None:
        return {}
    nic, links = int(topology.nics.of_link[link]), topology.fabric.links
    members = [link] if nic < 0 else topology.cuts.links(nic).tolist()
    return {links.ids[member]: float(links.gbps[member]) for member in members}
