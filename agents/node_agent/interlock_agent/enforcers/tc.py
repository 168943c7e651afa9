"""Ceilings in the kernel, with an HTB class for each DSCP. It sees TCP, and never RDMA."""

import errno
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from interlock_agent.enforcers.htb import Class, Filter, Htb, Match, Tree
from interlock_agent.enforcers.interface import Held, Journal, Limit, Result
from interlock_agent.enforcers.netlink import Interface, Netlink
from interlock_agent.enforcers.originals import Original, Originals, reason
from interlock_agent.port import Port

LOWEST_GBPS = 0.0001
UNLIMITED_GBPS = 8_000
"""HTB has no way to say "no ceiling"."""

_BYTES_PER_GBIT = 125_000_000
_UNLIMITED = UNLIMITED_GBPS * _BYTES_PER_GBIT
_OTHER, _FIRST_LANE, _SMALL, _LARGE = 0x1, 0x100, 0x200, 0x201  # class numbers
_DSCP_OF_CLASS = {_OTHER: None} | {_FIRST_LANE + dscp: dscp for dscp in range(64)}
_IPV4_UNDER_512_BYTES = Match(0, 0x0000_FE00)
_IPV6_UNDER_512_BYTES = Match(0, 0xFE00_0000, offset=4)


def layout(ceilings: Mapping[int, int]) -> Tree:
    """For these bytes a second, by DSCP."""
    tree = Tree({_OTHER: Class(_UNLIMITED, _UNLIMITED)}, {})
    for dscp, ceiling in ceilings.items():
        lane = queue = _FIRST_LANE + dscp
        tree.classes[lane] = Class(ceiling, ceiling)
        ipv4 = Match(4 << 28 | dscp << 18, 0xF0FC_0000)
        ipv6 = Match(6 << 28 | dscp << 22, 0xFFC0_0000)
        if dscp == 0:
            # All that is unmarked is here too: neighbour discovery, ssh, the agent's own stream.
            # Small packets get a queue of their own, under the same ceiling.
            tree.classes[_SMALL] = tree.classes[_LARGE] = Class(ceiling // 2, ceiling, parent=lane)
            tree.filters[1] = Filter((ipv4, _IPV4_UNDER_512_BYTES), _SMALL)
            tree.filters[2] = Filter((ipv6, _IPV6_UNDER_512_BYTES), _SMALL)
            queue = _LARGE
        tree.filters[100 + dscp] = Filter((ipv4,), queue)
        tree.filters[200 + dscp] = Filter((ipv6,), queue)
    return tree


class TcEnforcer:
    name = "tc"

    def __init__(self, journal: Journal) -> None:
        self._netlink = Netlink()
        self._originals = Originals(self.name, journal, self._netlink, self._restore)
        self._shaped: dict[str, Htb] = {}
        self._totals: defaultdict[str, _Totals] = defaultdict(_Totals)

    def ceiling_range(self, port: Port) -> tuple[float, float] | None:
        return (LOWEST_GBPS, UNLIMITED_GBPS) if port.netdev else None

    def apply(self, port: Port, limits: Sequence[Limit], *, lossless: bool) -> list[Result]:
        if port.netdev is None:
            problem = f"{port.nic} has no network interface, and tc cannot see RDMA"
            return [Result(Held.ACCOUNTED, problem=problem) for _ in limits]
        if not limits:
            self._release(port.netdev)
            return []
        ceilings: Counter[int] = Counter()
        for limit in limits:
            ceilings[limit.lane.dscp] += _bytes_a_second(limit.ceiling_gbps)
        try:
            self._shape(port.netdev, layout(ceilings))
        except OSError as error:
            self._release(port.netdev)  # half a change may have left a low ceiling
            problem = f"{port.netdev} cannot be shaped: {reason(error)}"
            return [Result(Held.ACCOUNTED, problem=problem) for _ in limits]
        return [_result(limit, ceilings[limit.lane.dscp]) for limit in limits]

    def sent_bytes(self, port: Port) -> Mapping[int | None, int] | None:
        if port.netdev not in self._shaped:
            return None
        try:
            counters = self._shaped[port.netdev].sent_bytes()
        except OSError:
            return None
        return self._totals[port.netdev].advance(counters) or None

    def clear(self) -> list[str]:
        self._shaped.clear()
        return self._originals.undo_all()

    def _shape(self, netdev: str, wanted: Tree) -> None:
        interface = self._netlink.interface(netdev)
        htb = self._shaped[netdev] = Htb(self._netlink, interface.index)
        found = htb.read()
        if not found.classes and (kinds := ", ".join(htb.foreign_qdiscs())):
            raise OSError(errno.EEXIST, f"it has a qdisc that the agent did not make ({kinds})")
        self._originals.set(interface, {"root": "default"})
        if found == wanted:
            return
        self._totals[netdev].advance(htb.sent_bytes())  # before any class goes, or starts from 0
        if not found.classes:
            htb.install(default_class=_OTHER)
        htb.change(found, wanted)
        if htb.read() != wanted:
            raise OSError(errno.EIO, "its classes do not read back as they were set")

    def _release(self, netdev: str) -> None:
        self._shaped.pop(netdev, None)
        self._originals.undo(netdev)

    def _restore(self, interface: Interface, original: Original) -> None:
        Htb(self._netlink, interface.index).remove()


class _Totals:
    """Only ever rise, though a class counts from 0 each time that it is made."""

    def __init__(self) -> None:
        self._totals: Counter[int | None] = Counter()
        self._last: Mapping[int, int] = {}

    def advance(self, counters: Mapping[int, int]) -> dict[int | None, int]:
        totals = {}
        for number in counters.keys() & _DSCP_OF_CLASS.keys():
            dscp, now, last = _DSCP_OF_CLASS[number], counters[number], self._last.get(number, 0)
            self._totals[dscp] += now - last if now >= last else now
            totals[dscp] = self._totals[dscp]
        self._last = counters
        return totals


def _bytes_a_second(gbps: float | None) -> int:
    if gbps is None:
        return _UNLIMITED
    return math.ceil(round(min(max(gbps, LOWEST_GBPS), UNLIMITED_GBPS) * _BYTES_PER_GBIT, 3))


def _result(limit: Limit, held: int) -> Result:
    gbps = held / _BYTES_PER_GBIT if held < _UNLIMITED else None
    if limit.ceiling_gbps is not None and not LOWEST_GBPS <= limit.ceiling_gbps < UNLIMITED_GBPS:
        problem = f"tc holds ceilings from {LOWEST_GBPS:g} to under {UNLIMITED_GBPS:g} Gbit/s"
        return Result(Held.CEILING if gbps else Held.ACCOUNTED, gbps, problem)
    if held != _bytes_a_second(limit.ceiling_gbps):
        return Result(Held.ACCOUNTED, gbps, f"another lane has DSCP {limit.lane.dscp} too")
    return Result(Held.CEILING, gbps)
