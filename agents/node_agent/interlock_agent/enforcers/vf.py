"""One ceiling for a whole SR-IOV virtual function. Its user cannot leave it by changing class."""

import errno
import logging
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path

from interlock_agent.enforcers.interface import Held, Journal, Limit, Result
from interlock_agent.enforcers.netlink import (
    IFINFOMSG,
    RTM_SETLINK,
    Interface,
    Netlink,
    attribute,
    attributes,
)
from interlock_agent.enforcers.originals import Original, Originals, reason
from interlock_agent.port import Port

log = logging.getLogger(__name__)

_VFINFO_LIST, _VF_INFO, _VF_RATE = 22, 1, 6  # of linux/if_link.h
_RATES = struct.Struct("=III")  # function, least and most Mbit/s
_HIGHEST_MBPS = 2**31 - 1  # drivers take an int
_REPRESENTOR = re.compile(r"(c\d+)?pf\d+\w*|\d+")


class VfEnforcer:
    name = "vf"

    def __init__(self, journal: Journal, sysfs: Path, netlink: Netlink | None = None) -> None:
        self._sysfs = sysfs
        self._netlink = netlink or Netlink()
        self._originals = Originals(self.name, journal, self._netlink, self._restore)

    def ceiling_range(self, port: Port) -> tuple[float, float] | None:
        try:
            find_function(self._sysfs, port)
        except OSError:
            return None
        return None if port.infiniband else (1 / 1000, _HIGHEST_MBPS / 1000)

    def apply(self, port: Port, limits: Sequence[Limit], *, lossless: bool) -> list[Result]:
        if port.infiniband:
            return [Result(Held.WEIGHTED) for _ in limits]
        wanted = _total_mbps(limits)
        try:
            netdev, number = find_function(self._sysfs, port)
            held = self._hold(self._netlink.interface(netdev), number, wanted, keep=bool(limits))
        except OSError as error:
            if not limits and error.errno != errno.ENODEV:
                log.warning("%s could not be restored: %s", port.nic, reason(error))
            problem = f"{port.nic} cannot be held as a virtual function: {reason(error)}"
            return [Result(Held.ACCOUNTED, problem=problem) for _ in limits]
        return [_result(limit, wanted, held) for limit in limits]

    def sent_bytes(self, port: Port) -> None:
        return None

    def clear(self) -> list[str]:
        return self._originals.undo_all()

    def _hold(self, parent: Interface, number: int, wanted: int, *, keep: bool) -> int:
        """Returns the Mbit/s now in force. 0 is unlimited, there and in `wanted`."""
        rates = self._rates(parent)
        if number not in rates:
            raise OSError(errno.ENODEV, f"{parent.name} reports no rate for function {number}")
        least, found = rates[number]
        original = self._originals.get(parent)
        site: int = original.get(str(number), found)
        # The site's own bounds stand: the kernel refuses a most below the least.
        rate = min(max(wanted, least), site or _HIGHEST_MBPS) if wanted else site
        if rate != found:
            self._originals.set(parent, original | {str(number): site})
            try:
                self._set(parent, number, least, rate)
            except OSError:
                self._set(parent, number, least, site)  # what is in force may be too low
                raise
        if not keep:
            original.pop(str(number), None)
            self._originals.set(parent, original)
        return rate

    def _restore(self, parent: Interface, original: Original) -> None:
        for number, (least, found) in self._rates(parent).items():
            if original.get(str(number), found) != found:
                self._set(parent, number, least, original[str(number)])

    def _rates(self, parent: Interface) -> dict[int, tuple[int, int]]:
        listed = self._netlink.interface(parent.index, virtual_functions=True).attributes
        rates = [
            _RATES.unpack_from(value)
            for _, function in attributes(listed.get(_VFINFO_LIST, b""))
            for kind, value in attributes(function)
            if kind == _VF_RATE
        ]
        return {number: (least, most) for number, least, most in rates}

    def _set(self, parent: Interface, number: int, least: int, most: int) -> None:
        rate = attribute(_VF_RATE, _RATES.pack(number, least, most))
        functions = attribute(_VFINFO_LIST, attribute(_VF_INFO, rate))
        self._netlink.request(RTM_SETLINK, IFINFOMSG.pack(parent.index), functions)
        _, kept = self._rates(parent).get(number, (0, 0))
        if kept != most:
            raise OSError(errno.EIO, f"{most} Mbit/s read back as {kept}")


def find_function(sysfs: Path, port: Port) -> tuple[str, int]:
    """The interface of the port's physical function, and the port's number under it."""
    owner = f"infiniband/{port.device}" if port.device else f"net/{port.netdev}"
    device = (sysfs / "class" / owner / "device").resolve()
    parent = device / "physfn"
    links = [link.name for link in parent.glob("virtfn*") if link.resolve() == device]
    if not links:
        raise OSError(errno.ENODEV, "it is not one, or its physical function is on another host")
    # In switchdev mode, each virtual function has a representor beside the uplink.
    uplinks = [
        netdev.name
        for netdev in sorted(parent.glob("net/*"), key=lambda netdev: _read(netdev / "dev_port"))
        if not _REPRESENTOR.fullmatch(_read(netdev / "phys_port_name"))
    ]
    if not uplinks:
        raise OSError(errno.ENODEV, "its physical function has no network interface")
    return uplinks[min(port.number, len(uplinks)) - 1], int(links[0].removeprefix("virtfn"))


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:  # as for phys_port_name, where the driver has none
        return ""


def _total_mbps(limits: Sequence[Limit]) -> int:
    """Rounded up, since 0 is unlimited. It is 0 if any lane is."""
    ceilings = [limit.ceiling_gbps for limit in limits if limit.ceiling_gbps is not None]
    if not limits or len(ceilings) < len(limits):
        return 0
    return min(max(math.ceil(round(sum(ceilings) * 1000, 6)), 1), _HIGHEST_MBPS)


def _result(limit: Limit, wanted: int, held: int) -> Result:
    gbps = held / 1000 or None
    if limit.ceiling_gbps is not None and not wanted:
        problem = "a virtual function has one rate, and another lane on it has no ceiling"
        return Result(Held.ACCOUNTED, gbps, problem)
    if 0 < wanted < held:
        return Result(Held.CEILING, gbps, f"its min_tx_rate of {held} Mbit/s is over the ceiling")
    if gbps and held != wanted and gbps < limit.guarantee_gbps:
        problem = f"the site's own limit of {held} Mbit/s is below the lane's guarantee"
        return Result(Held.CEILING, gbps, problem)
    return Result(Held.CEILING, gbps)
