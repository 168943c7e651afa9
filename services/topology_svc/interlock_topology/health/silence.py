"""Agents that have gone. Many at once are a fault of the control network, not of their hosts."""

import math
from collections.abc import Set

_NEVER_A_MASS = 2


class Silence:
    def __init__(self) -> None:
        self.connected: set[str] = set()
        self.newcomers: set[str] = set()
        """Hosts that may not be on record as having had an agent."""
        self.since: dict[str, float] = {}
        self.mass = 0
        """How many are silent, if they are too many to blame."""
        self._mass_seen_at = -math.inf

    def connect(self, host: str) -> None:
        self.since.pop(host, None)
        self.connected.add(host)
        self.newcomers.add(host)

    def disconnect(self, host: str, now: float) -> None:
        self.connected.discard(host)
        self.newcomers.add(host)  # its check may have been lifted while it was there
        self.since.setdefault(host, now)

    def expect(self, host: str, now: float) -> None:
        if host not in self.connected:
            self.since.setdefault(host, now)

    def judge(
        self, blamed: Set[str], excused: Set[str], mass_share: float, now: float
    ) -> dict[str, float]:
        """The hosts whose silence is their own, each with the time from which it counts."""
        new = len(self.since.keys() - blamed - excused)
        is_mass = new > max(_NEVER_A_MASS, mass_share * (new + len(self.connected)))
        self.mass = new if is_mass else 0
        if is_mass:
            self._mass_seen_at = now  # so that the last to come back get their time too
            return {host: self.since[host] for host in blamed}
        return {host: max(since, self._mass_seen_at) for host, since in self.since.items()}
