"""How far a link's rate is believed: a fall at once, and a repair late and in steps.

Damping the capacities, and not the jobs' rates, keeps the allocator's rules true at every step.
"""

import math
from dataclasses import dataclass, field

STEP_S = 0.1
STEP_SHARE = 0.2  # of the nominal rate
FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 4.0
FORGET_AFTER_S = 5.0


@dataclass(slots=True)
class _Link:
    nominal_gbps: float
    believed_gbps: float
    repairs: list[tuple[float, float]] = field(default_factory=list)
    """Rising rates above that, each with the time from which it counts if it lasts."""
    wait_s: float = FIRST_WAIT_S
    next_step_at: float = -math.inf
    rose_at: float = -math.inf
    rose_last: bool = False

    @property
    def actual_gbps(self) -> float:
        return self.repairs[-1][0] if self.repairs else self.believed_gbps


class Recovery:
    """A link that fails again soon after a repair waits twice as long the next time."""

    def __init__(self) -> None:
        self._links: dict[int, _Link] = {}
        self._rising: set[int] = set()
        self._at_once: dict[int, float] = {}

    def observe(self, number: int, nominal_gbps: float, gbps: float, now: float) -> None:
        link = self._links.setdefault(number, _Link(nominal_gbps, nominal_gbps))
        if gbps > link.actual_gbps:
            link.rose_at, link.rose_last = now, True
            link.repairs.append((gbps, now + link.wait_s))
            self._rising.add(number)
        elif gbps < link.actual_gbps:
            if now > link.rose_at + link.wait_s + FORGET_AFTER_S:
                link.wait_s = FIRST_WAIT_S
            elif link.rose_last:
                link.wait_s = min(2 * link.wait_s, LONGEST_WAIT_S)
            link.rose_last = False
            if gbps <= link.believed_gbps:
                link.believed_gbps = self._at_once[number] = gbps
                link.repairs.clear()
                self._rising.discard(number)
            else:  # the part of a repair that has lasted keeps its turn
                counts_at = next(at for rate, at in link.repairs if rate >= gbps)
                link.repairs = [*(one for one in link.repairs if one[0] < gbps), (gbps, counts_at)]

    def accept(self, number: int) -> None:
        """Believes the link's last rate at once."""
        link = self._links[number]
        link.believed_gbps = self._at_once[number] = link.actual_gbps
        link.repairs.clear()
        self._rising.discard(number)

    def advance(self, now: float) -> dict[int, float]:
        """The links whose believed rates have changed since the last call."""
        changed, self._at_once = self._at_once, {}
        for number in list(self._rising):
            link = self._links[number]
            due_at = max(link.next_step_at, link.repairs[0][1])
            if now >= due_at:
                lasting = max(rate for rate, at in link.repairs if at <= now)
                gbps = min(link.believed_gbps + STEP_SHARE * link.nominal_gbps, lasting)
                link.believed_gbps = changed[number] = gbps
                link.next_step_at = max(due_at + STEP_S, now)
                link.repairs = [one for one in link.repairs if one[0] > gbps]
                if not link.repairs:
                    self._rising.remove(number)
        return changed
