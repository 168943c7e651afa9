"""What is odd about a fabric that can still be used."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from interlock_topology.arrays import Bools
from interlock_topology.cabling.rails import weak_rails, wrong_rails
from interlock_topology.names import counted, some
from interlock_topology.topology import RACK, Topology, level_name

_MAX_LISTED = 20


def lint(topology: Topology) -> list[str]:
    return [
        *_capped(list(_stray_cables(topology)), "stray cable"),
        *_capped(list(_split_nvlink_domains(topology)), "split NVLink domain"),
        *_capped([f"wrong rail: {one.message}" for one in wrong_rails(topology)], "wrong rail"),
        *_capped(list(_weak_rails(topology)), "weak rail"),
        *_odd_links(topology),
        *_unreachable_parts(topology),
    ]


def _capped(warnings: list[str], noun: str) -> list[str]:
    rest = len(warnings) - _MAX_LISTED
    return warnings if rest <= 0 else [*warnings[:_MAX_LISTED], counted(rest, f"more {noun}")]


def _stray_cables(topology: Topology) -> Iterator[str]:
    fabric, wiring = topology.fabric, topology.wiring
    for link in np.flatnonzero(wiring.stray).tolist():
        lower, upper = wiring.lower[link], wiring.upper[link]
        level = level_name(int(wiring.tier[upper]))
        yield (
            f"stray cable {fabric.links.ids[link]}: {fabric.node_name(lower)} and "
            f"{fabric.node_name(upper)} belong to different {level}s, which are kept apart"
        )


def _weak_rails(topology: Topology) -> Iterator[str]:
    """One with no links at all has a warning of its own."""
    for one in weak_rails(topology, topology.fabric.links.gbps, even_dead=False):
        yield f"weak rail at {one.part.name}: {one.message}"


def _split_nvlink_domains(topology: Topology) -> Iterator[str]:
    racks = defaultdict(set)
    for host, rack in zip(topology.hosts, topology.domain_of[RACK].tolist(), strict=True):
        if host.nvlink_domain:
            racks[host.nvlink_domain].add(rack)
    for name, own in racks.items():
        if len(own) > 1:
            names = [topology.domain_name(RACK, rack) for rack in sorted(own)]
            yield (
                f"NVLink domain {name} has hosts in {len(own)} racks ({some(names)}); "
                "traffic between those racks is booked on the network"
            )


def _odd_links(topology: Topology) -> Iterator[str]:
    links = topology.fabric.links

    def listed(chosen: Bools) -> str:
        return some([links.ids[link] for link in np.flatnonzero(chosen).tolist()])

    if (loops := links.a == links.b).any():
        yield f"links from a switch to itself carry nothing: {listed(loops)}"
    if topology.wiring.bridge.any():
        yield (
            "switches of one tier that only reach each other directly are one domain, so the "
            f"links between them are not booked: {listed(topology.wiring.bridge)}"
        )


def _unreachable_parts(topology: Topology) -> Iterator[str]:
    if unlinked := [topology.hosts[host].name for host in np.flatnonzero(topology.line_gbps == 0)]:
        yield f"hosts with no link run only jobs that fit on one host: {some(unlinked)}"
    if (parts := topology.domain_count(topology.top)) - len(unlinked) > 1:
        yield f"no switch joins the fabric's {parts} {topology.levels[-1]}s; no job spans two"
    dead = np.flatnonzero(topology.nominal_gbps == 0)
    hosts = topology.nics.host[topology.cuts.first_nic[dead]]
    # A domain that is all of its part of the fabric has nowhere to go.
    part_size = np.diff(topology.domain_start[topology.top])[topology.domain_of[topology.top]]
    names = [
        topology.cut_name(cut)
        for cut, host, level in zip(dead.tolist(), hosts, topology.cuts.level[dead], strict=True)
        if len(topology.domain_hosts(level, topology.domain_of[level, host])) < part_size[host]
    ]
    if names:
        yield f"these rails have no links, so no job on them can leave its domain: {some(names)}"
