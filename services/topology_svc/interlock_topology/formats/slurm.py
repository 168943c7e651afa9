"""Slurm's topology.conf, in its tree and block forms."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_HOSTS, MAX_LINKS, Fabric
from interlock_topology.formats import hostlist
from interlock_topology.formats.reading import Assumed, Assumptions, Notes, Reading
from interlock_topology.formats.tree import TreeHost, TreeSwitch, build_tree
from interlock_topology.names import UniqueNames, quoted, some
from interlock_topology.topology import RACK, Topology

_SETTING = re.compile(r'\s*+(\w++)\s*+=[ \t]*+(?:"([^"]*)"|(?!\w++=)((?:,[ \t]++(?!\w++=)|\S)*+))')
_KEYS = {
    "switchname": ("SwitchName", "Nodes", "Switches", "LinkSpeed"),
    "blockname": ("BlockName", "Nodes"),
    "blocksizes": ("BlockSizes",),
}
_UNSAFE = re.compile(r"[^A-Za-z0-9._:-]")
_MAX_SWITCH_NAME = 56  # Slurm allows 64; the rest is room for a number


@dataclass(frozen=True)
class Entry:
    """A switch or a block."""

    line: int
    nodes: list[str]
    switches: list[str]


class Layout:
    """The switches or the blocks of a file, checked as they are added."""

    def __init__(self, *, is_tree: bool) -> None:
        self.is_tree = is_tree
        self.entries: dict[str, Entry] = {}
        self._hosts: dict[str, Entry] = {}
        self._links = 0

    def add(self, name: str, entry: Entry) -> None:
        if name in self.entries:
            raise InputError(f"{quoted(name)} is already on line {self.entries[name].line}")
        self.entries[name] = entry
        for host in entry.nodes:
            if (first := self._hosts.setdefault(host, entry)) is not entry and not self.is_tree:
                raise InputError(f"{quoted(host)} is already in the block on line {first.line}")
        self._links += len(entry.nodes) + len(entry.switches)
        if len(self._hosts) > MAX_HOSTS or self._links > MAX_LINKS:
            raise InputError(f"past the limit of {MAX_HOSTS:,} hosts or {MAX_LINKS:,} links")

    def build(self, notes: Notes) -> tuple[Fabric, dict[str, object]]:
        """The fabric, and the raw counts."""
        if not self._hosts:
            raise InputError("no line has any Nodes")
        switches = _switches(self.entries)
        found = _tree_counts(switches) if self.is_tree else {"blocks": len(switches)}
        if not self.is_tree:
            notes.assumed.append(Assumed("each block is a rack, and one root switch joins them"))
            root = UniqueNames(self.entries).claim("root")
            switches[root] = TreeSwitch(root, 2, list(self.entries), "the root")
        hosts = [TreeHost(notes.host(name), f"line {at.line}") for name, at in self._hosts.items()]
        return build_tree(hosts, switches, notes), {"hosts": len(hosts), **found}


def read(text: str, assumptions: Assumptions) -> Reading:
    notes = Notes(assumptions)
    layout: Layout | None = None
    block_sizes: list[int] = []
    for number, line in _lines(text):
        has_begun = layout and layout.entries
        if not has_begun and "=" not in line and not line.casefold().startswith("include "):
            notes.warnings.append(f"line {number} is not a setting, and was skipped")
            continue
        try:
            kind, settings = _settings(line)
            layout = layout or Layout(is_tree=kind == "switchname")
            if layout.is_tree != (kind == "switchname"):
                raise InputError("a file has either switches or blocks, not both")
            if kind == "blocksizes":
                block_sizes = _block_sizes(settings[kind])
            else:
                layout.add(settings[kind], _entry(number, kind, settings))
        except InputError as error:
            raise error.at(f"line {number}") from None
    layout = layout or Layout(is_tree=True)
    fabric, found = layout.build(notes)
    if layout.is_tree:
        return notes.finish("slurm-tree", fabric, found)
    return notes.finish("slurm-block", fabric, found | {"block_sizes": block_sizes})


def listed(host_list: str) -> list[str]:
    return list(dict.fromkeys(hostlist.expand(host_list)))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with continued lines joined."""
    pending: list[str] = []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = raw.partition("#")[0].rstrip()
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pending).strip():
                yield number - len(pending) + 1, joined
            pending = []


def _settings(line: str) -> tuple[str, dict[str, str]]:
    settings: dict[str, str] = {}
    position = 0
    while position < len(line):
        match = _SETTING.match(line, position)
        if match is None:
            if line.casefold().startswith("include "):
                raise InputError("Include is not followed; put the included lines in this file")
            raise InputError(f"expected Name=value, found {quoted(line[position:].strip())}")
        if match[1].casefold() in settings:
            raise InputError(f"{quoted(match[1])} is given twice")
        settings[match[1].casefold()] = match[2] or match[3] or ""
        position = match.end()
    kind = next((kind for kind in _KEYS if kind in settings), None)
    if kind is None:
        raise InputError("expected SwitchName, BlockName or BlockSizes")
    if unknown := sorted(settings.keys() - {key.casefold() for key in _KEYS[kind]}):
        raise InputError(f"unknown setting {quoted(unknown[0])}; known are {some(_KEYS[kind])}")
    return kind, settings


def _entry(line: int, kind: str, settings: dict[str, str]) -> Entry:
    nodes, switches = listed(settings.get("nodes", "")), listed(settings.get("switches", ""))
    name = quoted(settings[kind])
    if nodes and switches:
        raise InputError(f"switch {name} has both Nodes and Switches")
    if kind == "switchname" and not settings.keys() & {"nodes", "switches"}:
        raise InputError(f"switch {name} has neither Nodes nor Switches")
    return Entry(line, nodes, switches)


def _block_sizes(value: str) -> list[int]:
    sizes = [size.strip() for size in value.split(",")]
    if not all(re.fullmatch(r"[0-9]{1,9}", size) for size in sizes):
        raise InputError(f"BlockSizes must be a list of numbers, not {quoted(value)}")
    return [int(size) for size in sizes]


def _switches(entries: dict[str, Entry]) -> dict[str, TreeSwitch]:
    for name, entry in entries.items():
        for child in entry.switches:
            if child not in entries:
                raise InputError(
                    f"line {entry.line}: switch {quoted(name)} names the child {quoted(child)}, "
                    "which has no line of its own"
                )
    tiers: dict[str, int] = {}
    graph = {name: entry.switches for name, entry in entries.items()}
    try:
        for name in TopologicalSorter(graph).static_order():
            tiers[name] = 1 + max((tiers[child] for child in graph[name]), default=0)
    except CycleError as error:
        cycle = error.args[1]
        raise InputError(
            f"line {entries[cycle[0]].line}: not a tree: there is a cycle, in which "
            f"{some([quoted(name) for name in cycle[:-1]])} are below each other"
        ) from None
    return {
        name: TreeSwitch(name, tiers[name], entry.nodes or entry.switches, f"line {entry.line}")
        for name, entry in entries.items()
    }


def _tree_counts(switches: dict[str, TreeSwitch]) -> dict[str, object]:
    leaves = [switch for switch in switches.values() if switch.tier == 1]
    hosts = Counter(host for leaf in leaves for host in leaf.children)
    children = Counter(
        child for switch in switches.values() if switch.tier > 1 for child in switch.children
    )
    return {
        "switches": len(switches),
        "leaves": len(leaves),
        "roots": len(switches) - len(children),
        "levels": max(switch.tier for switch in switches.values()),
        "host_links": hosts.total(),
        "switch_links": children.total(),
        "hosts_under_several_leaves": sum(count > 1 for count in hosts.values()),
    }


class Exported(NamedTuple):
    name: str
    is_leaf: bool
    below: str  # a host list


def exported_switches(topology: Topology) -> list[Exported]:
    """One switch for each domain, so the rails of a rack become one leaf."""
    for host in topology.hosts:
        if _UNSAFE.search(host.name):
            raise InputError(f"the host name {quoted(host.name)} cannot be written in a Slurm file")
    unique = UniqueNames(separator="_")
    switches = []
    below = [host.name for host in topology.hosts]
    for level in range(RACK, topology.top + 1):
        names = _domain_names(topology, level, unique)
        members = topology.domain_hosts if level == RACK else topology.children
        for domain, name in enumerate(names):
            children = hostlist.compress(below[child] for child in members(level, domain))
            switches.append(Exported(name, level == RACK, children))
        below = names
    return switches


def write_tree(topology: Topology) -> str:
    return "".join(
        f"SwitchName={name} {'Nodes' if is_leaf else 'Switches'}={below}\n"
        for name, is_leaf, below in exported_switches(topology)
    )


def write_blocks(topology: Topology) -> str:
    """One block for each rack. Without BlockSizes, Slurm works the sizes out."""
    racks = (switch for switch in exported_switches(topology) if switch.is_leaf)
    return "".join(f"BlockName={rack.name} Nodes={rack.below}\n" for rack in racks)


def _domain_names(topology: Topology, level: int, unique: UniqueNames) -> list[str]:
    return [
        unique.claim(_UNSAFE.sub("_", topology.domain_name(level, domain))[:_MAX_SWITCH_NAME])
        for domain in range(topology.domain_count(level))
    ]
