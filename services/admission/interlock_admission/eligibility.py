"""Whom a job may preempt: those of lower priority, and those on quota that it has lent."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from interlock_admission.ledger import Ledger
from interlock_admission.lines import Line
from interlock_admission.quotas import borrowers
from interlock_admission.running import Runner, Runners
from interlock_admission.tenants import Tenant


class Right(NamedTuple):
    priority: int
    lends: bool


class Eligibility:
    def __init__(self, tenants: Mapping[str, Tenant], runners: Runners, ledger: Ledger) -> None:
        self._tenants = tenants
        self._runners = runners
        self._ledger = ledger
        self._known_at: object = None
        self._borrowers: set[str] = set()
        self._untold: dict[Right, list[Runner]] = {}

    def forget(self) -> None:
        """After a change to a tenant."""
        self._known_at = None

    def right_of(self, line: Line) -> Right:
        tenant = self._tenants[line.tenant]
        return Right(tenant.job_priority(line.priority), tenant.max_gpus is not None)

    def priority(self, runner: Runner) -> int:
        return self._tenants[runner.tenant].job_priority(runner.priority)

    def allows(self, right: Right, runner: Runner) -> bool:
        self._refresh()
        is_lent = right.lends and runner.job in self._borrowers
        return is_lent or self.priority(runner) < right.priority

    def untold(self, right: Right) -> list[Runner]:
        """Those that are not yet making way for another job."""
        self._refresh()
        if right not in self._untold:
            untold = (one for one in self._runners.preemptible.values() if not one.notice)
            self._untold[right] = [one for one in untold if self.allows(right, one)]
        return self._untold[right]

    def past_the_loan(self, right: Right, victims: Collection[Runner]) -> set[str]:
        """The untold ones that would no longer borrow, were the others to leave first."""
        leaving: Counter[str] = Counter()
        for one in victims:
            leaving[one.tenant] += one.gpus
        found, used = set(), self._ledger.gpus_by_tenant
        lent = (one for one in victims if not one.notice and self.priority(one) >= right.priority)
        for one in sorted(lent, key=lambda one: (one.gpus, one.job)):
            quota = self._tenants[one.tenant].max_gpus or 0
            if used[one.tenant] - leaving[one.tenant] + one.gpus <= quota:
                leaving[one.tenant] -= one.gpus
                found.add(one.job)
        return found

    def _refresh(self) -> None:
        if self._known_at != (mark := (self._runners.version, self._ledger.version)):
            self._known_at, self._untold = mark, {}
            used, preemptible = self._ledger.gpus_by_tenant, self._runners.preemptible.values()
            self._borrowers = borrowers(self._tenants, used, preemptible)
