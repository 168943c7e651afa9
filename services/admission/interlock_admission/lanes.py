"""The site's traffic classes, and which one a job gets."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Lane:
    index: int
    dscp: int
    priority: int
    service_level: int
    weight: int = 1
    """In InfiniBand's arbitration."""
    unlimited: bool = False
    """Open to every job and never capped, for traffic that stays inside a rack."""


DEFAULT_LANE = Lane(index=0, dscp=0, priority=0, service_level=0)
"""The class that NCCL uses unless it is told otherwise."""


@dataclass(frozen=True, slots=True)
class LaneTable:
    lanes: tuple[Lane, ...] = (DEFAULT_LANE,)
    lossless: bool = True
    arbitrated: bool = False
    """The site has given its subnet manager these lanes' weights."""

    @property
    def for_jobs(self) -> list[Lane]:
        return [lane for lane in self.lanes if not lane.unlimited]

    @property
    def unlimited(self) -> Lane | None:
        return next((lane for lane in self.lanes if lane.unlimited), None)

    def choose(self, tenant: str, neighbours: Iterable[tuple[str, Lane]]) -> Lane:
        """`neighbours` are the tenant and lane of each job that shares a NIC with the new one.

        A tenant's jobs keep to one lane there, which leaves the others for other tenants.
        """
        others: Counter[int] = Counter()
        own: Counter[int] = Counter()
        for neighbour, lane in neighbours:
            (own if neighbour == tenant else others)[lane.dscp] += 1
        return min(self.for_jobs, key=lambda lane: (others[lane.dscp], -own[lane.dscp]))
