"""Bytes and pauses by Ethernet priority, from the statistics that `ethtool -S` prints."""

import ctypes
import fcntl
import mmap
import os
import re
import socket
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence

from interlock_agent.counters import Counter
from interlock_agent.hardware import Priority

# From linux/sockios.h and linux/ethtool.h.
_SIOCETHTOOL = 0x8946
_GSTRINGS, _GSTATS, _GSSET_INFO = 0x1B, 0x1D, 0x37
_STATISTICS_SET = 1
_NAME_BYTES = 32
_IFREQ = struct.Struct("16sP16x")

_MOST_STATISTICS = 2**17
_BY_PRIORITY = re.compile(r"(rx|tx)_prio([0-7])_(\w+)")
_FIELDS = {
    ("tx", "bytes"): "sent",
    ("rx", "bytes"): "received",
    ("tx", "pause"): "pauses_sent",
    ("rx", "pause"): "pauses_received",
    ("rx", "pause_duration"): "paused_us",
}

Ioctl = Callable[[str, mmap.mmap], None]
"""Runs the command that is in the buffer on an interface, and leaves the answer there."""


def _ask_kernel(interface: str, buffer: mmap.mmap) -> None:
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SIOCETHTOOL, _IFREQ.pack(os.fsencode(interface), address))


class Ethtool:
    """Its calls raise OSError for an interface that is missing or has no statistics."""

    def __init__(self, ioctl: Ioctl = _ask_kernel) -> None:
        self._ioctl = ioctl
        # The kernel writes as many entries as the driver has by then, whatever room there is.
        # So there is far more room than any driver needs; untouched pages cost nothing.
        self._buffer = mmap.mmap(-1, 2 * _MOST_STATISTICS * _NAME_BYTES)

    def for_another_thread(self) -> "Ethtool":
        return Ethtool(self._ioctl)

    def count(self, interface: str) -> int:
        self._ask(interface, "IIQI", _GSSET_INFO, 0, 1 << _STATISTICS_SET, 0)
        sets, count = struct.unpack_from("QI", self._buffer, 8)
        return int(count) if sets and count <= _MOST_STATISTICS else 0

    def names(self, interface: str) -> list[str]:
        self._ask(interface, "III", _GSTRINGS, _STATISTICS_SET, 0)
        (count,) = struct.unpack_from("I", self._buffer, 8)
        names = struct.unpack_from(f"{_NAME_BYTES}s" * count, self._buffer, 12)
        return [name.partition(b"\0")[0].decode(errors="replace") for name in names]

    def values(self, interface: str) -> Sequence[int]:
        self._ask(interface, "II", _GSTATS, 0)
        (count,) = struct.unpack_from("I", self._buffer, 4)
        return memoryview(self._buffer[8 : 8 + 8 * count]).cast("Q")

    def statistics(self, interface: str) -> dict[str, int]:
        names = self.names(interface) if self.count(interface) else []
        values = self.values(interface) if names else ()
        return dict(zip(names, values, strict=True)) if len(names) == len(values) else {}

    def _ask(self, interface: str, layout: str, *fields: int) -> None:
        struct.pack_into(layout, self._buffer, 0, *fields)
        self._ioctl(interface, self._buffer)


class PriorityCounters:
    """One interface's."""

    def __init__(self, ethtool: Ethtool, interface: str) -> None:
        self._ethtool = ethtool
        self._interface = interface
        self._count = 0
        self._positions: dict[tuple[int, str], int] = {}
        self._counters: defaultdict[tuple[int, str], Counter] = defaultdict(Counter)

    def read(self) -> dict[int, Priority]:
        try:
            values = self._values()
        except OSError:
            return {}
        totals: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for (priority, field), position in self._positions.items() if values else ():
            totals[priority][field] = self._counters[priority, field].read(values[position])
        return {priority: Priority(**fields) for priority, fields in totals.items()}

    def forget_layout(self) -> None:
        """Moving PFC to another priority renames statistics without changing their number."""
        self._count = 0

    def _values(self) -> Sequence[int]:
        if not (count := self._ethtool.count(self._interface)):
            return ()
        if count != self._count:  # as after a change to the number of queues
            names = self._ethtool.names(self._interface)
            self._count, self._positions = len(names), _positions(names)
        values = self._ethtool.values(self._interface) if self._positions else ()
        return values if len(values) == self._count else ()


def _positions(names: Sequence[str]) -> dict[tuple[int, str], int]:
    return {
        (int(match[2]), field): position
        for position, name in enumerate(names)
        if (match := _BY_PRIORITY.fullmatch(name)) and (field := _FIELDS.get((match[1], match[3])))
    }
