"""Flap damping: each flap adds 1 to a link's penalty, which halves in a set time."""

import math
from dataclasses import dataclass

from interlock_topology.health.rules import Rule

_CEILING = 3  # times the limit, so that a cable which was mended is not held for days
_FORGOTTEN = 0.01


@dataclass(slots=True)
class _Penalty:
    value: float
    at: float
    flaps: int | None = 0
    """None if an earlier leader saw some."""
    suppressed: bool = False


class Flaps:
    def __init__(self, rule: Rule) -> None:
        self._penalties: dict[str, _Penalty] = {}
        self.follow(rule)

    def follow(self, rule: Rule) -> None:
        assert rule.more_than is not None
        assert rule.half_life_s is not None
        assert rule.clear_below is not None
        self._limit, self._half_life_s = rule.more_than, rule.half_life_s
        self._clear_below = rule.clear_below

    def add(self, link: str, flaps: int, now: float) -> None:
        penalty = self._penalties.setdefault(link, _Penalty(0.0, now))
        penalty.value = min(self._decayed(penalty, now) + flaps, _CEILING * max(1, self._limit))
        penalty.at = now
        penalty.flaps = None if penalty.flaps is None else penalty.flaps + flaps
        penalty.suppressed |= penalty.value > self._limit

    def restore(self, link: str, lasts_until: float) -> None:
        self._penalties[link] = _Penalty(self._clear_below, lasts_until, None, suppressed=True)

    def forget(self, link: str) -> None:
        self._penalties.pop(link, None)

    def suppressed(self, now: float) -> dict[str, tuple[int | None, float]]:
        """With the flaps that were seen of each, and when it will be free if there are no more."""
        found = {}
        for link, penalty in list(self._penalties.items()):
            value = self._decayed(penalty, now)
            penalty.suppressed &= value >= self._clear_below
            if penalty.suppressed:
                halvings = math.log2(penalty.value / self._clear_below)
                found[link] = penalty.flaps, penalty.at + halvings * self._half_life_s
            elif value < _FORGOTTEN:
                del self._penalties[link]
        return found

    def _decayed(self, penalty: _Penalty, now: float) -> float:
        """One that was restored is dated in the future, so the power needs a bound."""
        return penalty.value * math.exp2(min(64, (penalty.at - now) / self._half_life_s))
