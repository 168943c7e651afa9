"""Stops quarantine when so much fails at once that the checks are the likelier fault."""

from dataclasses import dataclass

from interlock_topology.names import counted


@dataclass(frozen=True, slots=True)
class Breaker:
    share: float = 0.5
    """Of the GPU hosts, that may be quarantined within `window_s`."""
    hosts: int | None = None
    """The same as a count. The lower stands."""
    window_s: float = 300.0
    total_share: float = 0.75
    """That may be in quarantine at once, however slowly they came."""
    tripped_at: float | None = None
    cause: str | None = None
    reset_at: float | None = None
    """What was held by then has been looked at, and is not recent."""

    def objection(self, recent: int, total: int, of: int) -> str | None:
        """To that many hosts in quarantine. One is always allowed, or tiny clusters would trip."""
        if recent > max(1, min(self.share * of, self.hosts or of)):
            return (
                f"{recent:,} of {counted(of, 'host')} would have been quarantined "
                f"within {self.window_s:g} s"
            )
        if total > max(1, self.total_share * of):
            return f"{total:,} of {counted(of, 'host')} would have been in quarantine"
        return None
