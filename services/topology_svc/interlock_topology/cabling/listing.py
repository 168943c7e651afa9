"""Compares two fabrics by their hosts and domains, where one of them names no cables."""

from collections import Counter
from collections.abc import Iterator

from interlock_topology.cabling.findings import Finding, Flaw, Source
from interlock_topology.cabling.naming import node_name
from interlock_topology.errors import InputError
from interlock_topology.names import some
from interlock_topology.parts import Part, Sort
from interlock_topology.topology import RACK, Topology, level_name


def compare_hosts(intended: Topology, seen: Topology) -> list[Finding]:
    """Each tool names domains its own way, so a host has moved if it has left most of its mates."""
    names = [node_name(intended, [host.name]) or host.name for host in seen.hosts]
    there = {name: host for host, name in enumerate(names)}
    shared = [
        (intended.host_index[n], host) for n, host in there.items() if n in intended.host_index
    ]
    if not shared:
        raise InputError(f"it has none of the fabric's hosts, only {some(names)}")
    flaws = dict.fromkeys(
        intended.host_index.keys() - there.keys(), (Flaw.MISSING, "it is not listed")
    )
    for name in there:
        if not intended.has_host(name):
            flaws[name] = Flaw.UNEXPECTED, "the fabric has no such host"
    for level in reversed(range(RACK, min(intended.top, seen.top + 1))):
        for name, message in _moved(intended, seen, shared, level):
            flaws[name] = Flaw.MOVED, message
    return [
        Finding(flaw, Source.LISTING, Part(Sort.HOST, name), message, name)
        for name, (flaw, message) in sorted(flaws.items())
    ]


def _moved(
    intended: Topology, seen: Topology, shared: list[tuple[int, int]], level: int
) -> Iterator[tuple[str, str]]:
    was, now = intended.domain_of[level].tolist(), seen.domain_of[level].tolist()
    home: dict[int, int] = {}
    taken = set()
    for (ours, theirs), _ in Counter((was[a], now[b]) for a, b in shared).most_common():
        if ours not in home and theirs not in taken:  # one to one, or two racks could pass for one
            home[ours] = theirs
            taken.add(theirs)
    noun = level_name(level)
    for ours, theirs in shared:
        if now[theirs] != home.get(was[ours]):
            yield (
                intended.hosts[ours].name,
                f"it is listed in {noun} {seen.domain_name(level, now[theirs])}, which is not "
                f"its {noun}, {intended.domain_name(level, was[ours])}",
            )
