"""How far a link's rate is believed: a fall at once, and a repair late and in steps.

Damping the capacities, and not the jobs' rates, keeps the allocator's rules true at every step.
"""

import math
from dataclasses import dataclass

STEP_S = 0.1
STEP_SHARE = 0.2  # of the nominal rate
FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 4.0
FORGET_AFTER_S = 5.0


@dataclass(slots=True)
class _Link:
    nominal_gbps: float
    actual_gbps: float
    believed_gbps: float
    wait_s: float = FIRST_WAIT_S
    next_step_at: float = math.inf
    rose_at: float = -math.inf


class Recovery:
    """A link that fails again soon after a repair waits twice as long the next time."""

    def __init__(self) -> None:
        self._links: dict[int, _Link] = {}
        self._rising: set[int] = set()
        self._fallen: dict[int, float] = {}

    def observe(self, number: int, nominal_gbps: float, gbps: float, now: float) -> None:
        link = self._links.setdefault(number, _Link(nominal_gbps, nominal_gbps, nominal_gbps))
        if gbps < link.actual_gbps:
            if now > link.rose_at + link.wait_s + FORGET_AFTER_S:
                link.wait_s = FIRST_WAIT_S
            elif link.next_step_at < math.inf:
                link.wait_s = min(2 * link.wait_s, LONGEST_WAIT_S)
        elif gbps > link.actual_gbps:
            link.rose_at = now
        else:
            return
        link.actual_gbps = gbps
        if gbps <= link.believed_gbps:
            link.believed_gbps = self._fallen[number] = gbps
            link.next_step_at = math.inf
            self._rising.discard(number)
        else:
            link.next_step_at = now + link.wait_s
            self._rising.add(number)

    def advance(self, now: float) -> dict[int, float]:
        """The links whose believed rates have changed since the last call."""
        changed, self._fallen = self._fallen, {}
        for number in list(self._rising):
            link = self._links[number]
            if now >= link.next_step_at:
                stepped = link.believed_gbps + STEP_SHARE * link.nominal_gbps
                link.believed_gbps = changed[number] = min(stepped, link.actual_gbps)
                link.next_step_at = max(link.next_step_at + STEP_S, now)
                if link.believed_gbps == link.actual_gbps:
                    self._rising.remove(number)
        return changed
