"""Who goes next: by priority, then by arrival, and without starving anyone."""

import heapq
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from interlock_admission.demand import Demand
from interlock_admission.planner import Planner
from interlock_admission.reasons import Ahead, Code, Reason
from interlock_admission.room import Offer
from interlock_admission.standing import Closed
from interlock_admission.tenants import Tenant

_ARRIVAL = attrgetter("sequence")
_PROMOTED = -math.inf


@dataclass(frozen=True, slots=True)
class QueueRules:
    patience_s: float = 1800.0
    """After this wait, later jobs may no longer take what the first job needs."""
    promote_after_s: float = 86_400.0
    """After this wait, a job goes ahead of every priority."""


class Line(NamedTuple):
    """Jobs in one line get the same answer, so only the first is tried.

    The exception is a later one that would end before a reservation starts.
    """

    tenant: str
    priority: int | None
    demand: Demand


@dataclass(frozen=True, slots=True)
class Waiter:
    job: str
    line: Line
    sequence: int
    since: float
    duration_s: float | None = None


@dataclass
class _Protection:
    """What the last review set aside for jobs that have waited too long."""

    first: Waiter | None = None
    earmark: Offer | None = None
    quota_for: dict[str, Waiter] = field(default_factory=dict)  # by tenant


class Queue:
    def __init__(self, planner: Planner, tenants: Mapping[str, Tenant], rules: QueueRules) -> None:
        self._planner = planner
        self._tenants = tenants
        self._rules = rules
        self._lines: dict[Line, list[Waiter]] = {}
        self._protection = _Protection()
        self.reasons: dict[Line, Reason] = {}
        self.waiting: Counter[str] = Counter()
        """Jobs, by tenant."""
        self.review_at = math.inf
        """When the passing of time alone may next change an answer."""

    def __len__(self) -> int:
        """In lines."""
        return len(self._lines)

    def add(self, waiter: Waiter) -> None:
        insort(self._lines.setdefault(waiter.line, []), waiter, key=_ARRIVAL)
        self.waiting[waiter.line.tenant] += 1
        self.review_at = min(self.review_at, waiter.since + self._rules.patience_s)

    def remove(self, waiter: Waiter) -> None:
        line = self._lines[waiter.line]
        del line[bisect_left(line, waiter.sequence, key=_ARRIVAL)]
        self.waiting[waiter.line.tenant] -= 1
        if not line:
            del self._lines[waiter.line]
            self.reasons.pop(waiter.line, None)

    def judge(self, waiter: Waiter, now: float) -> Offer | Reason:
        """Whether a job may start. Those ahead of it must have had their turn."""
        demand, protection = waiter.line.demand, self._protection
        if reason := self._over_quota(waiter):
            return reason
        older = protection.quota_for.get(waiter.line.tenant)
        kept = older and self._turn(older, now) < self._turn(waiter, now)
        if older and kept and demand.gpus + older.line.demand.gpus > self._quota_left(waiter):
            return _behind(older, "its tenant's quota is kept for a job that has waited longer")
        closed = self._closed_to(waiter, now)
        verdict = self._planner.plan(demand, closed)
        first, earmark = protection.first, protection.earmark
        if isinstance(verdict, Reason) or first is None or earmark is None:
            return verdict
        if self._turn(waiter, now) < self._turn(first, now):
            return verdict
        return self._planner.plan_around(demand, closed, earmark) or _behind(
            first, "the hosts or links that it could use are kept for a job that has waited longer"
        )

    def review(self, now: float) -> Iterator[tuple[Waiter, Offer | Reason]]:
        """Tries the first job of each line, in turn. The caller books each offer at once."""
        before, self._protection = self._protection, _Protection()
        self.review_at = math.inf
        turns = [(self._turn(line[0], now), line[0]) for line in self._lines.values()]
        heapq.heapify(turns)
        while turns:
            waiter = heapq.heappop(turns)[1]
            line, closed = self._lines[waiter.line], self._closed_to(waiter, now)
            place = bisect_left(line, waiter.sequence, key=_ARRIVAL)
            earmark = before.earmark if before.first == waiter else None
            verdict = self.judge(waiter, now)
            missed = isinstance(verdict, Reason) and verdict.code is Code.BANDWIDTH
            if missed and earmark and self._protection.first is None:
                verdict = self._planner.plan_on(waiter.line.demand, closed, earmark) or verdict
            if isinstance(verdict, Reason):
                if place == 0:
                    self.reasons[waiter.line] = verdict
                    self._protect(waiter, verdict, earmark, now)
                following = self._shorter(line, place, closed, now) if missed else None
            else:
                self.remove(waiter)
                following = line[place] if place < len(line) else None
            if following:
                heapq.heappush(turns, (self._turn(following, now), following))
            yield waiter, verdict

    def _closed_to(self, waiter: Waiter, now: float) -> Closed:
        return self._planner.standing.closed_to(waiter.line.tenant, now, waiter.duration_s)

    def _shorter(self, line: list[Waiter], place: int, closed: Closed, now: float) -> Waiter | None:
        """The next in the line that would end before the last of those reservations starts."""
        time_left = max((one.window[0] for one in closed), default=now) - now
        later = islice(line, place + 1, None) if time_left > 0 else ()
        return next((one for one in later if (one.duration_s or math.inf) <= time_left), None)

    def _turn(self, waiter: Waiter, now: float) -> tuple[float, int]:
        if now >= waiter.since + self._rules.promote_after_s:
            return _PROMOTED, waiter.sequence
        tenant = self._tenants[waiter.line.tenant]
        return -tenant.job_priority(waiter.line.priority), waiter.sequence

    def _quota_left(self, waiter: Waiter) -> float:
        tenant = self._tenants[waiter.line.tenant]
        used = self._planner.ledger.gpus_by_tenant[tenant.name]
        return math.inf if tenant.max_gpus is None else tenant.max_gpus - used

    def _over_quota(self, waiter: Waiter) -> Reason | None:
        tenant, gpus = self._tenants[waiter.line.tenant], waiter.line.demand.gpus
        if tenant.max_gpus is None or gpus <= self._quota_left(waiter):
            return None
        used = self._planner.ledger.gpus_by_tenant[tenant.name]
        hint = "; it can start only if max_gpus is raised" if gpus > tenant.max_gpus else ""
        return Reason(
            Code.QUOTA,
            f"needs {gpus:,} GPUs, and tenant {tenant.name} uses {used:,} of its "
            f"{tenant.max_gpus:,}{hint}",
        )

    def _protect(self, waiter: Waiter, reason: Reason, earmark: Offer | None, now: float) -> None:
        protection, demand = self._protection, waiter.line.demand
        closed = self._closed_to(waiter, now)
        overdue_at = waiter.since + self._rules.patience_s
        promoted_at = waiter.since + self._rules.promote_after_s
        self.review_at = min([self.review_at, *(t for t in (overdue_at, promoted_at) if t > now)])
        blocked = reason.code in (Code.QUOTA, Code.BEHIND)
        if now >= overdue_at and protection.first is None and not blocked:
            protection.earmark = self._planner.earmark(demand, closed, earmark)
            protection.first = waiter if protection.earmark else None
        # Hosts that are kept for a job are no use if its tenant's later jobs take the quota.
        tenant = self._tenants[waiter.line.tenant]
        if (
            demand.gpus <= (tenant.max_gpus or 0)
            and tenant.name not in protection.quota_for
            and (
                protection.first is waiter
                or (now >= promoted_at and self._planner.earmark(demand, closed, None))
            )
        ):
            protection.quota_for[tenant.name] = waiter


def _behind(waiter: Waiter, summary: str) -> Reason:
    return Reason(Code.BEHIND, summary, ahead=Ahead(waiter.job, waiter.line.tenant))
