"""What `scontrol show nodes` says of each node's GPUs and partitions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_GPUS_PER_HOST, MAX_HOSTS, check_text
from interlock_topology.formats.text import read_text
from interlock_topology.names import quoted

_RECORD = re.compile(r"^[ \t]*+NodeName=", re.MULTILINE | re.IGNORECASE)
_FIELD = re.compile(
    r"(?<!\S)(NodeName|NodeHostName|CPUAlloc|Gres|Partitions|BootTime|Reason|Comment|Extra)=(\S*+)",
    re.IGNORECASE,
)
_FREE_TEXT = ("reason", "comment", "extra")  # they come last, and may hold anything
_SOCKETS = re.compile(r"\([^()]*+\)")
_GPUS = re.compile(r"gpu(?::([^:()]+?))??(?::no_consume)?(?::([0-9]{1,9}))?", re.IGNORECASE)
_NOTHING = ("", "(null)")


@dataclass(frozen=True, slots=True, order=True)
class SlurmNode:
    name: str
    host_name: str
    gpus: int
    gpu_type: str
    partitions: tuple[str, ...]


def read_nodes(path: Path) -> tuple[SlurmNode, ...]:
    try:
        return parse_nodes(read_text(path))
    except InputError as error:
        raise error.at(str(path)) from None


def parse_nodes(text: str) -> tuple[SlurmNode, ...]:
    """In order, and without load or state, so that two listings of one cluster are equal."""
    nodes = []
    lines: dict[str, int] = {}
    line, counted_to, is_full = 1, 0, False
    starts = (match.start() for match in _RECORD.finditer(text))
    for start, end in pairwise(chain(starts, [len(text)])):
        line, counted_to = line + text.count("\n", counted_to, start), start
        fields = _fields(text[start:end])
        is_full |= "cpualloc" in fields
        try:
            node = _node(fields, is_full)
            if lines.setdefault(node.name, line) != line:
                raise InputError(f"{quoted(node.name)} is already on line {lines[node.name]}")
            if len(lines) > MAX_HOSTS:
                raise InputError(f"past the limit of {MAX_HOSTS:,} nodes")
        except InputError as error:
            raise error.at(f"line {line}") from None
        nodes.append(node)
    if not nodes:
        raise InputError("no line starts with NodeName=; give the output of `scontrol show nodes`")
    return tuple(sorted(nodes))


def _fields(record: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for match in _FIELD.finditer(record):
        if (key := match[1].casefold()) in _FREE_TEXT:
            break
        fields.setdefault(key, match[2])
    return fields


def _node(fields: dict[str, str], is_full: bool) -> SlurmNode:
    name = fields["nodename"]
    check_text(name, "NodeName")
    if "[" in name or name.upper() == "DEFAULT":
        raise InputError("this is slurm.conf; give the output of `scontrol show nodes`")
    # Partitions is left out for a node in none, but BootTime always follows its place.
    if "gres" not in fields or (is_full and "boottime" not in fields):
        missing = "BootTime" if "gres" in fields else "Gres"
        raise InputError(f"the node {quoted(name)} has no {missing}; is the listing cut short?")
    partitions = {one for one in fields.get("partitions", "").split(",") if one not in _NOTHING}
    host_name = fields.get("nodehostname") or name
    return SlurmNode(name, host_name, *_gpus(fields["gres"]), tuple(sorted(partitions)))


def _gpus(gres: str) -> tuple[int, str]:
    """From `gpu:h100:8(S:0-1),nic:8`. A node with two types has a type of its own, `a100+v100`."""
    count, types = 0, set()
    for item in _SOCKETS.sub("", gres).split(","):
        if item.partition(":")[0].casefold() == "gpu":
            match = _GPUS.fullmatch(item)
            if match is None:
                raise InputError(f"cannot read the GPUs in Gres={quoted(gres)}")
            count += int(match[2] or 1)
            types.add(match[1])
    if count > MAX_GPUS_PER_HOST:
        raise InputError(f"{count:,} GPUs are past the limit of {MAX_GPUS_PER_HOST:,} a host")
    return count, "+".join(sorted(filter(None, types)))


class NodeIndex:
    """Finds a fabric's host among the nodes, even in another case or with a DNS domain."""

    def __init__(self, nodes: tuple[SlurmNode, ...]) -> None:
        self._exact = {node.name: node for node in nodes}
        names = [(name.casefold(), node) for node in nodes for name in (node.name, node.host_name)]
        self._folded = _unambiguous(names)
        self._short = _unambiguous((name.partition(".")[0], node) for name, node in names)

    def find(self, host: str) -> SlurmNode | None:
        folded = host.casefold()
        return (
            self._exact.get(host)
            or self._folded.get(folded)
            or self._folded.get(folded.partition(".")[0])
            or self._short.get(folded)
        )


def _unambiguous(names: Iterable[tuple[str, SlurmNode]]) -> dict[str, SlurmNode | None]:
    found: dict[str, SlurmNode | None] = {}
    for name, node in names:
        found[name] = node if found.get(name, node) is node else None
    return found
