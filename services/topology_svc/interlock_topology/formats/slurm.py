"""Slurm's topology.conf, in its tree and block forms."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_HOSTS, MAX_LINKS, Host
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
class _Entry:
    """A switch or a block."""

    line: int
    nodes: list[str]
    switches: list[str]


def read(text: str, assumptions: Assumptions) -> Reading:
    notes = Notes(assumptions)
    entries: dict[str, _Entry] = {}
    hosts: dict[str, int] = {}
    kinds: set[str] = set()
    block_sizes: list[int] = []
    links = 0
    for number, line in _lines(text):
        if not entries and "=" not in line and not line.casefold().startswith("include "):
            notes.warnings.append(f"line {number} is not a setting, and was skipped")
            continue
        try:
            kind, settings = _settings(line)
            kinds.add("tree" if kind == "switchname" else "block")
            if len(kinds) > 1:
                raise InputError("a file has either switches or blocks, not both")
            if kind == "blocksizes":
                block_sizes = _block_sizes(settings[kind])
                continue
            name, entry = settings[kind], _entry(number, kind, settings)
            if name in entries:
                raise InputError(f"{quoted(name)} is already on line {entries[name].line}")
            entries[name] = entry
            for host in entry.nodes:
                if hosts.setdefault(host, number) != number and kind == "blockname":
                    raise InputError(
                        f"{quoted(host)} is already in the block on line {hosts[host]}"
                    )
            links += len(entry.nodes) + len(entry.switches)
            if len(hosts) > MAX_HOSTS or links > MAX_LINKS:
                raise InputError(f"past the limit of {MAX_HOSTS:,} hosts or {MAX_LINKS:,} links")
        except InputError as error:
            raise error.at(f"line {number}") from None
    if not hosts:
        raise InputError("no line has any Nodes")

    switches = _switches(entries)
    if kinds == {"block"}:
        found: dict[str, object] = {"blocks": len(entries), "block_sizes": block_sizes}
        notes.assumed.append(Assumed("each block is a rack, and one root switch joins them"))
        root = UniqueNames(entries).claim("root")
        switches[root] = TreeSwitch(root, 2, list(entries), 0)
    else:
        found = _tree_counts(switches)
    gpus, gpu_type = notes.gpus_per_host(), notes.gpu_type()
    tree_hosts = [TreeHost(Host(name, gpus, gpu_type), line) for name, line in hosts.items()]
    fabric = build_tree(tree_hosts, switches, notes)
    return notes.finish(f"slurm-{kinds.pop()}", fabric, {"hosts": len(hosts)} | found)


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


def _entry(line: int, kind: str, settings: dict[str, str]) -> _Entry:
    nodes, switches = (
        list(dict.fromkeys(hostlist.expand(settings.get(key, "")))) for key in ("nodes", "switches")
    )
    name = quoted(settings[kind])
    if nodes and switches:
        raise InputError(f"switch {name} has both Nodes and Switches")
    if kind == "switchname" and not settings.keys() & {"nodes", "switches"}:
        raise InputError(f"switch {name} has neither Nodes nor Switches")
    return _Entry(line, nodes, switches)


def _block_sizes(value: str) -> list[int]:
    sizes = [size.strip() for size in value.split(",")]
    if not all(re.fullmatch(r"[0-9]{1,9}", size) for size in sizes):
        raise InputError(f"BlockSizes must be a list of numbers, not {quoted(value)}")
    return [int(size) for size in sizes]


def _switches(entries: dict[str, _Entry]) -> dict[str, TreeSwitch]:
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
        name: TreeSwitch(name, tiers[name], entry.nodes or entry.switches, entry.line)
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


def write_tree(topology: Topology) -> str:
    """One switch for each domain, so the rails of a rack become one leaf."""
    unique = UniqueNames(separator="_")
    below, lines = _racks(topology, unique, "SwitchName")
    for level in range(RACK + 1, topology.top + 1):
        names = _domain_names(topology, level, unique)
        for domain, name in enumerate(names):
            children = hostlist.compress(below[child] for child in topology.children(level, domain))
            lines.append(f"SwitchName={name} Switches={children}")
        below = names
    return "\n".join(lines) + "\n"


def write_blocks(topology: Topology) -> str:
    """One block for each rack. Without BlockSizes, Slurm works the sizes out."""
    return "\n".join(_racks(topology, UniqueNames(separator="_"), "BlockName")[1]) + "\n"


def _racks(topology: Topology, unique: UniqueNames, key: str) -> tuple[list[str], list[str]]:
    for host in topology.hosts:
        if _UNSAFE.search(host.name):
            raise InputError(f"the host name {quoted(host.name)} cannot be written in a Slurm file")
    names = _domain_names(topology, RACK, unique)
    lines = []
    for rack, name in enumerate(names):
        hosts = (topology.hosts[host].name for host in topology.domain_hosts(RACK, rack))
        lines.append(f"{key}={name} Nodes={hostlist.compress(hosts)}")
    return names, lines


def _domain_names(topology: Topology, level: int, unique: UniqueNames) -> list[str]:
    return [
        unique.claim(_UNSAFE.sub("_", topology.domain_name(level, domain))[:_MAX_SWITCH_NAME])
        for domain in range(topology.domain_count(level))
    ]
