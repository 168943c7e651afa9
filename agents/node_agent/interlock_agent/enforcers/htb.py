"""An HTB qdisc with u32 filters, in the messages of linux/pkt_sched.h and linux/pkt_cls.h."""

import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from interlock_agent.enforcers import netlink
from interlock_agent.enforcers.netlink import CREATE, DUMP, EXCLUSIVE, attribute, attributes

HANDLE = 0x11C0_0000
"""Marks the qdisc as the agent's: `tc` shows it as 11c0."""

_NEW_QDISC, _DELETE_QDISC, _GET_QDISC = 36, 37, 38
_NEW_CLASS, _DELETE_CLASS, _GET_CLASS = 40, 41, 42
_NEW_FILTER, _DELETE_FILTER, _GET_FILTER = 44, 45, 46
_KIND, _OPTIONS, _STATS = 1, 2, 7
_STATS_BASIC = 1
_HTB_PARMS, _HTB_INIT, _HTB_RATE64, _HTB_CEIL64 = 1, 2, 6, 7
_U32_CLASSID, _U32_SEL = 1, 5
_ROOT, _INGRESS, _MINOR = 0xFFFF_FFFF, 0xFFFF_FFF1, 0xFFFF
_ETHERNET, _TERMINAL, _ALL_PROTOCOLS = 1, 1, 3

_TCMSG = struct.Struct("=4xiIII")  # interface, handle, parent, info
_HTB_GLOB = struct.Struct("=III8x")  # version, rate to quantum, default class
_HTB_OPT = struct.Struct("=xB6xI xB6xI III8x")  # (link layer, rate) twice, two bursts, quantum
_SELECTOR = struct.Struct("=BxB13x")  # flags, number of keys
_KEY = struct.Struct("=IIi4x")  # mask and value in network order, offset
_U32, _U64 = struct.Struct("=I"), struct.Struct("=Q")

# 10 ms, in the scheduler's ticks of 64 ns. With less, a late timer costs a fast class its rate.
_BURST_TICKS = 10_000_000 // 64
_QUANTUM_BYTES = 65_536


@dataclass(frozen=True, slots=True)
class Class:
    """Rates are bytes a second. Past `rate`, it borrows from its parent up to `ceiling`."""

    rate: int
    ceiling: int
    parent: int = 0


@dataclass(frozen=True, slots=True)
class Match:
    """Of 32 bits, `offset` bytes into the network header."""

    value: int
    mask: int
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Filter:
    matches: tuple[Match, ...]
    target: int


@dataclass(frozen=True, slots=True)
class Tree:
    classes: dict[int, Class]
    """By number. A parent's is lower than its children's."""
    filters: dict[int, Filter]
    """By preference. The lowest is tried first."""


class Htb:
    """The agent's root qdisc on one interface."""

    def __init__(self, channel: netlink.Netlink, index: int) -> None:
        self._netlink = channel
        self._index = index

    def is_installed(self) -> bool:
        return self._configured_qdiscs().get(HANDLE) == "htb"

    def foreign_qdiscs(self) -> list[str]:
        """The kinds of those that someone has configured, and that `install` would destroy."""
        configured = self._configured_qdiscs()
        return [] if configured.get(HANDLE) == "htb" else sorted(set(configured.values()))

    def install(self, default_class: int) -> None:
        if not self.is_installed():
            options = attribute(_HTB_INIT, _HTB_GLOB.pack(3, 10, default_class))
            self._send(_NEW_QDISC, HANDLE, _ROOT, _body("htb", options), flags=CREATE | EXCLUSIVE)

    def remove(self) -> None:
        """The kernel then puts its default back."""
        if self.is_installed():
            self._send(_DELETE_QDISC, HANDLE, _ROOT)

    def read(self) -> Tree:
        return Tree(dict(self._classes()), dict(self._filters()))

    def change(self, old: Tree, new: Tree) -> None:
        """In an order that never leaves a filter without its class, or a class its parent."""
        for number, wanted in sorted(new.classes.items()):
            if old.classes.get(number) != wanted:
                self._set_class(number, wanted)
        for preference, found in old.filters.items():
            if new.filters.get(preference) != found:
                self._send(_DELETE_FILTER, 0, HANDLE, info=preference << 16)
        for preference, missing in new.filters.items():
            if old.filters.get(preference) != missing:
                self._add_filter(preference, missing)
        for number in sorted(old.classes.keys() - new.classes.keys(), reverse=True):
            self._send(_DELETE_CLASS, HANDLE | number, 0)

    def sent_bytes(self) -> dict[int, int]:
        """By class. A parent's count includes its children's."""
        return {
            handle & _MINOR: _U64.unpack_from(dict(attributes(found[_STATS]))[_STATS_BASIC])[0]
            for handle, _, _, found in self._dump(_GET_CLASS, HANDLE)
        }

    def _configured_qdiscs(self) -> dict[int, str]:
        """The kernel's defaults, such as mq and its children, all have the handle 0."""
        return {
            handle: netlink.text(found[_KIND])
            for handle, parent, _, found in self._dump(_GET_QDISC, 0)
            if handle and parent != _INGRESS
        }

    def _classes(self) -> Iterator[tuple[int, Class]]:
        for handle, parent, _, found in self._dump(_GET_CLASS, HANDLE):
            if netlink.text(found[_KIND]) != "htb":
                continue
            options = dict(attributes(found[_OPTIONS]))
            _, rate, _, ceiling, *_ = _HTB_OPT.unpack_from(options[_HTB_PARMS])
            if _HTB_RATE64 in options:
                [rate] = _U64.unpack(options[_HTB_RATE64])
            if _HTB_CEIL64 in options:
                [ceiling] = _U64.unpack(options[_HTB_CEIL64])
            yield handle & _MINOR, Class(rate, ceiling, 0 if parent == _ROOT else parent & _MINOR)

    def _filters(self) -> Iterator[tuple[int, Filter]]:
        """Each comes as several messages, and only the last has its matches."""
        for _, _, info, found in self._dump(_GET_FILTER, HANDLE):
            is_u32 = netlink.text(found[_KIND]) == "u32"
            options = dict(attributes(found.get(_OPTIONS, b""))) if is_u32 else {}
            keys = _KEY.iter_unpack(options.get(_U32_SEL, b"")[_SELECTOR.size :])
            matches = [
                Match(socket.ntohl(value), socket.ntohl(mask), at) for mask, value, at in keys
            ]
            [target] = _U32.unpack(options.get(_U32_CLASSID, bytes(4)))
            yield info >> 16, Filter(tuple(matches), target & _MINOR)

    def _set_class(self, number: int, wanted: Class) -> None:
        rate, ceiling = (min(value, 2**32 - 1) for value in (wanted.rate, wanted.ceiling))
        settings = _HTB_OPT.pack(
            _ETHERNET, rate, _ETHERNET, ceiling, _BURST_TICKS, _BURST_TICKS, _QUANTUM_BYTES
        )
        body = _body(
            "htb",
            attribute(_HTB_PARMS, settings),
            attribute(_HTB_RATE64, _U64.pack(wanted.rate)),
            attribute(_HTB_CEIL64, _U64.pack(wanted.ceiling)),
        )
        self._send(_NEW_CLASS, HANDLE | number, HANDLE | wanted.parent, body, flags=CREATE)

    def _add_filter(self, preference: int, wanted: Filter) -> None:
        keys = [
            _KEY.pack(socket.htonl(match.mask), socket.htonl(match.value), match.offset)
            for match in wanted.matches
        ]
        body = _body(
            "u32",
            attribute(_U32_CLASSID, _U32.pack(HANDLE | wanted.target)),
            attribute(_U32_SEL, _SELECTOR.pack(_TERMINAL, len(keys)), *keys),
        )
        info = preference << 16 | socket.htons(_ALL_PROTOCOLS)
        self._send(_NEW_FILTER, 0, HANDLE, body, info=info, flags=CREATE | EXCLUSIVE)

    def _dump(self, kind: int, under: int) -> Iterator[tuple[int, int, int, dict[int, bytes]]]:
        for answer in self._send(kind, 0, under, flags=DUMP):
            index, handle, parent, info = _TCMSG.unpack_from(answer)
            if index == self._index:  # a dump of qdiscs covers every interface
                yield handle, parent, info, dict(attributes(answer, _TCMSG.size))

    def _send(
        self, kind: int, handle: int, parent: int, body: bytes = b"", info: int = 0, flags: int = 0
    ) -> list[bytes]:
        header = _TCMSG.pack(self._index, handle, parent, info)
        return self._netlink.request(kind, header, body, flags=flags)


def _body(kind: str, *options: bytes) -> bytes:
    return attribute(_KIND, netlink.string(kind)) + attribute(_OPTIONS, *options)
