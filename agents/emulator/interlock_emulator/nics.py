"""Emulated NICs, which hold ceilings and count the bytes that would have been sent."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from interlock_agent.enforcers.interface import Held, Limit, Result
from interlock_agent.port import Port

_BYTES_PER_GBIT = 125_000_000
_LOWEST_CEILING_GBPS = 1e-9


class EmulatedNic:
    """It keeps rates and works out its counters when asked, so that time costs nothing."""

    def __init__(self, name: str, nominal_gbps: float) -> None:
        self.ports = (Port(name, name, 1, None, infiniband=False),)
        self.nominal_gbps = self.gbps = nominal_gbps
        self.limits: Sequence[Limit] = ()
        self.busy_dscps: frozenset[int] = frozenset()
        self.stray_gbps = 0.0
        self.errors: Counter[str] = Counter()
        self._rates: dict[int | None, float] | None = None
        self._gigabits: dict[int | None, float] = {None: 0.0}
        self._counted_at = time.monotonic()

    def set_link(self, gbps: float) -> None:
        self.settle()
        if self.gbps and not gbps:
            self.errors["link_downed"] += 1
        self.gbps = gbps

    def settle(self) -> None:
        """Before any change: counts what has been sent at the rates so far."""
        self._count()
        self._rates = None

    @property
    def rates(self) -> dict[int | None, float]:
        """By DSCP, with None for stray traffic."""
        if self._rates is None:
            self._rates = self._share_link()
        return self._rates

    def _share_link(self) -> dict[int | None, float]:
        """Each busy lane sends all that it may."""
        wanted: dict[int | None, float] = dict.fromkeys(self.busy_dscps, self.gbps)
        for limit in self.limits:
            dscp = limit.lane.dscp
            self._gigabits.setdefault(dscp, 0.0)
            if dscp in wanted:
                wanted[dscp] = min(self.gbps, limit.ceiling_gbps or math.inf)
        if self.stray_gbps:
            wanted[None] = self.stray_gbps
        if (total := sum(wanted.values())) > self.gbps:
            wanted = {dscp: gbps * self.gbps / total for dscp, gbps in wanted.items()}
        return wanted

    def bytes_by_dscp(self) -> dict[int | None, int]:
        self._count()
        return {dscp: int(sent * _BYTES_PER_GBIT) for dscp, sent in self._gigabits.items()}

    def bytes_in_all(self) -> int:
        self._count()
        return int(sum(self._gigabits.values()) * _BYTES_PER_GBIT)

    def _count(self) -> None:
        now = time.monotonic()
        for dscp, gbps in self.rates.items():
            self._gigabits[dscp] = self._gigabits.get(dscp, 0.0) + gbps * (now - self._counted_at)
        self._counted_at = now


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
        return [Result(Held.CEILING, limit.ceiling_gbps) for limit in limits]

    def sent_bytes(self, port: Port) -> Mapping[int | None, int]:
        return self._nics[port.nic].bytes_by_dscp()

    def clear(self) -> list[str]:
        for nic in self._nics.values():
            self.apply(nic.ports[0], (), lossless=False)
        return []
