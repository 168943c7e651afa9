"""Emulated NICs, which hold ceilings and count the bytes that would have been sent."""

import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence

from interlock_agent.enforcers.interface import Held, Limit, Result
from interlock_agent.hardware import Link
from interlock_agent.port import Port

_BYTES_PER_GBIT = 125_000_000
_LOWEST_CEILING_GBPS = 1e-9
_NO_DSCPS: frozenset[int] = frozenset()
_NOTHING_SENT: Mapping[int | None, float] = {None: 0.0}

_Rates = Mapping[int | None, float]
"""By DSCP, with None for stray traffic."""


class EmulatedNic:
    """It keeps rates and works out its counters when asked, so that time costs nothing.

    NICs that are alike share what they can: a large fleet's cost is mostly in cache misses.
    """

    __slots__ = (
        *("_rates", "_sent", "_sent_in_all", "_settled_at", "_total_gbps", "busy_dscps"),
        *("errors", "limits", "link", "nominal_gbps", "ports", "stray_gbps"),
    )

    def __init__(self, name: str, nominal_gbps: float) -> None:
        self.ports = _ports(name)
        self.nominal_gbps = nominal_gbps
        self.link = _link(nominal_gbps)
        self.limits: Sequence[Limit] = ()
        self.busy_dscps = _NO_DSCPS
        self.stray_gbps = 0.0
        self.errors: Mapping[str, int] = {}
        self._rates: _Rates | None = None
        self._sent = _NOTHING_SENT
        """Gigabits, when it was last settled."""
        self._sent_in_all = self._total_gbps = 0.0
        self._settled_at = time.monotonic()

    @property
    def gbps(self) -> float:
        return self.link.gbps or 0.0

    def set_link(self, gbps: float) -> None:
        self.settle()
        if self.gbps and not gbps:
            self.add_errors("link_downed", 1)
        self.link = _link(gbps)

    def add_errors(self, counter: str, count: int) -> None:
        self.errors = {**self.errors, counter: self.errors.get(counter, 0) + count}

    def settle(self) -> None:
        """Before any change: counts what has been sent at the rates so far."""
        now = time.monotonic()
        if rates := self.rates:
            seconds, sent = now - self._settled_at, dict(self._sent)
            for dscp, gbps in rates.items():
                sent[dscp] = sent.get(dscp, 0.0) + gbps * seconds
            self._sent = sent
            self._sent_in_all += self._total_gbps * seconds
        self._rates, self._settled_at = None, now

    @property
    def rates(self) -> _Rates:
        return self._share_link() if self._rates is None else self._rates

    def _share_link(self) -> _Rates:
        ceilings = tuple([(limit.lane.dscp, limit.ceiling_gbps) for limit in self.limits])
        rates, self._total_gbps = _shares(self.gbps, self.busy_dscps, ceilings, self.stray_gbps)
        self._rates = rates
        for dscp in (*rates, *dict(ceilings)):
            if dscp not in self._sent:
                self._sent = {**self._sent, dscp: 0.0}
        return rates

    def bytes_by_dscp(self) -> dict[int | None, int]:
        rates, seconds, totals = self.rates, time.monotonic() - self._settled_at, {}
        for dscp, sent in self._sent.items():
            totals[dscp] = int((sent + rates.get(dscp, 0.0) * seconds) * _BYTES_PER_GBIT)
        return totals

    def bytes_in_all(self) -> int:
        if self._rates is None:
            self._share_link()
        since = self._total_gbps * (time.monotonic() - self._settled_at)
        return int((self._sent_in_all + since) * _BYTES_PER_GBIT)


@functools.lru_cache(maxsize=1024)
def _shares(
    link_gbps: float,
    busy_dscps: frozenset[int],
    ceilings: tuple[tuple[int, float | None], ...],
    stray_gbps: float,
) -> tuple[_Rates, float]:
    """Each busy lane sends all that it may. Also gives the total."""
    wanted: dict[int | None, float] = dict.fromkeys(busy_dscps, link_gbps)
    for dscp, ceiling_gbps in ceilings:
        if dscp in wanted:
            wanted[dscp] = min(link_gbps, ceiling_gbps or math.inf)
    if stray_gbps:
        wanted[None] = stray_gbps
    if (total := sum(wanted.values())) > link_gbps:
        return {dscp: gbps * link_gbps / total for dscp, gbps in wanted.items()}, link_gbps
    return wanted, total


@functools.lru_cache(maxsize=1024)
def _ports(nic: str) -> tuple[Port, ...]:
    return (Port(nic, nic, 1, None, infiniband=False),)


@functools.lru_cache(maxsize=1024)
def _link(gbps: float) -> Link:
    return Link(gbps, "ACTIVE" if gbps else "DOWN")


@functools.lru_cache(maxsize=4096)
def _held_at(ceiling_gbps: float | None) -> Result:
    return Result(Held.CEILING, ceiling_gbps)


class EmulatedEnforcer:
    name = "emulated"

    def __init__(
        self, nics: Mapping[str, EmulatedNic], on_change: Callable[[str, Sequence[Limit]], None]
    ) -> None:
        self._nics = nics
        self._on_change = on_change

    def ceiling_range(self, port: Port) -> tuple[float, float]:
        return _LOWEST_CEILING_GBPS, self._nics[port.nic].nominal_gbps

    def apply(self, port: Port, limits: Sequence[Limit], *, lossless: bool) -> list[Result]:
        nic = self._nics[port.nic]
        if limits != nic.limits:
            nic.settle()
            nic.limits = limits
            self._on_change(port.nic, limits)
        return [_held_at(limit.ceiling_gbps) for limit in limits]

    def sent_bytes(self, port: Port) -> Mapping[int | None, int]:
        return self._nics[port.nic].bytes_by_dscp()

    def clear(self) -> list[str]:
        for nic in self._nics.values():
            self.apply(nic.ports[0], (), lossless=False)
        return []
