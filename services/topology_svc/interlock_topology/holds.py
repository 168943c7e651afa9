"""A host is out of service while at least one hold is on it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Hold:
    owner: str
    cause: str
    since: float
