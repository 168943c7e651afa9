"""What happened, who did it and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

SYSTEM = "interlock"
"""The actor of what no caller asked for."""


class Kind(StrEnum):
    JOB_QUEUED = "job.queued"
    JOB_ADMITTED = "job.admitted"
    JOB_ADOPTED = "job.adopted"
    JOB_UPDATED = "job.updated"
    JOB_RAISED = "job.raised"
    JOB_HOSTS_REMOVED = "job.hosts_removed"
    JOB_RELEASED = "job.released"
    TENANT_SET = "tenant.set"
    HOLD_PLACED = "hold.placed"
    HOLD_LIFTED = "hold.lifted"
    LINK_CHANGED = "link.changed"
    FABRIC_REPLACED = "fabric.replaced"
    TOKEN_CREATED = "token.created"
    TOKEN_REVOKED = "token.revoked"


@dataclass(frozen=True, slots=True)
class Event:
    """Its tenant may read all of it, so it names no other tenant's job."""

    time: float
    kind: str
    actor: str
    tenant: str | None
    subjects: tuple[str, ...]
    """Such as `job:train-7` or `host:gpu01`. The first is what the event is about."""
    cause: str
    details: Mapping[str, object] = field(default_factory=dict)
