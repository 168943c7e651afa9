"""Whether one job may start, given what is kept for the jobs ahead of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interlock_admission.demand import Demand
from interlock_admission.earmarks import Earmark, Earmarks, Steps
from interlock_admission.effort import Effort
from interlock_admission.ledger import Claim
from interlock_admission.lines import Waiter
from interlock_admission.outlook import Access
from interlock_admission.planner import Planner
from interlock_admission.reasons import Code, Reason
from interlock_admission.room import Offer

_MOST_MISSES = 512  # each holds an offer, which may be large


@dataclass(eq=False)
class Kept:
    """For a job that goes first."""

    demand: Demand
    access: Access
    earmark: Earmark
    told_to_others: Reason

    def binds(self, waiter: Waiter, now: float) -> bool:
        """A job that will have ended in time delays nobody."""
        deadline = self.earmark.deadline(now)
        return deadline is None or now + (waiter.duration_s or math.inf) > deadline

    def reason(self, now: float) -> Reason:
        return replace(self.told_to_others, kept_from=self.earmark.deadline(now))


class Trials:
    def __init__(self, planner: Planner, earmarks: Earmarks, effort: Effort) -> None:
        self._planner = planner
        self._earmarks = earmarks
        self._effort = effort
        self._misses: dict[object, tuple[Reason, Offer | None, int]] = {}
        self._when_idle: dict[tuple[Demand, Access], bool] = {}
        self._way_made: tuple[Offer, Kept, Earmark] | None = None

    def forget_misses(self) -> None:
        """Until something is freed, a search that has failed would fail again."""
        self._misses, self._when_idle = {}, {}

    def started(self, offer: Offer) -> None:
        if self._way_made and self._way_made[0] is offer:
            _, kept, earmark = self._way_made
            kept.earmark = earmark
        self._way_made = None

    def by_count(
        self, demand: Demand, access: Access, ahead: Sequence[Kept], now: float
    ) -> Reason | None:
        """What can be said with no search, and so of any job of that shape."""
        if reason := self._planner.short_of_hosts(demand, access):
            return reason
        if not ahead or self._might_make_way(demand, ahead, now):
            return None
        around = self._planner.outlook.now(access, tuple(one.earmark.aside for one in ahead))
        return None if self._planner.has_hosts(demand, around) else ahead[0].reason(now)

    def by_search(
        self, demand: Demand, access: Access, ahead: Sequence[Kept], now: float
    ) -> Steps[Offer | Reason]:
        planner, version = self._planner, self._planner.ledger.version
        key = demand, access, *(one.earmark.aside.offer for one in ahead)
        if miss := self._misses.get(key):
            reason, closest, seen = miss
            if reason.code is Code.BEHIND:
                return ahead[0].reason(now)
            if closest is None or seen == version:
                return reason
            self._effort.searched(0)
            closest = planner.reckon_on(demand, closest, planner.outlook.now(access))
        else:
            closest = None
        if closest is None:
            if ahead:
                around = planner.outlook.now(access, tuple(one.earmark.aside for one in ahead))
                if offer := planner.search(demand, around):
                    return offer
                yield
            closest = planner.closest(demand, planner.outlook.now(access))
            if closest is None or closest.granted_gbps is None or ahead:
                self._effort.searched(planner.fewest_hosts(demand))
                yield
        if closest is None or closest.granted_gbps is None:
            reason = planner.explain(demand, closest, access)
        elif not ahead or self._make_way(demand, closest, ahead, now):
            return closest
        else:
            reason, closest = ahead[0].reason(now), None
        self._remember(key, reason, closest)
        return reason

    def could_ever_start(self, demand: Demand, access: Access) -> Steps[bool]:
        """With every other job gone, but today's holds, faults and reservations."""
        planner, idle = self._planner, self._planner.outlook.idle(access)
        if not planner.has_hosts(demand, idle):
            return False
        if (demand, access) not in self._when_idle:
            self._when_idle[demand, access] = planner.search(demand, idle) is not None
            if not self._when_idle[demand, access]:
                self._effort.searched(planner.fewest_hosts(demand))
            yield
        return self._when_idle[demand, access]

    def _remember(self, key: object, reason: Reason, closest: Offer | None) -> None:
        if len(self._misses) >= _MOST_MISSES:
            del self._misses[next(iter(self._misses))]
        self._misses[key] = reason, closest, self._planner.ledger.version

    def _might_make_way(self, demand: Demand, ahead: Sequence[Kept], now: float) -> bool:
        earmark = ahead[0].earmark
        is_timed = len(ahead) == 1 and earmark.deadline(now) is not None
        return is_timed and self._planner.fewest_hosts(demand) <= earmark.extra_hosts

    def _make_way(self, demand: Demand, offer: Offer, ahead: Sequence[Kept], now: float) -> bool:
        """The earmark moves only once the offer is taken, since this may be a dry run."""
        if not self._might_make_way(demand, ahead, now):
            return False
        kept = ahead[0]
        claim = Claim("", "", offer.hosts, offer.gpu_indices, offer.load, offer.wanted_gbps)
        moved = self._earmarks.make_way(kept.demand, kept.access, kept.earmark, claim, now)
        self._way_made = (offer, kept, moved) if moved else None
        return moved is not None
