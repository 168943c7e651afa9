"""Slurm's topology.yaml: a list of named topologies, of which one is read."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from interlock_topology.errors import InputError
from interlock_topology.formats import slurm
from interlock_topology.formats.reading import Assumed, Assumptions, Notes, Reading
from interlock_topology.names import quoted, some
from interlock_topology.topology import Topology

_TYPES = ("tree", "block", "flat", "ring", "torus3d")
_LISTS = {"tree": "switches", "block": "blocks"}
_FIELDS = {"tree": ("switch", "nodes", "children"), "block": ("block", "nodes")}
_TRUE = frozenset(("true", "yes", "y", "on", "t", "1"))

_LineOf = Callable[[object], int]


def is_topology_list(document: Any) -> bool:
    return isinstance(document, list) and any(
        isinstance(item, dict) and "topology" in item for item in document
    )


def read(document: list[Any], line_of: _LineOf, assumptions: Assumptions) -> Reading:
    notes = Notes(assumptions)
    topologies = _by_name(document, line_of)
    name = _choose(topologies, notes)
    topology = topologies[name]
    others = [other for other in topologies if other != name]
    advice = f"; --topology chooses another: {some(others)}" if others else ""
    place = f"line {line_of(topology)}: the topology {quoted(name)}"
    types = [kind for kind in _TYPES if _is_set(topology.get(kind))]
    if len(types) != 1:
        raise InputError(f"{place} needs exactly one of {', '.join(_TYPES)}")
    kind = types[0]
    layout = slurm.Layout(is_tree=kind != "block")
    if kind == "flat":
        if not assumptions.nodes:
            raise InputError(f"{place} is flat, and so names no nodes; give --nodes{advice}")
        notes.assumed.append(Assumed("one switch joins all the nodes of a flat topology"))
        layout.add(name, slurm.Entry(line_of(topology), [n.name for n in assumptions.nodes], []))
    elif kind in _LISTS:
        items = topology[kind].get(_LISTS[kind]) if isinstance(topology[kind], dict) else None
        if not isinstance(items, list) or not items:
            raise InputError(f"{place} has no list of {_LISTS[kind]}")
        for item in items:
            line = line_of(item) or line_of(topology)
            try:
                layout.add(*_entry(item, kind, line))
            except InputError as error:
                raise error.at(f"line {line}") from None
    else:
        raise InputError(
            f"{place} is a {kind}, which has no switches whose uplinks could be booked{advice}"
        )
    fabric, found = layout.build(notes)
    return notes.finish(f"slurm-yaml-{kind}", fabric, found | {"topologies": list(topologies)})


def _by_name(document: list[Any], line_of: _LineOf) -> dict[str, dict[str, Any]]:
    topologies: dict[str, dict[str, Any]] = {}
    for number, item in enumerate(document, 1):
        name = item.get("topology") if isinstance(item, dict) else None
        if not isinstance(name, str) or not name.isprintable():
            raise InputError(f"item {number} of the list does not start with `topology: NAME`")
        if name in topologies:
            first = line_of(topologies[name])
            raise InputError(f"line {line_of(item)}: {quoted(name)} is already on line {first}")
        topologies[name] = item
    return topologies


def _choose(topologies: dict[str, dict[str, Any]], notes: Notes) -> str:
    """As Slurm does: the first that is the cluster's default, or else the first."""
    defaults = (name for name, item in topologies.items() if _is_true(item.get("cluster_default")))
    wanted = notes.assumptions.topology
    name = wanted or next(defaults, next(iter(topologies)))
    if name not in topologies:
        have = some(list(topologies), 10)
        raise InputError(f"--topology names {quoted(name)}, but the topologies are {have}")
    if wanted or len(topologies) > 1:
        notes.assume("topology", f"the topology {name}")
    return name


def _is_true(value: Any) -> bool:
    return isinstance(value, str) and value.casefold() in _TRUE


def _is_set(value: Any) -> bool:
    return isinstance(value, dict | list) or _is_true(value)


def _entry(item: Any, kind: str, line: int) -> tuple[str, slurm.Entry]:
    known = _FIELDS[kind]
    if not isinstance(item, dict) or not isinstance(name := item.get(known[0]), str):
        raise InputError(f"each of the {_LISTS[kind]} needs `{known[0]}: NAME`")
    if unknown := [key for key in item if key not in known]:
        raise InputError(f"unknown field {quoted(unknown[0])}; known are {some(known)}")
    nodes, children = (_host_list(item, key) for key in ("nodes", "children"))
    if kind == "tree" and bool(nodes) == bool(children) and (nodes or len(item) == 1):
        how_many = "both nodes and" if nodes else "neither nodes nor"
        raise InputError(f"switch {quoted(name)} has {how_many} children")
    return name, slurm.Entry(line, nodes, children)


def _host_list(item: dict[str, Any], key: str) -> list[str]:
    value = item.get(key) or ""
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise InputError(f"{key} must be a host list, such as gpu[01-04]")
    return slurm.listed(",".join(parts).replace("\n", " "))


def write(topology: Topology) -> str:
    """A tree, which is the default, and the racks as blocks for partitions that want them."""
    switches = slurm.exported_switches(topology)
    racks = [switch for switch in switches if switch.is_leaf]
    lines = ["---", *_topology("tree", switches), *_topology("block", racks)]
    return "\n".join(lines) + "\n"


def _topology(kind: str, switches: list[slurm.Exported]) -> Iterator[str]:
    yield f"- topology: {kind}"  # Slurm needs this key first
    yield f"  cluster_default: {json.dumps(kind == 'tree')}"
    yield f"  {kind}:"
    yield f"    {_LISTS[kind]}:"
    for switch in switches:
        yield f"      - {_FIELDS[kind][0]}: {json.dumps(switch.name)}"
        yield f"        {'nodes' if switch.is_leaf else 'children'}: {json.dumps(switch.below)}"
