"""The site's watches, over one NIC's counters."""

import functools
import math
from collections.abc import Mapping

from interlock_agent.desired import Watch, Watches
from interlock_agent.hardware import Details
from interlock_agent.history import History, Rise

FORGET_AFTER_S = 600.0
"""A counter that cannot be read stands as it was, for its window and this much longer."""

_SAME_FRAMES = frozenset({"port_rcv_errors", "rx_crc_errors", "rx_crc_errors_phy"})
"""A frame with a bad CRC may be in each of these, so only the largest rise counts."""


class Watcher:
    def __init__(self) -> None:
        self._histories: dict[str, dict[int, History]] = {}  # by counter, and then by port
        self._stuck: set[tuple[str, int]] = set()  # at their maximum, and seen to get there

    def read(self, port: int, details: Details, watches: Watches, since: float, now: float) -> None:
        """A counter that is new here was at 0 at the time `since`."""
        windows = longest_windows(watches)
        for counter, total in (*details.counters.items(), *details.pauses.items()):
            by_port = self._histories.setdefault(counter, {})
            if port not in by_port:
                by_port[port] = History(since)
            has_risen = by_port[port].read(total, now, windows.get(counter, 0))
            if counter not in details.saturated:
                self._stuck.discard((counter, port))
            elif has_risen and counter in windows:
                self._stuck.add((counter, port))

    def evidence(self, watch: Watch, now: float) -> str | None:
        """None unless the NIC has the watch's symptom."""
        rises: dict[str, Rise] = {}
        stuck = None
        for counter in watch.counters:
            for port, history in self._histories.get(counter, {}).items():
                if now - history.read_at > watch.within_s + FORGET_AFTER_S:
                    continue
                if (counter, port) in self._stuck:
                    stuck = counter
                if (rise := history.rise(watch.within_s)).amount:
                    amount, over_s = rises.get(counter, (0, 0))
                    rises[counter] = Rise(amount + rise.amount, max(over_s, rise.over_s))
        for counter in sorted(rises.keys() & _SAME_FRAMES, key=lambda c: (rises[c], c))[:-1]:
            del rises[counter]
        parts = []
        if sum(rise.amount for rise in rises.values()) > watch.more_than:
            parts.append(_described(rises))
        if stuck:
            parts.append(f"{stuck} has reached its maximum, and shows no more until it is reset")
        return "; ".join(parts) or None


@functools.lru_cache(maxsize=8)
def longest_windows(watches: Watches) -> Mapping[str, float]:
    """For each counter that is watched."""
    shortest_first = sorted(watches, key=lambda watch: watch.within_s)
    return {counter: watch.within_s for watch in shortest_first for counter in watch.counters}


def _described(rises: Mapping[str, Rise]) -> str:
    amounts = " and ".join(
        f"{counter} rose by {_amount(counter, rise.amount)}" for counter, rise in rises.items()
    )
    return f"{amounts} in {_duration(max(rise.over_s for rise in rises.values()))}"


def _amount(counter: str, amount: float) -> str:
    return f"{amount:.4g}" if counter.endswith("_s") else f"{math.ceil(amount):,}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
