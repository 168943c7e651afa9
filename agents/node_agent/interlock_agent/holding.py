"""Hands each NIC's limits to the enforcer, port by port, and keeps what came of them."""

from collections.abc import Mapping, Sequence

from interlock_agent.enforcers.interface import Enforcer, Held, Limit, Result
from interlock_agent.nic import Nic, label
from interlock_agent.orders import Limits, has_cut, without_raises
from interlock_agent.port import Port

Results = Mapping[tuple[str, int], Result]
"""By NIC and lane index."""

_WEAKEST_FIRST = (Held.ACCOUNTED, Held.WEIGHTED, Held.CEILING)


class Holder:
    def __init__(self, enforcer: Enforcer) -> None:
        self._enforcer = enforcer
        self._lossless = False
        self._applied: dict[Port, tuple[tuple[Limit, ...], list[Result]]] = {}

    def hold(
        self, nics: Mapping[str, Nic], limits: Limits, *, lossless: bool, repair: bool = False
    ) -> Results:
        """Touches only the ports whose limits change, or to `repair`, all that have limits."""
        repair = repair or lossless != self._lossless
        self._lossless = lossless
        wanted = {
            port: share
            for nic in nics.values()
            for port, share in _split(nic, limits.get(nic.name, ()))
        }
        self._apply_in_order(wanted, repair)
        return {
            (name, limit.lane.index): result
            for name, its_limits in limits.items()
            for limit, result in zip(its_limits, self._results(nics[name], its_limits), strict=True)
        }

    def _apply_in_order(self, wanted: Mapping[Port, tuple[Limit, ...]], repair: bool) -> None:
        """Cuts go first, so that no link is oversubscribed in between."""
        for port in self._applied.keys() - wanted.keys():
            self._apply(port, ())
            del self._applied[port]
        later = []
        for port, new in wanted.items():
            # A new port is visited even without limits, as an earlier run may have left some.
            old = self._applied[port][0] if port in self._applied else None
            if new == old and not (repair and new):
                continue
            if has_cut(new, old or ()):
                self._apply(port, cuts := without_raises(new, old or ()))
                if cuts == new:
                    continue
            later.append((port, new))
        for port, new in later:
            self._apply(port, new)

    def _apply(self, port: Port, limits: tuple[Limit, ...]) -> None:
        try:
            results = self._enforcer.apply(port, limits, lossless=self._lossless)
        except OSError as error:  # such as a full disk under its journal
            results = [Result(Held.ACCOUNTED, problem=str(error))] * len(limits)
        self._applied[port] = limits, results

    def _results(self, nic: Nic, limits: Sequence[Limit]) -> Sequence[Result]:
        if len(nic.ports) == 1:
            return self._applied[nic.ports[0]][1]
        if nic.ports:
            by_port = [self._applied[port][1] for port in nic.ports]
            return [_joined(nic, results) for results in zip(*by_port, strict=True)]
        if self._enforcer.name == "observe":
            return [Result(Held.ACCOUNTED, limit.ceiling_gbps) for limit in limits]
        return [Result(Held.ACCOUNTED, problem=nic.link.state)] * len(limits)


def _split(nic: Nic, limits: tuple[Limit, ...]) -> list[tuple[Port, tuple[Limit, ...]]]:
    if len(nic.ports) == 1:
        return [(nic.ports[0], limits)]
    total = sum(filter(None, nic.port_gbps))
    # A port that is down still gets a share: 0 would mean unlimited once it is back.
    shares = [gbps / total if gbps else 1 / len(nic.ports) for gbps in nic.port_gbps]
    return [
        (port, tuple(_scaled(limit, share) for limit in limits))
        for port, share in zip(nic.ports, shares, strict=True)
    ]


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
