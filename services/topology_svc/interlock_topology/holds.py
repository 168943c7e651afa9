"""A host, link or switch is out of service while at least one hold is on it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Hold:
    owner: str
    cause: str
    since: float
    maintenance: bool = False
    """It is being worked on: a link or switch counts as down, and health rules pass it over."""
    ends_at: float | None = None
