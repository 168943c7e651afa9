"""Takes what has been seen into a fabric. It forgets nothing: a missing link stays, and is down."""

from collections.abc import Mapping

from interlock_topology.cabling.findings import Cable
from interlock_topology.fabric import Fabric, FabricBuilder, Switch
from interlock_topology.topology import Topology


def amended(topology: Topology, seen: Mapping[str, Cable], scan: Fabric | None = None) -> Fabric:
    """`seen` is by link id. New nodes are as `scan` has them, and without one they are leaves."""
    fabric, links = topology.fabric, topology.fabric.links
    new = {end.node for cable in seen.values() for end in cable[:2]} - topology.node_index.keys()
    hosts = [host for host in (scan.hosts if scan else ()) if host.name in new]
    tiers = {switch.name: switch.tier for switch in (scan.switches if scan else ())}
    builder = FabricBuilder()
    for host in (*fabric.hosts, *hosts):
        builder.add_host(host)
    for switch in fabric.switches:
        builder.add_switch(switch)
    for name in sorted(new - {host.name for host in hosts}):
        builder.add_switch(Switch(name, tiers.get(name, 1)))
    for link, link_id in enumerate(links.ids):
        if link_id not in seen:
            ends = *topology.lower_end(link), *topology.upper_end(link)
            builder.add_link(*ends, links.gbps.item(link), link_id)
    for link_id, cable in seen.items():
        known = topology.link_index.get(link_id)
        gbps = cable.gbps if known is None else links.gbps.item(known)
        is_own_id = known is not None and "--" not in link_id  # a default one names the old ends
        builder.add_link(*cable.lower, *cable.upper, gbps, link_id if is_own_id else None)
    return builder.build(fabric.usable_fraction)
