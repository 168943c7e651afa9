"""Reports of one line a port. They list each cable from both ends, which shows if one is whole."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_LINKS
from interlock_topology.formats.ib_dump import Cable, Dump, Node, Port, rated
from interlock_topology.names import quoted

_Parsed = TypeVar("_Parsed")

_COLOUR = re.compile(r"\x1b\[[0-9;]*+[mK]")  # as grep and terminal logs leave it


class End(NamedTuple):
    port: Port  # these reports give an HCA's port a GUID, and the HCA none
    kind: str
    description: str


class PortLine(NamedTuple):
    near: End
    far: End | None
    width: str
    speed: str
    line: int
    down: bool = False


def guid(digits: str) -> str:
    return "0x" + digits.lower().zfill(16)


def unreadable(line: str) -> InputError:
    return InputError(f"cannot read the port line {quoted(line)}; is the report cut short?")


def parse_lines(text: str, parse: Callable[[str, int], _Parsed | None]) -> list[_Parsed]:
    parsed = []
    for number, line in enumerate(_COLOUR.sub("", text).split("\n"), 1):
        try:
            if port := parse(line.strip(), number):
                parsed.append(port)
            if len(parsed) > 2 * MAX_LINKS:
                raise InputError(f"past the limit of {MAX_LINKS:,} links")
        except InputError as error:
            raise error.at(f"line {number}") from None
    return parsed


def assemble(lines: Sequence[PortLine], warnings: Sequence[str] = ()) -> Dump:
    nodes: dict[str, Node] = {}
    ports: dict[Port, PortLine] = {}
    for entry in lines:
        port, kind, description = entry.near
        if (first := ports.setdefault(port, entry)) is not entry:
            raise InputError(f"line {entry.line}: this port is already on line {first.line}")
        node = nodes.get(port[0]) or nodes.setdefault(port[0], Node(kind, description, entry.line))
        if (node.kind, node.description) != (kind, description):
            raise InputError(f"line {entry.line}: line {node.line} gives {port[0]} to another node")
    cables = []
    for entry in lines:
        if entry.far is None:
            continue
        back = _other_end(entry, entry.far, ports)
        # A link that fell during the scan is down at one end only.
        if entry.near.port <= back.near.port and not (entry.down or back.down):
            rates = (rated(end.width, end.speed) for end in (entry, back))
            slower = min(rates, key=lambda rate: rate[1] or math.inf)
            cables.append(Cable(entry.near.port, back.near.port, *slower, entry.line))
    counts = {
        "ca_ports": sum(entry.near.kind == "ca" for entry in lines),
        "unconnected_port_lines": sum(entry.far is None for entry in lines),
    }
    return Dump(nodes, cables, [], counts, warnings)


def _other_end(entry: PortLine, far: End, ports: dict[Port, PortLine]) -> PortLine:
    back = ports.get(far.port)
    if back is None:
        raise InputError(
            f"line {entry.line}: port {far.port[1]} of the peer {quoted(far.description)} has no "
            "line; is the report cut short, or of only a part of the subnet?"
        )
    if back.far is None or back.far.port != entry.near.port:
        raise InputError(
            f"line {entry.line}: line {back.line} gives the peer "
            + ("another cable" if back.far else "no cable")
        )
    if back.near != far:
        raise InputError(f"line {entry.line}: line {back.line} gives {far.port[0]} to another node")
    return back
