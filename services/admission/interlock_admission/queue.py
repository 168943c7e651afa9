"""Who goes next: by priority, then by arrival, and without starving anyone."""

import heapq
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from interlock_admission.demand import Demand
from interlock_admission.earmarks import Earmark, Earmarks, Steps
from interlock_admission.effort import Effort, Turn
from interlock_admission.lines import Group, Line, Reasons, Waiter
from interlock_admission.outlook import Access
from interlock_admission.planner import Planner
from interlock_admission.reasons import Code, Reason
from interlock_admission.room import Offer
from interlock_admission.running import Runner
from interlock_admission.tenants import Tenant
from interlock_admission.trial import Kept, Trials, behind

_PROMOTED = -math.inf
_RESUME_S = 0.2
_GROUPS_PER_STEP = 256

Start = tuple[Waiter, Offer]


@dataclass(frozen=True, slots=True)
class QueueRules:
    patience_s: float = 1800.0
    """After this wait, later jobs may no longer take what the first job needs."""
    promote_after_s: float = 86_400.0
    """After this wait, a job goes ahead of every priority."""


@dataclass
class _Review:
    """What a review has set aside for jobs that have waited too long."""

    now: float = 0.0
    freed: bool = False
    earlier: Kept | None = None
    first: Kept | None = None
    quota_for: dict[str, Waiter] = field(default_factory=dict)  # by tenant


class Queue:
    def __init__(
        self,
        planner: Planner,
        tenants: Mapping[str, Tenant],
        running: Mapping[str, Runner],
        rules: QueueRules,
    ) -> None:
        self._planner = planner
        self._tenants = tenants
        self._rules = rules
        self._groups: dict[Line, Group] = {}
        self._lines = 0
        self._effort = Effort()
        self._earmarks = Earmarks(planner, running, rules.promote_after_s)
        self._trials = Trials(planner, self._earmarks, self._effort)
        self._last = _Review()
        self.reasons = Reasons()
        self.waiting: Counter[str] = Counter()
        """Jobs, by tenant."""
        self.review_at = math.inf
        """When the passing of time alone may next change an answer."""

    def __len__(self) -> int:
        """In lines."""
        return self._lines

    def add(self, waiter: Waiter) -> None:
        shape = waiter.line.shape
        group = self._groups.setdefault(shape, Group(shape))
        self._lines += waiter.line not in group.lines
        group.add(waiter)
        self.waiting[shape.tenant] += 1
        self.review_at = min(self.review_at, waiter.since + self._rules.patience_s)

    def remove(self, waiter: Waiter) -> None:
        group = self._groups[waiter.line.shape]
        group.remove(waiter)
        self._lines -= waiter.line not in group.lines
        self.waiting[waiter.line.tenant] -= 1
        self.reasons.forget(waiter, group)
        if not group.waiters:
            del self._groups[group.shape]

    def judge(self, waiter: Waiter, now: float) -> Offer | Reason:
        """Whether a newcomer may start. Those ahead of it must have had their turn."""
        demand, access, ahead = (
            waiter.line.demand,
            self._access(waiter, now),
            self._ahead(waiter, now),
        )
        if reason := self._by_quota(waiter, now) or self._trials.by_count(
            demand, access, ahead, now
        ):
            return reason
        steps = self._trials.by_search(demand, access, ahead, now)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                verdict: Offer | Reason = end.value
                return verdict

    def started(self, offer: Offer) -> None:
        self._trials.started(offer)

    def review(self, now: float, freed: bool) -> Iterator[Start | None]:
        """Tries the jobs in turn. The caller books each offer at once; None is only a pause.

        `freed` is whether anything but the time and admissions has changed since the last review.
        """
        before, self._last = self._last, _Review(now, freed, self._last.first)
        self.review_at = math.inf
        self.reasons.review += 1
        self._effort.begin(freed)
        if freed:
            self._trials.forget_misses()
        turns: list[tuple[Turn, int, Group]] = []
        for count, group in enumerate(self._groups.values(), 1):
            heapq.heappush(turns, (self._turn(group.waiters[0], now), 0, group))
            self._look_again_for(group.waiters[0], now)
            if count % _GROUPS_PER_STEP == 0:
                yield None
        # However long the queue, what is kept for a job must not lapse.
        protected: dict[Group | None, list[Turn]] = defaultdict(list)
        for waiter in (
            *before.quota_for.values(),
            *([before.first.waiter] if before.first else ()),
        ):
            protected[self._groups.get(waiter.line.shape)].append(self._turn(waiter, now))
        skipped = 0
        while turns:
            turn, place, group = heapq.heappop(turns)
            own = protected.get(group, ())
            if turn in own or (skip := self._effort.skip_to(turn)) is None:
                place = yield from self._try(group, place, now)
                yield None
            else:
                skip = min([skip, *(one for one in own if one > turn)])
                place = bisect_left(
                    group.waiters, skip, place + 1, key=partial(self._turn, now=now)
                )
                if (skipped := skipped + 1) % _GROUPS_PER_STEP == 0:
                    yield None
            if place < len(group.waiters):
                heapq.heappush(turns, (self._turn(group.waiters[place], now), place, group))
        if self._effort.is_unfinished:
            self.review_at = min(self.review_at, now + _RESUME_S)

    def _look_again_for(self, waiter: Waiter, now: float) -> None:
        for wait_s in (self._rules.patience_s, self._rules.promote_after_s):
            if now < waiter.since + wait_s < self.review_at:
                self.review_at = waiter.since + wait_s

    def _try(self, group: Group, place: int, now: float) -> Generator[Start | None, None, int]:
        """Returns the place of the next in the group whose answer might be another."""
        waiter, review = group.waiters[place], self._last
        demand, access, ahead = (
            waiter.line.demand,
            self._access(waiter, now),
            self._ahead(waiter, now),
        )
        earlier = (
            review.earlier.earmark if review.earlier and review.earlier.waiter == waiter else None
        )
        by_quota = self._by_quota(waiter, now)
        for_all = by_quota or self._trials.by_count(group.shape.demand, access, ahead, now)
        if for_all:
            self.reasons.tell_shape(group.shape, for_all)
        is_next = review.first is None and now >= waiter.since + self._rules.patience_s
        self._effort.looked(demand)
        verdict = for_all or (yield from self._trials.by_search(demand, access, ahead, now))
        if isinstance(verdict, Reason) and earlier and not for_all and not ahead:
            # A search from scratch might not find the hosts that were kept for it.
            room = self._planner.outlook.now(access)
            verdict = self._planner.offer_on(demand, earlier.aside.offer, room) or verdict
        if isinstance(verdict, Offer):
            self.remove(waiter)
            yield waiter, verdict
            return place

        if not for_all and len(group.lines) == 1:
            self.reasons.tell_shape(group.shape, verdict)
        verdict = yield from self._protect(waiter, verdict, access, earlier)
        self.reasons.tell_job(waiter, verdict)
        if by_quota:
            return len(group.waiters)
        # A fault that denies this one an earmark may not deny it to one with less traffic.
        passed_over = is_next and review.first is None
        if len(group.lines) > 1 and (
            not for_all or (passed_over and self._is_there(demand, access))
        ):
            return place + 1
        if for_all and for_all.code is not Code.BEHIND:
            return len(group.waiters)
        return self._shorter(group, place, access, ahead, now)

    def _is_there(self, demand: Demand, access: Access) -> bool:
        return self._planner.has_hosts(demand, self._planner.outlook.idle(access))

    def _shorter(
        self, group: Group, place: int, access: Access, ahead: list[Kept], now: float
    ) -> int:
        """The next that would end before a reservation or an earmark that stops this one."""
        starts = [one.window[0] for one in access.closed]
        starts += [one.earmark.deadline(now) or now for one in ahead]
        time_left = max(starts, default=now) - now
        later = (
            enumerate(islice(group.waiters, place + 1, None), place + 1) if time_left > 0 else ()
        )
        short = (at for at, one in later if (one.duration_s or math.inf) <= time_left)
        return next(short, len(group.waiters))

    def _access(self, waiter: Waiter, now: float) -> Access:
        closed = self._planner.standing.closed_to(waiter.line.tenant, now, waiter.duration_s)
        return self._planner.access(waiter.line.demand, closed)

    def _ahead(self, waiter: Waiter, now: float) -> list[Kept]:
        first = self._last.first
        is_behind = first and self._turn(first.waiter, now) < self._turn(waiter, now)
        return [first] if first and is_behind and first.binds(waiter, now) else []

    def _turn(self, waiter: Waiter, now: float) -> Turn:
        if now >= waiter.since + self._rules.promote_after_s:
            return _PROMOTED, waiter.sequence
        tenant = self._tenants[waiter.line.tenant]
        return -tenant.job_priority(waiter.line.priority), waiter.sequence

    def _by_quota(self, waiter: Waiter, now: float) -> Reason | None:
        tenant, gpus = self._tenants[waiter.line.tenant], waiter.line.demand.gpus
        if tenant.max_gpus is None:
            return None
        used = self._planner.ledger.gpus_by_tenant[tenant.name]
        if used + gpus > tenant.max_gpus:
            hint = "; it can start only if max_gpus is raised" if gpus > tenant.max_gpus else ""
            return Reason(
                Code.QUOTA,
                f"needs {gpus:,} GPUs, and tenant {tenant.name} uses {used:,} of its "
                f"{tenant.max_gpus:,}{hint}",
            )
        older = self._last.quota_for.get(tenant.name)
        is_kept = older and self._turn(older, now) < self._turn(waiter, now)
        if older and is_kept and used + gpus + older.line.demand.gpus > tenant.max_gpus:
            return behind(older, "its tenant's quota is kept for a job that has waited longer")
        return None

    def _protect(
        self, waiter: Waiter, reason: Reason, access: Access, earlier: Earmark | None
    ) -> Steps[Reason]:
        """Returns the reason, with the time at which the job will start if that is now known."""
        review, demand, now = self._last, waiter.line.demand, self._last.now
        overdue_at = waiter.since + self._rules.patience_s
        promoted_at = waiter.since + self._rules.promote_after_s
        earmark = None
        self._look_again_for(waiter, now)
        blocked = reason.code in (Code.QUOTA, Code.BEHIND, Code.FABRIC)
        if now >= overdue_at and review.first is None and not blocked:
            if earlier or (yield from self._trials.could_ever_start(demand, access)):
                earmark = yield from self._earmarks.find(demand, access, earlier, now, review.freed)
            if earmark:
                review.first = Kept(waiter, access, earmark)
                reason = replace(reason, starts_at=earmark.deadline(now))
                self.review_at = min(self.review_at, reason.starts_at or math.inf)
        # Hosts that are kept for a job are no use if its tenant's later jobs take the quota.
        tenant = self._tenants[waiter.line.tenant]
        if demand.gpus <= (tenant.max_gpus or 0) and tenant.name not in review.quota_for:
            is_promoted = now >= promoted_at
            if earmark or (
                is_promoted and (yield from self._trials.could_ever_start(demand, access))
            ):
                review.quota_for[tenant.name] = waiter
        return reason
