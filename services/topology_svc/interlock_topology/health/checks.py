"""The latest word of each check on each part. A check is a rule, or an outside test."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from interlock_topology.health.rules import Action
from interlock_topology.parts import Part

OWNER_PREFIX = "health:"
"""A failing check's hold belongs to this and the check's name."""

_RELAPSE_WITHIN_S = 86_400.0


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    healthy: bool
    cause: str
    action: Action
    observed_at: float
    since: float = 0.0
    relapses: int = 0
    """How many times in a row it has failed again within a day of recovering."""
    lasts_until: float | None = None
    """When a flapping link's penalty will have decayed, which tells a new leader the penalty."""

    @property
    def owner(self) -> str:
        return OWNER_PREFIX + self.name

    @property
    def wants_hold(self) -> bool:
        return not self.healthy and self.action.holds


Checks = Mapping[Part, tuple[Check, ...]]
Verdict = tuple[Part, Check]


def find_check(checks: Iterable[Check], name: str) -> Check | None:
    return next((check for check in checks if check.name == name), None)


def is_outdated(new: Check, old: Check | None) -> bool:
    """The later observation stands, whichever came first. In a tie, the fault does."""
    return old is not None and (new.observed_at, not new.healthy) < (
        old.observed_at,
        not old.healthy,
    )


def after(old: Check | None, new: Check, now: float) -> Check:
    if old is None:
        return replace(new, since=now)
    if new.healthy == old.healthy:
        cause = old.cause if old.healthy else new.cause
        return replace(new, since=old.since, relapses=old.relapses, cause=cause)
    if new.healthy:
        return replace(new, since=now, relapses=old.relapses, cause=f"was: {old.cause}")
    relapsed = bool(old.cause) and now < old.since + _RELAPSE_WITHIN_S
    return replace(new, since=now, relapses=old.relapses + 1 if relapsed else 0)
