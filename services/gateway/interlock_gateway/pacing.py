"""Lets streams in at a rate that the leader can take, when thousands come at once."""

_PER_S = 1000
_BURST_S = 0.25
_LONGEST_WAIT_S = 4.0  # well within the time after which an agent gives up


class Pacer:
    def __init__(self) -> None:
        self._free_at = 0.0
        self._turns: dict[
            str, float
        ] = {}  # by the host in a certificate, so there are only so many

    def book(self, now: float, host: str | None = None) -> float | None:
        """How long the newcomer is to wait, or None if it is to come back later.

        A host has one place in the line, so that it cannot keep the others out.
        """
        turn = max(self._free_at, now - _BURST_S)
        if turn > now + _LONGEST_WAIT_S or self._turns.get(host or "", now) > now:
            return None
        if host:
            self._turns[host] = turn
        self._free_at = turn + 1 / _PER_S
        return max(0.0, turn - now)
