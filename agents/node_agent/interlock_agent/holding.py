"""Hands each NIC's limits to the enforcer, port by port, and keeps what came of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from interlock_agent.enforcers.interface import Enforcer, Held, Limit, Result
from interlock_agent.nic import Nic, label
from interlock_agent.orders import Limits, has_cut, without_raises
from interlock_agent.port import Port

Results = Mapping[tuple[str, int], Result]
"""By NIC and lane index."""

_WEAKEST_FIRST = (Held.ACCOUNTED, Held.WEIGHTED, Held.CEILING)


@dataclass(slots=True)
class _Slot:
    port: Port
    limits: tuple[Limit, ...] | None = None
    """None at first, so that what an earlier run may have left is replaced even by no limits."""
    results: Sequence[Result] = ()


class Holder:
    def __init__(self, enforcer: Enforcer) -> None:
        self._enforcer = enforcer
        self._lossless = False
        self._ports: dict[str, tuple[Port, ...]] = {}
        self._slots: dict[str, list[_Slot]] = {}

    def hold(
        self, nics: Mapping[str, Nic], limits: Limits, *, lossless: bool, repair: bool = False
    ) -> Results:
        """Touches only the ports whose limits change, or to `repair`, all that have limits."""
        repair = repair or lossless != self._lossless
        self._lossless = lossless
        self._follow_ports({name: nic.ports for name, nic in nics.items()})
        changes = []
        for name, slots in self._slots.items():
            if len(slots) == 1:
                shares = [limits.get(name, ())]
            else:
                shares = _split(nics[name], limits.get(name, ()))
            for index, slot in enumerate(slots):
                if (repair and shares[index]) or shares[index] != slot.limits:
                    changes.append((slot, shares[index]))
        self._apply_in_order(changes)
        results = {}
        for name, its_limits in limits.items():
            for index, result in enumerate(self._results(nics[name], its_limits)):
                results[name, its_limits[index].lane.index] = result
        return results

    def _follow_ports(self, ports: dict[str, tuple[Port, ...]]) -> None:
        if ports == self._ports:
            return
        known = {slot.port: slot for slots in self._slots.values() for slot in slots}
        self._ports = ports
        self._slots = {
            nic: [known.pop(port, _Slot(port)) for port in its_ports]
            for nic, its_ports in ports.items()
        }
        for slot in known.values():
            self._apply(slot, ())

    def _apply_in_order(self, changes: Sequence[tuple[_Slot, tuple[Limit, ...]]]) -> None:
        """Cuts go first, so that no link is oversubscribed in between."""
        later = []
        for slot, new in changes:
            if new != slot.limits and has_cut(new, old := slot.limits or ()):
                self._apply(slot, without_raises(new, old))
                if slot.limits == new:
                    continue
            later.append((slot, new))
        for slot, new in later:
            self._apply(slot, new)

    def _apply(self, slot: _Slot, limits: tuple[Limit, ...]) -> None:
        slot.limits = limits
        try:
            slot.results = self._enforcer.apply(slot.port, limits, lossless=self._lossless)
        except OSError as error:  # such as a full disk under its journal
            slot.results = [Result(Held.ACCOUNTED, problem=str(error))] * len(limits)

    def _results(self, nic: Nic, limits: Sequence[Limit]) -> Sequence[Result]:
        slots = self._slots[nic.name]
        if len(slots) == 1:
            return slots[0].results
        if slots:
            by_lane = zip(*(slot.results for slot in slots), strict=True)
            return [_joined(nic, results) for results in by_lane]
        if self._enforcer.name == "observe":
            return [Result(Held.ACCOUNTED, limit.ceiling_gbps) for limit in limits]
        return [Result(Held.ACCOUNTED, problem=nic.link.state)] * len(limits)


def _split(nic: Nic, limits: tuple[Limit, ...]) -> list[tuple[Limit, ...]]:
    total = sum(filter(None, nic.port_gbps))
    # A port that is down still gets a share: 0 would mean unlimited once it is back.
    shares = [gbps / total if gbps else 1 / len(nic.ports) for gbps in nic.port_gbps]
    return [tuple(_scaled(limit, share) for limit in limits) for share in shares]


def _scaled(limit: Limit, share: float) -> Limit:
    ceiling = limit.ceiling_gbps and limit.ceiling_gbps * share
    return Limit(limit.lane, limit.guarantee_gbps * share, ceiling)


def _joined(nic: Nic, results: Sequence[Result]) -> Result:
    live = [result for result, gbps in zip(results, nic.port_gbps, strict=True) if gbps] or results
    ceilings = [result.ceiling_gbps for result in live if result.ceiling_gbps]
    problems = zip(nic.ports, (result.problem for result in results), strict=True)
    return Result(
        min((result.held for result in live), key=_WEAKEST_FIRST.index),
        sum(ceilings) if len(ceilings) == len(live) else None,
        "; ".join(f"{label(port)}: {problem}" for port, problem in problems if problem),
    )
