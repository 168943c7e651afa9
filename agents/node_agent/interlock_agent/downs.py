"""How often a port has gone down."""

from collections.abc import Mapping

_COUNTERS = ("link_downed", "carrier_down_count", "link_down_events_phy")


def counted_downs(counters: Mapping[str, int]) -> int:
    """A port may have several counters of the same events."""
    return max(counters.get(name, 0) for name in _COUNTERS)


class Downs:
    """Samples miss a short outage, and a counter misses some that they see, or is stuck.

    The two tell of the same outage at different times. So through each spell of trouble the
    larger count stands, and both start afresh once a whole round has been quiet.
    """

    __slots__ = ("_base", "_counted", "_has_been_up", "_is_up", "_last_round", "_seen", "_settled")

    def __init__(self, *, is_up: bool) -> None:
        self._is_up = self._has_been_up = is_up
        self._settled = self._seen = self._counted = 0
        self._base = 0 if is_up else None  # a link may fail to train before it first comes up
        self._last_round = 0, 0

    @property
    def total(self) -> int:
        counted = 0 if self._base is None else self._counted - self._base
        return self._settled + max(self._seen, counted)

    def see(self, *, is_up: bool) -> None:
        self._seen += self._is_up and not is_up
        self._is_up = is_up
        self._has_been_up |= is_up

    def count(self, counted: int) -> None:
        """Once a round, with the counter's rise since it was first read."""
        self._counted = max(self._counted, counted)
        if self._base is None:
            self._base = self._counted if self._has_been_up else None
        elif self._is_up and (self._seen, self._counted) == self._last_round:
            self._settled, self._seen, self._base = self.total, 0, self._counted
        self._last_round = self._seen, self._counted
