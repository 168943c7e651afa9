"""The files that list labelled nodes: kubectl's, Topograph's graph and Knavigator's workflows."""

import json
import re
from collections.abc import Iterator
from typing import Any

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_HOSTS, MAX_TIER
from interlock_topology.formats import node_labels
from interlock_topology.formats.label_schemes import TOPOGRAPH_TIER
from interlock_topology.formats.node_labels import Node
from interlock_topology.formats.numbers import parse_count
from interlock_topology.formats.reading import Assumptions, Notes, Reading
from interlock_topology.names import UniqueNames, quoted, some

MAX_LABELS = 16 * 2**20  # in all: a count or an alias repeats them at no cost to the file

_MARKS = frozenset(("apiVersion", "kind", "items", "metadata", "instances", "tasks"))
_NATIVE = frozenset(("hosts", "switches", "links"))
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
_ROW = re.compile(r"\s*+(\S++)\s++(?:Ready|NotReady|Unknown)\b", re.IGNORECASE)


def has_nodes(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and _NATIVE.isdisjoint(first) and not _MARKS.isdisjoint(first)


def read(documents: list[Any], assumptions: Assumptions, *, is_yaml: bool) -> Reading:
    notes = Notes(assumptions)
    first = documents[0]
    if len(documents) == 1 and "instances" in first:
        return _read(_instances(first), notes, "topograph-graph")
    if len(documents) == 1 and "tasks" in first:
        return _read(_simulated(first), notes, "knavigator")
    return _read(_objects(documents, notes, is_yaml), notes, "kubernetes")


def read_table(text: str, assumptions: Assumptions) -> Reading:
    """`kubectl get nodes --show-labels`."""
    return _read(_rows(text), Notes(assumptions), "kubernetes-table")


def _read(source: Iterator[Node], notes: Notes, format_name: str) -> Reading:
    nodes: dict[str, Node] = {}
    labels = 0
    for node in source:
        if nodes.setdefault(node.name, node) is not node:
            raise InputError(f"the {node.place} is listed twice")
        labels += len(node.labels)
        if len(nodes) > MAX_HOSTS or labels > MAX_LABELS:
            raise InputError(f"past the limit of {MAX_HOSTS:,} nodes or {MAX_LABELS:,} labels")
    if not nodes:
        raise InputError("; ".join(["the file lists no nodes", *notes.warnings]))
    return node_labels.read(list(nodes.values()), notes, format_name)


def _objects(documents: list[Any], notes: Notes, is_yaml: bool) -> Iterator[Node]:
    items = (item for document in documents for item in _items(document, is_yaml))
    skipped: dict[str, None] = {}
    for number, item in enumerate(items, 1):
        try:
            kind = _field(item, "kind", str) or "Node"  # the API's own lists leave it out
            if kind != "Node":
                skipped[quoted(kind)] = None
                continue
            metadata, status = _field(item, "metadata", dict), _field(item, "status", dict)
            capacity = _texts(status, "capacity") or _texts(status, "allocatable")
            yield Node(_name(metadata, "name"), _texts(metadata, "labels"), capacity)
        except InputError as error:
            raise error.at(f"item {number}") from None
    if skipped:
        notes.warnings.append(f"objects of the kind {some(list(skipped))} were skipped")


def _items(document: Any, is_yaml: bool) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or "items" not in document:
        return [document]
    # YAML has no closing bracket, but kubectl writes the list's kind after its items.
    if is_yaml and not _field(document, "kind", str).endswith("List"):
        raise InputError("the list has no `kind: List`; is the file cut short?")
    if _field(_field(document, "metadata", dict), "continue", str):
        raise InputError("this is one page of a longer list of nodes")
    items: list[Any] = _field(document, "items", list)
    return items


def _instances(graph: dict[str, Any]) -> Iterator[Node]:
    for index, instance in enumerate(_field(graph, "instances", list)):
        try:
            layers = _field(instance, "network_layers", list)
            if len(layers) > MAX_TIER or not all(isinstance(layer, str) for layer in layers):
                raise InputError(f"network_layers must be a list of at most {MAX_TIER} names")
            tiers = {f"{TOPOGRAPH_TIER}{tier}": name for tier, name in enumerate(layers)}
            yield Node(_name(instance, "id"), _texts(instance, "labels") | tiers)
        except InputError as error:
            raise error.at(f"instances[{index}]") from None


def _simulated(workflow: dict[str, Any]) -> Iterator[Node]:
    """A workflow gives groups of nodes, and no names but in a label."""
    unique = UniqueNames(separator="-")
    for index, task in enumerate(_field(workflow, "tasks", list)):
        try:
            if _field(task, "type", str) != "Configure":
                continue
            for group in _field(_field(task, "params", dict), "nodes", list):
                labels = _texts(group, "labels")
                name = labels.get("node-id") or _name(group, "type")
                for _ in range(parse_count(str(group.get("count", 1)))):
                    yield Node(unique.claim(name), labels)
        except InputError as error:
            raise error.at(f"tasks[{index}]") from None


def _rows(text: str) -> Iterator[Node]:
    lines = text.split("\n")
    earlier: set[str] = set()  # keys that some other key has followed
    for number, line in enumerate(lines, 1):
        if not (row := _ROW.match(line)):
            continue
        cell = line.rsplit(None, 1)[-1]
        pairs = [] if cell == "<none>" else [pair.partition("=") for pair in cell.split(",")]
        is_cut = number == len(lines) and pairs and pairs[-1][0] in earlier
        if is_cut or not all(key and equals for key, equals, _ in pairs):
            raise InputError(f"line {number}: the labels end early; is the file cut short?")
        earlier.update(key for key, _, _ in pairs[:-1])
        yield Node(row[1], {key: value for key, _, value in pairs})


def _field(parent: Any, key: str, kind: type) -> Any:
    """Empty if it is not there."""
    if not isinstance(parent, dict):
        raise InputError("expected an object")
    value = parent.get(key)
    if value is not None and not isinstance(value, kind):
        raise InputError(f"{key} must be {_KINDS[kind]}")
    return value or kind()


def _name(parent: Any, key: str) -> str:
    name: str = _field(parent, key, str)
    if not name:
        raise InputError(f"the node has no {key}")
    return name


def _texts(parent: Any, key: str) -> dict[str, str]:
    texts = {}
    for name, value in _field(parent, key, dict).items():
        if isinstance(value, dict | list):
            raise InputError(f"{key}: {quoted(name)} must be text")
        texts[name] = (
            value if isinstance(value, str) else "" if value is None else json.dumps(value)
        )
    return texts
