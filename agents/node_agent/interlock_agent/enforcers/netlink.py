"""Requests to the kernel's routing netlink.

pyroute2 has no DCB messages, and takes nearly 2 ms of CPU to read one port's class counters,
which the agent does twenty times a second.
"""

import itertools
import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

DUMP = 0x300
EXCLUSIVE = 0x200
CREATE = 0x400

RTM_GETLINK = 18
RTM_SETLINK = 19
IFINFOMSG = struct.Struct("=4xi8x")  # of which only the index is used

_HEADER = struct.Struct("=IHHI4x")  # length, type, flags, sequence
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_TYPE_MASK = 0x3FFF
_REQUEST_AND_ACK = 0x5
_ERROR, _DONE = 2, 3
_CAPPED_WITH_EXPLANATION = 0x300
_EXPLANATION = 1
_SOL_NETLINK, _CAP_ACK, _EXT_ACK = 270, 10, 11
_IFLA_IFNAME, _IFLA_EXT_MASK = 3, 29
_WITH_VIRTUAL_FUNCTIONS, _SKIP_STATS = 1, 8
_LARGEST_ANSWER = 1 << 18


def attribute(kind: int, *parts: bytes) -> bytes:
    value = b"".join(parts)
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def attributes(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    while offset + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        if length < _ATTRIBUTE.size:
            return
        yield kind & _TYPE_MASK, data[offset + _ATTRIBUTE.size : offset + length]
        offset += length + -length % 4


def string(text: str) -> bytes:
    return os.fsencode(text) + b"\0"


def text(value: bytes) -> str:
    return os.fsdecode(value.rstrip(b"\0"))


@dataclass(frozen=True, slots=True)
class Interface:
    index: int
    name: str
    attributes: dict[int, bytes]


class Netlink:
    """Bound to the network namespace in which it was made. Every failure is an OSError."""

    def __init__(self, channel: socket.socket | None = None) -> None:
        self._channel = channel or _open()
        self._sequences = itertools.count(1)
        self._buffer = memoryview(bytearray(_LARGEST_ANSWER))

    def request(self, kind: int, *parts: bytes, flags: int = 0) -> list[bytes]:
        """The body of each message in the answer."""
        body, sequence = b"".join(parts), next(self._sequences) % 2**32
        header = _HEADER.pack(_HEADER.size + len(body), kind, flags | _REQUEST_AND_ACK, sequence)
        self._channel.send(header + body)
        answers: list[bytes] = []
        while True:
            for answer_kind, answer_flags, answer in self._receive(sequence):
                if answer_kind in (_ERROR, _DONE):
                    _raise_any_error(answer, answer_flags)
                    return answers
                answers.append(answer)

    def interface(self, which: str | int, *, virtual_functions: bool = False) -> Interface:
        """By its name or its index."""
        if isinstance(which, int):
            key = IFINFOMSG.pack(which)
        else:
            key = IFINFOMSG.pack(0) + attribute(_IFLA_IFNAME, string(which))
        mask = _SKIP_STATS | (_WITH_VIRTUAL_FUNCTIONS if virtual_functions else 0)
        [answer] = self.request(
            RTM_GETLINK, key, attribute(_IFLA_EXT_MASK, struct.pack("=I", mask))
        )
        found = dict(attributes(answer, IFINFOMSG.size))
        return Interface(IFINFOMSG.unpack_from(answer)[0], text(found[_IFLA_IFNAME]), found)

    def _receive(self, sequence: int) -> Iterator[tuple[int, int, bytes]]:
        """One datagram's messages, without the late answers to requests that timed out."""
        size, offset = self._channel.recv_into(self._buffer), 0
        while offset < size:
            length, kind, flags, answers = _HEADER.unpack_from(self._buffer, offset)
            if answers == sequence:
                yield kind, flags, bytes(self._buffer[offset + _HEADER.size : offset + length])
            offset += length + -length % 4


def _open() -> socket.socket:
    channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    channel.settimeout(5)
    channel.setsockopt(_SOL_NETLINK, _CAP_ACK, 1)
    channel.setsockopt(_SOL_NETLINK, _EXT_ACK, 1)
    return channel


def _raise_any_error(body: bytes, flags: int) -> None:
    code = -struct.unpack_from("=i", body)[0]
    if code <= 0:
        return
    message = os.strerror(code)
    if flags & _CAPPED_WITH_EXPLANATION == _CAPPED_WITH_EXPLANATION:
        extras = dict(attributes(body, 4 + _HEADER.size))
        if _EXPLANATION in extras:
            message += f" ({text(extras[_EXPLANATION])})"
    raise OSError(code, message)
