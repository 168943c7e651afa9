"""The syntax of the ports report, `ibnetdiscover -p`."""

import re

from interlock_topology.errors import InputError
from interlock_topology.formats.ib_dump import Dump
from interlock_topology.formats.ib_report import (
    End,
    PortLine,
    assemble,
    guid,
    parse_lines,
    unreadable,
)
from interlock_topology.names import quoted

_END = r"(CA|SW|RT)\s++\d++\s++(\d{1,3})\s++0x([0-9a-f]{1,16})"
_START = re.compile(r"(?:CA|SW|RT)\s++\d", re.IGNORECASE)
_LINE = re.compile(
    rf"{_END}\s++(\S++)\s++(\S++)\s++(?:-\s++{_END}\s++\(\s*+'(.*)'\s*+\)|'(.*)')", re.IGNORECASE
)
_BETWEEN_DESCRIPTIONS = re.compile(r"'\s++-\s++'")
_KINDS = {"CA": "ca", "SW": "switch", "RT": "rt"}


def parse_ports(text: str) -> Dump:
    lines = parse_lines(text, _port_line)
    dump = assemble(lines)
    # Both ends of a cable may have been cut off, but a switch's ports count down to 1.
    if len(lines) > 1 and lines[-1].near.kind == "switch":
        node, port = lines[-1].near.port
        if port > 1 and lines[-2].near.port == (node, port + 1):
            raise InputError(
                f"line {lines[-1].line}: the ports of {quoted(lines[-1].near.description)} stop "
                f"at {port}, and not at 1; is the report cut short?"
            )
    return dump


def _port_line(line: str, number: int) -> PortLine | None:
    match = _LINE.fullmatch(line)
    if match is None:
        if _START.match(line):
            raise unreadable(line)
        return None

    def end(first: int, description: str) -> End:
        kind, port, digits = match.group(first, first + 1, first + 2)
        return End((guid(digits), int(port)), _KINDS[kind.upper()], description.strip())

    width, speed = match[4][:-1], match[5]
    if match[6] is None:
        return PortLine(end(1, match[10]), None, width, speed, number)
    near, *far = _BETWEEN_DESCRIPTIONS.split(match[9], 1)
    if not far:
        raise unreadable(line)
    return PortLine(end(1, near), end(6, far[0]), width, speed, number)
