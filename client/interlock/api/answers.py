"""Answers. They accept fields and states that they do not know, as a newer server may add some.

Times are seconds since the Unix epoch.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict


class _Answer(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Holder(_Answer):
    job: str
    tenant: str
    gbps: float


class Shortfall(_Answer):
    """The cut that stops the placement which comes closest."""

    cut: str
    links: list[str]
    """The ids of its first 16 links, slow ones first."""
    link_count: int
    capacity_gbps: float
    nominal_gbps: float
    needed_gbps: float
    free_gbps: float
    holders: list[Holder]
    """The 100 largest of those that the reader may see."""
    others_gbps: float
    """What the rest hold in all."""
    start_gbps: float
    """The `gbps` with which the job could start now; 0 if there is none."""


class Reason(_Answer):
    code: str
    """`gpus`, `bandwidth`, `locality`, `quota`, `behind` or `fabric`."""
    message: str
    shortfall: Shortfall | None = None
    behind: str | None = None
    """The job that it waits behind, if the reader may see it."""


class Lane(_Answer):
    index: int
    dscp: int


class Slice(_Answer):
    links: list[str]
    enforced: bool


class Job(_Answer):
    id: str
    tenant: str
    state: str
    """`queued`, `admitted`, `released`, or `deferred` for one that was not kept."""
    gpus: int
    priority: int
    hosts: list[str]
    """In rank order."""
    gpu_indices: list[list[int]]
    """For each of `hosts`."""
    gbps: float | None
    """The guarantee, per GPU. A derived one is known once the job has hosts."""
    wanted_gbps: float | None
    """Above `gbps` while a fault holds the guarantee down."""
    ceiling_gbps: float | None
    enforcement: str
    """`accounted`: booked in the ledger, and not held to on the wire."""
    lane: Lane | None = None
    slice: Slice | None = None
    reason: Reason | None = None
    submitted_at: float
    admitted_at: float | None = None
    released_at: float | None = None
    release_cause: str | None = None
    duration_s: float | None = None
    lease_s: float | None = None
    lease_expires_at: float | None = None


class JobPage(_Answer):
    items: list[Job]
    next_cursor: str | None


class Tenant(_Answer):
    name: str
    priority: int
    max_gpus: int | None
    ceiling_gbps: float | None
    gpus_in_use: int


class TenantList(_Answer):
    items: list[Tenant]


class Hold(_Answer):
    owner: str
    cause: str
    since: float


class Host(_Answer):
    name: str
    gpus: int
    gpu_type: str | None
    labels: dict[str, str]
    domains: dict[str, str]
    """Its domain's name at each level."""
    schedulable: bool
    holds: list[Hold]
    agent_connected: bool


class Link(_Answer):
    id: str
    a: str
    b: str
    gbps: float
    nominal_gbps: float


class FabricSummary(_Answer):
    hosts: int
    switches: int
    links: int
    gpus: int
    levels: list[str]
    domains: list[int]
    warnings: list[str]


class Token(_Answer):
    id: str
    role: str
    tenant: str | None
    label: str | None
    created_at: float


class NewToken(Token):
    token: str
    """Shown only now."""


class TokenList(_Answer):
    items: list[Token]


class Event(_Answer):
    sequence: int
    time: float
    kind: str
    actor: str
    tenant: str | None
    subjects: list[str]
    cause: str
    details: dict[str, Any]


class EventPage(_Answer):
    items: list[Event]
    next_after: int
    """Pass it as `after` to go on from here."""


class FieldError(_Answer):
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class Problem(_Answer):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    errors: list[FieldError] = []
