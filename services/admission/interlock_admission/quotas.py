"""Each tenant's quota of GPUs, and the lending of what one leaves unused."""

from collections import Counter
from collections.abc import Iterable, Mapping

from interlock_admission.lines import Line
from interlock_admission.reasons import Code, Reason
from interlock_admission.running import Runner
from interlock_admission.tenants import Tenant


def borrowers(
    tenants: Mapping[str, Tenant], used: Mapping[str, int], preemptible: Iterable[Runner]
) -> set[str]:
    """The jobs that take their tenants past their quotas: any that is leaving, then the newest."""
    over = Counter({name: _past_quota(tenants[name], gpus) for name, gpus in used.items()})
    found = set()
    suspects = (one for one in preemptible if over[one.tenant] > 0)
    for one in sorted(suspects, key=lambda one: (not one.notice, -one.since, one.job)):
        if over[one.tenant] > 0:
            over[one.tenant] -= one.gpus
            found.add(one.job)
    return found


class Quotas:
    def __init__(self, tenants: Mapping[str, Tenant], used: Counter[str]) -> None:
        """Both may change later."""
        self._tenants = tenants
        self._used = used

    def is_within(self, tenant: str, more_gpus: int) -> bool:
        return not _past_quota(self._tenants[tenant], self._used[tenant] + more_gpus)

    def refusal(self, line: Line, promised: Mapping[str, int]) -> Reason | None:
        """`promised` is each tenant's GPUs for jobs that wait only for others to make way."""
        tenant, gpus = self._tenants[line.tenant], line.demand.gpus
        used, kept = self._used[tenant.name], promised.get(tenant.name, 0)
        past = _past_quota(tenant, used + kept + gpus)
        if tenant.max_gpus is None or not past:
            return None
        text = f"needs {gpus:,} GPUs, and tenant {tenant.name} uses {used:,} of its "
        text += f"{tenant.max_gpus:,}" + (f", with {kept:,} more about to start" if kept else "")
        limit = tenant.borrow_gpus or 0
        if limit and not line.preemptible:
            text += "; only a preemptible job may borrow"
        elif past <= limit:
            if self._to_lend(tenant.name, promised) >= past:
                return None
            return Reason(Code.QUOTA, f"{text}; other tenants leave too few to borrow")
        elif limit:
            text += f"; it may borrow only {limit:,} more"
        if gpus > tenant.max_gpus + limit * line.preemptible:
            text += "; it can start only if max_gpus is raised"
        return Reason(Code.QUOTA, text)

    def _to_lend(self, borrower: str, promised: Mapping[str, int]) -> int:
        """What the others leave unused, less what they have borrowed."""
        return sum(
            tenant.max_gpus - self._used[name] - promised.get(name, 0)
            for name, tenant in self._tenants.items()
            if tenant.max_gpus is not None and name != borrower
        )


def _past_quota(tenant: Tenant, gpus: int) -> int:
    return 0 if tenant.max_gpus is None else max(0, gpus - tenant.max_gpus)
