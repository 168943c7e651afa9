"""How much a review may search in vain, since a submission waits for it.

One that runs out is followed by another, which starts with the front of the queue again and then
goes on from where the last one stopped. Effort is counted and not timed, so that a replay repeats.
"""

import math

from interlock_admission.demand import Demand

Turn = tuple[float, int]
"""Lower goes first."""

_PER_REVIEW = 1024
_PER_SEARCH = 24  # and one for each host
_PER_LIST_OF_HOSTS = 8
_FRONT: Turn = (-math.inf, -1)
_END: Turn = (math.inf, 0)


class Effort:
    def __init__(self) -> None:
        self._spent = 0
        self._resume_at = self._stopped_at = _FRONT
        self._skipped = self._owed = False

    def begin(self, freed: bool) -> None:
        self._resume_at, self._stopped_at = self._stopped_at, _FRONT
        self._owed = self._resume_at != _FRONT and (self._owed or freed)
        self._spent, self._skipped = 0, False

    def looked(self, demand: Demand) -> None:
        self._spent += _PER_LIST_OF_HOSTS if demand.hosts or demand.candidates else 1

    def searched(self, hosts: int) -> None:
        self._spent += _PER_SEARCH + hosts

    def weighed(self, hosts: int, candidates: int) -> None:
        """For preemption, which takes several searches."""
        self._spent += 3 * (_PER_SEARCH + hosts) + candidates // 4

    def skip_to(self, turn: Turn) -> Turn | None:
        """The next turn that may be tried, unless this one may."""
        if self._stopped_at != _FRONT:
            return _END
        if self._spent < _PER_REVIEW // 2:
            return None
        if turn < self._resume_at:
            self._skipped = True
            return self._resume_at
        if self._resume_at != _FRONT:  # whatever the front took, the rest gets its half
            self._resume_at, self._spent = _FRONT, _PER_REVIEW // 2
        if self._spent < _PER_REVIEW:
            return None
        self._stopped_at = turn
        return _END

    @property
    def is_unfinished(self) -> bool:
        """Whether some job has not been tried since anything was last freed."""
        return self._stopped_at != _FRONT or (self._skipped and self._owed)
