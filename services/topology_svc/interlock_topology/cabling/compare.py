"""Chooses how a fabric and a file can be compared."""

import re
from dataclasses import replace

from interlock_topology.cabling.listing import compare_hosts
from interlock_topology.cabling.scan import Comparison, compare_cables
from interlock_topology.fabric import Fabric
from interlock_topology.formats import Assumptions, Reading
from interlock_topology.topology import Topology

UNKNOWN_GBPS = 1e6

_STAND_IN_NIC = re.compile("net[0-9]+")  # in a fabric from a file that names no cables


def for_scans(assumptions: Assumptions) -> Assumptions:
    """A cable for which a scan gives no rate must not look slow."""
    return replace(assumptions, nic_gbps=assumptions.nic_gbps or UNKNOWN_GBPS)


def names_cables(fabric: Fabric) -> bool:
    ports = {*fabric.links.a_port, *fabric.links.b_port} - {""}
    return not all(map(_STAND_IN_NIC.fullmatch, ports))


def compare(intended: Topology, seen: Reading) -> Comparison:
    """By cables if both name them, and otherwise by hosts, with no scope."""
    if seen.cabled and names_cables(intended.fabric) and names_cables(seen.fabric):
        return compare_cables(intended, seen)
    return Comparison(compare_hosts(intended, Topology(seen.fabric)), frozenset(), 0)
